"""Whether a row is unusual for its cluster, judged from the summary alone.

A row is an outlier if the rule calls it noise, or if it fails either of two tests:

- *too far out*: its squared distance from the cluster's mean, in the cluster's own standard deviations,
  passes the 99.95th percentile of a gamma law that is fitted to the entries;
- *in a gap*: no entry of the cluster is near it, by the entries' own spacing. This finds the hole of a ring.

Outliers that are in the summary already are left out of both calibrations, up to a tenth of a cluster.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from birchstream.arrays import NOISE, Floats, Indices, Labels, Mask, frozen
from birchstream.jit import tight_kernel
from birchstream.methods.clustering import Clustering
from birchstream.methods.rules import Assignment
from birchstream.nearest import Centres, squared_distance
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.threads import map_ranges

# Shares of a cluster's weight.
_CORE, _NEARLY_ALL = 0.9, 0.98
_NORMAL_QUANTILE = 3.3
# A fit takes in the entries up to this many times its limit, so that it grows into a long tail.
_TAIL_STEP, _FITS = 1.3, 6
# In many dimensions the fitted law is narrower than real data, whose columns are correlated within entries.
_LEAST_LIMIT = 2.25
# No column's variance counts as less than this share of the cluster's average.
_LEAST_VARIANCE = 0.1
_GAP_IN_SPACINGS = 2.5


class _Fit(NamedTuple):
    """By cluster: a row's squared gaps from `means`, in `deviations`, may sum to `limits`."""

    means: Floats
    deviations: Floats
    limits: Floats


class _Support(NamedTuple):
    """Cluster c's ordinary entries are `points[starts[c]:starts[c + 1]]`, heaviest first."""

    points: Floats
    starts: Indices
    squared_gaps: Floats


@dataclass(frozen=True, eq=False)
class OutlierTest:
    space: Space
    fit: _Fit
    support: _Support

    @classmethod
    def of(cls, clustering: Clustering) -> Self:
        summary, scale = clustering.summary, clustering.space.multipliers
        order = np.lexsort((-summary.weights, clustering.labels))
        order = order[(clustering.labels[order] >= 0) & (summary.weights[order] > 0)]
        labels, chosen = clustering.labels[order], summary[order]
        entries = Summary(chosen.weights, chosen.means * scale, chosen.squared_deviations * scale * scale)
        spacing = _squared_spacing(entries, labels, clustering.k)
        with np.errstate(over="ignore", invalid="ignore"):
            fit, ordinary = _fit(entries, labels, spacing, clustering.centres * scale)
        support = _support(entries[ordinary], labels[ordinary], spacing[ordinary], clustering.k)
        return cls(clustering.space, fit, support)

    def judge(self, features: Floats, assignment: Assignment) -> tuple[Floats, Mask]:
        """By row: the distance, in the metric, to the point that decided its label, and its flag."""
        rows, labels = frozen(features), np.require(assignment.labels, np.int32, ["C", "W"])
        flags = np.empty(len(rows), np.bool_)

        def flag(start: int, stop: int) -> None:
            part = slice(start, stop)
            _flag(rows[part], self.space.multipliers, labels[part], self.fit, self.support, flags[part])

        map_ranges(flag, len(rows), 16 * rows.shape[1])
        return self.space.from_euclidean(np.sqrt(assignment.squared_distances)), flags


def _fit(entries: Summary, labels: Labels, spacing: Floats, centres: Floats) -> tuple[_Fit, Mask]:
    """The first test, and the entries that it was fitted to."""
    k, spreads = len(centres), entries.spreads
    offsets = np.square(entries.means - entries.grouped(labels, k).means[labels]).sum(axis=1)
    ordinary = core = offsets <= _quantiles(offsets, entries.weights, labels, k, _CORE)[labels]
    # Weights need not be counts, and an entry without scatter is one observation, however heavy.
    observations = np.where(spreads.any(axis=1), np.maximum(entries.weights, 2), 1)
    counts = np.maximum(np.bincount(labels, observations, k), 1)
    for _ in range(_FITS):
        groups = entries.grouped(np.where(ordinary, labels, NOISE), k)
        means = np.where(groups.weights[:, None] > 0, groups.means, centres)
        deviations = _deviations(groups.spreads**2, counts, means)
        gaps = np.square((entries.means - means[labels]) / deviations[labels])
        within = np.square(spreads / deviations[labels])
        expected, variance = (gaps + within).sum(axis=1), (within * (4 * gaps + 2 * within)).sum(axis=1)
        shares = (entries.weights / groups.weights[labels])[ordinary]
        first = np.bincount(labels[ordinary], shares * expected[ordinary], k)
        second = np.bincount(labels[ordinary], shares * (expected**2 + variance)[ordinary], k)
        limits = _limits(frozen(first), frozen(second), counts, entries.n_features)
        ordinary = core | (expected <= _TAIL_STEP * limits[labels])
    # What lies beyond is noise if it is sparse. If dense, it is a distant part, as when k is too low.
    beyond = np.where(ordinary, 0.0, entries.weights)
    dense = _dense(entries, labels, spacing, k)
    has_part = np.bincount(labels, beyond * dense, k) >= np.bincount(labels, beyond, k) / 3
    belongs = offsets <= _quantiles(offsets, entries.weights, labels, k, _NEARLY_ALL)[labels]
    belongs = core | ((belongs | dense) & has_part[labels])
    np.maximum.at(limits, labels[belongs], (expected + np.sqrt(variance))[belongs])
    return _Fit(frozen(means), frozen(deviations), frozen(limits)), ordinary | belongs


def _dense(entries: Summary, labels: Labels, spacing: Floats, k: int) -> Mask:
    """The entries that are nearly as close and as heavy as those of the core, or are one row many times."""
    weights = entries.weights
    close = spacing <= 4 * _quantiles(spacing, weights, labels, k, _CORE)[labels]
    heavy = weights >= _quantiles(weights, weights, labels, k, 1 - _CORE)[labels] / 10
    dense: Mask = (close & heavy) | ((weights >= 5) & ~entries.squared_deviations.any(axis=1))
    return dense


def _deviations(variances: Floats, counts: Floats, means: Floats) -> Floats:
    """Standard deviations by cluster and column. A cluster of a few rows borrows a typical cluster's."""
    average = variances.mean(axis=1, keepdims=True)
    typical = np.median(average[average > 0]) if average.any() else 0.0
    own = counts[:, None]
    variances = np.maximum(variances, _LEAST_VARIANCE * average)
    blended = np.where(own > 30, variances, (own * variances + 2 * typical) / (own + 1))
    deviations: Floats = np.maximum(np.sqrt(blended), np.maximum(1e-15 * np.abs(means), 1e-150))
    return deviations


def _limits(first: Floats, second: Floats, counts: Floats, width: int) -> Floats:
    """A high quantile from two moments, by Wilson and Hilferty's cube root, widened for few observations."""
    first = np.where(counts > 30, np.maximum(first, 1.0), np.maximum(first, width))
    ninth = np.clip(second / first**2 - 1, 2 / width, 9) / 9
    ratio = np.maximum((1 - ninth + _NORMAL_QUANTILE * np.sqrt(ninth)) ** 3, _LEAST_LIMIT)
    limits: Floats = first * ratio * (1 + 8 / counts)
    return limits


def _squared_spacing(entries: Summary, labels: Labels, k: int) -> Floats:
    """By entry: the way to its neighbour, or its own radius. A few entries have no shape, and so no gaps."""
    spacing = np.full(len(entries), np.inf)
    starts = np.searchsorted(labels, np.arange(k + 1))
    for cluster in np.flatnonzero(np.diff(starts) >= 10):
        part = slice(starts[cluster], starts[cluster + 1])
        spacing[part] = Centres(entries.means[part]).nearest_other().squared_distances
    # An entry of several rows lies in their middle, so a new row is nearer to it than its neighbour is.
    squared_radii = np.square(entries.spreads).sum(axis=1)
    return frozen(np.where(squared_radii > 0, np.maximum(spacing / 2, squared_radii), spacing))


def _support(entries: Summary, labels: Labels, spacing: Floats, k: int) -> _Support:
    """The second test."""
    # On a line, wide gaps come about by chance far more often.
    squared_gaps = _GAP_IN_SPACINGS ** (2 if entries.n_features > 1 else 4) * _quantiles(
        spacing, entries.weights, labels, k, _NEARLY_ALL
    )
    near = spacing <= squared_gaps[labels]
    starts = np.searchsorted(labels[near], np.arange(k + 1))
    return _Support(frozen(entries.means[near]), starts, frozen(squared_gaps))


def _quantiles(values: Floats, weights: Floats, labels: Labels, k: int, share: float) -> Floats:
    """By cluster: the least value that covers this share of its weight."""
    order = np.lexsort((values, labels))
    totals = np.bincount(labels, weights, k)
    covered = np.cumsum((weights / totals[labels])[order])
    quantiles = np.full(k, np.inf)
    present = np.flatnonzero(totals)
    quantiles[present] = values[order[np.searchsorted(covered, np.arange(len(present)) + share)]]
    return quantiles


@tight_kernel
def _flag(rows: Floats, scale: Floats, labels: Labels, fit: _Fit, support: _Support, flags: Mask) -> None:
    for row in range(len(rows)):
        cluster = labels[row]
        flags[row] = True
        if cluster < 0:
            continue
        total = 0.0
        for column in range(rows.shape[1]):
            gap = rows[row, column] * scale[column] - fit.means[cluster, column]
            total += (gap / fit.deviations[cluster, column]) ** 2
        if not total <= fit.limits[cluster]:
            continue
        flags[row] = support.squared_gaps[cluster] < np.inf
        for entry in range(support.starts[cluster], support.starts[cluster + 1]):
            if squared_distance(rows, row, scale, support.points, entry) <= support.squared_gaps[cluster]:
                flags[row] = False
                break
