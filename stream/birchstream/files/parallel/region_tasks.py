"""What workers do for DBSCAN: send rows to their regions, cluster each region, and send the labels back.

A row's *id* is unique, and rises in input order. A *patch* is a cluster as one region sees it. A *code* is a
row's patch or cluster times 2, plus 1 if it is core; noise is -2.

Results are tuples, since dask looks inside those for their size, and not inside other objects.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchstream.arrays import NOISE, Floats, Indices, Labels, Mask, frozen
from birchstream.batch import Batch
from birchstream.density.dbscan import Density, Neighbourhoods
from birchstream.files.parallel.crowds import Crowds
from birchstream.files.parallel.graph import SHIFT
from birchstream.files.parallel.parts import Feed, read_chunks
from birchstream.files.parallel.regions import Layout, Region
from birchstream.files.parallel.spill import Store, Stored
from birchstream.summary import Summary


class Terms(NamedTuple):
    """What every task of a job is told."""

    eps: float
    min_samples: int
    width: int
    reach: float
    example_stride: int
    store: Store


class Parcel(NamedTuple):
    """Some rows of one chunk of a part: their positions in it, then their points and weights, or their codes."""

    part: int
    first_id: int
    rows: int
    arrays: Stored


class Chunk(NamedTuple):
    first_id: int
    rows: int
    leaders: Stored | None


class Sent(NamedTuple):
    outbox: dict[int, list[Parcel]]
    chunks: list[Chunk]


class Cores(NamedTuple):
    core: Stored | None
    """Right for the region's own rows. None if it has no halo, and so needs no round of its own for this."""
    rim: Stored
    """The ids of the core points on its rim."""


class Patches(NamedTuple):
    """What the client hears of a region."""

    first_ids: Indices
    """By patch: its first core point."""
    first_points: Floats
    weights: Floats
    """By patch, as are the means: of the region's own rows."""
    means: Floats
    core_weight: float
    example_ids: Indices
    examples: Floats
    example_codes: Labels


class Linked(NamedTuple):
    patches: Patches
    rim: Stored
    """The ids of the core points on the rim, and their patches."""
    halo: Stored
    """The same for the halo."""
    codes: list[Parcel]


def send(
    terms: Terms, feed: Feed, part: int, first_id: int, chunk_rows: int, layout: Layout, crowds: Crowds | None
) -> Sent:
    sent = Sent({}, [])
    for batch in read_chunks(feed, chunk_rows):
        points, weights, positions, stored = batch.rows, batch.weights, None, None
        if crowds is not None:
            leaders = crowds.leaders(points).astype(np.int32)
            positions = np.flatnonzero(leaders == np.arange(len(batch))).astype(np.int32)
            points, weights = points[positions], np.bincount(leaders, weights).astype(np.float64)[positions]
            stored = terms.store.put(leaders)
        for region, rows in layout.route(points):
            arrays: list[NDArray[Any]] = [
                rows if positions is None else positions[rows],
                points.take(rows, axis=0),
            ]
            arrays += [] if weights is None else [weights[rows]]
            sent.outbox.setdefault(region, []).append(
                Parcel(part, first_id, len(rows), terms.store.put(*arrays))
            )
        sent.chunks.append(Chunk(first_id, len(batch), stored))
        first_id += len(batch)
    return sent


def find_cores(terms: Terms, region: Region, parcels: list[Parcel]) -> Cores:
    if not region.columns:
        return Cores(None, terms.store.put(np.zeros(0, np.int64)))
    ids, batch = _open(terms, parcels)
    core = Neighbourhoods(batch.rows, terms.eps, SHIFT.get().check).find_core(
        terms.min_samples, batch.weights
    )
    rim = region.locate(batch.rows, terms.reach)[1]
    return Cores(terms.store.put(np.packbits(core)), terms.store.put(ids[core & rim]))


def link(terms: Terms, region: Region, parcels: list[Parcel], cores: Cores, *rims: Stored) -> Linked:
    """Cluster a region, now that its neighbours' `rims` tell which points of its halo are core."""
    ids, batch = _open(terms, parcels)
    own, rim = region.locate(batch.rows, terms.reach)
    search = Neighbourhoods(batch.rows, terms.eps, SHIFT.get().check)
    if cores.core is None:
        core = search.find_core(terms.min_samples, batch.weights)
    else:
        core, halo = np.unpackbits(cores.core.load()[0], count=len(ids)).view(np.bool_), np.flatnonzero(~own)
        core[halo] = False
        for theirs in rims:
            core[halo[_shared(ids[halo], theirs.load()[0])[0]]] = True
    labels = search.label(core)
    del search
    codes, start = [], 0
    for parcel in parcels:
        rows = start + np.flatnonzero(own[start : start + parcel.rows])
        start += parcel.rows
        arrays = terms.store.put(
            (ids[rows] - parcel.first_id).astype(np.int32), 2 * labels[rows] + core[rows]
        )
        codes.append(parcel._replace(rows=len(rows), arrays=arrays))
    edges = (terms.store.put(ids[edge], labels[edge]) for edge in (core & rim, core & ~own))
    return Linked(_patches(terms, ids, batch, Density(labels, core), own), next(edges), next(edges), codes)


def match(halo: Stored, *rims: Stored) -> list[Labels]:
    """For each neighbour, the distinct pairs of a patch here and a patch there that share a core point."""
    ids, patches = halo.load()
    pairs = []
    for rim in rims:
        their_ids, their_patches = rim.load()
        ours, theirs = _shared(ids, their_ids)
        both = np.column_stack([patches[ours], their_patches[theirs]])
        pairs.append(np.unique(both.view(np.int64)).view(np.int32).reshape(-1, 2))
    return pairs


def send_back(terms: Terms, codes: list[Parcel], clusters: Labels) -> dict[int, list[Parcel]]:
    """Turn patches into their `clusters`, and address the codes to the rows' parts."""
    outbox: dict[int, list[Parcel]] = {}
    for parcel in codes:
        positions, local = parcel.arrays.load()
        arrays = terms.store.put(positions, recode(local, clusters))
        outbox.setdefault(parcel.part, []).append(parcel._replace(arrays=arrays))
    return outbox


def recode(codes: Labels, clusters: Labels) -> Labels:
    return np.where(codes < 0, codes, 2 * clusters[codes >> 1] + (codes & 1)) if len(clusters) else codes


def decode(codes: Labels) -> Density:
    return Density(codes >> 1, (codes & 1).astype(np.bool_))


class Answer(NamedTuple):
    """The codes of one part's rows, skipped ones aside."""

    chunks: list[Chunk]
    parcels: list[Parcel]

    def codes(self) -> Iterator[Labels]:
        """A chunk at a time, in input order."""
        by_chunk: dict[int, list[Parcel]] = {}
        for parcel in self.parcels:
            by_chunk.setdefault(parcel.first_id, []).append(parcel)
        for chunk in self.chunks:
            codes = np.empty(chunk.rows, np.int32)
            for parcel in by_chunk[chunk.first_id]:
                positions, values = parcel.arrays.load()
                codes[positions] = values
            yield codes if chunk.leaders is None else codes[chunk.leaders.load()[0]]

    def all_codes(self) -> Labels:
        return np.concatenate([np.zeros(0, np.int32), *self.codes()])


def _open(terms: Terms, parcels: list[Parcel]) -> tuple[Indices, Batch]:
    """The parcels' rows, in input order."""
    count = sum(parcel.rows for parcel in parcels)
    ids, points, weights, start = np.empty(count, np.int64), np.empty((count, terms.width)), None, 0
    for parcel in parcels:
        place, start = slice(start, start + parcel.rows), start + parcel.rows
        ids[place], points[place], *more = parcel.arrays.load()
        ids[place] += parcel.first_id
        if more:
            weights = np.ones(count) if weights is None else weights
            weights[place] = more[0]
    return ids, Batch(frozen(points), None if weights is None else frozen(weights))


def _shared(ids: Indices, others: Indices) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where the ids that two sorted arrays share lie in each."""
    places = np.searchsorted(others, ids)
    found = np.flatnonzero(np.append(others, -1)[places] == ids)
    return found, places[found]


def _patches(terms: Terms, ids: Indices, batch: Batch, found: Density, own: Mask) -> Patches:
    cores = np.flatnonzero(found.core)
    # Patches are numbered by their first core points, so each first one raises the highest number so far.
    firsts = cores[
        np.flatnonzero(np.diff(np.maximum.accumulate(found.labels[cores]), prepend=np.int32(NOISE)))
    ]
    groups = Summary.of_groups(batch, np.where(own, found.labels, np.int32(NOISE)), len(firsts))
    # Multiples of the golden ratio spread evenly, whatever period the input has.
    drawn = ids.view(np.uint64) * 0x9E3779B97F4A7C15 <= (2**64 - 1) // terms.example_stride
    examples, own_core = np.flatnonzero(own & drawn), own & found.core
    return Patches(
        ids[firsts],
        batch.rows[firsts],
        groups.weights,
        groups.means,
        float(np.count_nonzero(own_core) if batch.weights is None else batch.weights[own_core].sum()),
        ids[examples],
        batch.rows[examples],
        2 * found.labels[examples] + found.core[examples],
    )
