"""What the hierarchical methods share: cutting a dendrogram, and writing it in SciPy's form."""

import numpy as np

from birchstream.arrays import Floats, Indices, Labels
from birchstream.jit import tight_kernel
from birchstream.methods.problem import Merges, Partition, Problem


def cut(problem: Problem, merges: Merges) -> Partition:
    """The clusters at k, or after every merge up to `distance_threshold`, in the metric's units."""
    count, threshold = len(problem.entries), problem.settings.distance_threshold
    k = problem.k if threshold is None else count - int(np.count_nonzero(merges.heights <= threshold))
    labels = labels_at(linkage_matrix(merges), k)
    return Partition(labels, problem.nearest_entry(labels), merges=merges)


def labels_at(matrix: Floats, k: int) -> Labels:
    """By leaf: its cluster, when k are left."""
    count = len(matrix) + 1
    parents = np.arange(2 * count - k)
    parents[matrix[: count - k, :2].astype(np.int64)] = parents[count:, None].copy()
    for _ in range(count.bit_length()):
        parents = parents[parents]
    return np.unique(parents[:count], return_inverse=True)[1].astype(np.int32)


def with_repeats(merges: Merges, place: Indices) -> Merges:
    """From merges of distinct points to merges of all the entries, given where each entry went."""
    first = np.unique(place, return_index=True)[1]
    repeats = np.setdiff1d(np.arange(len(place)), first)
    return Merges(
        np.concatenate([first[place[repeats]], first[merges.first]]),
        np.concatenate([repeats, first[merges.second]]),
        np.concatenate([np.zeros(len(repeats)), merges.heights]),
    )


def linkage_matrix(merges: Merges) -> Floats:
    """Rows of (cluster, cluster, height, entries). With n entries, row i forms cluster n + i."""
    count = len(merges.heights) + 1
    matrix = np.empty((count - 1, 4))
    _number_clusters(merges, np.arange(2 * count - 1), matrix)
    return matrix


@tight_kernel
def _number_clusters(merges: Merges, parents: Indices, matrix: Floats) -> None:
    count = len(matrix) + 1
    for row in range(len(matrix)):
        size = 0.0
        for side in range(2):
            node = merges.second[row] if side else merges.first[row]
            while parents[node] != node:
                parents[node] = parents[parents[node]]
                node = parents[node]
            parents[node], matrix[row, side] = count + row, node
            size += matrix[node - count, 3] if node >= count else 1.0
        if matrix[row, 0] > matrix[row, 1]:
            matrix[row, 0], matrix[row, 1] = matrix[row, 1], matrix[row, 0]
        matrix[row, 2], matrix[row, 3] = merges.heights[row], size
