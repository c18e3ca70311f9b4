"""Points in nested boxes, for finding those within eps of each other.

In up to three dimensions the points are sorted along the Z-curve of a grid, and boxes are blocks of its cells.
In more, and inside a crowded cell, boxes are halved as in a k-d tree. A leaf holds up to `LANES` points, a
column a line, so that one point is compared with all of them at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchstream.arrays import Floats, Indices, signed
from birchstream.density.instructions import add_square, at_most
from birchstream.jit import inline_kernel, tight_kernel
from birchstream.simd import LANES, Lanes, broadcast, load, splat, where_less
from birchstream.threads import map_ranges

Places = NDArray[np.int32]

_GRID_WIDTH = 3
# Cells are this much finer than eps, so that few are too crowded for a leaf.
_CELLS_PER_EPS = 16
_SPLIT_SAMPLE = 32
# A search gives up on far points after each run of this many columns.
_COLUMNS_AT_ONCE = 32


class BoxTree(NamedTuple):
    """Nodes are in preorder: an inner node's first child follows it. A *place* is a position in `order`."""

    order: Places
    """By place: the point's row."""
    starts: Places
    """By node: its first place. One more stands for the end."""
    skips: Places
    """By node: the next node that is not below it."""
    boxes: Floats
    """By node: its lowest corner, then its highest."""
    tiles: Floats
    width: int
    reach: float
    """eps squared."""


def build_tree(points: Floats, eps: float) -> BoxTree:
    """`points` must be frozen, and not empty."""
    count, width = points.shape
    cells, order = _grid_order(points, eps)
    # Only the pages that are used take memory.
    starts, skips, waiting = (np.empty(2 * count + 1, np.int32) for _ in range(3))
    nodes = _split(points, cells, order, starts, skips, waiting, np.empty((2, width)))
    del cells
    boxes, tiles = np.empty((nodes, 2, width)), np.zeros(points.size + LANES)
    tree = BoxTree(order, starts[: nodes + 1], skips[:nodes], boxes, tiles, width, eps * eps)
    map_ranges(lambda first, stop: _fill_leaves(tree, points, first, stop), nodes, 50 * width)
    _enclose(tree)
    return tree


@inline_kernel
def is_leaf(tree: BoxTree, node: int) -> bool:
    return bool(tree.skips[node] == node + 1)


@inline_kernel
def leaf_size(tree: BoxTree, leaf: int) -> int:
    return int(tree.starts[leaf + 1] - tree.starts[leaf])


@inline_kernel
def lanes_reaching(tree: BoxTree, leaf: int, lanes: int, node: int) -> int:
    """Those of a leaf's `lanes` whose points lie within eps of a node's box."""
    width, size, position = tree.width, leaf_size(tree, leaf), tree.starts[leaf] * tree.width
    total = splat(0.0)
    for column in range(width):
        values = load(tree.tiles, position + column * size)
        low = broadcast(tree.boxes, 2 * node * width + column)
        high = broadcast(tree.boxes, (2 * node + 1) * width + column)
        nearest = where_less(values, high, values, high)
        total = add_square(total, values - where_less(low, nearest, nearest, low))
    return int(lanes & at_most(total, splat(tree.reach)))


@inline_kernel
def lanes_covering(tree: BoxTree, leaf: int, node: int) -> int:
    """The lanes of a leaf whose points have all of a node's box within eps."""
    width, size, position = tree.width, leaf_size(tree, leaf), tree.starts[leaf] * tree.width
    total = splat(0.0)
    for column in range(width):
        values = load(tree.tiles, position + column * size)
        down = values - broadcast(tree.boxes, 2 * node * width + column)
        up = broadcast(tree.boxes, (2 * node + 1) * width + column) - values
        total = add_square(total, where_less(down, up, up, down))
    return int(at_most(total, splat(tree.reach)))


@inline_kernel
def neighbours(tree: BoxTree, leaf: int, lane: int, other: int) -> tuple[int, Lanes]:
    """The lanes of the leaf `other` that lie within eps of one point, and their squared distances."""
    size, own = leaf_size(tree, leaf), tree.starts[leaf] * tree.width + lane
    stride, theirs = leaf_size(tree, other), tree.starts[other] * tree.width
    total, used = splat(0.0), (1 << stride) - 1
    for column in range(tree.width):
        gaps = load(tree.tiles, theirs + column * stride) - broadcast(tree.tiles, own + column * size)
        total = add_square(total, gaps)
        if (column + 1) & (_COLUMNS_AT_ONCE - 1) == 0 and not used & at_most(total, splat(tree.reach)):
            break
    return used & at_most(total, splat(tree.reach)), total


def _grid_order(points: Floats, eps: float) -> tuple[Indices, Places]:
    """The points' cells on the Z-curve, sorted, and their rows. The grid only orders; it decides nothing."""
    count, width = points.shape
    if width > _GRID_WIDTH:
        return np.zeros(count, np.int64), np.arange(count, dtype=np.int32)
    row_bits = count.bit_length()
    bits = min((63 - row_bits) // width, 24)
    few = points[:: max(1, count // 1000)]
    low = few.min(axis=0)
    span = float((few.max(axis=0) - low).max())
    side = max(eps / _CELLS_PER_EPS, 2 * span / 2**bits, 1e-300)
    # The twelve bits of each index, spread `width` apart.
    spread = ((np.arange(4096)[:, None] >> np.arange(12) & 1) << width * np.arange(12)).sum(axis=1)
    keys = np.empty(count, np.int64)

    def encode(start: int, stop: int) -> None:
        _encode(points, start, stop, low - span / 2, 1 / side, 2.0**bits - 1, spread, row_bits, keys)

    map_ranges(encode, count, 10)
    keys.sort()
    order = keys.astype(np.int32)
    order &= (1 << row_bits) - 1
    keys >>= row_bits
    return keys, order


@tight_kernel
def _encode(
    points: Floats,
    start: int,
    stop: int,
    origin: Floats,
    density: float,
    last_cell: float,
    spread: Indices,
    row_bits: int,
    keys: Indices,
) -> None:
    """Give each row a key: its cell's position on the Z-curve, then its own number."""
    width = points.shape[1]
    for row in range(start, stop):
        key = 0
        for column in range(width):
            cell = int(min(max((points[row, column] - origin[column]) * density, 0.0), last_cell))
            key |= (spread[cell & 4095] | spread[cell >> 12] << 12 * width) << column
        keys[row] = key << row_bits | row


@tight_kernel
def _split(
    points: Floats,
    cells: Indices,
    order: Places,
    starts: Places,
    skips: Places,
    waiting: Places,
    sums: Floats,
) -> int:
    """Lay out the nodes, and count them. `waiting` stacks the ends of the ranges that are still to do."""
    nodes, start, depth = 0, signed(0), 1
    waiting[0] = len(order)
    while depth:
        stop = waiting[depth - 1]
        starts[nodes], skips[nodes] = start, stop - start <= LANES
        nodes += 1
        if stop - start <= LANES:
            start, depth = stop, depth - 1
            continue
        if cells[start] != cells[stop - 1]:
            waiting[depth] = _grid_line(cells, start, stop)
        else:
            waiting[depth] = _partition(points, order, start, stop, sums)
        depth += 1
    starts[nodes] = len(order)
    for node in range(nodes - 1, -1, -1):
        skips[node] = node + 1 if skips[node] else skips[skips[node + 1]]
    return nodes


@inline_kernel
def _grid_line(cells: Indices, start: int, stop: int) -> int:
    """The first place beyond the coarsest grid line that divides a range."""
    low, high = start, stop - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if cells[middle] ^ cells[start] < cells[middle] ^ cells[stop - 1]:
            low = middle
        else:
            high = middle
    return high


@inline_kernel
def _partition(points: Floats, order: Places, start: int, stop: int, sums: Floats) -> int:
    """Divide a range at the mean of the column in which a sample of it varies most, or else in half."""
    width, origin, taken = points.shape[1], order[start], min(stop - start, _SPLIT_SAMPLE)
    for column in range(width):
        sums[0, column] = sums[1, column] = 0.0
    for draw in range(taken):
        row = order[start + draw * (stop - start) // taken]
        for column in range(width):
            gap = points[row, column] - points[origin, column]
            sums[0, column] += gap
            sums[1, column] += gap * gap
    widest, most = 0, 0.0
    for column in range(width):
        variation = sums[1, column] - sums[0, column] ** 2 / taken
        if variation > most:
            widest, most = column, variation
    pivot, middle = points[origin, widest] + sums[0, widest] / taken, start
    for place in range(start, stop):
        row = order[place]
        order[place], order[middle] = order[middle], row
        middle += points[row, widest] < pivot
    return middle if most > 0 and start < middle < stop else (start + stop) >> 1


@tight_kernel
def _fill_leaves(tree: BoxTree, points: Floats, first: int, stop: int) -> None:
    for leaf in range(first, stop):
        if is_leaf(tree, leaf):
            start, size = tree.starts[leaf], leaf_size(tree, leaf)
            for column in range(tree.width):
                low, high = np.inf, -np.inf
                for lane in range(size):
                    value = points[tree.order[start + lane], column]
                    tree.tiles[start * tree.width + column * size + lane] = value
                    low, high = min(low, value), max(high, value)
                tree.boxes[leaf, 0, column], tree.boxes[leaf, 1, column] = low, high


@tight_kernel
def _enclose(tree: BoxTree) -> None:
    boxes = tree.boxes
    for node in range(len(boxes) - 1, -1, -1):
        if not is_leaf(tree, node):
            second = tree.skips[node + 1]
            for column in range(tree.width):
                boxes[node, 0, column] = min(boxes[node + 1, 0, column], boxes[second, 0, column])
                boxes[node, 1, column] = max(boxes[node + 1, 1, column], boxes[second, 1, column])
