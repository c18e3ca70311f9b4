"""Exact DBSCAN over parts, after MR-DBSCAN (He and others, 2014).

1. A sample divides space into regions, and each part sends its rows to them, halos included.
2. Each region finds its own core points. It then hears which points of its halo are core, and clusters.
3. Clusters that share a core point are joined by union-find, on the client.
4. The labels go back to the parts.

The answer is that of `density.dbscan` on all the rows at once, however they are divided.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels
from birchstream.batch import Batch
from birchstream.density.dbscan import MOST_POINTS
from birchstream.density.radius import Surroundings, choose_probes
from birchstream.density.unions import connect
from birchstream.errors import LimitError
from birchstream.files.parallel import region_tasks
from birchstream.files.parallel.crowds import Crowds, find_crowds
from birchstream.files.parallel.graph import Lazy, exchange, fold, task
from birchstream.files.parallel.parts import Feed, Part, concatenate, read_chunks, sample
from birchstream.files.parallel.region_tasks import Answer, Patches, Terms
from birchstream.files.parallel.regions import Division, divide
from birchstream.files.parallel.workers import Workers
from birchstream.summary import Summary

EXAMPLE_ROWS = 20_000

_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLE_ROWS_FOR_A_REGION = 50_000, 2**21, 300
# Regions of about this many rows keep threads busy, and tasks few.
_SMALL_REGION, _LARGE_REGION = 250_000, 4_000_000
_CHUNK_ROWS = 2**20
# A region may hold this much more than the sample suggests.
_SAMPLE_ERROR = 1.25
_PARCEL_BYTES, _FREE_PARCELS = 600, 100_000


class Found(NamedTuple):
    answers: list[Lazy[Answer]]
    """By part."""
    means: Floats
    """By cluster."""
    first_points: Floats
    """By cluster: its first core point."""
    core_weight: float
    examples: Floats
    """Rows from across the input."""
    example_codes: Labels
    complete: bool
    """Whether the examples are all the rows."""


class Survey:
    """A job's parts with a sample of their rows, from which eps can be suggested and the rest is planned."""

    def __init__(self, workers: Workers, parts: Sequence[Part], width: int) -> None:
        self._workers, self._parts, self._width = workers, parts, width
        self._rows = sum(part.rows for part in parts)
        # A row's values, as they arrive and in the tree with its boxes, and its places in the index arrays.
        self._row_bytes = _SAMPLE_ERROR * (20 * width + 64)
        self._usual_rows = min(workers.usual_bytes / self._row_bytes, MOST_POINTS / _SAMPLE_ERROR)
        self._wanted_rows = min(max(self._rows / (2 * workers.threads), _SMALL_REGION), _LARGE_REGION)
        self._chunk_rows = max(1, min(_CHUNK_ROWS, workers.usual_bytes // (48 * width + 100)))
        self._chunks = sum(math.ceil(part.rows / self._chunk_rows) for part in parts)
        regions = self._rows / min(self._wanted_rows, self._usual_rows)
        size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // width), _SAMPLE_ROWS_FOR_A_REGION * regions)
        self._stride = max(self._rows / min(size, 8 * _SAMPLE_VALUES / width), 1.0)
        drawn = sample(parts, width, self._stride, 0, by_weight=False)
        self.sample: Batch = concatenate(width, *workers.gather("Sampling", drawn))

    def suggest_eps(self, min_samples: int) -> float:
        """From the k-distances of some sampled rows among all the rows."""
        probes, count = choose_probes(self.sample.rows, self.sample.weights, min_samples)
        count = min(count, self._rows)
        nearest = [task(_surround, part.feed, self._chunk_rows, probes, count) for part in self._parts]
        return self._workers.gather("Choosing eps", [fold(Surroundings.merge, nearest)])[0].knee(
            min_samples, probes
        )

    def dbscan(self, eps: float, min_samples: int, heaviest_first: bool) -> Found:
        """Clusters are numbered by weight, or else in the order of their first core points."""
        workers, parts = self._workers, self._parts
        division, crowds = self._plan(eps, min_samples)
        stride = math.ceil(self._rows / min(EXAMPLE_ROWS, 2 * _SAMPLE_VALUES / self._width))
        terms = Terms(eps, min_samples, self._width, division.layout.reach, stride, workers.store)
        neighbours, size = division.neighbours(), int(max(division.loads) * self._row_bytes)
        route = (self._chunk_rows, division.layout, crowds)
        sent = [
            task(region_tasks.send, terms, part.feed, i, part.first_row, *route)
            for i, part in enumerate(parts)
        ]
        sent = workers.keep("Partitioning", sent)
        chunks = workers.keep("Partitioning", _fields(sent, "chunks"))
        inboxes = exchange(_fields(sent, "outbox"), len(neighbours))
        del sent
        inboxes = workers.keep("Partitioning", inboxes)

        regions = list(zip(division.regions, inboxes, strict=True))
        cores = workers.keep(
            "Finding core points", [task(region_tasks.find_cores, terms, *r) for r in regions], size
        )
        rims = _fields(cores, "rim")
        linked = [
            task(region_tasks.link, terms, *region, own, *(rims[other] for other in others))
            for region, own, others in zip(regions, cores, neighbours, strict=True)
        ]
        linked = workers.keep("Linking", linked, size)
        del inboxes, regions, cores

        rims = _fields(linked, "rim")
        matches = [
            task(region_tasks.match, halo, *(rims[other] for other in others))
            for halo, others in zip(_fields(linked, "halo"), neighbours, strict=True)
        ]
        patches: list[Patches] = workers.gather("Joining", _fields(linked, "patches"))
        clusters, means, first_points = _join(
            patches, neighbours, workers.gather("Joining", matches), heaviest_first
        )
        outboxes = [
            task(region_tasks.send_back, terms, codes, numbers)
            for codes, numbers in zip(_fields(linked, "codes"), clusters, strict=True)
        ]
        answers = [task(Answer, *pair) for pair in zip(chunks, exchange(outboxes, len(parts)), strict=True)]
        codes = [
            region_tasks.recode(p.example_codes, numbers)
            for p, numbers in zip(patches, clusters, strict=True)
        ]
        order = np.argsort(np.concatenate([patch.example_ids for patch in patches]))
        return Found(
            workers.keep("Returning labels", answers),
            means,
            first_points,
            sum(patch.core_weight for patch in patches),
            np.concatenate([patch.examples for patch in patches])[order],
            np.concatenate(codes)[order],
            stride == 1,
        )

    def _plan(self, eps: float, min_samples: int) -> tuple[Division, Crowds | None]:
        points, crowds, sizes = self.sample.rows, None, (self._wanted_rows, self._usual_rows)
        division = divide(points, np.full(len(points), self._stride), eps, *sizes)
        if max(division.loads) > self._usual_rows or sum(division.loads) > 2 * self._rows:
            crowds = find_crowds(self._workers, self._parts, points, eps, min_samples)
            leaders, counts = np.unique(crowds.leaders(points), return_counts=True)
            # Each chunk sends its own leader for a crowd.
            loads = np.minimum(counts * self._stride, np.where(counts > 1, self._chunks, np.inf))
            division = divide(points[leaders], loads, eps, *sizes)
        self._refuse_infeasible(division)
        return division, crowds

    def _refuse_infeasible(self, division: Division) -> None:
        workers, largest = self._workers, max(division.loads)
        if largest * self._row_bytes > workers.most_bytes:
            raise LimitError(
                f"DBSCAN does not fit in memory with this eps: one region of space, with the rows within eps of it, "
                f"holds about {largest:,.0f} rows and needs {largest * self._row_bytes / 1e6:,.0f} MB, but a task "
                f"has {workers.most_bytes / 1e6:,.0f} MB. Give more memory, a smaller eps or fewer columns."
            )
        parcels = min(self._chunks * len(division.regions), sum(division.loads))
        if (parcels - _FREE_PARCELS) * _PARCEL_BYTES > workers.threads * workers.usual_bytes / 2:
            raise LimitError(
                f"DBSCAN does not fit in memory: {self._rows:,} rows would travel as {parcels:,.0f} parcels, "
                "too many to keep track of. Give more memory, or fewer threads."
            )


def _fields(records: Sequence[Lazy[Any]], name: str) -> list[Lazy[Any]]:
    """One field of each, so that the others need not travel."""
    return [task(getattr, record, name) for record in records]


def _surround(feed: Feed, chunk_rows: int, probes: Floats, count: int) -> Surroundings:
    nearest = Surroundings.of(probes, probes[:0], None, count)
    for batch in read_chunks(feed, chunk_rows):
        nearest = nearest.merge(Surroundings.of(probes, batch.rows, batch.weights, count))
    return nearest


def _join(
    patches: list[Patches], neighbours: list[list[int]], matches: list[list[Labels]], heaviest_first: bool
) -> tuple[list[Labels], Floats, Floats]:
    """Each region's patches as clusters; and by cluster, the mean and the first core point."""
    starts = np.cumsum([0, *(len(patch.weights) for patch in patches)])
    pairs = [
        shared + starts[[region, other]]
        for region, (others, found) in enumerate(zip(neighbours, matches, strict=True))
        for other, shared in zip(others, found, strict=True)
    ]
    ids, points, weights, means = (np.concatenate([patch[field] for patch in patches]) for field in range(4))
    # With patches in the order of their first core points, a set's root is its first.
    order: Indices = np.argsort(ids, kind="stable")
    ranks = np.argsort(order)
    roots = connect(len(ids), ranks[np.concatenate([np.zeros((0, 2), np.int64), *pairs])].astype(np.int32))
    firsts, clusters = np.unique(roots[ranks], return_inverse=True)
    groups = Summary(weights, means, np.zeros_like(means)).grouped(clusters.astype(np.int32), len(firsts))
    # Rounding keeps the order of equal weights from depending on how they were added up.
    fractions, exponents = np.frexp(groups.weights)
    sizes = np.ldexp(fractions.round(11), exponents) if heaviest_first else np.zeros(len(firsts))
    chosen = np.argsort(-sizes, kind="stable")
    numbers = np.argsort(chosen).astype(np.int32)[clusters]
    return np.split(numbers, starts[1:-1]), groups.means[chosen], points[order[firsts[chosen]]]
