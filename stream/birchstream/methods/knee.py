"""Finding where a curve of error by k stops falling sharply.

A curve's *fall* at k is its slope from k − 1 to k on log–log axes. Without clusters, the fall is about the
same at every k, whatever the number of columns. With them, it drops steeply just after the true k.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats

# Data without clusters seldom scores above the first, and does not reach the second.
CLEAR, STRONG = 1.8, 4.0
SMALL_K = 10
_STEEPEST = 1e6
# The previous k's score is multiplied by this, and the others' divided.
_LOYALTY = 1.25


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
    """For k = 1 to `highest`: how many times as steep the fall to k is as the next. Falls must be positive.

    A rough curve has such steps by chance, and an even grid has one at every doubling of k. So a score is
    held down unless the falls stay lower all the way to 2k, and were higher on average since k/2.
    """
    k, fall = np.arange(2, min(highest, len(fall) - 1) + 1), np.minimum(fall, _STEEPEST)
    ends, sums = np.minimum(2 * k, len(fall)), np.append(0.0, fall.cumsum())
    before, after = (sums[k] - sums[k // 2]) / (k - k // 2), (sums[ends] - sums[k]) / (ends - k)
    steepest = np.maximum.reduceat(np.append(fall, 0.0), np.column_stack([k, ends]).ravel())[::2]
    scores = np.zeros(highest)
    scores[k - 1] = np.min(
        [fall[k - 1] / fall[k], (fall[k - 1] / steepest) ** 3, (before / after) ** 2], axis=0
    )
    return scores


def choose(scores: Floats, previous: int | None = None) -> Knee:
    """The last strong knee, since clusters come in groups; or the best clear one; or else a small k."""
    if previous is not None and previous <= len(scores):
        scores = scores / _LOYALTY
        scores[previous - 1] *= _LOYALTY**2
    if scores.max() >= STRONG:
        return Knee(int(np.flatnonzero(scores >= STRONG)[-1]) + 1, True)
    if scores.max() >= CLEAR:
        return Knee(int(scores.argmax()) + 1, True)
    if previous is not None and 2 <= previous <= min(SMALL_K, len(scores)):
        return Knee(previous, False)
    return Knee(int(scores[1:SMALL_K].argmax()) + 2 if len(scores) > 1 else 1, False)
