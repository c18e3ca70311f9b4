"""Inserting a block of rows.

Most rows land near an entry that exists. So threads first send the whole block down the unchanged tree,
and absorb those rows in bulk. Only the misses are inserted one by one, as in the paper.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels
from birchstream.jit import inline_kernel, tight_kernel
from birchstream.simd import LANES, broadcast, least, load, splat
from birchstream.summary import add_deviations, add_point, gather_row, settle
from birchstream.threads import map_ranges, map_threads, share_count
from birchstream.tree.nodes import ENTRIES, ROOT, Nodes, add_entry, post

_MISS = -1
# Rows that descend together, a level at a time. They stay in the cache, and the processor overlaps them.
_TILE = 128


class Arrivals(NamedTuple):
    """Rows, or whole features, on their way into the tree."""

    points: Floats
    weights: Floats
    """Empty if each counts once."""
    squared_deviations: Floats
    """Empty for rows."""


def absorb_in_bulk(
    tree: Nodes, rows: Arrivals, waiting: Indices, threshold: float, offsets: Floats
) -> Indices:
    """Absorb each waiting row that lies within the threshold of the entry it is routed to. Returns the rest."""
    width = rows.points.shape[1]
    targets = np.empty(len(waiting), np.int32)

    def route(start: int, stop: int) -> None:
        _route(
            tree,
            rows.points,
            waiting[start:stop],
            threshold**2,
            targets[start:stop],
            np.empty((_TILE, width)),
        )

    map_ranges(route, len(waiting), 50 * (width + 8))
    # Each entry belongs to one thread, which adds its rows in order: the sums do not depend on the threads.
    shares = share_count(len(waiting) * 4 * width)
    owners = (np.arange(tree.tally[ENTRIES] // 8 + 1) % shares).astype(np.int32)
    map_threads(
        lambda share: _absorb(
            tree, rows, waiting, targets, owners, share, offsets, np.empty(_TILE, np.int64)
        ),
        range(shares),
    )
    missed: Indices = waiting[targets == _MISS]
    return missed


def insert_singly(
    tree: Nodes, arrivals: Arrivals, waiting: Indices, threshold: float, room: int, twins: Labels
) -> int:
    """Absorb or add each in turn, until a new entry would be one more than `room`. Returns how many went in.

    At threshold 0 only an identical entry absorbs. Descent can miss it, so `twins`, a hash table of the
    entries, finds it. A negative threshold absorbs nothing.
    """
    scaled = np.empty((1, arrivals.points.shape[1]))
    return _insert_singly(tree, arrivals, waiting, threshold * abs(threshold), room, twins, scaled)


def index_twins(tree: Nodes) -> Labels:
    """The hash table that `insert_singly` keeps up: an entry's number plus one, or 0 in a free place."""
    twins = np.zeros(2 << tree.capacity.bit_length(), np.int32)
    _index_twins(tree, twins)
    return twins


@inline_kernel
def _nearest_child(tree: Nodes, node: int, scaled: Floats, row: int) -> tuple[int, float]:
    """The child nearest to a scaled row, and its squared distance. Sixteen children are compared at once."""
    groups, width = tree.signposts.shape[1:3]
    slot, best = 0, np.inf
    for group in range(1 if groups == 1 else (tree.counts[node] + LANES - 1) // LANES):
        start = (node * groups + group) * width * LANES
        distances = splat(0.0)
        for column in range(width):
            gaps = broadcast(scaled, row * width + column) - load(tree.signposts, start + column * LANES)
            distances = distances + gaps * gaps
        lane, distance = least(distances)
        if distance < best:
            slot, best = group * LANES + lane, distance
    return tree.children[np.uint64(node), np.uint64(slot)], best


@inline_kernel
def _scale(tree: Nodes, points: Floats, source: int, scaled: Floats, row: int) -> None:
    for column in range(points.shape[1]):
        scaled[row, column] = points[source, column] * tree.multipliers[column]


@tight_kernel
def _route(
    tree: Nodes, rows: Floats, waiting: Indices, reach: float, targets: Labels, scaled: Floats
) -> None:
    root = tree.tally[ROOT]
    for first in range(0, len(waiting), _TILE):
        tile = targets[first : first + _TILE]
        for row in range(len(tile)):
            _scale(tree, rows, waiting[first + row], scaled, row)
            tile[row] = tree.capacity + root
        for level in range(tree.levels[root], -1, -1):
            limit = np.inf if level else reach
            for row in range(len(tile)):
                child, distance = _nearest_child(tree, tile[row] - tree.capacity, scaled, row)
                tile[row] = child if distance <= limit else _MISS


@tight_kernel
def _absorb(
    tree: Nodes,
    rows: Arrivals,
    waiting: Indices,
    targets: Labels,
    owners: Labels,
    share: int,
    offsets: Floats,
    mine: Indices,
) -> None:
    features = tree.features
    for first in range(0, len(waiting), _TILE):
        count = 0
        for position in range(first, min(first + _TILE, len(waiting))):  # No branch: it would be a coin toss.
            mine[count] = position
            count += (targets[position] != _MISS) & (owners[targets[position] >> 3] == share)
        for position in mine[:count]:
            row, entry = np.uint64(waiting[position]), np.uint64(targets[position])
            weight = rows.weights[row] if len(rows.weights) else 1.0
            if not tree.stale[entry]:
                tree.stale[entry] = True
            gather_row(features, offsets, entry, rows.points, row, weight)
    for entry in range(tree.tally[ENTRIES]):
        if owners[entry >> 3] == share and tree.stale[entry]:
            settle(features, offsets, entry)


@tight_kernel
def _insert_singly(
    tree: Nodes, arrivals: Arrivals, waiting: Indices, reach: float, room: int, twins: Labels, scaled: Floats
) -> int:
    for done in range(len(waiting)):
        source = waiting[done]
        weight = arrivals.weights[source] if len(arrivals.weights) else 1.0
        if weight == 0:
            continue
        entry = place = leaf = _MISS
        if reach == 0:
            place = _twin_place(tree, twins, arrivals.points, source)
            entry = twins[place] - 1
        if entry == _MISS:
            _scale(tree, arrivals.points, source, scaled, np.int64(0))
            child, distance = tree.capacity + tree.tally[ROOT], np.inf
            for _ in range(tree.levels[tree.tally[ROOT]] + 1):
                leaf = child - tree.capacity
                child, distance = _nearest_child(tree, leaf, scaled, np.int64(0))
            if reach > 0 and distance <= reach and tree.counts[leaf]:
                entry = child
        if entry != _MISS:
            add_point(tree.features, entry, arrivals.points, source, weight)
            post(tree, entry)
            tree.stale[entry] = True
        elif tree.tally[ENTRIES] < room:
            entry = add_entry(tree, leaf, arrivals.points, source, weight)
            if reach == 0:
                twins[place] = entry + 1
        else:
            return done
        if len(arrivals.squared_deviations):
            add_deviations(tree.features, entry, arrivals.squared_deviations, source)
    return len(waiting)


@inline_kernel
def _twin_place(tree: Nodes, twins: Labels, points: Floats, source: int) -> int:
    """Where the table holds an entry identical to a point, or else the free place for one."""
    code = np.uint64(0)
    for value in points[source]:
        bits = np.float64(value).view(np.uint64) if value else np.uint64(0)  # -0.0 equals 0.0
        code = (code ^ bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        code ^= code >> np.uint64(29)
    place = np.int64(code >> np.uint64(32)) & (len(twins) - 1)
    while twins[place]:
        differing = 0
        for column in range(points.shape[1]):
            differing += tree.features.means[twins[place] - 1, column] != points[source, column]
        if not differing:
            break
        place = (place + 1) & (len(twins) - 1)
    return int(place)


@tight_kernel
def _index_twins(tree: Nodes, twins: Labels) -> None:
    for entry in range(tree.tally[ENTRIES]):
        twins[_twin_place(tree, twins, tree.features.means, entry)] = entry + 1
