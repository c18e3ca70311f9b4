"""`CFTree`: rows in any batches, cut into blocks whose edges depend only on the rows so far.

Rows short of a block wait, and a summary folds them into a copy. So the same rows in the same order give the
same summary, whatever the batch sizes, the threads, or the queries in between.
"""

import functools
import io
import math
import time
import zipfile
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from birchstream.arrays import Floats, frozen
from birchstream.batch import Batch, validate
from birchstream.errors import InputError
from birchstream.settings import MAX_ENTRIES, DecaySettings, TreeSettings, byte_count, refuse_unknown
from birchstream.summary import Summary
from birchstream.threads import limit_threads
from birchstream.tree.growth import VANISHED, BudgetedTree
from birchstream.tree.nodes import bytes_per_entry

FORMAT_VERSION = 1
DEFAULT_ENTRIES = 2000

_SMALLEST_BLOCK, _LARGEST_BLOCK, _MOST_BLOCK_VALUES = 1024, 65536, 2**21


class _Header(msgspec.Struct):
    version: int
    settings: TreeSettings
    decay: DecaySettings
    budget: int
    rows: int
    clock: float


class CFTree:
    """BIRCH's CF-tree under a budget. One thread at a time may use it.

    Options are those of `TreeSettings` and `DecaySettings`. The threshold starts at 0, so input that fits
    the budget is kept point for point, in order.

    >>> tree = CFTree(n_features=2, max_entries=2)
    >>> tree.insert([[0, 0], [0, 2], [9, 9]])
    >>> tree.summary().means.tolist()
    [[0.0, 1.0], [9.0, 9.0]]
    """

    def __init__(
        self, n_features: int, max_entries: int | None = None, *, threads: int | None = None, **options: Any
    ) -> None:
        if not isinstance(n_features, int | np.integer) or n_features < 1:
            raise InputError(f"n_features must be a whole number from 1, not {n_features!r}.")
        refuse_unknown(options, TreeSettings, DecaySettings)
        self.n_features = int(n_features)
        self.threads = threads
        self.settings = TreeSettings.pick({"max_entries": max_entries, **options})
        self.decay = DecaySettings.pick(options)
        self.rows = 0
        """How many rows were inserted."""
        self._block_limit = _largest_block(self.n_features, self.settings.max_entries or DEFAULT_ENTRIES)
        budget = self.settings.max_entries or (MAX_ENTRIES if self.settings.max_bytes else DEFAULT_ENTRIES)
        if self.settings.max_bytes is not None:
            budget = min(budget, self._entries_within(byte_count(self.settings.max_bytes, "max_bytes")))
        self._tree = BudgetedTree(self.settings, budget, np.ones(self.n_features))
        self._clock = 0.0  # In seconds: the time as of which the tree's weights stand.
        self._waiting = 0
        self._rows = np.empty((self._block_limit, self.n_features))
        self._weights = np.empty(self._block_limit)
        self._times = np.empty(self._block_limit)

    @property
    def max_entries(self) -> int:
        return self._tree.nodes.capacity

    @property
    def threshold(self) -> float:
        """The current threshold, as a scaled distance."""
        return self._tree.threshold

    @property
    def multipliers(self) -> Floats:
        return self._tree.nodes.multipliers

    def insert(
        self, X: ArrayLike | Batch, weights: ArrayLike | None = None, *, now: float | None = None
    ) -> None:
        """Add rows, all or none. `now` is their time in seconds, for `half_life_seconds`."""
        with limit_threads(self.threads):
            batch = (
                X if isinstance(X, Batch) else validate(X, weights, width=self.n_features, skip_missing=False)
            )
            if batch.rows.shape[1] != self.n_features:
                raise InputError(f"Rows must have {self.n_features} columns, not {batch.rows.shape[1]}.")
            now = self._advance_to(now) if len(batch) else 0.0
            start = 0
            while start < len(batch):
                size = self._block_size()
                part = slice(start, min(start + size - self._waiting, len(batch)))
                rows, row_weights = batch.rows[part], None if batch.weights is None else batch.weights[part]
                start, self.rows = part.stop, self.rows + len(rows)
                if len(rows) == size and not self.decay.half_life_seconds:
                    self._fold(rows, row_weights)
                    continue
                place = slice(self._waiting, self._waiting + len(rows))
                self._rows[place], self._times[place] = rows, now
                self._weights[place] = 1.0 if row_weights is None else row_weights
                self._waiting = place.stop
                if self._waiting == size:
                    self._fold_waiting()

    def merge(self, summary: Summary) -> None:
        """Add another summary's entries, as of now. The scale that it was made under does not matter."""
        if summary.n_features != self.n_features:
            raise InputError(
                f"The summary has {summary.n_features} columns, but the tree has {self.n_features}."
            )
        validate(summary.means, summary.weights, skip_missing=False)
        if not (np.isfinite(summary.squared_deviations) & (summary.squared_deviations >= 0)).all():
            raise InputError("The summary's squared deviations must be finite and not negative.")
        with limit_threads(self.threads):
            self._fold_waiting()
            self._tree.insert_entries(summary)

    def rescale(self, multipliers: ArrayLike) -> None:
        """From now on, multiply each column by this when measuring distance. Entries keep the data's units."""
        values = frozen(multipliers).copy()
        if values.shape != (self.n_features,) or not (np.isfinite(values) & (values > 0)).all():
            raise InputError(f"There must be {self.n_features} finite, positive multipliers.")
        self._tree.rescale(values)

    def summary(self) -> Summary:
        """The entries, oldest first. The tree is left as it was."""
        settle = self.settings.set_aside_outliers
        final = self.copy() if self._waiting or settle else self
        with limit_threads(self.threads):
            final._fold_waiting()
            if settle and final._tree.rebuilds:
                final._tree.settle_outliers()
        return final._tree.entries()

    def copy(self) -> Self:
        """An independent tree that goes on exactly as this one would."""
        return self._restore(self._header(), self._arrays(), self.threads)

    def to_bytes(self) -> bytes:
        """The whole tree, waiting rows included, in the versioned format that `from_bytes` reads."""
        stored = io.BytesIO()
        header = np.frombuffer(msgspec.json.encode(self._header()), np.uint8)
        np.savez(stored, header=header, **self._arrays())  # type: ignore[arg-type]
        return stored.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, *, threads: int | None = None) -> Self:
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as archive:
                arrays = dict(archive)
            header = msgspec.json.decode(arrays["header"].tobytes())
            if header["version"] == FORMAT_VERSION:
                return cls._restore(msgspec.convert(header, _Header), arrays, threads)
        except (zipfile.BadZipFile, msgspec.MsgspecError, ValueError, KeyError, TypeError, EOFError) as error:
            raise InputError("This is not a stored CF-tree, or it is damaged.") from error
        raise InputError(f"The tree has format version {header['version']}. Upgrade birchstream to open it.")

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self).from_bytes, threads=self.threads), (self.to_bytes(),)

    def _entries_within(self, allowed: int) -> int:
        """Give the waiting rows up to a quarter of the bytes, and the entries the rest."""
        row = 8 * (self.n_features + 2)
        self._block_limit = max(1, min(self._block_limit, allowed // 4 // row))
        each = bytes_per_entry(self.n_features, self.settings.branching_factor, self.settings.leaf_capacity)
        entries = int((allowed - self._block_limit * row) / each) - 12  # Even a tiny tree has a few nodes.
        if entries < 2:
            raise InputError(
                f"max_bytes is too small: {self.n_features} columns need at least {20 * each:,.0f}."
            )
        return entries

    def _block_size(self) -> int:
        """Blocks start small, while entries move fast, and grow to a size that is worth the threads."""
        folded = self.rows - self._waiting
        limit = min(folded // 2, 2 * (self.decay.half_life_rows or folded))
        return min(max(int(limit), _SMALLEST_BLOCK), self._block_limit)

    def _advance_to(self, now: float | None) -> float:
        """The time for new rows, which never runs backward. A block also ends once it spans a half-life."""
        if not self.decay.half_life_seconds:
            return 0.0
        now = time.time() if now is None else now
        if not np.isfinite(now):
            raise InputError(f"now must be a time in seconds, not {now}.")
        if self._waiting and now - self._times[0] > self.decay.half_life_seconds:
            self._fold_waiting()
        if not self.rows:
            self._clock = now
        return max(now, float(self._times[self._waiting - 1]) if self._waiting else self._clock)

    def _fold_waiting(self) -> None:
        count, self._waiting = self._waiting, 0
        if count:
            self._fold(self._rows[:count], self._weights[:count])

    def _fold(self, rows: Floats, weights: Floats | None) -> None:
        """Insert one block. Under decay, all weights are first brought to the time of its last row."""
        if self.decay.half_life_rows:
            elapsed = len(rows) / self.decay.half_life_rows
            freshness = _ramp(len(rows), self.decay.half_life_rows)
        elif self.decay.half_life_seconds:
            times = self._times[: len(rows)]
            elapsed, self._clock = (times[-1] - self._clock) / self.decay.half_life_seconds, float(times[-1])
            freshness = _remaining((self._clock - times) / self.decay.half_life_seconds)
        else:
            self._tree.insert_rows(rows, weights)
            return
        self._tree.row_weight = 1.0 if weights is None else float(weights.mean()) or self._tree.row_weight
        self._tree.fade(2.0**-elapsed)
        before = (len(self._tree), self._tree.rebuilds)
        self._tree.insert_rows(rows, freshness if weights is None else freshness * weights)
        self._tree.sharpen(rows, grew=before != (len(self._tree), self._tree.rebuilds))

    def _header(self) -> _Header:
        return _Header(FORMAT_VERSION, self.settings, self.decay, self.max_entries, self.rows, self._clock)

    def _arrays(self) -> dict[str, np.ndarray]:
        return self._tree.state() | {name: array[: self._waiting] for name, array in self._buffers().items()}

    def _buffers(self) -> dict[str, Floats]:
        return {"waiting_rows": self._rows, "waiting_weights": self._weights, "waiting_times": self._times}

    @classmethod
    def _restore(cls, header: _Header, arrays: dict[str, np.ndarray], threads: int | None) -> Self:
        options = header.settings.to_dict() | header.decay.to_dict()
        tree = cls(len(arrays["multipliers"]), threads=threads, **options)
        tree._tree = BudgetedTree.restore(header.settings, header.budget, arrays)
        tree.rows, tree._clock, tree._waiting = header.rows, header.clock, len(arrays["waiting_rows"])
        for name, array in tree._buffers().items():
            array[: tree._waiting] = arrays[name]
        return tree


def _largest_block(width: int, entries: int) -> int:
    """Wide rows go in fewer at a time. But a block's end visits every entry, so it should outnumber them."""
    return max(
        _LARGEST_BLOCK // math.isqrt(max(width // 2, 1)), min(4 * entries, _MOST_BLOCK_VALUES // width)
    )


def _remaining(half_lives: Floats) -> Floats:
    """What is left of a weight of 1. Rows that have already vanished get 0, and are passed over."""
    weights = np.exp2(-half_lives)
    return frozen(np.where(weights > VANISHED, weights, 0.0))


@functools.lru_cache(maxsize=8)
def _ramp(count: int, half_life: float) -> Floats:
    """The weights of a block's rows as of its last one."""
    return _remaining(np.arange(count - 1, -1, -1) / half_life)
