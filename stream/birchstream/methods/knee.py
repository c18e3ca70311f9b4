"""Finding where a curve of error by k stops falling sharply.

A curve's *fall* at k is its slope from k − 1 to k on log–log axes. Without clusters, the fall is about the
same at every k, whatever the number of columns. With them, it drops steeply just after the true k.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices

# Data without clusters seldom scores above the first, and does not reach the second.
CLEAR, STRONG = 1.8, 4.0
SMALL_K = 10
_STEEPEST = 1e6
# Entries that mix clusters blur a knee over about this part of k.
_NEAR_PARTS = 12
# So that k does not flicker, the previous one needs less to stay, and another needs more to replace it.
_STILL_CLEAR, _STILL_STRONG, _CHALLENGER = 1.4, 3.0, 2.6


class Knee(NamedTuple):
    k: int
    is_clear: bool


def falls(errors: Floats) -> Floats:
    """From errors at k = 1, 2, … to falls at the same k. The first is 0; a fall to no error is infinite."""
    k = np.arange(2, len(errors) + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.log(errors[:-1] / errors[1:]) / np.log(k / (k - 1))
    return np.append(0.0, np.where(slopes > 0, slopes, 0.0))


def knee_scores(fall: Floats, highest: int) -> Floats:
    """For k = 1 to `highest`: how many times as steep the falls just before k are as those just after.

    A rough curve has such steps by chance, and an even grid has one at every doubling of k. So a score is
    held down unless the falls stay lower all the way to 2k, and were higher on average since k/2.
    Falls must be positive.
    """
    k, fall = np.arange(2, min(highest, len(fall) - 1) + 1), np.minimum(fall, _STEEPEST)
    sums = np.append(0.0, fall.cumsum())

    def ratio_of_means(before: Indices, after: Indices) -> Floats:
        after = np.minimum(after, len(fall) - k)
        ratios: Floats = (sums[k] - sums[k - before]) / before / ((sums[k + after] - sums[k]) / after)
        return ratios

    spans = np.column_stack([k, np.minimum(2 * k, len(fall))]).ravel()
    steepest = np.maximum.reduceat(np.append(fall, 0.0), spans)[::2]
    near = np.maximum(k // _NEAR_PARTS, 1)
    lasting = np.minimum((fall[k - 1] / steepest) ** 3, ratio_of_means(k - k // 2, k) ** 2)
    scores = np.zeros(highest)
    scores[k - 1] = np.minimum(ratio_of_means(near, near), lasting)
    return scores


def choose(scores: Floats, previous: int | None = None) -> Knee:
    """The last strong knee, since clusters come in groups; or the best clear one; or else a small k."""
    if scores.max() >= STRONG:
        best = int(np.flatnonzero(scores >= STRONG)[-1]) + 1
    elif scores.max() >= CLEAR:
        best = int(scores.argmax()) + 1
    else:
        best = int(scores[1:SMALL_K].argmax()) + 2 if len(scores) > 1 else 1
    if previous is not None and 2 <= previous <= len(scores) and _stays(previous, best, scores):
        return Knee(previous, bool(scores[previous - 1] >= _STILL_CLEAR))
    return Knee(best, bool(scores[best - 1] >= CLEAR))


def _stays(previous: int, best: int, scores: Floats) -> bool:
    own, other = scores[previous - 1], scores[best - 1]
    if own < _STILL_CLEAR and previous > SMALL_K:
        return False
    if best > previous and other >= 2 * STRONG:
        return False
    return bool(other < max(_CHALLENGER, 2 * own) or (best < previous and own >= _STILL_STRONG))
