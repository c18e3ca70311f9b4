"""Suggesting eps from the k-distance curve, as the DBSCAN paper does by eye.

A probe's k-distance is the least eps that makes it a core point. Sorted, the distances rise slowly through
the clusters and steeply through the noise. The suggestion is the knee: the point farthest below the chord.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from birchstream.arrays import Floats

PROBES = 2000

# The curve ends before the strays, which would drag the knee toward themselves.
_STRAY_SHARE = 0.01
_MOST_DISTANCES = 4_000_000


class Surroundings(NamedTuple):
    """For each probe, its nearest points among some of the data: their distances, ascending, and weights."""

    distances: Floats
    weights: Floats

    @classmethod
    def of(cls, probes: Floats, points: Floats, weights: Floats | None, count: int) -> Self:
        from scipy.spatial import KDTree  # Slow to import, and needed only without an eps.

        if weights is not None:
            points, weights = points[weights > 0], weights[weights > 0]
        tree = KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)
        distances, rows = tree.query(probes, range(1, count + 1))
        # A missing neighbour is infinitely far, and has the row after the last.
        return cls(distances, np.append(np.ones(len(points)) if weights is None else weights, 0.0)[rows])

    def merge(self, other: Self) -> Self:
        """The surroundings among the data of both."""
        distances, weights = (np.hstack(pair) for pair in zip(self, other, strict=True))
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : self.distances.shape[1]]
        return type(self)(np.take_along_axis(distances, nearest, 1), np.take_along_axis(weights, nearest, 1))

    def knee(self, min_samples: int) -> float:
        """Always above 0."""
        distances = np.where(np.isfinite(self.distances), self.distances, 0.0)
        lacking = np.cumsum(self.weights, axis=1) - self.weights < max(min_samples, 2)
        curve = np.sort((distances * lacking).max(axis=1))
        if not curve.any():
            # Every probe is core at any radius, so keep distinct points apart.
            return float(distances[distances > 0].min() / 2) if distances.any() else 1e-150
        curve = curve[curve > 0]
        curve = curve[: math.ceil(len(curve) * (1 - _STRAY_SHARE))]
        below_chord = np.linspace(curve[0], curve[-1], len(curve)) - curve
        return float(curve[len(curve) - 1 - below_chord[::-1].argmax()])


def choose_probes(sample: Floats, weights: Floats | None, min_samples: int) -> tuple[Floats, int]:
    """Probes from a sample of the rows, and how many neighbours of each to look at."""
    typical = 1.0 if weights is None or not weights.any() else min(1.0, weights[weights > 0].mean() / 2)
    count = math.ceil(min((min_samples + 1) / typical, _MOST_DISTANCES / 20))
    wanted = min(PROBES, _MOST_DISTANCES // count)
    if len(sample) > wanted:
        sample = sample[np.random.default_rng(0).choice(len(sample), wanted, replace=False)]
    return sample, count


def suggest_eps(points: Floats, min_samples: int, weights: Floats | None = None) -> float:
    """A Euclidean radius for `dbscan` on at least one point."""
    probes, count = choose_probes(points, weights, min_samples)
    return Surroundings.of(probes, points, weights, min(count, len(points))).knee(min_samples)
