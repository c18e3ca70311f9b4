"""BIRCH's last phase: Lloyd's steps on the rows themselves, one pass each."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from birchstream.arrays import Floats
from birchstream.methods.clustering import Clustering
from birchstream.nearest import Centres
from birchstream.summary import Summary

# In hundreds of noisy columns, a row is nearer to a heavy entry than to its own kind, so entries mix clusters.
# Such a summary keeps less than this share of the variance, nearly all its weight lies in fewer than this many
# entries a cluster, and only the rows can place the centres.
_LEAST_KEPT, _FEWEST_ENTRIES = 0.25, 10
_MOST_UNASKED_PASSES = 10
# Unasked passes end when one lowers the SSE by less than this share.
_LEAST_GAIN = 2e-4
# A cluster is starved below this share of the average weight.
_STARVED_SHARE = 0.1
# The halves of a split cluster start this share of a row's distance apart, and need this many passes to part.
_SPLIT_GAP, _PASSES_TO_PART = 1e-3, 3


def refine(
    clustering: Clustering, passes: int | None, groups_of: Callable[[Clustering, int], Summary]
) -> Clustering:
    """Up to `passes` steps or, if that is None, as many as the summary needs: usually none.

    `groups_of` makes one pass, whose number it is told, and gives a feature for each cluster's rows.
    """
    if not clustering.has_centres:
        return clustering
    least_gain, scale, last_split = 0.0, clustering.space.multipliers**2, 0
    if passes is None:
        passes, least_gain = _MOST_UNASKED_PASSES * _is_blurred(clustering), _LEAST_GAIN
        last_split = passes - _PASSES_TO_PART if clustering.settings.searches_locally else 0
    for number in range(1, passes + 1):
        groups = groups_of(clustering, number)
        gain = groups.weights @ ((groups.means - clustering.centres) ** 2 * scale).sum(axis=1)
        clustering = clustering.refined(groups)
        if number <= last_split and (means := _without_starved(clustering, groups)) is not None:
            clustering = clustering.refined(replace(groups, weights=np.ones(len(means)), means=means))
        elif gain <= least_gain * (groups.squared_deviations * scale).sum():
            break
    return clustering


def _is_blurred(clustering: Clustering) -> bool:
    summary, scale = clustering.summary, clustering.space.multipliers**2
    lost, whole = ((part.squared_deviations.sum(axis=0) * scale).sum() for part in (summary, summary.total()))
    effective_entries = 1 / ((summary.weights / summary.weights.sum()) ** 2).sum()
    is_crowded = clustering.k > 1 and effective_entries < _FEWEST_ENTRIES * clustering.k
    return bool(is_crowded and lost > (1 - _LEAST_KEPT) * whole)


def _without_starved(clustering: Clustering, groups: Summary) -> Floats | None:
    """The centres, with starved ones moved to split the worst clusters. None if no such move pays.

    A blurred summary puts centres on single rows. All other rows are nearer to a mean, so no step frees them.
    """
    multipliers, means, weights = clustering.space.multipliers, clustering.centres, groups.weights
    starving = weights < _STARVED_SHARE * weights.mean()
    starved, fed = np.flatnonzero(starving), np.flatnonzero(~starving)
    gaps = Centres(means[fed] * multipliers, multipliers).nearest(means[starved]).squared_distances
    costs = weights[starved] * gaps  # A true outlier, or a distant little cluster, costs too much to move.
    deviations = groups.squared_deviations[fed] * multipliers**2
    errors = deviations.sum(axis=1)
    # A split saves about a row's error, and 2/π of the variance in the direction of the cut.
    savings = errors / weights[fed] * clustering.summary.weights.min() + 2 / np.pi * deviations.max(axis=1)
    count = min(len(starved), len(fed))
    cheapest, worst = np.argsort(costs, kind="stable")[:count], np.argsort(-errors, kind="stable")[:count]
    pays = costs[cheapest] < savings[worst]
    moved, split = starved[cheapest[pays]], fed[worst[pays]]
    step = _SPLIT_GAP * (means[moved] - means[split])
    means[moved], means[split] = means[split] + step, means[split] - step
    return means if pays.any() else None
