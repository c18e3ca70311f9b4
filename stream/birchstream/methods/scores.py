"""Silhouette, Davies–Bouldin and Calinski–Harabasz, from a summary. Noise takes no part.

On entries that merged no rows they are the textbook scores. Otherwise the distance between two rows is taken
to be the root mean square of the distances between the rows of their entries.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, signed, unsigned
from birchstream.jit import tight_kernel
from birchstream.methods.problem import Entries
from birchstream.methods.tiles import measure, slot_values, tiled
from birchstream.threads import map_ranges

# Past this many multiply-adds, a score is the mean over an even sample.
_MOST_WORK, _LEAST_SAMPLE = 500_000_000, 200


class Scores(NamedTuple):
    """Each is None where it is not defined, as with fewer than two clusters."""

    silhouette: float | None = None
    davies_bouldin: float | None = None
    calinski_harabasz: float | None = None


def score(entries: Entries, labels: Labels) -> Scores:
    order = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
    _, starts, numbers = np.unique(labels[order], return_index=True, return_inverse=True)
    if len(starts) < 2:
        return Scores()
    entries, labels = entries[order], numbers.astype(np.int32)
    clusters = entries.clusters(labels)
    with np.errstate(all="ignore"):
        values = (
            _silhouette(entries, labels, np.append(starts, len(entries)), clusters.weights),
            _davies_bouldin(entries, labels, clusters),
            _calinski_harabasz(clusters, max(clusters.weights.sum(), len(entries))),
        )
    return Scores(*(float(value) if math.isfinite(value) else None for value in values))


def _calinski_harabasz(clusters: Entries, rows: float) -> float:
    k, shares = len(clusters), clusters.weights / clusters.weights.sum()
    gaps = clusters.points - clusters.points[0]
    gaps -= shares @ gaps
    between = np.einsum("i,ij,ij->", clusters.weights, gaps, gaps)
    return float(between / clusters.scatter.sum() * (rows - k) / (k - 1))


def _davies_bouldin(entries: Entries, labels: Labels, clusters: Entries) -> float:
    gaps = entries.points - clusters.points[labels]
    distances = np.sqrt(np.einsum("ij,ij->i", gaps, gaps) + entries.squared_radii)
    spreads = np.bincount(labels, entries.weights * distances) / clusters.weights
    tiles, worst = tiled(clusters.points), []
    squared = slot_values(tiles)
    chosen, shares = _sample(np.ones(len(clusters)), clusters.points.size)
    for cluster in chosen:
        measure(tiles, cluster, 0, len(clusters), squared)
        apart = np.sqrt(squared[: len(clusters)])
        worst.append(((spreads[cluster] + spreads) / apart).max(where=apart > 0, initial=0.0))
    return float(shares @ worst)


def _silhouette(entries: Entries, labels: Labels, edges: Indices, sizes: Floats) -> float:
    tiles, radii = tiled(entries.points), entries.squared_radii
    chosen, shares = _sample(entries.weights, entries.points.size)
    own, other = np.empty(len(chosen)), np.empty(len(chosen))

    def compare(start: int, stop: int) -> None:
        part, squared = slice(start, stop), slot_values(tiles)
        _compare(tiles, entries.weights, radii, edges, sizes, chosen[part], squared, own[part], other[part])

    map_ranges(compare, len(chosen), entries.points.size)
    # A row is not compared with itself, and one that is alone in its cluster scores 0.
    itself = np.minimum(entries.weights[chosen], 1.0)
    fellows = sizes[labels[chosen]] - itself
    own = np.maximum(own - itself * np.sqrt(2 * radii[chosen]), 0.0) / fellows
    return float(shares @ np.nan_to_num(np.where(fellows > 0, (other - own) / np.maximum(other, own), 0.0)))


def _sample(weights: Floats, work_each: int) -> tuple[Indices, Floats]:
    """Items, with the share of the weight that each stands for: all of them, if that is not too much work."""
    count = max(_MOST_WORK // work_each, _LEAST_SAMPLE)
    if count >= len(weights):
        return np.arange(len(weights)), weights / weights.sum()
    ends = weights.cumsum()
    chosen, hits = np.unique(
        ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1]), return_counts=True
    )
    return chosen, hits / count


@tight_kernel
def _compare(
    tiles: Floats,
    weights: Floats,
    squared_radii: Floats,
    edges: Indices,
    sizes: Floats,
    chosen: Indices,
    squared: Floats,
    own: Floats,
    other: Floats,
) -> None:
    """By chosen entry: its summed distance to its own cluster, and its least mean distance to another."""
    for place in range(len(chosen)):
        entry = chosen[place]
        measure(tiles, entry, signed(0), len(weights), squared)
        radius, other[place] = squared_radii[entry], np.inf
        for member in range(len(weights)):
            squared[member] = weights[member] * math.sqrt(squared[member] + squared_radii[member] + radius)
        for cluster in range(len(sizes)):
            total = 0.0
            for member in range(unsigned(edges[cluster]), unsigned(edges[cluster + 1])):
                total += squared[member]
            if edges[cluster] <= entry < edges[cluster + 1]:
                own[place] = total
            else:
                other[place] = min(other[place], total / sizes[cluster])
