"""Lloyd's algorithm on weighted entries: assign each to its nearest centre, move each centre to its mean.

After the first steps few centres move. An entry is then compared with those alone, as long as a bound on its
distance to all the others shows that none of them can be nearer. The labels are the textbook algorithm's.
"""

import copy
from typing import Self

import numpy as np

from birchstream.arrays import Floats, Labels, Mask
from birchstream.jit import tight_kernel
from birchstream.methods.problem import Entries
from birchstream.nearest import Centres, Nearest

_MOST_STEPS = 1000


class Lloyd:
    """Centres, and the entries' assignment to them, which is always up to date."""

    def __init__(self, entries: Entries, centres: Floats) -> None:
        self.entries = entries
        self.centres = np.array(centres, np.float64, order="C")
        self.found = Centres(self.centres).nearest(entries.points)
        self._changed = np.ones(len(centres), np.bool_)  # Clusters whose centre is not yet their mean.

    @property
    def labels(self) -> Labels:
        return self.found.labels

    def errors(self) -> Floats:
        """By entry: its share of the SSE, apart from its own scatter."""
        return self.entries.weights * self.found.squared_distances

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.centres, twin._changed = self.centres.copy(), self._changed.copy()
        twin.found = Nearest(*(array.copy() for array in self.found))  # type: ignore[arg-type]
        return twin

    def run(self, stop_share: float = 0.0, least_gain: float = 0.0) -> None:
        """Step until no entry changes cluster, or less than `stop_share` of the weight does,
        or the SSE falls by less than `least_gain`."""
        enough = stop_share * self.entries.weights.sum()
        error = np.inf
        for _ in range(_MOST_STEPS):
            moved, self._changed = self._changed, np.zeros_like(self._changed)
            if not moved.any():
                return
            sizes = np.zeros(len(moved))
            _move_to_means(self.entries.points, self.entries.weights, self.labels, moved, self.centres, sizes)
            self._refill(np.flatnonzero(moved & (sizes == 0)))
            switched = self._reassign(moved)
            before, error = error, self.errors().sum() if least_gain else -np.inf
            if (switched < enough or (least_gain and before - error < least_gain)) and self._none_empty():
                return

    def add(self, centres: Floats) -> None:
        new = np.arange(len(self.centres) + len(centres)) >= len(self.centres)
        self.centres = np.concatenate([self.centres, centres])
        self._changed = np.concatenate([self._changed, np.ones(len(centres), np.bool_)])
        self._reassign(new)

    def keep(self, kept: Mask) -> None:
        """Drop the other centres."""
        orphans = np.flatnonzero(~kept[self.labels])
        self.centres, self._changed = self.centres[kept], self._changed[kept]
        self.labels[:] = (np.cumsum(kept) - 1)[self.labels]
        self._search_all(orphans)
        self._changed[self.labels[orphans]] = True

    def _none_empty(self) -> bool:
        return bool(np.bincount(self.labels, minlength=len(self.centres)).all())

    def _refill(self, empty: np.ndarray) -> None:
        """Move the centres of empty clusters onto the entries that are served worst."""
        if len(empty):
            errors = self.errors()
            worst = np.argsort(-errors, kind="stable")[: min(len(empty), np.count_nonzero(errors))]
            self.centres[empty[: len(worst)]] = self.entries.points[worst]
            self._changed[empty[: len(worst)]] = True

    def _reassign(self, moved: Mask) -> float:
        """Bring the assignment up to date after some centres moved. Returns the weight that changed cluster."""
        before = self.labels.copy()
        if np.count_nonzero(moved) > 0.6 * len(moved):
            self.found = Centres(self.centres).nearest(self.entries.points)
        else:
            among_moved = Centres(self.centres[moved]).nearest(self.entries.points)
            unsure = np.zeros(len(before), np.bool_)
            _reconcile(self.found, among_moved, np.flatnonzero(moved).astype(np.int32), moved, unsure)
            self._search_all(np.flatnonzero(unsure))
        switched = np.flatnonzero(before != self.labels)
        self._changed[before[switched]] = self._changed[self.labels[switched]] = True
        return float(self.entries.weights[switched].sum())

    def _search_all(self, members: np.ndarray) -> None:
        if len(members):
            found = Centres(self.centres).nearest(self.entries.points[members])
            self.found.labels[members], self.found.runner_up[members] = found.labels, found.runner_up
            self.found.squared_distances[members] = found.squared_distances


@tight_kernel
def _move_to_means(
    points: Floats, weights: Floats, labels: Labels, chosen: Mask, centres: Floats, sizes: Floats
) -> None:
    for entry in range(len(points)):
        label = np.uint64(labels[entry])
        if not chosen[label]:
            continue
        # A running mean keeps its digits far from the origin, and is exact on equal points.
        first = sizes[label] == 0
        sizes[label] += weights[entry]
        share = weights[entry] / sizes[label]
        for column in range(points.shape[1]):
            mean = 0.0 if first else centres[label, column]
            centres[label, column] = mean + share * (points[entry, column] - mean)


@tight_kernel
def _reconcile(found: Nearest, among_moved: Nearest, numbers: Labels, moved: Mask, unsure: Mask) -> None:
    """Update `found` from a search of the moved centres alone. `runner_up` bounds all the other centres."""
    for entry in range(len(unsure)):
        own, bound = found.squared_distances[entry], found.runner_up[entry]
        label, distance = numbers[among_moved.labels[entry]], among_moved.squared_distances[entry]
        if moved[found.labels[entry]]:
            unsure[entry] = distance >= bound
        elif distance < own or (distance == own and label < found.labels[entry]):
            bound = own
        else:
            found.runner_up[entry] = min(bound, distance)
            continue
        found.labels[entry], found.squared_distances[entry] = label, distance
        found.runner_up[entry] = min(bound, among_moved.runner_up[entry])
