"""Choosing a stream's scale as its rows arrive.

The choice is reviewed at fixed row counts, on a sample drawn at fixed positions, so it does not depend on
batches or queries, and a replay repeats it. It moves one way only: a standardised stream stays standardised.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from birchstream.arrays import Floats, Indices, frozen
from birchstream.batch import Batch
from birchstream.scaling import choose_scale
from birchstream.settings import Scale
from birchstream.space import Space

FIRST_REVIEW = 256
"""Until this many rows there is no choice yet, and each query makes its own from all the rows."""

_SAMPLE_ROWS, _SAMPLE_VALUES = 2000, 2**17
# Standardised columns are scaled anew once their spreads are this far out of proportion.
_OUT_OF_PROPORTION = 3.0


@dataclass
class Scaler:
    sample: Floats
    """Rows from all of the stream, each followed by its weight. The array is replaced, never changed."""
    seen: int = 0
    last_review: int = 0
    in_doubt: bool = False
    """Whether the last review was for a change. It takes two in a row to make one."""

    @property
    def rows_to_review(self) -> int:
        return _next_review(self.last_review) - self.seen

    def observe(self, batch: Batch) -> None:
        """Take note of at most `rows_to_review` rows."""
        positions = _positions(self.last_review, self._size)
        low, high = positions.searchsorted((self.seen, self.seen + len(batch)))
        if high > low:
            drawn = positions[low:high] - self.seen
            weights = np.ones(len(drawn)) if batch.weights is None else batch.weights[drawn]
            self.sample = np.concatenate([self.sample, np.column_stack([batch.rows[drawn], weights])])
        self.seen += len(batch)

    def review(self, space: Space, scale: Scale) -> Space:
        """The space from now on. Call it when `rows_to_review` is 0."""
        is_first, earlier = not self.last_review, min(self.last_review, self._size)
        surplus = max(len(self.sample) - self._size, 0)
        dropped = np.random.default_rng(self.seen).choice(earlier, min(surplus, earlier), replace=False)
        self.sample, self.last_review = np.delete(self.sample, dropped, axis=0), self.seen
        chosen = self.choose(space, "standard" if space.scale == "standard" else scale)
        ratios = chosen.multipliers / space.multipliers
        differs = chosen.scale == "standard" and (
            space.scale == "none" or ratios.max() > _OUT_OF_PROPORTION * ratios.min()
        )
        changes = differs and (is_first or self.in_doubt)
        self.in_doubt = bool(differs and not changes)
        return chosen if changes else space

    def choose(self, space: Space, scale: Scale) -> Space:
        """The choice on the sample alone."""
        weighed = self.sample[self.sample[:, -1] > 0]
        return choose_scale(space, Batch(frozen(weighed[:, :-1]), frozen(weighed[:, -1])), scale)

    def copy(self) -> "Scaler":
        return replace(self)

    @property
    def _size(self) -> int:
        return min(max(_SAMPLE_VALUES // int(self.sample.shape[1]), FIRST_REVIEW), _SAMPLE_ROWS)


def _next_review(last_review: int) -> int:
    return max(FIRST_REVIEW, last_review * 5 // 4)


@functools.lru_cache(maxsize=1024)
def _positions(last_review: int, size: int) -> Indices:
    """The rows up to the next review that join a sample of this size."""
    stop = _next_review(last_review)
    count = min(stop - last_review, -(-size * (stop - last_review) // stop))
    drawn = np.random.default_rng(last_review).choice(stop - last_review, count, replace=False)
    return last_review + np.sort(drawn)
