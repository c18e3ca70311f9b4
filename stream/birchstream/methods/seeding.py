"""Starting centres for k-means. Each gives the indices of up to k entries: fewer if fewer are distinct."""

import math

import numpy as np

from birchstream.arrays import Floats, Indices
from birchstream.methods.problem import Entries
from birchstream.nearest import Centres
from birchstream.settings import Seeding

# k-means++ adds one centre a pass up to this many, and after that a share of those it has.
_SINGLE_DRAWS = 8


def seed(entries: Entries, k: int, how: Seeding, random: np.random.Generator) -> Indices:
    if how == "random":
        return draw(entries.weights, k, random)
    first = draw(entries.weights, 1, random)
    return (
        farthest_first(entries, k, first)[0] if how == "farthest" else _plus_plus(entries, k, first, random)
    )


def draw(chances: Floats, count: int, random: np.random.Generator) -> Indices:
    """Up to `count` different indices, drawn in proportion to `chances` (Efraimidis and Spirakis)."""
    possible = np.flatnonzero(chances > 0)
    keys = chances[possible] / random.standard_exponential(len(possible))
    if count < len(keys):
        best = np.argpartition(-keys, count)[:count]
        possible, keys = possible[best], keys[best]
    return possible[np.argsort(-keys)]


def farthest_first(entries: Entries, k: int, first: Indices) -> tuple[Indices, Floats]:
    """Gonzalez's traversal from `first`: the chosen entries, and how far each added one lay from the others."""
    chosen, gaps = first.tolist(), []
    distances = _distances(entries, first)
    while len(chosen) < k and distances.max() > 0:
        chosen.append(int(distances.argmax()))
        gaps.append(math.sqrt(distances.max()))
        np.minimum(distances, _distances(entries, np.array(chosen[-1:])), out=distances)
    return np.array(chosen), np.array(gaps)


def _plus_plus(entries: Entries, k: int, chosen: Indices, random: np.random.Generator) -> Indices:
    """Greedy k-means++ (Arthur and Vassilvitskii): draw candidates by weight × distance², keep the best.

    Departing from the paper, later passes keep several, so that the passes number about log k, not k.
    """
    distances = _distances(entries, chosen)
    while len(chosen) < k and distances.any():
        wanted = min(k - len(chosen), max(1, 2 * len(chosen) // _SINGLE_DRAWS))
        candidates = draw(entries.weights * distances, 4 * wanted, random)
        found = Centres(entries.points[candidates]).nearest(entries.points)
        savings = entries.weights * np.maximum(distances - found.squared_distances, 0.0)
        gains = np.bincount(found.labels, savings, len(candidates))
        best = candidates[np.argsort(-gains, kind="stable")[: max(1, min(wanted, np.count_nonzero(gains)))]]
        chosen = np.concatenate([chosen, best])
        np.minimum(distances, _distances(entries, best), out=distances)
    return chosen


def _distances(entries: Entries, chosen: Indices) -> Floats:
    return Centres(entries.points[chosen]).nearest(entries.points).squared_distances
