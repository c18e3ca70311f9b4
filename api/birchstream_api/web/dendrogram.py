"""The top of a dendrogram, laid out for drawing."""

import msgspec
import numpy as np

from birchstream.arrays import NOISE, Indices
from birchstream.methods.clustering import Clustering, taking_part

_FEWEST_TIPS, _MOST_TIPS = 48, 300


class Branch(msgspec.Struct, frozen=True):
    """`cluster` is -1 if its entries are in several. A tip has no children, though it may hold many entries."""

    position: float
    height: float
    weight: float
    cluster: int
    children: list[int]


Dendrogram = list[Branch]
"""Children come before their parent, which names them by their place in the list."""


def top_of_dendrogram(clustering: Clustering, entry_clusters: Indices) -> Dendrogram | None:
    """The last merges, or None if the method makes none."""
    matrix = clustering.linkage_matrix
    if matrix is None or not len(matrix):
        return None
    leaves = taking_part(clustering.summary)
    weights, clusters = clustering.summary.weights[leaves].tolist(), entry_clusters[leaves].tolist()
    count, pairs = len(weights), matrix[:, :2].astype(np.int64).tolist()
    for first, second in pairs:
        weights.append(weights[first] + weights[second])
        clusters.append(clusters[first] if clusters[first] == clusters[second] else NOISE)

    tips = min(max(3 * clustering.k, _FEWEST_TIPS), _MOST_TIPS, count)
    first_shown = len(weights) - tips + 1
    positions, branches = iter(range(tips)), Dendrogram()

    def place(node: int) -> int:
        if node < first_shown:
            position, height, children = float(next(positions)), 0.0, []
        else:
            children = [place(child) for child in pairs[node - count]]
            position = sum(branches[child].position for child in children) / 2
            height = float(matrix[node - count, 2])
        branches.append(Branch(position, height, weights[node], clusters[node], children))
        return len(branches) - 1

    place(len(weights) - 1)
    return branches
