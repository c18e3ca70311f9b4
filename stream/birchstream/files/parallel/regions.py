"""Cutting space into regions that fit in memory, each with a halo: the rows of others within eps of its box."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask

# Halos may hold this many times the rows before cutting stops.
_MOST_COPIES = 16
# A cut that memory needs must shrink both sides to this share. One for speed alone may add this share as halos.
_LEAST_SHRINK, _SPARE_HALO = 0.95, 0.2
_COLUMNS_TRIED = 4
_QUANTILES = np.linspace(0, 1, 33)


class Region(NamedTuple):
    """A box that holds its lower faces. Only the columns that were cut bound it."""

    columns: tuple[int, ...] = ()
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()

    def bounds(self, column: int) -> tuple[float, float]:
        if column not in self.columns:
            return -np.inf, np.inf
        return self.lows[self.columns.index(column)], self.highs[self.columns.index(column)]

    def narrowed(self, column: int, low: float, high: float) -> Self:
        sides = {other: self.bounds(other) for other in self.columns} | {column: (low, high)}
        return type(self)(tuple(sides), *zip(*sides.values(), strict=True))

    def locate(self, points: Floats, reach: float) -> tuple[Mask, Mask]:
        """Which points are the region's own, and which of those form its rim: they may be in another's halo."""
        own, inner = np.ones(len(points), np.bool_), np.ones(len(points), np.bool_)
        for column, low, high in zip(*self, strict=True):
            above, below = points[:, column] - low, high - points[:, column]
            own &= (above >= 0) & (below > 0)
            inner &= (above > reach) & (below > reach)
        return own, own & ~inner


class _Cut(NamedTuple):
    column: int
    value: float


@dataclass(frozen=True)
class Layout:
    """A binary tree of cuts. The root is node 1, and the children of node n are 2n and 2n + 1."""

    reach: float
    """eps, with a margin for rounding."""
    cuts: dict[int, _Cut]
    leaves: dict[int, int]
    """The number of each leaf's region."""

    def route(self, points: Floats) -> Iterator[tuple[int, Labels]]:
        """Each region that has some of the points, in its box or its halo, and their rows in order."""
        columns = {cut.column: np.ascontiguousarray(points[:, cut.column]) for cut in set(self.cuts.values())}
        waiting = [(1, np.arange(len(points), dtype=np.int32))]
        while waiting:
            node, rows = waiting.pop()
            if len(rows) and node in self.leaves:
                yield self.leaves[node], rows
            elif len(rows):
                cut = self.cuts[node]
                sides = _sides(columns[cut.column].take(rows), cut.value, self.reach)
                waiting += [(2 * node + side, rows.compress(sides[side])) for side in (0, 1)]


class Division(NamedTuple):
    layout: Layout
    regions: list[Region]
    loads: list[float]
    """The rows that each region is expected to hold, with its halo."""

    def neighbours(self) -> list[list[int]]:
        """For each region, the others that its halo reaches into."""
        columns = sorted({column for region in self.regions for column in region.columns})
        boxes = np.array([[region.bounds(column) for column in columns] for region in self.regions])
        lows, highs = boxes.reshape(len(self.regions), len(columns), 2).transpose(2, 0, 1)
        near = (
            (np.maximum(lows - high, low - highs) <= self.layout.reach).all(axis=1)
            for low, high in zip(lows, highs, strict=True)
        )
        return [[i for i in np.flatnonzero(mask).tolist() if i != own] for own, mask in enumerate(near)]


def divide(sample: Floats, loads: Floats, eps: float, wanted: float, most: float) -> Division:
    """Cut until regions hold `wanted` rows, if halos stay thin, and at any rate `most`, if halos allow it.

    Each point of the sample stands for its load of rows.
    """
    reach = max(eps * (1 + 1e-9), 1e-150)
    division = Division(Layout(reach, {}, {}), [], [])
    spare = (_MOST_COPIES - 1) * loads.sum()
    waiting = deque([(1, Region(), np.arange(len(sample)))])
    while waiting:
        node, region, members = waiting.popleft()
        load = float(loads[members].sum())
        cut = (
            _best_cut(sample, loads, members, region, reach)
            if load > min(wanted, most) and spare > 0
            else None
        )
        if cut is not None:
            below, above = (members[side] for side in _sides(sample[members, cut.column], cut.value, reach))
            shares = loads[below].sum() / load, loads[above].sum() / load
            if max(shares) <= _LEAST_SHRINK and (load > most or sum(shares) <= 1 + _SPARE_HALO):
                division.layout.cuts[node], (low, high) = cut, region.bounds(cut.column)
                waiting.append((2 * node, region.narrowed(cut.column, low, cut.value), below))
                waiting.append((2 * node + 1, region.narrowed(cut.column, cut.value, high), above))
                spare -= (sum(shares) - 1) * load
                continue
        division.layout.leaves[node] = len(division.regions)
        division.regions.append(region)
        division.loads.append(load)
    return division


def _sides(values: Floats, cut: float, reach: float) -> tuple[Mask, Mask]:
    # Gaps are rounded as those between points are, which `cut + reach` would not be.
    gaps = values - cut
    return gaps <= reach, gaps >= -reach


def _best_cut(sample: Floats, loads: Floats, members: Indices, region: Region, reach: float) -> _Cut | None:
    """The cut with the least sum of squared loads, which favours even sides and thin halos."""
    lower, upper = np.quantile(sample[members[:: len(members) // 256 + 1]], [0.1, 0.9], axis=0)
    best, least = None, np.inf
    for column in np.argsort(lower - upper, kind="stable")[:_COLUMNS_TRIED].tolist():
        order = members[np.argsort(sample[members, column])]
        values, running = sample[order, column], np.append(0, np.cumsum(loads[order]))
        marks = values[np.searchsorted(running[1:-1], _QUANTILES * running[-1])]
        low, high = region.bounds(column)
        # A cut just clear of a clump keeps it out of the other side's halo.
        cuts = np.concatenate([marks, marks - 1.01 * reach, marks + 1.01 * reach])
        cuts = cuts[(low < cuts) & (cuts < high)]
        below = running[np.searchsorted(values, cuts + reach, side="right")]
        costs = below**2 + (running[-1] - running[np.searchsorted(values, cuts - reach)]) ** 2
        if len(cuts) and costs.min() < least:
            best, least = _Cut(column, float(cuts[costs.argmin()])), costs.min()
    return best
