"""Agglomerative clustering of weighted entries, after Müllner (2011).

Single linkage is Prim's minimum spanning tree. The others follow a chain of nearest neighbours until two
clusters are each other's nearest, and merge those. Ward's distances come from the clusters' means.

Departing from the paper, complete and average linkage keep no full matrix. A cluster gets its row of
distances when the chain first reaches it, and a row catches up with later merges only when it is read.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Mask, signed, unsigned
from birchstream.jit import inline_kernel, inner_kernel, tight_kernel
from birchstream.methods.dendrogram import cut
from birchstream.methods.problem import MOST_PAIRED_ENTRIES, Entries, Merges, Partition, Problem
from birchstream.methods.tiles import argmin, measure, read, slot_values, swap, tiled, write
from birchstream.settings import Linkage

# At worst every entry has a row at once, which is 3.2 GB for this many.
MOST_ENTRIES_WITH_ROWS = 20_000
_WARD, _COMPLETE, _AVERAGE = range(3)


class _Chain(NamedTuple):
    """The clusters, by slot, and the chain of nearest neighbours among them."""

    tiles: Floats
    weights: Floats
    numbers: Indices
    """One of the cluster's entries."""
    formed_at: Floats
    links: Indices
    linked: Mask


class _Rows(NamedTuple):
    """Rows of distances. Their memory is touched only when they are first used, and freed ones go first."""

    distances: Floats
    row_of: Indices
    """By cluster; -1 if it has none."""
    seen: Indices
    """By cluster: the merges that its row reflects."""
    free: Indices
    """A stack of rows, whose height is in the last place."""
    shares: Floats
    """By merge: the first and the second cluster's share of the weight."""


def agglomerative(problem: Problem) -> Partition:
    linkage, space = problem.settings.linkage, problem.space
    merges = link(problem.entries, linkage)
    # Ward's heights outgrow the globe, so they cannot be bent onto it.
    if not (linkage == "ward" and space.metric == "haversine"):
        merges = merges._replace(heights=space.from_euclidean(merges.heights))
    return cut(problem, merges)


def link(entries: Entries, linkage: Linkage) -> Merges:
    """The merges, from the lowest."""
    count, keeps_rows = len(entries), linkage in ("complete", "average")
    if keeps_rows:
        entries.refuse_over(MOST_ENTRIES_WITH_ROWS, f"{linkage.title()} linkage", "ward or single linkage")
    entries.refuse_over(MOST_PAIRED_ENTRIES, f"{linkage.title()} linkage", "kmeans, bisecting or cure")
    tiles = tiled(entries.points)
    merges = Merges(np.zeros(count - 1, np.int64), np.zeros(count - 1, np.int64), np.zeros(count - 1))
    numbers, partners = np.arange(count), np.zeros(count, np.int64)
    if linkage == "single":
        _spanning_tree(tiles, numbers, partners, slot_values(tiles, np.inf), slot_values(tiles), merges)
        return merges.by_height()
    rows = _Rows(
        np.empty((count if keeps_rows else 1, len(slot_values(tiles)))),
        np.full(count, -1),
        np.zeros(count, np.int64),
        np.append(numbers[::-1], count),
        np.zeros((count, 2)),
    )
    total = entries.weights.sum()
    how = {"ward": _WARD, "complete": _COMPLETE, "average": _AVERAGE}[linkage]
    chain = _Chain(
        tiles, entries.weights / total, numbers, np.zeros(count), partners, np.zeros(count, np.bool_)
    )
    _follow_chains(how, chain, rows, merges)
    if linkage == "ward":
        merges = merges._replace(heights=np.sqrt(merges.heights) * math.sqrt(2 * total))
    return merges.by_height()


@tight_kernel
def _spanning_tree(
    tiles: Floats, numbers: Indices, partners: Indices, gaps: Floats, squared: Floats, merges: Merges
) -> None:
    """The slots below `outside` are not yet in the tree. Each knows its nearest partner there."""
    for outside in range(len(numbers) - 1, 0, -1):
        newest = numbers[outside]
        measure(tiles, outside, signed(0), outside, squared)
        for slot in range(outside):
            partners[slot] = newest if squared[slot] < gaps[slot] else partners[slot]
            gaps[slot] = min(gaps[slot], squared[slot])
        nearest, last = argmin(gaps, signed(0), outside), outside - 1
        merges.first[last], merges.second[last] = partners[nearest], numbers[nearest]
        merges.heights[last] = math.sqrt(gaps[nearest])
        swap(tiles, nearest, last)
        numbers[nearest], numbers[last] = numbers[last], numbers[nearest]
        partners[nearest], gaps[nearest] = partners[last], gaps[last]


@inline_kernel
def _combine(how: int, first: float, second: float, first_share: float, second_share: float) -> float:
    """Lance and Williams: the distance to a merged cluster, from those to its parts."""
    return max(first, second) if how == _COMPLETE else first_share * first + second_share * second


@inner_kernel
def _update_row(cluster: int, how: int, chain: _Chain, rows: _Rows, merges: Merges, made: int) -> int:
    """The row of distances to every cluster after `made` merges: infinite to itself and to those gone."""
    weights = chain.weights
    count = len(weights) - made if how == _WARD else len(weights)
    is_new = how == _WARD or rows.row_of[cluster] < 0
    if how != _WARD and is_new:
        rows.free[count] -= 1
        rows.row_of[cluster] = rows.free[rows.free[count]]
    place: int = max(rows.row_of[cluster], 0)
    row = rows.distances[place]
    if is_new:
        measure(chain.tiles, cluster, signed(0), count, row)
        row[cluster] = np.inf
    if how == _WARD:
        own = weights[cluster]
        for other in range(count):
            row[other] *= own * weights[other] / (own + weights[other])
        return place
    if is_new:
        for other in range(count):
            row[other] = math.sqrt(row[other])
    for merge in range(rows.seen[cluster], made):
        first, second = unsigned(merges.first[merge]), unsigned(merges.second[merge])
        row[first] = _combine(how, row[first], row[second], rows.shares[merge, 0], rows.shares[merge, 1])
        row[second] = np.inf
    rows.seen[cluster] = made
    return place


@tight_kernel
def _follow_chains(how: int, chain: _Chain, rows: _Rows, merges: Merges) -> None:
    tiles, weights, numbers, formed_at, links, linked = chain
    count, length, first = len(weights), signed(0), signed(0)
    for made in range(count - 1):
        slots = count - made if how == _WARD else count
        if length == 0:
            links[0], linked[first], length = first, True, 1
        while True:
            row = rows.distances[_update_row(links[length - 1], how, chain, rows, merges, made)]
            nearest = argmin(row, signed(0), slots)
            # Only a tie, blurred by rounding, can lead back into the chain farther than one link.
            if length > 1 and (linked[nearest] or row[nearest] >= row[links[length - 2]]):
                break
            links[length], linked[nearest], length = nearest, True, length + 1
        length -= 2
        first, second = links[length + 1], links[length]
        linked[first] = linked[second] = False
        merges.first[made], merges.second[made] = numbers[first], numbers[second]
        merges.heights[made] = formed_at[first] = max(row[second], formed_at[first], formed_at[second])
        total = weights[first] + weights[second]
        first_share, second_share, weights[first] = weights[first] / total, weights[second] / total, total
        if how == _WARD:
            for column in range(tiles.shape[1]):
                mean = read(tiles, first, column)
                write(tiles, first, column, mean + second_share * (read(tiles, second, column) - mean))
            _move(chain, length, slots - 1, second)
            first = second if first == slots - 1 else first
        else:
            other_row = rows.distances[_update_row(second, how, chain, rows, merges, made)]
            for other in range(count):
                row[other] = _combine(how, row[other], other_row[other], first_share, second_share)
            rows.shares[made, 0], rows.shares[made, 1], rows.seen[first] = first_share, second_share, made + 1
            rows.free[rows.free[count]] = rows.row_of[second]
            rows.free[count] += 1


@inline_kernel
def _move(chain: _Chain, length: int, slot: int, vacant: int) -> None:
    """Move a cluster to a vacant slot, so that Ward's passes get shorter."""
    swap(chain.tiles, slot, vacant)
    chain.weights[vacant], chain.numbers[vacant] = chain.weights[slot], chain.numbers[slot]
    chain.formed_at[vacant], chain.linked[vacant] = chain.formed_at[slot], chain.linked[slot]
    for link in range(length):
        if chain.links[link] == slot:
            chain.links[link] = vacant
