"""CURE's merging: a cluster is a few scattered points shrunk toward its mean, and the nearest two merge.

Each cluster remembers the one that was nearest when it last looked. It looks again only when its turn comes
and that one has changed: a merged cluster looks for itself, so no nearer pair is ever missed.
"""

from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, frozen, signed
from birchstream.jit import inner_kernel, tight_kernel
from birchstream.methods.problem import Entries
from birchstream.methods.tiles import (
    argmin,
    measure,
    measure_tile,
    place_of,
    read,
    retire,
    slot_values,
    tiled,
    write,
)
from birchstream.simd import LANES, splat, store, where_less

# The lines of `_Clusters.links`, all by entry. A cluster goes by the number of its first member.
_OWNER, _NEXT, _NEAREST, _LOOKED_AT, _CHANGED_AT = range(5)


class _Clusters(NamedTuple):
    points: Floats
    weights: Floats
    places: Indices
    """Scratch, with room for as many representatives as a cluster may have."""
    shrink: float
    links: Indices
    tiles: Floats
    """The representatives, in the slots of each cluster's first members."""
    gaps: Floats
    """By cluster: the squared distance to its nearest."""
    members: Floats
    """Scratch tiles, for one cluster's members."""
    squared: Floats
    least: Floats


class Merged(NamedTuple):
    labels: Labels
    """By entry: its cluster, from 0 up."""
    representatives: Floats
    owners: Labels
    """By representative: its cluster."""


def merge_down(entries: Entries, labels: Labels, target: int, most: int, shrink: float) -> Merged:
    """Merge the labelled clusters until at most `target` are left, each with up to `most` representatives."""
    count, order = len(entries), np.argsort(labels, kind="stable")
    _, first, cluster = np.unique(labels, return_index=True, return_inverse=True)
    links = np.zeros((5, count), np.int64)
    links[_OWNER], links[_NEXT], links[_LOOKED_AT] = first[cluster], -1, -1
    follows = labels[order[:-1]] == labels[order[1:]]
    links[_NEXT, order[:-1][follows]] = order[1:][follows]
    tiles = tiled(entries.points)
    gaps = np.where(links[_OWNER] == np.arange(count), 0.0, np.inf)
    scratch = tiles.copy(), slot_values(tiles), slot_values(tiles)
    clusters = _Clusters(
        entries.points, entries.weights, np.zeros(most, np.int64), float(shrink), links, tiles, gaps, *scratch
    )
    _merge(clusters, len(first) - target)
    labels = np.unique(links[_OWNER], return_inverse=True)[1].astype(np.int32)
    slots = tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[:count]
    used = np.isfinite(slots[:, 0])
    return Merged(labels, frozen(slots[used]), labels[used])


@inner_kernel
def _represent(clusters: _Clusters, cluster: int) -> None:
    """Choose the member farthest from the mean, then again and again the one farthest from those chosen."""
    points, members, following = clusters.points, clusters.members, clusters.links[_NEXT]
    width, spare = points.shape[1], len(points)
    member, count, total = cluster, 0, 0.0
    while member >= 0:
        total += clusters.weights[member]
        share = clusters.weights[member] / total
        for column in range(width):
            mean = read(members, spare, column) if count else 0.0
            write(members, spare, column, mean + share * (points[member, column] - mean))
            write(members, count, column, points[member, column])
        retire(clusters.tiles, member)
        member, count = following[member], count + 1
    slot, chosen = cluster, spare
    for made in range(min(count, len(clusters.places))):
        measure(members, chosen, signed(0), count, clusters.squared)
        for member in range(count):
            farness = -clusters.squared[member]
            clusters.least[member] = farness if made < 2 else max(farness, clusters.least[member])
        chosen = argmin(clusters.least, signed(0), count)
        for column in range(width):
            value = read(members, chosen, column)
            write(
                clusters.tiles, slot, column, value + clusters.shrink * (read(members, spare, column) - value)
            )
        slot = following[slot]


@inner_kernel
def _look(clusters: _Clusters, cluster: int, now: int) -> None:
    """Find the nearest cluster: the one that has the nearest representative."""
    links, count, least = clusters.links, len(clusters.points), clusters.least
    tiles, places, slot, made = clusters.tiles, clusters.places, cluster, 0
    while slot >= 0 and made < len(places):
        places[made], slot, made = place_of(tiles, slot), links[_NEXT, slot], made + 1
    for tile in range(len(tiles)):
        lowest = splat(np.inf)
        for representative in range(made):
            squared = measure_tile(tiles, places[representative], tile)
            lowest = where_less(squared, lowest, squared, lowest)
        store(least, tile * LANES, lowest)
    slot = cluster
    for _ in range(made):
        least[slot], slot = np.inf, links[_NEXT, slot]
    nearest = argmin(least, signed(0), count)
    links[_NEAREST, cluster], links[_LOOKED_AT, cluster] = links[_OWNER, nearest], now
    clusters.gaps[cluster] = least[nearest]


@tight_kernel
def _merge(clusters: _Clusters, merges: int) -> None:
    links, count = clusters.links, len(clusters.points)
    for cluster in range(count):
        if links[_OWNER, cluster] == cluster:
            _represent(clusters, cluster)
    for cluster in range(count if merges > 0 else 0):
        if links[_OWNER, cluster] == cluster:
            _look(clusters, cluster, signed(0))
    now = signed(0)
    while now < merges:
        cluster = argmin(clusters.gaps, signed(0), count)
        other = links[_NEAREST, cluster]
        if links[_CHANGED_AT, other] <= links[_LOOKED_AT, cluster]:
            now += 1
            last = cluster
            while links[_NEXT, last] >= 0:
                last = links[_NEXT, last]
            links[_NEXT, last], clusters.gaps[other] = other, np.inf
            links[_CHANGED_AT, cluster] = links[_CHANGED_AT, other] = now
            while other >= 0:
                links[_OWNER, other], other = cluster, links[_NEXT, other]
            _represent(clusters, cluster)
        _look(clusters, cluster, now)
