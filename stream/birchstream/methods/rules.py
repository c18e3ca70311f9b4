"""How a clustering labels new rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from birchstream.arrays import NOISE, Floats, Labels, frozen, signed
from birchstream.jit import tight_kernel
from birchstream.nearest import Centres, squared_distance
from birchstream.threads import map_ranges

NearestKind = Literal["centre", "representative", "entry"]


class Assignment(NamedTuple):
    labels: Labels
    squared_distances: Floats
    """To the point that decided the label, scaled."""


@dataclass(frozen=True, eq=False)
class NearestRule:
    """A row takes the label of the nearest of some points, or is noise if that lies beyond `reach`."""

    kind: NearestKind
    points: Floats
    labels: Labels
    multipliers: Floats
    reach: float = np.inf

    @classmethod
    def of_centres(cls, centres: Floats, multipliers: Floats) -> "NearestRule":
        return cls("centre", centres, np.arange(len(centres), dtype=np.int32), multipliers)

    def assign(self, features: Floats) -> Assignment:
        found = self._centres.nearest(features)
        in_order = np.array_equal(self.labels, np.arange(len(self.labels)))
        labels = found.labels if in_order else self.labels[found.labels]
        if self.reach < np.inf:
            labels[found.squared_distances > self.reach * self.reach] = NOISE
        return Assignment(labels, found.squared_distances)

    def renumbered(self, numbers: Labels) -> "NearestRule":
        """The same rule, with cluster c called `numbers[c]`."""
        labels = renumber(self.labels, numbers)
        order = np.argsort(labels, kind="stable") if self.kind == "centre" else slice(None)
        return replace(self, points=self.points[order], labels=labels[order])

    @cached_property
    def _centres(self) -> Centres:
        return Centres(self.points, self.multipliers)


@dataclass(frozen=True, eq=False)
class SplitRule:
    """A row goes down a tree of splits, each time to the nearer of two points.

    Node 0 is the root. The two halves of a node are numbered next to each other, and higher than it.
    """

    kind: ClassVar[Literal["splits"]] = "splits"
    points: Floats
    labels: Labels
    """By node: its cluster, or -1 if it is split."""
    halves: Labels
    """By node: its first half, or 0 if it has none."""
    multipliers: Floats

    def assign(self, features: Floats) -> Assignment:
        rows, points, multipliers = frozen(features), frozen(self.points), frozen(self.multipliers)
        if rows.shape[1] != points.shape[1]:
            raise ValueError(f"Rows have {rows.shape[1]} columns, but the splits have {points.shape[1]}.")
        nodes, distances = np.empty(len(rows), np.int32), np.empty(len(rows))

        def descend(start: int, stop: int) -> None:
            part = slice(start, stop)
            _descend(rows[part], multipliers, points, self.halves, nodes[part], distances[part])

        map_ranges(descend, len(rows), 4 * len(points).bit_length() * rows.shape[1])
        return Assignment(self.labels[nodes], distances)

    def renumbered(self, numbers: Labels) -> "SplitRule":
        return replace(self, labels=renumber(self.labels, numbers))


Rule = NearestRule | SplitRule


def renumber(labels: Labels, numbers: Labels) -> Labels:
    """Call cluster c `numbers[c]`. Noise stays noise."""
    return np.append(numbers, NOISE).astype(np.int32)[labels]


@tight_kernel
def _descend(
    rows: Floats, multipliers: Floats, points: Floats, halves: Labels, nodes: Labels, distances: Floats
) -> None:
    for row in range(len(rows)):
        node = signed(0)
        while halves[node]:
            node = signed(halves[node])
            first = squared_distance(rows, row, multipliers, points, node)
            node += squared_distance(rows, row, multipliers, points, node + 1) < first
        nodes[row], distances[row] = node, squared_distance(rows, row, multipliers, points, node)
