"""The tree under a budget: when to absorb in bulk, when to rebuild, and what to forget."""

from typing import Self

import numpy as np

from birchstream.arrays import Floats, Indices, frozen
from birchstream.nearest import Centres
from birchstream.settings import TreeSettings
from birchstream.simd import aligned_zeros
from birchstream.summary import NO_WEIGHTS, Summary, empty_features
from birchstream.tree import nodes
from birchstream.tree.condense import condense, separate_outliers
from birchstream.tree.insertion import Arrivals, absorb_in_bulk, index_twins, insert_singly
from birchstream.tree.nodes import ENTRIES, NODES, ROOT
from birchstream.tree.planting import plant, planted_height

# A rebuild leaves this share of the budget in use.
_KEPT_SHARE = 0.75
# It raises the threshold until this share of the rows that made new entries would have been absorbed.
_MISSES_ABSORBED = 0.6
# The most of the budget that entries set aside as outliers may hold.
_OUTLIER_SHARE = 0.2
# Under decay, in units of a new row's weight: an entry is evicted below the first,
# and below the second when its room is needed.
VANISHED, _FADED = 2.0**-12, 2.0**-4
# Its square must not underflow.
_LEAST_THRESHOLD = 1e-150
# Rows of a block that are inserted one by one before the rest are absorbed in bulk.
_SCOUTS = 128
_NO_DEVIATIONS = frozen(np.empty((0, 0)))


class BudgetedTree:
    """A CF-tree that takes whole blocks. Between calls, every node is the sum of its children."""

    def __init__(self, settings: TreeSettings, budget: int, multipliers: Floats, planted: int = 1) -> None:
        self.settings = settings
        self.threshold = settings.threshold and max(settings.threshold, _LEAST_THRESHOLD)
        self.rebuilds = 0
        self.row_weight = 0.0
        """Under decay, the weight of a typical new row; otherwise 0, and nothing is ever evicted."""
        self.outliers = Summary(*empty_features(0, len(multipliers)))
        self.nodes = nodes.allocate(
            budget, multipliers, settings.branching_factor, settings.leaf_capacity, planted
        )
        self._twins = index_twins(self.nodes)
        self._offsets = aligned_zeros((budget, len(multipliers)), np.float64)

    def __len__(self) -> int:
        return int(self.nodes.tally[ENTRIES])

    def entries(self) -> Summary:
        """A copy of the leaves' entries, oldest first, then those that are set aside."""
        leaves = Summary(*self.nodes.features)[: len(self)]
        return Summary.concatenate([leaves, self.outliers])

    def insert_rows(self, rows: Floats, weights: Floats | None) -> None:
        arrivals = Arrivals(frozen(rows), NO_WEIGHTS if weights is None else frozen(weights), _NO_DEVIATIONS)
        waiting, scouts = np.arange(len(rows)), _SCOUTS
        if not self.threshold:  # In order, while every distinct row is an entry.
            waiting = waiting[self._insert_while_room(arrivals, waiting) :]
            if len(waiting):
                self._rebuild()
        # Rows from all over the block go first, so that a cluster that is new has entries before its bulk arrives.
        while self.threshold and len(waiting) > 2 * scouts:
            stride, before = len(waiting) // scouts, (self.rebuilds, len(self))
            self._insert_singly(arrivals, waiting[::stride].copy())
            waiting = np.delete(waiting, np.s_[::stride])
            if (self.rebuilds, len(self) - scouts // 16) <= before:  # Or else much is still new: scout again.
                waiting = absorb_in_bulk(self.nodes, arrivals, waiting, self.threshold, self._offsets)
            scouts *= 2
        self._insert_singly(arrivals, waiting)
        self._end_block()

    def insert_entries(self, entries: Summary) -> None:
        arrivals = Arrivals(entries.means, entries.weights, entries.squared_deviations)
        self._insert_singly(arrivals, np.arange(len(entries)))
        self._end_block()

    def rescale(self, multipliers: Floats) -> None:
        # The threshold follows the column that shrinks most. If that is too small, it grows again.
        shrinkage = float((multipliers / self.nodes.multipliers).min())
        self.threshold = max(self.settings.threshold, self.threshold * shrinkage)
        self._plant(self.entries()[: len(self)], multipliers)

    def fade(self, factor: float) -> None:
        """Multiply every weight by `factor`, and evict what has vanished."""
        features, aside, floor = self.nodes.features, self.outliers, VANISHED * self.row_weight
        if len(aside):
            aside = Summary(
                aside.weights * factor, aside.means, aside.squared_deviations * factor, aside.set_aside
            )
            self.outliers = aside[aside.weights > floor]
        weights = features.weights[: len(self)]
        weights *= factor
        features.squared_deviations[: len(self)] *= factor
        self.nodes.stale[: len(self)] = True
        # Evicting means replanting, so it waits until it frees some room, or a weight nears underflow.
        if (weights <= floor).sum() > len(self) // 8 or (weights <= floor * VANISHED**2).any():
            self._plant(self.entries()[np.flatnonzero(weights > floor)], self.nodes.multipliers)

    def sharpen(self, recent: Floats, grew: bool) -> None:
        """Under decay, lower the threshold if it has become too wide for the `recent` rows.

        If they made new entries (`grew`), some at least were not within it.
        """
        if not self.threshold or not len(self):
            return
        (weights, means, _), multipliers = self.nodes.features, self.nodes.multipliers
        lower = self.threshold
        alive = np.count_nonzero(weights[: len(self)] > _FADED * self.row_weight)
        if alive < self.nodes.capacity / 2:
            # Halving the threshold makes up to 2^d times as many entries.
            lower *= max((1.5 * alive / self.nodes.capacity) ** (1 / len(multipliers)), 0.1)
        if not grew and len(recent) >= _SCOUTS:
            search = Centres(means[: len(self)] * multipliers, multipliers)
            farthest = search.nearest(recent[:: len(recent) // _SCOUTS]).squared_distances.max()
            lower = min(lower, 2 * float(np.sqrt(farthest)))
        self.threshold = max(lower, self.settings.threshold, self.threshold / 1000, _LEAST_THRESHOLD)

    def settle_outliers(self) -> None:
        """Set sparse entries aside, and take back those that fit now."""
        dense = self._set_outliers_aside(self.entries())
        self._plant(dense, self.nodes.multipliers)

    def state(self) -> dict[str, np.ndarray]:
        """The arrays that `restore` needs to go on exactly as this tree would."""
        entries, used = self.entries(), self.nodes.tally[NODES]
        return {
            "weights": entries.weights,
            "means": entries.means,
            "squared_deviations": entries.squared_deviations,
            "multipliers": self.nodes.multipliers,
            "miss_distances": self.nodes.miss_distances[: len(self)].copy(),
            "origin": self.nodes.origin.copy(),
            "stretch": self.nodes.stretch.copy(),
            "tally": self.nodes.tally.copy(),
            **{name: getattr(self.nodes, name)[:used].copy() for name in ("levels", "counts", "children")},
            "policy": np.array([self.threshold, self.rebuilds, self.row_weight]),
        }

    @classmethod
    def restore(cls, settings: TreeSettings, budget: int, state: dict[str, np.ndarray]) -> Self:
        tree = cls(settings, budget, state["multipliers"], len(state["levels"]))
        tree.threshold, rebuilds, tree.row_weight = state["policy"].tolist()
        tree.rebuilds = int(rebuilds)
        for name in ("origin", "stretch", "tally", "levels", "counts", "children", "miss_distances"):
            getattr(tree.nodes, name)[: len(state[name])] = state[name]
        stored = [state[name] for name in tree.nodes.features._fields]
        for array, values in zip(tree.nodes.features, stored, strict=True):
            array[: len(tree)] = values[: len(tree)]
        tree.outliers = _as_outliers(Summary(*stored)[len(tree) :])
        nodes.relink(tree.nodes)
        tree._twins = index_twins(tree.nodes)
        return tree

    def _insert_singly(self, arrivals: Arrivals, waiting: Indices) -> None:
        while len(waiting := waiting[self._insert_while_room(arrivals, waiting) :]):
            self._rebuild()

    def _insert_while_room(self, arrivals: Arrivals, waiting: Indices) -> int:
        if not len(self):
            nodes.set_frame(self.nodes, arrivals.points[waiting], self.threshold)
        room = self.nodes.capacity - len(self.outliers)
        return insert_singly(self.nodes, arrivals, waiting, self.threshold, room, self._twins)

    def _end_block(self) -> None:
        # A root that has just split costs every row a level, and its two halves route badly.
        too_tall = self.nodes.levels[self.nodes.tally[ROOT]] > planted_height(len(self), self.nodes)
        if too_tall and np.count_nonzero(self.nodes.miss_distances[: len(self)]) > len(self) // 8:
            self._plant(self.entries()[: len(self)], self.nodes.multipliers)
        nodes.refresh(self.nodes)

    def _rebuild(self) -> None:
        self.rebuilds += 1
        entries, multipliers = self.entries(), self.nodes.multipliers
        if self.row_weight:
            entries = entries[entries.weights > _FADED * self.row_weight]
        if self.settings.set_aside_outliers:
            entries = self._set_outliers_aside(entries)
        target = max(1, int(_KEPT_SHARE * (self.nodes.capacity - len(self.outliers))))
        misses = self.nodes.miss_distances[self.nodes.miss_distances > 0]
        if len(misses) and len(entries) > target:
            self.threshold *= float(np.sqrt(np.quantile(misses, _MISSES_ABSORBED)))
        entries, self.threshold = condense(entries, multipliers, self.threshold, target)
        self._plant(entries, multipliers)

    def _set_outliers_aside(self, entries: Summary) -> Summary:
        """Keep the sparse entries in `outliers`, and return the others."""
        room = int(_OUTLIER_SHARE * self.nodes.capacity)
        if not room or not len(entries):
            return entries
        dense, sparse = separate_outliers(entries, self.nodes.multipliers, self.threshold)
        self.outliers = _as_outliers(condense(sparse, self.nodes.multipliers, 0.0, room)[0])
        return dense

    def _plant(self, entries: Summary, multipliers: Floats) -> None:
        """Replace the tree by a new one that holds just these entries."""
        self.nodes = plant(entries, self.nodes, multipliers, self.threshold)
        if not self.threshold:
            self._twins = index_twins(self.nodes)


def _as_outliers(entries: Summary) -> Summary:
    return Summary(
        entries.weights, entries.means, entries.squared_deviations, np.ones(len(entries), np.bool_)
    )
