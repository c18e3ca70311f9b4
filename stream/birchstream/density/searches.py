"""DBSCAN's three searches. Each takes a leaf's points through the tree together, and stores no neighbours.

Sets of a leaf's points are bits, one for each lane.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask, signed
from birchstream.density.boxtree import (
    BoxTree,
    Places,
    is_leaf,
    lanes_covering,
    lanes_reaching,
    leaf_size,
    neighbours,
)
from birchstream.density.instructions import bit_count, equal, first_bit
from birchstream.density.unions import find, unite
from birchstream.jit import inline_kernel, tight_kernel
from birchstream.simd import LANES, load, splat, store

SPLIT = -1
"""In `Links.joined`: a node whose core points may be in several sets."""
NO_CORE = -2

# Counting whole boxes pays when a point needs more neighbours than a few leaves hold.
_MANY_NEIGHBOURS = 4 * LANES


class Quorum(NamedTuple):
    """Weights as whole numbers, whose sum is the same in any order. The arrays are empty if each point is 1."""

    needed: int
    min_samples: int
    by_place: Indices
    by_node: Indices


class Links(NamedTuple):
    core: Places
    """By leaf: the lanes of its core points."""
    joined: Places
    """By node: a place whose set holds all of the node's core points, or `SPLIT`, or `NO_CORE`."""
    parents: Labels


@tight_kernel
def weigh_nodes(tree: BoxTree, quorum: Quorum) -> None:
    """Fill `by_node`, which starts as zeros. Weight beyond what is needed is dropped, so no sum overflows."""
    for node in range(len(tree.skips) - 1, -1, -1):
        if is_leaf(tree, node):
            weight = _weight(quorum, tree.starts[node], (1 << leaf_size(tree, node)) - 1)
        else:
            weight = quorum.by_node[node + 1] + quorum.by_node[tree.skips[node + 1]]
        quorum.by_node[node] = min(weight, quorum.needed)


@tight_kernel
def mark_core(tree: BoxTree, first: int, stop: int, quorum: Quorum, lacking: Indices, core: Mask) -> None:
    """Set `core`, by row, for the points of some nodes. A point's search ends once it has enough neighbours."""
    for leaf in range(first, stop):
        if not is_leaf(tree, leaf):
            continue
        size = leaf_size(tree, leaf)
        pending = (1 << size) - 1
        for lane in range(size):
            lacking[lane] = quorum.needed
        # The nodes from the leaf on come first, as they begin with its surroundings; then those before it.
        node, end = leaf, len(tree.skips)
        while pending and node < end:
            after = tree.skips[node]
            lanes = lanes_reaching(tree, leaf, pending, node)
            whole = _whole_weight(tree, quorum, leaf, lanes, node) if after <= end else -1
            if lanes and whole < 0 and not is_leaf(tree, node):
                node += 1
                continue
            while lanes:
                lane = first_bit(lanes)
                lanes &= lanes - 1
                if whole < 0:
                    lacking[lane] -= _weight(quorum, tree.starts[node], neighbours(tree, leaf, lane, node)[0])
                else:
                    lacking[lane] -= whole
                pending &= ~((lacking[lane] <= 0) << lane)
            node = after
            if node == len(tree.skips) and end == node:
                node, end = 0, leaf
        for lane in range(size):
            core[tree.order[tree.starts[leaf] + lane]] = lacking[lane] <= 0


@tight_kernel
def start_links(tree: BoxTree, core: Mask, links: Links) -> None:
    for node in range(len(tree.skips) - 1, -1, -1):
        lanes = 0
        if is_leaf(tree, node):
            for lane in range(leaf_size(tree, node)):
                lanes |= core[tree.order[tree.starts[node] + lane]] << lane
        else:
            lanes = links.core[node + 1] | links.core[tree.skips[node + 1]]
        links.core[node], links.joined[node] = lanes, SPLIT if lanes else NO_CORE


@tight_kernel
def link_core(tree: BoxTree, first: int, stop: int, links: Links, roots: Places) -> None:
    """Join the core points of some nodes to those within eps, in the same leaf or a later one.

    A point passes over any node whose core points are all in its own set. Going backward, the later nodes are
    already joined, so a dense region costs about one comparison for each point.
    """
    for leaf in range(stop - 1, first - 1, -1):
        if not is_leaf(tree, leaf):
            _join_children(tree, links, leaf)
            continue
        own, start = signed(links.core[leaf]), tree.starts[leaf]
        for lane in range(leaf_size(tree, leaf)):
            roots[lane] = start + lane
        node = leaf
        while own and node < len(tree.skips):
            member = links.joined[node]
            lanes = 0 if member == NO_CORE else lanes_reaching(tree, leaf, own, node)
            if lanes and not is_leaf(tree, node):
                member = _join_children(tree, links, node)
            if lanes and member >= 0:
                lanes &= ~equal(load(roots, 0), splat(np.int32(find(links.parents, member))))
            if lanes and is_leaf(tree, node):
                _link_leaves(tree, links, leaf, lanes, node, roots)
            node = node + 1 if lanes else tree.skips[node]
        _join_leaf(tree, links, leaf)


@tight_kernel
def anchor_borders(
    tree: BoxTree, first: int, stop: int, links: Links, spare: Floats, anchors: Places
) -> None:
    """Give each point, by row, the place of its nearest core point within eps, or -1. Ties go to the first row."""
    for leaf in range(first, stop):
        if not is_leaf(tree, leaf):
            continue
        start, size = tree.starts[leaf], leaf_size(tree, leaf)
        for lane in range(size):
            anchors[tree.order[start + lane]] = start + lane if links.core[leaf] >> lane & 1 else -1
            spare[LANES + lane] = np.inf
        node, others = signed(0), ((1 << size) - 1) & ~links.core[leaf]
        while others and node < len(tree.skips):
            lanes = lanes_reaching(tree, leaf, others, node) if links.core[node] else 0
            after = node + 1 if lanes else tree.skips[node]
            while lanes and is_leaf(tree, node):
                lane = first_bit(lanes)
                lanes &= lanes - 1
                near, distances = neighbours(tree, leaf, lane, node)
                store(spare, 0, distances)
                near, row = near & links.core[node], tree.order[start + lane]
                while near:
                    place, distance = tree.starts[node] + first_bit(near), spare[first_bit(near)]
                    near &= near - 1
                    best = spare[LANES + lane]
                    if distance < best or (distance == best and tree.order[place] < tree.order[anchors[row]]):
                        anchors[row], spare[LANES + lane] = place, distance
            node = after


@tight_kernel
def number_sets(core: Mask, parents: Labels, numbers: Labels, anchors: Labels) -> None:
    """Turn anchors into labels, in the order of the sets' first core rows. `numbers` starts as -1s."""
    count = 0
    for row in range(len(core)):
        if anchors[row] >= 0:
            anchors[row] = parents[anchors[row]]
            if core[row] and numbers[anchors[row]] < 0:
                numbers[anchors[row]] = count
                count += 1
    for row in range(len(core)):
        if anchors[row] >= 0:
            anchors[row] = numbers[anchors[row]]


@inline_kernel
def _weight(quorum: Quorum, start: int, lanes: int) -> int:
    if not len(quorum.by_place):
        return int(bit_count(lanes))
    total = 0
    while lanes:
        total += quorum.by_place[start + first_bit(lanes)]
        lanes &= lanes - 1
    return total


@inline_kernel
def _whole_weight(tree: BoxTree, quorum: Quorum, leaf: int, lanes: int, node: int) -> int:
    """A node's weight, if it is worth knowing that all of it lies within eps of these lanes; or else -1."""
    weighted = len(quorum.by_node) > 0
    if not lanes or is_leaf(tree, node) or not (weighted or quorum.min_samples > _MANY_NEIGHBOURS):
        return -1
    if (not weighted or quorum.by_node[node]) and lanes & ~lanes_covering(tree, leaf, node):
        return -1
    return int(quorum.by_node[node] if weighted else tree.starts[tree.skips[node]] - tree.starts[node])


@inline_kernel
def _link_leaves(tree: BoxTree, links: Links, leaf: int, lanes: int, other: int, roots: Places) -> None:
    """`roots` holds a member of each lane's set. Lanes that are known to share a set hold the same one."""
    member, linked = links.joined[other], False
    while lanes:
        lane = first_bit(lanes)
        lanes &= lanes - 1
        near = neighbours(tree, leaf, lane, other)[0] & links.core[other]
        if other == leaf:
            near &= ~equal(load(roots, 0), splat(roots[lane]))
        while near:
            before = roots[lane]
            root = unite(links.parents, before, tree.starts[other] + first_bit(near))
            theirs = roots[first_bit(near)] if other == leaf else before
            near, linked = near & (near - 1), True
            for peer in range(LANES):
                roots[peer] = root if roots[peer] == before or roots[peer] == theirs else roots[peer]
            same = equal(load(roots, 0), splat(np.int32(root)))
            if other == leaf:
                near &= ~same
            elif member >= 0:
                near, lanes = 0, lanes & ~same
    if linked and member == SPLIT:
        _join_leaf(tree, links, other)


@inline_kernel
def _join_leaf(tree: BoxTree, links: Links, leaf: int) -> None:
    lanes, root = links.core[leaf], -1
    while lanes:
        found = find(links.parents, tree.starts[leaf] + first_bit(lanes))
        if root >= 0 and found != root:
            return
        lanes, root = lanes & (lanes - 1), found
    if root >= 0:
        links.joined[leaf] = root


@inline_kernel
def _join_children(tree: BoxTree, links: Links, node: int) -> int:
    """Bring an inner node's `joined` up to date with its children's, and give it."""
    if links.joined[node] == SPLIT:
        one, other = links.joined[node + 1], links.joined[tree.skips[node + 1]]
        if NO_CORE in (one, other):
            links.joined[node] = max(one, other)
        elif min(one, other) >= 0 and find(links.parents, one) == find(links.parents, other):
            links.joined[node] = one
    return int(links.joined[node])
