"""Inserting a block of rows.

Most rows land near an entry that exists. So threads first send the whole block down the unchanged tree,
and absorb those rows in bulk. Only the misses are inserted one by one, as in the paper.
"""

import threading
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, signed, unsigned
from birchstream.jit import inline_kernel, tight_kernel
from birchstream.simd import prefetch
from birchstream.summary import add_deviations, add_point, gather_row, settle
from birchstream.threads import map_ranges
from birchstream.tree.descent import MISS, Descent, enter, new_descent, route, search
from birchstream.tree.nodes import ENTRIES, Nodes, add_entry, post

_ROWS_AHEAD = 8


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
    targets, reach = np.empty(len(waiting), np.int32), _reach(tree, threshold)
    caller, routed, gathered = threading.get_ident(), dict[int, int](), 0

    def gather_routed() -> None:
        nonlocal gathered
        while stop := routed.pop(gathered, 0):
            part, gathered = slice(gathered, stop), stop
            _gather(tree, rows, waiting[part], targets[part], offsets)

    def route_range(start: int, stop: int) -> None:
        route(tree, rows.points, waiting[start:stop], reach, targets[start:stop], new_descent(tree))
        routed[start] = stop
        # One thread adds all the rows, in order, so the sums do not depend on the threads. It moves no mean,
        # so the others can go on routing.
        if threading.get_ident() == caller:
            gather_routed()

    map_ranges(route_range, len(waiting), 50 * (rows.points.shape[1] + 8))
    gather_routed()
    _settle_gathered(tree, offsets)
    missed: Indices = waiting[targets == MISS]
    return missed


def insert_singly(
    tree: Nodes, arrivals: Arrivals, waiting: Indices, threshold: float, room: int, twins: Labels
) -> int:
    """Absorb or add each in turn, until a new entry would be one more than `room`. Returns how many went in.

    At threshold 0 only an identical entry absorbs. Descent can miss it, so `twins`, a hash table of the
    entries, finds it.
    """
    return _insert_singly(tree, arrivals, waiting, _reach(tree, threshold), room, twins, new_descent(tree))


def index_twins(tree: Nodes) -> Labels:
    """The hash table that `insert_singly` keeps up: an entry's number plus one, or 0 in a free place."""
    twins = np.zeros(2 << tree.capacity.bit_length(), np.int32)
    _index_twins(tree, twins)
    return twins


def _reach(tree: Nodes, threshold: float) -> float:
    """The threshold in the tree's frame, squared."""
    return float(threshold * (tree.stretch[0] / tree.multipliers[0])) ** 2


@tight_kernel
def _gather(tree: Nodes, rows: Arrivals, waiting: Indices, targets: Labels, offsets: Floats) -> None:
    width = rows.points.shape[1]
    for position in range(len(waiting)):
        ahead = waiting[min(position + _ROWS_AHEAD, len(waiting) - 1)] * width
        for value in range(ahead, ahead + width, 8):
            prefetch(rows.points, value)
        if targets[position] != MISS:
            row, entry = unsigned(waiting[position]), unsigned(targets[position])
            tree.stale[entry] = True
            gather_row(
                tree.features,
                offsets,
                entry,
                rows.points,
                row,
                rows.weights[row] if len(rows.weights) else 1.0,
            )


@tight_kernel
def _settle_gathered(tree: Nodes, offsets: Floats) -> None:
    for entry in range(tree.tally[ENTRIES]):
        if tree.stale[entry]:
            settle(tree.features, offsets, entry)


@tight_kernel
def _insert_singly(
    tree: Nodes,
    arrivals: Arrivals,
    waiting: Indices,
    reach: float,
    room: int,
    twins: Labels,
    descent: Descent,
) -> int:
    for done in range(len(waiting)):
        source = waiting[done]
        weight = arrivals.weights[source] if len(arrivals.weights) else 1.0
        if weight == 0:
            continue
        entry, place, distance = MISS, 0, 0.0
        if reach == 0:
            place = _twin_place(tree, twins, arrivals.points, source)
            entry = twins[place] - 1
        if entry == MISS:
            enter(tree, arrivals.points, unsigned(source), descent, signed(0), reach)
            entry, distance = search(tree, arrivals.points, source, descent, signed(0), reach)
            if distance > reach or reach == 0:
                entry = MISS
        if entry != MISS:
            add_point(tree.features, entry, arrivals.points, source, weight)
            post(tree, entry)
            tree.stale[entry] = True
        elif tree.tally[ENTRIES] < room:
            entry = add_entry(tree, descent.path[0], arrivals.points, source, weight)
            if reach == 0:
                twins[place] = entry + 1
            elif distance < np.inf:
                tree.miss_distances[entry] = distance / reach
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
