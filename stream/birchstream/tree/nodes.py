"""The CF-tree's structure in flat arrays, and the kernels that change its shape (Zhang, Ramakrishnan, Livny).

Entries and nodes share one table of features: entry e is feature e, and node n is feature `capacity` + n.
A node's feature is the sum of its children's. While a block is being inserted that may lag; such nodes are
marked `stale`, and `refresh` ends the block.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask, Singles, frozen, signed, unsigned
from birchstream.jit import inline_kernel, inner_kernel, tight_kernel
from birchstream.simd import LANES, aligned_zeros, splat, store
from birchstream.summary import Features, add_deviations, add_point, empty_features

# Positions in `Nodes.tally`.
ENTRIES, NODES, ROOT = range(3)
WIDE = 96
"""From this many columns, a vector of signposts holds sixteen columns of a child, not a column of sixteen."""


class Nodes(NamedTuple):
    capacity: int
    """The most entries."""
    branching_factor: int
    leaf_capacity: int
    multipliers: Floats
    origin: Floats
    stretch: Floats
    """The frame for descent: a mean is put at (mean - origin) * stretch, a multiple of the scaled distance."""
    tally: Indices
    features: Features
    parents: Labels
    """By feature: its node, or -1 for the root."""
    slots: Labels
    """By feature: its position among its siblings."""
    stale: Mask
    """By feature."""
    levels: Labels
    """By node: 0 for a leaf."""
    counts: Labels
    """By node."""
    children: Labels
    """By node and slot: a feature. There is a spare slot for the child that forces a split."""
    signposts: Singles
    """By node and group of slots: the children's means in the frame, infinite in an empty slot. See `signpost`."""
    miss_distances: Floats
    """By entry: how far its first row was from the nearest entry, in thresholds, squared. 0 once replanted."""
    leanings: Floats
    """Working space for a split."""


def allocate(
    capacity: int, multipliers: Floats, branching_factor: int, leaf_capacity: int, planted: int
) -> Nodes:
    """An empty tree, with room for `planted` nodes and for all that can split off.

    The system commits only the pages that get used.
    """
    nodes = 2 * planted + _most_nodes(capacity, branching_factor, leaf_capacity)
    widest, width = max(branching_factor, leaf_capacity), len(multipliers)
    signposts = aligned_zeros((nodes, -(-widest // LANES), _padded(width), LANES), np.float32)
    signposts[0] = np.inf
    return Nodes(
        capacity,
        branching_factor,
        leaf_capacity,
        frozen(multipliers),
        origin=np.zeros(width),
        stretch=multipliers.copy(),
        tally=np.array([0, 1, 0], np.int64),
        features=empty_features(capacity + nodes, width),
        parents=np.full(capacity + nodes, -1, np.int32),
        slots=np.zeros(capacity + nodes, np.int32),
        stale=np.zeros(capacity + nodes, np.bool_),
        levels=np.zeros(nodes, np.int32),
        counts=np.zeros(nodes, np.int32),
        children=np.zeros((nodes, widest + 1), np.int32),
        signposts=signposts,
        miss_distances=np.zeros(capacity),
        leanings=np.zeros(widest + 1),
    )


def set_frame(tree: Nodes, points: Floats, threshold: float) -> None:
    """Centre the frame among some points, with the threshold as its unit. `relink` must follow if there are entries."""
    if len(points):
        few = points[:: max(1, len(points) // 16)]
        tree.origin[:] = np.partition(few, len(few) // 2, axis=0)[len(few) // 2]
    tree.stretch[:] = tree.multipliers / (threshold or 1.0)


def bytes_per_entry(width: int, branching_factor: int, leaf_capacity: int) -> float:
    """What an entry can cost in a tree whose nodes are as empty as they may be."""
    widest = max(branching_factor, leaf_capacity)
    feature = 8 * (2 * width + 1) + 9
    node = feature + 4 * (widest + 3) + 4 * _padded(width) * (widest + -widest % LANES)
    working_space = 8 * width + 16
    return feature + working_space + node * _most_nodes(10_000, branching_factor, leaf_capacity) / 10_000


def _padded(width: int) -> int:
    return width + -width % LANES if width >= WIDE else width


def _most_nodes(capacity: int, branching_factor: int, leaf_capacity: int) -> int:
    leaves = capacity // _least_children.py_func(leaf_capacity) + 1  # type: ignore[attr-defined]
    return int(leaves + leaves // (_least_children.py_func(branching_factor) - 1) + 2)  # type: ignore[attr-defined]


@inline_kernel
def _least_children(most: int) -> int:
    return min(max(2, most // 4), (most + 1) // 2)


@inline_kernel
def clear_signposts(tree: Nodes, node: int) -> None:
    size = tree.signposts[node].size
    for position in range(node * size, (node + 1) * size, LANES):
        store(tree.signposts, position, splat(np.float32(np.inf)))


@inline_kernel
def signpost(tree: Nodes, node: int, slot: int) -> tuple[int, int]:
    """Where in `signposts` a child's first column lies, and the step to each next one."""
    groups, width = tree.signposts.shape[1:3]
    start = (node * groups + slot // LANES) * width * LANES
    return (start + slot % LANES * width, 1) if width >= WIDE else (start + slot % LANES, LANES)


@inline_kernel
def post(tree: Nodes, feature: int) -> None:
    """Copy a feature's mean to its parent's signposts."""
    node, slot, values = signed(tree.parents[feature]), signed(tree.slots[feature]), tree.signposts.flat
    if node >= 0 and slot < tree.signposts.shape[1] * LANES:
        start, step = signpost(tree, node, slot)
        for column in range(len(tree.multipliers)):
            value = (tree.features.means[feature, column] - tree.origin[column]) * tree.stretch[column]
            values[unsigned(start + column * step)] = value
        for column in range(len(tree.multipliers), tree.signposts.shape[2]):
            values[unsigned(start + column)] = 0.0


@inner_kernel
def add_entry(tree: Nodes, leaf: int, points: Floats, source: int, weight: float) -> int:
    """Make a point a new entry of a leaf, and split the nodes that overflow."""
    entry = tree.tally[ENTRIES]
    tree.tally[ENTRIES] += 1
    _adopt(tree, leaf, entry)
    feature = entry
    while tree.parents[feature] >= 0:
        add_point(tree.features, feature, points, source, weight)
        post(tree, feature)
        tree.stale[feature] = True
        feature = tree.capacity + tree.parents[feature]
    node = leaf
    while tree.counts[node] > (tree.branching_factor if tree.levels[node] else tree.leaf_capacity):
        node = _split(tree, node)
    return int(entry)


@tight_kernel
def refresh(tree: Nodes) -> None:
    """From the leaves up, make each node above a stale entry the sum of its children again."""
    for level in range(tree.levels[tree.tally[ROOT]] + 1):
        for node in range(tree.tally[NODES]):
            if tree.levels[node] != level:
                continue
            # Node by node, so that its signposts and its children stay in the cache.
            feature = tree.capacity + node
            for slot in range(tree.counts[node]):
                child = signed(tree.children[node, slot])
                if tree.stale[child]:
                    post(tree, child)
                    tree.stale[child], tree.stale[feature] = False, True
            if tree.stale[feature]:
                _sum_children(tree, node)
    tree.stale[tree.capacity + tree.tally[ROOT]] = False


@tight_kernel
def relink(tree: Nodes) -> None:
    """Derive everything else from the entries, `tally`, `levels`, `counts` and `children`."""
    for node in range(tree.tally[NODES]):
        _take_first(tree, node, signed(tree.counts[node]))
    for entry in range(tree.tally[ENTRIES]):
        tree.stale[entry] = True
    refresh(tree)


@inline_kernel
def _adopt(tree: Nodes, node: int, feature: int) -> None:
    slot = tree.counts[node]
    tree.counts[node] += 1
    tree.children[node, slot], tree.parents[feature], tree.slots[feature] = feature, node, slot


@inner_kernel
def _take_first(tree: Nodes, node: int, count: int) -> None:
    """Link a node to the first `count` features in its row of `children`."""
    clear_signposts(tree, node)
    tree.counts[node] = 0
    for slot in range(count):
        _adopt(tree, node, tree.children[node, slot])
        post(tree, signed(tree.children[node, slot]))


@inner_kernel
def _sum_children(tree: Nodes, node: int) -> None:
    features, feature = tree.features, tree.capacity + node
    features.weights[feature] = 0.0
    for column in range(len(tree.multipliers)):
        features.means[feature, column] = features.squared_deviations[feature, column] = 0.0
    for slot in range(tree.counts[node]):
        child = signed(tree.children[node, slot])
        add_point(features, feature, features.means, child, features.weights[child])
        add_deviations(features, feature, features.squared_deviations, child)


@inline_kernel
def separation(points: Floats, first: int, others: Floats, second: int, multipliers: Floats) -> float:
    """The squared distance between two points, scaled."""
    total = 0.0
    for column in range(len(multipliers)):
        gap = (points[first, column] - others[second, column]) * multipliers[column]
        total += gap * gap
    return total


@inner_kernel
def _split(tree: Nodes, node: int) -> int:
    """Share a node's children between it and a new sibling, around the farthest pair. Returns the parent."""
    count, children = tree.counts[node], tree.children[node]
    means, multipliers, leanings = tree.features.means, tree.multipliers, tree.leanings
    near, far, widest = children[0], children[1], 0.0
    for i in range(count):
        for j in range(i):
            apart = separation(means, children[i], means, children[j], multipliers)
            if apart > widest:
                near, far, widest = children[j], children[i], apart
    staying = 0
    for i in range(count):  # An insertion sort, by how much nearer a child is to `near` than to `far`.
        child = children[i]
        leaning = separation(means, child, means, near, multipliers)
        leaning -= separation(means, child, means, far, multipliers)
        staying += leaning <= 0
        j = i
        while j and leanings[j - 1] > leaning:
            leanings[j], children[j] = leanings[j - 1], children[j - 1]
            j -= 1
        leanings[j], children[j] = leaning, child
    # Departing from the paper, neither side may be nearly empty. That bounds the tree's height and memory.
    fewest = _least_children(count - 1)
    staying = min(max(staying, fewest), count - fewest)

    if tree.parents[tree.capacity + node] < 0:
        root = tree.tally[ROOT] = _new_node(tree, tree.levels[node] + 1)
        tree.children[root, 0] = tree.capacity + node
        _take_first(tree, root, signed(1))
    parent = signed(tree.parents[tree.capacity + node])
    sibling = _new_node(tree, signed(tree.levels[node]))
    for slot in range(staying, count):
        tree.children[sibling, slot - staying] = children[slot]
    _adopt(tree, parent, tree.capacity + sibling)
    for half, size in ((node, staying), (sibling, count - staying)):
        _take_first(tree, half, size)
        _sum_children(tree, half)
        post(tree, tree.capacity + half)
        tree.stale[tree.capacity + half] = True
    return int(parent)


@inline_kernel
def _new_node(tree: Nodes, level: int) -> int:
    node = tree.tally[NODES]
    tree.tally[NODES] += 1
    tree.levels[node] = level
    return int(node)
