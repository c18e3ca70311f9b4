"""Finding the entry for a row: down the tree, to the nearest child at each level.

A node compares a row with sixteen children at once, in float32, in the tree's own frame. A row so far from the
frame's origin that float32 would blur the threshold is compared in float64 instead.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask, Singles, signed, unsigned
from birchstream.jit import inline_kernel, inner_kernel, tight_kernel
from birchstream.simd import (
    LANES,
    Lanes,
    aligned_zeros,
    broadcast,
    least,
    load,
    pair_sums,
    prefetch,
    splat,
    store,
)
from birchstream.tree.nodes import ROOT, WIDE, Nodes, separation

MISS = -1
# Rows that descend together, a level at a time. They stay in the cache, and the processor overlaps them.
TILE = 128
# Other turns that are tried at each level when plain descent finds nothing near.
_DETOURS = 3
# float32 serves for rows within this many thresholds of the origin.
_FLOAT32_RANGE = 1e5
_TALLEST_TREE = 64


class Descent(NamedTuple):
    """One thread's working space."""

    rows: Singles
    """A tile of rows, in the tree's frame."""
    in_float32: Mask
    features: Labels
    """By row of the tile: how far down it has come."""
    distances: Singles
    """By level and slot, along a row's first way down. The last line serves the detours."""
    path: Indices
    """By level: the node on that way."""


def new_descent(tree: Nodes) -> Descent:
    _, groups, width, _ = tree.signposts.shape
    return Descent(
        aligned_zeros((TILE, width), np.float32),
        np.empty(TILE, np.bool_),
        np.empty(TILE, np.int32),
        np.empty((_TALLEST_TREE + 1, groups * LANES), np.float32),
        np.empty(_TALLEST_TREE, np.int64),
    )


@inline_kernel
def enter(tree: Nodes, points: Floats, source: int, descent: Descent, row: int, reach: float) -> None:
    """Put a point into the tile, and note whether float32 is fine enough for it."""
    norm = 0.0
    for column in range(points.shape[1]):
        value = (points[source, column] - tree.origin[column]) * tree.stretch[column]
        descent.rows[row, column] = value
        norm += value * value
    descent.in_float32[row] = norm < _FLOAT32_RANGE**2 * reach
    if not descent.in_float32[row]:
        for column in range(points.shape[1]):
            descent.rows[row, column] = 0.0


@inline_kernel
def _four_children(signposts: Singles, start: int, rows: Singles, values: int, width: int) -> Lanes:
    """Squared distances in a wide tree, each as four lanes that are still to be added."""
    a = b = c = d = splat(np.float32(0))
    for column in range(0, width, LANES):
        row, at = load(rows, values + column), start + column
        gap_a, gap_b = row - load(signposts, at), row - load(signposts, at + width)
        gap_c, gap_d = row - load(signposts, at + 2 * width), row - load(signposts, at + 3 * width)
        a, b, c, d = a + gap_a * gap_a, b + gap_b * gap_b, c + gap_c * gap_c, d + gap_d * gap_d
    return pair_sums(pair_sums(a, b), pair_sums(c, d))


@inline_kernel
def _distances(tree: Nodes, node: int, group: int, rows: Singles, row: int) -> Lanes:
    """From a row to sixteen of a node's children, squared."""
    groups, width = tree.signposts.shape[1:3]
    start, values = (node * groups + group) * width * LANES, row * width
    if width >= WIDE:  # Empty slots then cost nothing.
        a = b = c = d = splat(np.float32(np.inf))
        for slot in range(min(tree.counts[node] - group * LANES - 1, LANES - 1) // 4 * 4, -1, -4):
            a, b, c, d = _four_children(tree.signposts, start + slot * width, rows, values, width), a, b, c
        return pair_sums(pair_sums(a, b), pair_sums(c, d))
    # Two sums, so that one addition need not wait for the last.
    total = other = splat(np.float32(0))
    for column in range(width):
        gaps = broadcast(rows, values + column) - load(tree.signposts, start + column * LANES)
        total, other = other + gaps * gaps, total
    return total + other


@inline_kernel
def nearest_slot(tree: Nodes, node: int, rows: Singles, row: int) -> tuple[int, float]:
    """The slot of the child nearest to a row, and its squared distance."""
    slot, best = least(_distances(tree, node, signed(0), rows, row))
    if tree.signposts.shape[1] > 1:
        for group in range(1, (tree.counts[node] + LANES - 1) // LANES):
            lane, distance = least(_distances(tree, node, group, rows, row))
            if distance < best:
                slot, best = group * LANES + lane, distance
    return slot, best


@inline_kernel
def _step(tree: Nodes, features: Labels, row: int, distances: Lanes, limit: float) -> None:
    slot, distance = least(distances)
    child = tree.children[unsigned(features[row] - tree.capacity), unsigned(slot)]
    features[row] = child if distance <= limit else MISS


@inline_kernel
def _descend_four(tree: Nodes, features: Labels, rows: Singles, first: int, limit: float) -> None:
    """Take four rows of the tile from their nodes to the nearest child, or to MISS if it is beyond `limit`."""
    groups, width = tree.signposts.shape[1:3]
    if groups > 1 or width >= WIDE:
        for row in range(first, first + 4):
            node = features[row] - tree.capacity
            slot, distance = nearest_slot(tree, node, rows, row)
            features[row] = tree.children[node, slot] if distance <= limit else MISS
        return
    size, values = width * LANES, first * width
    a, b = (features[first] - tree.capacity) * size, (features[first + 1] - tree.capacity) * size
    c, d = (features[first + 2] - tree.capacity) * size, (features[first + 3] - tree.capacity) * size
    to_a = to_b = to_c = to_d = splat(np.float32(0))
    for column in range(width):
        gap_a = broadcast(rows, values + column) - load(tree.signposts, a + column * LANES)
        gap_b = broadcast(rows, values + width + column) - load(tree.signposts, b + column * LANES)
        gap_c = broadcast(rows, values + 2 * width + column) - load(tree.signposts, c + column * LANES)
        gap_d = broadcast(rows, values + 3 * width + column) - load(tree.signposts, d + column * LANES)
        to_a, to_b = to_a + gap_a * gap_a, to_b + gap_b * gap_b
        to_c, to_d = to_c + gap_c * gap_c, to_d + gap_d * gap_d
    _step(tree, features, unsigned(first), to_a, limit)
    _step(tree, features, unsigned(first + 1), to_b, limit)
    _step(tree, features, unsigned(first + 2), to_c, limit)
    _step(tree, features, unsigned(first + 3), to_d, limit)


@tight_kernel
def route(
    tree: Nodes, rows: Floats, waiting: Indices, reach: float, targets: Labels, descent: Descent
) -> None:
    """For each waiting row, an entry within `reach`, or MISS. The tree is only read."""
    root, features, width = tree.tally[ROOT], descent.features, rows.shape[1]
    for first in range(0, len(waiting), TILE):
        count = min(TILE, len(waiting) - first)
        for row in range(count):
            enter(tree, rows, unsigned(waiting[unsigned(first + row)]), descent, row, reach)
        for row in range(TILE):
            features[row] = tree.capacity + root
        for level in range(tree.levels[root], -1, -1):
            for row in range(0, count, 4):
                _descend_four(tree, features, descent.rows, row, np.inf if level else reach)
                if not level:
                    ahead = (waiting[first + row] + TILE) * width
                    for position in range(ahead, ahead + 4 * width, 8):
                        prefetch(rows, position)
        for row in range(count):
            targets[unsigned(first + row)] = features[row]
            if features[row] == MISS or not descent.in_float32[row]:
                entry, distance = search(tree, rows, waiting[first + row], descent, row, reach)
                targets[first + row] = entry if distance <= reach else MISS


@inline_kernel
def _take_nearest(tree: Nodes, node: int, descent: Descent, line: int) -> tuple[int, float]:
    """The nearest child on a line of distances, which is then struck off."""
    slot, best = 0, np.float32(np.inf)
    for first in range(0, tree.counts[node], LANES):
        lane, distance = least(load(descent.distances, line * descent.distances.shape[1] + first))
        if distance < best:
            slot, best = first + lane, distance
    descent.distances[line, slot] = np.inf
    return signed(tree.children[node, slot]), np.float64(best)


@inner_kernel
def search(
    tree: Nodes, points: Floats, source: int, descent: Descent, row: int, reach: float
) -> tuple[int, float]:
    """An entry for a point that went through `enter`, and its squared distance in the frame.

    Plain descent can take a wrong turn near a boundary. If it ends beyond `reach`, the next nearest turns are
    tried too. Otherwise such rows would fill the budget with near-copies of entries, and drive the threshold up.
    `descent.path[0]` is left as the leaf that plain descent came to.
    """
    height = tree.levels[tree.tally[ROOT]]
    best_entry, best = MISS, np.inf
    for attempt in range(1 + (_DETOURS * height if reach > 0 else 0)):
        feature, level, distance = tree.capacity + tree.tally[ROOT], height, 0.0
        if attempt:
            level = (attempt - 1) % height
            feature, distance = _take_nearest(tree, descent.path[level + 1], descent, level + 1)
            if distance == np.inf:
                continue
        while level >= 0:
            node, line = feature - tree.capacity, _TALLEST_TREE if attempt else level
            if not attempt:
                descent.path[level] = node
            for first in range(0, tree.counts[node], LANES):
                lanes = _distances(tree, node, first // LANES, descent.rows, row)
                store(descent.distances, line * descent.distances.shape[1] + first, lanes)
            if not descent.in_float32[row]:
                for slot in range(tree.counts[node]):
                    child = tree.children[node, slot]
                    descent.distances[line, slot] = separation(
                        points, source, tree.features.means, child, tree.stretch
                    )
            feature, distance = _take_nearest(tree, node, descent, line)
            level -= 1
        if distance < best:
            best_entry, best = feature, distance
            if best <= reach:
                break
    return best_entry, best
