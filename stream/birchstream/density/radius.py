"""Suggesting eps from the k-distance curve, as the DBSCAN paper does by eye.

A probe's k-distance is the least eps that makes it a core point. Sorted, the distances rise slowly through
the clusters and steeply through the noise. The suggestion is the knee: the point farthest below the chord.
"""

import decimal
import math
from typing import NamedTuple, Self

import numpy as np

from birchstream.arrays import Floats, Indices
from birchstream.space import Space

_PROBES = 2000

# The curve ends before the strays, which would drag the knee toward themselves.
_STRAY_SHARE = 0.002
# A curve that rises less than this beyond its knee shows no noise that a wider radius could bridge.
# The radius then grows to hold about this many neighbours, since with fewer, thin shapes break apart.
# How much that takes is measured: about √2 in a plane, but a few per cent in hundreds of columns.
_NOISY_RISE, _SAFE_NEIGHBOURS, _MOST_WIDENING = 2.0, 10, math.sqrt(2)
# The knee leaves about 1 % out even of a shapeless cloud, so less noise than this says nothing.
_LEAST_NOISE_SHARE = 0.05
_MOST_DISTANCES = 1_000_000
_TREE_WIDTH = 10


class Surroundings(NamedTuple):
    """For each probe, its nearest points among some of the data: their distances, ascending, and weights."""

    distances: Floats
    weights: Floats

    @classmethod
    def of(cls, probes: Floats, points: Floats, weights: Floats | None, count: int) -> Self:
        if weights is not None:
            points, weights = points[weights > 0], weights[weights > 0]
        nearest = cls(np.full((len(probes), count), np.inf), np.zeros((len(probes), count)))
        if found := min(count, len(points)):
            nearest.distances[:, :found], rows = _nearest(probes, points, found)
            nearest.weights[:, :found] = 1.0 if weights is None else weights[rows]
        return nearest

    def merge(self, other: Self) -> Self:
        """The surroundings among the data of both."""
        distances, weights = (np.hstack(pair) for pair in zip(self, other, strict=True))
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : self.distances.shape[1]]
        return type(self)(np.take_along_axis(distances, nearest, 1), np.take_along_axis(weights, nearest, 1))

    def knee(self, min_samples: int, probes: Floats) -> float:
        """Always above 0."""
        radii = self._radii(max(min_samples, 2))
        if not radii.any():
            # Every probe is core at any radius, so keep distinct points apart.
            distinct = np.unique(probes, axis=0)
            gap = _nearest(distinct, distinct, 2)[0][:, 1].min() if len(distinct) > 1 else 0.0
            return float(gap / 2) or 1.0
        curve = np.sort(radii[radii > 0])
        curve = curve[: math.ceil(len(curve) * (1 - _STRAY_SHARE))]
        below_chord = np.linspace(curve[0], curve[-1], len(curve)) - curve
        knee = float(curve[len(curve) - 1 - below_chord[::-1].argmax()])
        if np.quantile(curve, 0.99) < _NOISY_RISE * knee:
            widening = np.median(self._radii(_SAFE_NEIGHBOURS)[radii > 0] / radii[radii > 0])
            return knee * float(np.clip(widening, 1, _MOST_WIDENING))
        return knee

    def _radii(self, weight: int) -> Floats:
        """For each probe, the least radius that holds this weight."""
        lacking = np.cumsum(self.weights, axis=1) - self.weights < weight
        return np.asarray(np.max(self.distances, 1, where=lacking & np.isfinite(self.distances), initial=0.0))


def choose_probes(sample: Floats, weights: Floats | None, min_samples: int) -> tuple[Floats, int]:
    """Probes from a sample of the rows, and how many neighbours of each to look at."""
    typical = 1.0 if weights is None or not weights.any() else min(1.0, weights[weights > 0].mean() / 2)
    count = math.ceil(min((max(min_samples, _SAFE_NEIGHBOURS) + 1) / typical, _MOST_DISTANCES / 20))
    wanted = min(_PROBES, _MOST_DISTANCES // count)
    if len(sample) > wanted:
        sample = sample[np.random.default_rng(0).choice(len(sample), wanted, replace=False)]
    return sample, count


def suggest_eps(points: Floats, min_samples: int, weights: Floats | None = None) -> float:
    """A Euclidean radius for `dbscan` on at least one point."""
    probes, count = choose_probes(points, weights, min_samples)
    return Surroundings.of(probes, points, weights, min(count, len(points))).knee(min_samples, probes)


def rounded_up(radius: float, space: Space) -> float:
    """A Euclidean radius as an eps of three digits, so that the value as printed gives the same clusters."""
    eps = float(space.from_euclidean(np.array(radius)))
    return float(decimal.Context(prec=3, rounding=decimal.ROUND_CEILING).create_decimal(repr(eps)))


def doubt_about(eps: float, sizes: Floats, noise: float) -> str | None:
    """A warning, if a suggested eps parted nothing. `sizes` and `noise` are the weights that it gave."""
    if len(sizes) != 1 or noise >= _LEAST_NOISE_SHARE * (sizes[0] + noise):
        return None
    return (
        f"The suggested eps of {eps:g} gives one cluster and little or no noise. Try a smaller eps, or "
        "k-means if the groups touch, as those of embeddings often do."
    )


def _nearest(probes: Floats, points: Floats, count: int) -> tuple[Floats, Indices]:
    """The distances and rows of each probe's nearest points. Both libraries are slow to import."""
    if points.shape[1] <= _TREE_WIDTH:
        from scipy.spatial import KDTree

        tree = KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)
        distances, rows = tree.query(probes, range(1, count + 1))
        return distances, rows
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points - points[0])
    rows = search.kneighbors(probes - points[0], return_distance=False)
    # Matrix products rank points well, but do not put duplicates at 0.
    distances = np.array(
        [np.linalg.norm(points[near] - probe, axis=1) for probe, near in zip(probes, rows, strict=True)]
    )
    order = distances.argsort(axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
