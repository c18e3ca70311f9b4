"""Building a tree anew, from the top down, over entries that are all known.

The paper reinserts the entries one by one. That leaves many on the wrong side of a boundary, where no row can
reach them. Here each node divides its entries by k-means, which is just how descent will divide the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Singles, signed
from birchstream.jit import inline_kernel, tight_kernel
from birchstream.summary import Summary
from birchstream.tree.descent import nearest_slot
from birchstream.tree.nodes import (
    ENTRIES,
    NODES,
    Nodes,
    allocate,
    clear_signposts,
    relink,
    separation,
    set_frame,
    signpost,
)

# Nodes start this full, so that they can grow before they split.
_LEAF_FILL, _NODE_FILL = 0.7, 0.85
_LLOYD_STEPS = 5


class _Workspace(NamedTuple):
    points: Singles
    """By position in `members`, in a frame of the node being divided."""
    members: Indices
    """The entries, in runs that each belong to one node, heaviest first."""
    runs: Indices
    """By node: where its run starts and stops."""
    reordered: Indices
    groups: Labels
    """By position in `members`."""
    centres: Singles
    weights: Floats
    sizes: Indices


def plant(entries: Summary, like: Nodes, multipliers: Floats, threshold: float) -> Nodes:
    """A tree of just these entries, in the same order, with the capacities of `like`."""
    capacity, branching_factor, leaf_capacity = like.capacity, like.branching_factor, like.leaf_capacity
    count, leaves = len(entries), max(len(entries) / (_LEAF_FILL * leaf_capacity), 1.0)
    height = planted_height(count, like)
    # By level: the entries that a node should hold, and those that it can.
    usual = np.array([max(count, 1) / leaves ** (1 - level / height) for level in range(height)])
    most = np.array(
        [min(leaf_capacity * branching_factor**level, count) for level in range(height)], np.int64
    )
    planted = 1 + height + sum((level + 1) * math.ceil(count / size) for level, size in enumerate(usual))
    tree = allocate(capacity, multipliers, branching_factor, leaf_capacity, planted)
    for array, values in zip(
        tree.features, (entries.weights, entries.means, entries.squared_deviations), strict=True
    ):
        array[:count] = values
    tree.tally[ENTRIES], tree.levels[0] = count, height
    space = _Workspace(
        np.zeros((count, tree.signposts.shape[2]), np.float32),
        np.argsort(-entries.weights, kind="stable"),
        np.zeros((planted, 2), np.int64),
        np.empty(count, np.int64),
        np.empty(count, np.int32),
        np.empty((branching_factor, tree.signposts.shape[2]), np.float32),
        np.empty(branching_factor),
        np.empty(branching_factor, np.int64),
    )
    space.runs[0, 1] = count
    _grow(tree, space, usual, most)
    set_frame(tree, entries.means, threshold)
    relink(tree)
    return tree


def planted_height(count: int, like: Nodes) -> int:
    """The level that `plant` gives the root, over this many entries."""
    if count <= like.leaf_capacity:
        return 0
    return math.ceil(math.log(count / (_LEAF_FILL * like.leaf_capacity), _NODE_FILL * like.branching_factor))


@tight_kernel
def _grow(tree: Nodes, space: _Workspace, usual: Floats, most: Indices) -> None:
    """Give each node its children, breadth first."""
    node = signed(0)
    while node < tree.tally[NODES]:
        start, stop, level = space.runs[node, 0], space.runs[node, 1], tree.levels[node]
        if level == 0:
            tree.counts[node] = stop - start
            for position in range(start, stop):
                tree.children[node, position - start] = space.members[position]
        else:
            wanted = max(int((stop - start) / usual[level - 1] + 0.5), -((start - stop) // most[level - 1]))
            wanted = min(wanted, tree.branching_factor, stop - start)
            _divide(tree, space, node, wanted, most[level - 1])
            _branch(tree, space, node, wanted)
        node += 1


@inline_kernel
def _divide(tree: Nodes, space: _Workspace, node: int, wanted: int, most: int) -> None:
    """Weighted k-means on a node's entries. Once a group is full, lighter entries go to the next nearest."""
    start, stop, width = space.runs[node, 0], space.runs[node, 1], space.points.shape[1]
    means, heaviest, signposts = tree.features.means, space.members[start], tree.signposts.flat
    # The unit is a geometric mean of distances, which a far outlier hardly moves.
    exponents, apart = 0.0, 0
    for position in range(start, stop, 1 + (stop - start) // 16):
        distance = separation(means, space.members[position], means, heaviest, tree.multipliers)
        if distance > 0:
            exponents, apart = exponents + math.log(distance), apart + 1
    unit = math.exp(-exponents / max(2 * apart, 1))
    for position in range(start, stop):
        for column in range(means.shape[1]):
            gap = means[space.members[position], column] - means[heaviest, column]
            space.points[position, column] = min(max(gap * tree.multipliers[column] * unit, -1e15), 1e15)
    for group in range(wanted):
        seed = start + group * (stop - start) // wanted
        for column in range(width):
            space.centres[group, column] = space.points[seed, column]
    clear_signposts(tree, node)
    tree.counts[node] = wanted
    for _ in range(_LLOYD_STEPS):
        for group in range(wanted):
            space.weights[group], space.sizes[group] = 0.0, 0
            first, step = signpost(tree, node, group)
            for column in range(width):
                signposts[first + column * step] = space.centres[group, column]
        for position in range(start, stop):
            entry = space.members[position]
            group = nearest_slot(tree, node, space.points, position)[0]
            space.groups[position] = group
            space.sizes[group] += 1
            if space.sizes[group] == most:
                signposts[signpost(tree, node, group)[0]] = np.inf
            space.weights[group] += tree.features.weights[entry]
            share = np.float32(tree.features.weights[entry] / space.weights[group])
            for column in range(width):
                space.centres[group, column] += share * (
                    space.points[position, column] - space.centres[group, column]
                )


@inline_kernel
def _branch(tree: Nodes, space: _Workspace, node: int, groups: int) -> None:
    """Make a child of each group that has entries."""
    start, stop = space.runs[node, 0], space.runs[node, 1]
    tree.counts[node], edge = 0, start
    for group in range(groups):
        size, space.sizes[group] = space.sizes[group], edge
        if size:
            child = tree.tally[NODES]
            tree.tally[NODES] += 1
            tree.levels[child] = tree.levels[node] - 1
            tree.children[node, tree.counts[node]] = tree.capacity + child
            tree.counts[node] += 1
            space.runs[child, 0], space.runs[child, 1] = edge, edge + size
            edge += size
    for position in range(start, stop):
        space.reordered[space.sizes[space.groups[position]]] = space.members[position]
        space.sizes[space.groups[position]] += 1
    for position in range(start, stop):
        space.members[position] = space.reordered[position]
