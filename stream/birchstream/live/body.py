"""A stream's tree, the scale that it measures under, and its budget."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from birchstream.arrays import frozen
from birchstream.batch import Batch, validate
from birchstream.errors import InputError, LimitError
from birchstream.live.options import Limits, StreamSettings
from birchstream.live.scaler import FIRST_REVIEW, Scaler
from birchstream.settings import Scale, TreeSettings, byte_count
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tree.cftree import CFTree
from birchstream.tree.nodes import bytes_per_entry

_MAX_COLUMN_NAME = 256


@dataclass
class Body:
    tree: CFTree
    scaler: Scaler
    space: Space

    @classmethod
    def empty(cls, settings: StreamSettings, budget: TreeSettings) -> Self:
        space = unscaled_space(settings)
        tree = CFTree(space.n_features, **budget.to_dict(), **settings.decay.to_dict())
        return cls(tree, Scaler(np.empty((0, space.n_features + 1))), space)

    def copy(self) -> "Body":
        return Body(self.tree.copy(), self.scaler.copy(), self.space)

    def insert(self, batch: Batch, scale: Scale, now: float, *, into_tree: bool = True) -> None:
        start = 0
        while start < len(batch):
            rows = slice(start, start + self.scaler.rows_to_review)
            part = Batch(batch.rows[rows], None if batch.weights is None else batch.weights[rows])
            if into_tree:
                self.tree.insert(part, now=now)
            self.scaler.observe(part)
            if not self.scaler.rows_to_review:
                self._use(self.scaler.review(self.space, scale))
            start += len(part)

    def merge(self, summary: Summary, rows: int, scale: Scale, now: float) -> None:
        self.insert(_likely_rows(summary, min(rows, 8 * FIRST_REVIEW)), scale, now, into_tree=False)
        self._add_entries(summary, now)

    def reshaped(self, settings: StreamSettings, budget: TreeSettings, now: float) -> "Body":
        """A copy, rebuilt from the entries if its budget or its decay differs."""
        if (budget, settings.decay) == (self.tree.settings, self.tree.decay):
            return self.copy()
        body = Body(Body.empty(settings, budget).tree, self.scaler.copy(), self.space)
        body.tree.rescale(self.space.multipliers)
        body._add_entries(self.tree.summary(), now)
        return body

    def rescale(self, scale: Scale) -> None:
        """Choose the scale afresh."""
        self._use(self.scaler.choose(self.space, scale))

    def summary(self, scale: Scale) -> tuple[Summary, Space]:
        """The entries, and the space to cluster them in. The body is left as it was."""
        body = self
        if not self.scaler.last_review:
            body = self.copy()
            body.rescale(scale)
        return body.tree.summary(), body.space

    def _use(self, space: Space) -> None:
        if not np.array_equal(space.multipliers, self.space.multipliers):
            self.tree.rescale(space.multipliers)
            self.space = space

    def _add_entries(self, summary: Summary, now: float) -> None:
        if self.tree.decay.half_life_seconds:
            # A row of no weight brings the tree's clock up to date.
            self.tree.insert(np.zeros((1, self.tree.n_features)), [0.0], now=now)
        self.tree.merge(summary)


def unscaled_space(settings: StreamSettings) -> Space:
    return Space.unscaled(settings.features.columns or (), settings.features.metric)


def budget_for(settings: StreamSettings, limits: Limits, at_least: int = 0) -> TreeSettings:
    """The tree's settings with a budget. Past the limits, a given one is refused and a default is cut."""
    tree, columns, init = settings.tree, settings.features.columns or (), settings.method.init
    if len(columns) > limits.max_columns:
        raise LimitError(f"There are {len(columns):,} columns, but the limit is {limits.max_columns:,}.")
    if any(len(name) > _MAX_COLUMN_NAME for name in columns):
        raise LimitError(f"A column's name may have at most {_MAX_COLUMN_NAME} characters.")
    width = unscaled_space(settings).n_features if columns else 1
    if columns and not isinstance(init, str):
        if any(len(centre) != len(columns) for centre in init):
            raise InputError(f"Each centre in init must have {len(columns)} values, one for each column.")
        unscaled_space(settings).embed(validate(init, columns=columns, skip_missing=False))
    room = byte_count(limits.max_stream_bytes, "max_stream_bytes")
    each = bytes_per_entry(width, tree.branching_factor, tree.leaf_capacity)
    most = max(2, min(limits.entry_limit, int(room / each)))
    if tree.max_bytes is not None and byte_count(tree.max_bytes, "max_bytes") > room:
        raise LimitError(f"max_bytes is {tree.max_bytes}, but the limit is {limits.max_stream_bytes}.")
    if (tree.max_entries or 0) > most:
        raise LimitError(f"max_entries is {tree.max_entries:,}, but this stream's limit is {most:,}.")
    wanted = max(tree.sized_for(settings.method).max_entries or most, at_least)
    budget = msgspec.structs.replace(tree, max_entries=min(wanted, most))
    if tree.max_bytes is not None:
        CFTree(width, **budget.to_dict())  # It may be too small, and that must show before rows are logged.
    return budget


def _likely_rows(summary: Summary, count: int) -> Batch:
    """Rows like those that a summary was made from, to choose a scale by."""
    random, covered = np.random.default_rng(0), np.cumsum(summary.weights)
    drawn = summary[random.permutation(covered.searchsorted((np.arange(count) + 0.5) / count * covered[-1]))]
    return Batch(frozen(drawn.means + drawn.spreads * random.standard_normal(drawn.means.shape)))
