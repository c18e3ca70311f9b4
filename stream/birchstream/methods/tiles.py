"""Distances from one point to many, for the methods that compare all pairs without keeping a matrix.

Points lie in *slots*, sixteen to a tile and a column a line, so that one pass streams through memory.
"""

import numpy as np

from birchstream.arrays import Floats, unsigned
from birchstream.jit import inline_kernel, inner_kernel, tight_kernel
from birchstream.simd import LANES, Lanes, broadcast, load, splat, store

_RUN = 64


def tiled(points: Floats) -> Floats:
    """A copy of the points in tiles, with at least one spare slot."""
    count, width = points.shape
    padded = np.zeros((count // LANES + 1, LANES, width))
    padded.reshape(-1, width)[:count] = points
    return padded.transpose(0, 2, 1).copy()


def slot_values(tiles: Floats, fill: float = 0.0) -> Floats:
    """One number for each slot, as `measure` needs for its answer."""
    return np.full(len(tiles) * LANES, fill)


@inline_kernel
def place_of(tiles: Floats, slot: int) -> int:
    """Where a slot's first column lies in memory."""
    width: int = tiles.shape[1]
    return slot // LANES * width * LANES + slot % LANES


@inline_kernel
def measure_tile(tiles: Floats, place: int, tile: int) -> Lanes:
    """Squared distances from the slot at `place` to those of one tile."""
    width, total = tiles.shape[1], splat(0.0)
    for column in range(width):
        gap = load(tiles, (tile * width + column) * LANES) - broadcast(tiles, place + column * LANES)
        total = total + gap * gap
    return total


@tight_kernel
def measure(tiles: Floats, slot: int, start: int, stop: int, squared: Floats) -> None:
    """Squared distances from a slot to those from `start` to `stop`, and to the rest of their tiles."""
    place = place_of(tiles, slot)
    for tile in range(start // LANES, (stop + LANES - 1) // LANES):
        store(squared, tile * LANES, measure_tile(tiles, place, tile))


@inner_kernel
def argmin(values: Floats, start: int, stop: int) -> int:
    """Where the first of the least values in the range is."""
    best, least = start, np.inf
    for first in range(start, stop, _RUN):
        # Few runs hold a new least value, and looking for one is done in vector registers.
        less = first + _RUN > stop
        if not less:
            for offset in range(_RUN):
                less |= values[unsigned(first + offset)] < least
        if less:
            for place in range(first, min(first + _RUN, stop)):
                if values[unsigned(place)] < least:
                    best, least = place, values[unsigned(place)]
    return best


@inline_kernel
def read(tiles: Floats, slot: int, column: int) -> float:
    value: float = tiles[slot // LANES, column, slot % LANES]
    return value


@inline_kernel
def write(tiles: Floats, slot: int, column: int, value: float) -> None:
    tiles[slot // LANES, column, slot % LANES] = value


@inline_kernel
def retire(tiles: Floats, slot: int) -> None:
    """Put a slot infinitely far from all the others."""
    write(tiles, slot, 0, np.inf)


@inner_kernel
def swap(tiles: Floats, slot: int, other: int) -> None:
    for column in range(tiles.shape[1]):
        value = read(tiles, slot, column)
        write(tiles, slot, column, read(tiles, other, column))
        write(tiles, other, column, value)
