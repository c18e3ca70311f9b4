"""BIRCH's last phase: Lloyd's steps on the rows themselves, one pass each."""

from collections.abc import Callable

from birchstream.methods.clustering import Clustering
from birchstream.summary import Summary

# In hundreds of noisy columns, a row is nearer to a heavy entry than to its own kind, so entries mix clusters.
# Such a summary keeps less than this share of the variance, and only the rows can place the centres.
_LEAST_KEPT = 0.25
_MOST_UNASKED_PASSES = 10
# Unasked passes end when one lowers the SSE by less than this share.
_LEAST_GAIN = 2e-4


def refine(
    clustering: Clustering, passes: int | None, groups_of: Callable[[Clustering, int], Summary]
) -> Clustering:
    """Up to `passes` steps or, if that is None, as many as the summary needs: usually none.

    `groups_of` makes one pass, whose number it is told, and gives a feature for each cluster's rows.
    """
    if not clustering.has_centres:
        return clustering
    least_gain, scale = 0.0, clustering.space.multipliers**2
    if passes is None:
        passes, least_gain = _MOST_UNASKED_PASSES * _is_blurred(clustering), _LEAST_GAIN
    for number in range(1, passes + 1):
        groups = groups_of(clustering, number)
        gain = groups.weights @ ((groups.means - clustering.centres) ** 2 * scale).sum(axis=1)
        clustering = clustering.refined(groups)
        if gain <= least_gain * (groups.squared_deviations * scale).sum():
            break
    return clustering


def _is_blurred(clustering: Clustering) -> bool:
    summary, scale = clustering.summary, clustering.space.multipliers**2
    lost, whole = ((part.squared_deviations.sum(axis=0) * scale).sum() for part in (summary, summary.total()))
    return clustering.k > 1 and bool(lost > (1 - _LEAST_KEPT) * whole)
