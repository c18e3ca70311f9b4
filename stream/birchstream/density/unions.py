"""Union-find that threads can share without locks (Anderson and Woll).

A member's parent is never above it, so a set's root is its lowest member, in whatever order sets were joined.
"""

import numpy as np

from birchstream.arrays import Labels
from birchstream.density.instructions import replace_if
from birchstream.jit import inline_kernel, tight_kernel


def connect(count: int, pairs: Labels) -> Labels:
    """For each of `count` members, the lowest one that a chain of `pairs` joins it to."""
    parents = np.arange(count, dtype=np.int32)
    settle(parents, np.require(pairs, np.int32, ["C", "W"]))
    return parents


@inline_kernel
def find(parents: Labels, member: int) -> int:
    # Threads may overwrite each other's short cuts, but each of those points at an ancestor.
    while True:
        parent = parents[np.uint32(member)]
        above = parents[np.uint32(parent)]
        if above == parent:
            return int(parent)
        parents[np.uint32(member)] = member = above


@inline_kernel
def unite(parents: Labels, first: int, second: int) -> int:
    """Join two members' sets, and give the root."""
    while True:
        one, other = find(parents, first), find(parents, second)
        low, high = min(one, other), max(one, other)
        if low == high or replace_if(parents, high, high, low):
            return low


@tight_kernel
def settle(parents: Labels, pairs: Labels) -> None:
    """Join the pairs, then point each member at its root. No other thread may be at work."""
    for pair in range(len(pairs)):
        unite(parents, pairs[pair, 0], pairs[pair, 1])
    for member in range(len(parents)):
        parents[member] = parents[parents[member]]
