"""The nearest-centre search, for rows and for entries.

Sixteen rows at a time are scored against every centre in float32. A row whose two best scores are closer
than their rounding error is searched again in float64. So the answer is exact, with ties going to the first
centre, and never depends on how rows are batched.
"""

import functools
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Labels, Singles, frozen
from birchstream.jit import inline_kernel, inner_kernel, tight_kernel
from birchstream.simd import (
    LANES,
    Lanes,
    aligned_zeros,
    broadcast,
    load,
    load_strided,
    narrow,
    splat,
    store,
    where_less,
)
from birchstream.threads import map_ranges

_CENTRES_AT_ONCE = 4


class Nearest(NamedTuple):
    labels: Labels
    squared_distances: Floats
    runner_up: Floats
    """A close lower bound on the squared distance to the second nearest centre; infinite if there is none."""


class _Table(NamedTuple):
    """Centres, exact and in float32: the latter centred, and shrunk by `unit` to lie within ±1."""

    points: Floats
    multipliers: Floats
    origin: Floats
    unit: float
    quick: Singles
    half_norms: Singles


class Centres:
    """Points to search among. A row is multiplied by `multipliers`, if given, before it is compared."""

    def __init__(self, points: Floats, multipliers: Floats | None = None) -> None:
        points = frozen(points)
        count, width = points.shape
        multipliers = _unscaled(width) if multipliers is None else frozen(multipliers)
        quick = np.zeros((count + -count % _CENTRES_AT_ONCE, width), np.float32)
        origin, half_norms = np.empty(width), np.empty(len(quick), np.float32)
        unit = _shrink(points, origin, quick, half_norms)
        self._table = _Table(points, multipliers, origin, unit, quick, half_norms)

    def nearest(self, rows: Floats) -> Nearest:
        return self._search(frozen(rows), skip_self=False)

    def nearest_other(self) -> Nearest:
        """Each centre's nearest neighbour among the others."""
        return self._search(self._table.points, skip_self=True)

    def _search(self, rows: Floats, skip_self: bool) -> Nearest:
        count, width = self._table.points.shape
        if rows.shape[1] != width:
            raise ValueError(f"Rows have {rows.shape[1]} columns, but the centres have {width}.")
        found = Nearest(np.empty(len(rows), np.int32), np.empty(len(rows)), np.empty(len(rows)))

        def search(start: int, stop: int) -> None:
            tile = aligned_zeros((width + 4, LANES), np.float32)
            _search(self._table, rows, start, stop, skip_self, tile, found)

        map_ranges(search, len(rows), (count + 24) * (width + 4) / 4)
        return found


@functools.lru_cache(maxsize=8)
def _unscaled(width: int) -> Floats:
    return frozen(np.ones(width))


@tight_kernel
def _shrink(points: Floats, origin: Floats, quick: Singles, half_norms: Singles) -> float:
    """Fill in the parts of a `_Table`, and return its unit."""
    count, width = points.shape
    step, largest = count // 8 + 1, 1e-150
    middle = len(range(0, count, step)) // 2
    for column in range(width):
        origin[column] = -np.inf  # It becomes a median, so that one far centre costs the others no digits.
        for one in range(0, count, step):
            below = 0
            for other in range(0, count, step):
                below += points[other, column] < points[one, column]
            origin[column] = max(origin[column], points[one, column] if below <= middle else -np.inf)
    for centre in range(count):
        for column in range(width):
            largest = max(largest, abs(points[centre, column] - origin[column]))
    unit = 1.0 / largest
    for centre in range(len(quick)):
        norm = np.float32(0 if centre < count else np.inf)
        for column in range(width if centre < count else 0):
            quick[centre, column] = (points[centre, column] - origin[column]) * unit
            norm += quick[centre, column] * quick[centre, column]
        half_norms[centre] = norm / 2
    return unit


@inline_kernel
def squared_distance(rows: Floats, row: int, multipliers: Floats, points: Floats, point: int) -> float:
    """From a row, scaled by `multipliers`, to a point."""
    total = 0.0
    for column in range(rows.shape[1]):
        # A fused multiply-subtract would leave a row a rounding error away from its own point.
        scaled = rows[row, column] * multipliers[column]
        gap = (scaled - points[point, column]) if scaled != points[point, column] else 0.0
        total += gap * gap
    return total


@inline_kernel
def _keep_best(
    score: Lanes, centre: int, best: Lanes, second: Lanes, label: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    loser = where_less(score, best, best, score)
    return (
        where_less(score, best, score, best),
        where_less(loser, second, loser, second),
        where_less(score, best, splat(np.float32(centre)), label),
    )


@inline_kernel
def _fill_tile(table: _Table, rows: Floats, first: int, count: int, tile: Singles) -> None:
    """Put rows in lanes, a column a line, followed by a line of their squared norms."""
    width = rows.shape[1]
    norms = splat(np.float32(0))
    for column in range(width):
        if count == LANES:
            values = load_strided(rows, first * width + column, width)
            values = values * broadcast(table.multipliers, column) - broadcast(table.origin, column)
            store(tile, column * LANES, narrow(values * splat(table.unit)))
        else:
            for lane in range(LANES):
                value = rows[first + min(lane, count - 1), column] * table.multipliers[column]
                tile[column, lane] = (value - table.origin[column]) * table.unit
        line = load(tile, column * LANES)
        norms = norms + line * line
    store(tile, width * LANES, norms)


@inline_kernel
def _score_tile(table: _Table, tile: Singles, own: int) -> None:
    """Find each lane's two least |c|²/2 − x·c, and whose the least is; write them in the tile's last lines.

    If `own` is not negative, lane i passes over centre `own` + i.
    """
    width = table.quick.shape[1]
    best = second = splat(np.float32(np.inf))
    label = splat(np.float32(0))
    for centre in range(0, len(table.quick), _CENTRES_AT_ONCE):
        a, b = broadcast(table.half_norms, centre), broadcast(table.half_norms, centre + 1)
        c, d = broadcast(table.half_norms, centre + 2), broadcast(table.half_norms, centre + 3)
        start = centre * width
        for column in range(width):
            line = load(tile, column * LANES)
            a = a - line * broadcast(table.quick, start + column)
            b = b - line * broadcast(table.quick, start + width + column)
            c = c - line * broadcast(table.quick, start + 2 * width + column)
            d = d - line * broadcast(table.quick, start + 3 * width + column)
        if own >= 0 and own - _CENTRES_AT_ONCE < centre < own + LANES:
            a, b = a + _barrier(tile, centre - own), b + _barrier(tile, centre + 1 - own)
            c, d = c + _barrier(tile, centre + 2 - own), d + _barrier(tile, centre + 3 - own)
        best, second, label = _keep_best(a, centre, best, second, label)
        best, second, label = _keep_best(b, centre + 1, best, second, label)
        best, second, label = _keep_best(c, centre + 2, best, second, label)
        best, second, label = _keep_best(d, centre + 3, best, second, label)
    store(tile, (width + 1) * LANES, second - best)
    store(tile, (width + 2) * LANES, label)


@inline_kernel
def _barrier(tile: Singles, lane: int) -> Lanes:
    """Infinity in one lane, and zero in the others."""
    spare = len(tile) - 1
    store(tile, spare * LANES, splat(np.float32(0)))
    if 0 <= lane < LANES:
        tile[spare, lane] = np.inf
    return load(tile, spare * LANES)


@inner_kernel
def _search_exactly(table: _Table, rows: Floats, row: int, skip_self: bool, found: Nearest) -> None:
    label, best, second = 0, np.inf, np.inf
    for centre in range(len(table.points)):
        if skip_self and centre == row:
            continue
        distance = squared_distance(rows, row, table.multipliers, table.points, centre)
        if distance < best:
            label, best, second = centre, distance, best
        elif distance < second:
            second = distance
    found.labels[row], found.squared_distances[row], found.runner_up[row] = label, best, second


@tight_kernel
def _search(
    table: _Table, rows: Floats, start: int, stop: int, skip_self: bool, tile: Singles, found: Nearest
) -> None:
    width = rows.shape[1]
    # No contender lies farther from the origin than R = |x| + distance, and R² ≤ 2(|x|² + distance²).
    # A score is off by at most (width + 4) · 2⁻²⁴ · 1.5 R², and a lead by twice that.
    rounding = 6 * (width + 4) * 2.0**-24
    to_quick = table.unit * table.unit
    from_quick = 2 / to_quick
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        _fill_tile(table, rows, first, count, tile)
        _score_tile(table, tile, first if skip_self else -1)
        for lane in range(count):
            row, label = first + lane, int(tile[width + 2, lane])
            distance = squared_distance(rows, row, table.multipliers, table.points, label)
            lead = tile[width + 1, lane] - rounding * (tile[width, lane] + distance * to_quick) - 1e-30
            if lead > 0:
                found.labels[row], found.squared_distances[row] = label, distance
                found.runner_up[row] = (distance + lead * from_quick) * (1 - 2 * rounding)
            else:
                _search_exactly(table, rows, row, skip_self, found)
