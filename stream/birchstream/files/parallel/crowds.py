"""Thinning crowds that no cut can divide, without changing DBSCAN's answer: one row leads for many.

Equal rows always can share a leader. So, in up to three dimensions, can the rows of a grid cell deep in a dense
blob. The cells are so small that all the rows of touching cells lie within eps of each other. So DBSCAN on the
cells themselves proves, from their weights alone, that some hold only core points of one cluster. If that is
true of every occupied cell within eps of a cell, then it cannot matter where in that cell its rows lie.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from birchstream.arrays import Floats, Indices, Mask
from birchstream.density.dbscan import dbscan
from birchstream.files.parallel.graph import fold, task
from birchstream.files.parallel.parts import Feed, Part, read
from birchstream.files.parallel.workers import Workers

_GRID_WIDTH = 3
_INDEX_BITS = 20
# The grid's edge, and this many cells inside it, are left alone.
_MARGIN = 8
_MOST_WATCHED = 2_000_000
_NOWHERE = -1


@dataclass(frozen=True)
class Crowds:
    origin: Floats
    side: float
    cells: Indices
    """Sorted keys of cells: those whose rows share a leader."""

    def leaders(self, points: Floats) -> Indices:
        """For each point, the first one that can stand for it."""
        leaders = _first_alike(_hashes(points))
        collided = np.flatnonzero((points != points.take(leaders, axis=0)).any(axis=1))
        leaders[collided] = collided
        if len(self.cells):
            keys = self.keys(points)
            crowded = np.flatnonzero(_places(self.cells, keys)[1])
            leaders[crowded] = crowded[_first_alike(keys[crowded])]
        return leaders

    def keys(self, points: Floats) -> Indices:
        with np.errstate(over="ignore"):
            indices = np.floor((points - self.origin) / self.side) + 2 ** (_INDEX_BITS - 1)
        inside = (indices >= 0) & (indices < 2**_INDEX_BITS)
        keys = np.where(inside, indices, 0).astype(np.int64) @ _steps(points.shape[1])
        return np.where(inside.all(axis=1), keys, _NOWHERE)


def find_crowds(
    workers: Workers, parts: Sequence[Part], sample: Floats, eps: float, min_samples: int
) -> Crowds:
    """Weigh the cells around the sample's fullest ones, in a pass over the rows."""
    width = sample.shape[1]
    grid = Crowds(np.median(sample, axis=0), 0.99 * eps / (2 * math.sqrt(width)), np.zeros(0, np.int64))
    if width > _GRID_WIDTH or not 1e-140 < eps < 1e150:
        return grid
    radius = math.ceil(eps / grid.side)
    offsets = (np.indices([2 * radius + 1] * width).reshape(width, -1).T - radius) @ _steps(width)
    seen, counts = np.unique(grid.keys(sample), return_counts=True)
    indices = _indices(seen, width)
    usable = (counts > 1) & ((indices >= _MARGIN) & (indices < 2**_INDEX_BITS - _MARGIN)).all(axis=1)
    full = np.sort(seen[usable][np.argsort(-counts[usable], kind="stable")[: _MOST_WATCHED // len(offsets)]])
    if not len(full):
        return grid
    watched = replace(grid, cells=np.unique(full[:, None] + offsets))
    totals = fold(operator.add, [task(_weigh, part.feed, watched) for part in parts])
    rows, weights = workers.gather("Weighing crowds", [totals])[0]
    occupied = rows > 0
    # Within this radius lie just the cells that touch. The weights are shaved, in case their sums rounded up.
    found = dbscan(_indices(watched.cells[occupied], width), 1.8, min_samples, weights[occupied] * (1 - 1e-9))
    clusters = np.full(len(occupied), -1)
    clusters[occupied] = np.where(found.core, found.labels, -1)
    around, own = (
        np.searchsorted(watched.cells, full[:, None] + offsets),
        clusters[np.searchsorted(watched.cells, full)],
    )
    deep = (own >= 0) & (~occupied[around] | (clusters[around] == own[:, None])).all(axis=1)
    return replace(grid, cells=full[deep])


def _weigh(feed: Feed, watched: Crowds) -> Floats:
    """The rows in each cell, and their weight."""
    totals = np.zeros((2, len(watched.cells)))
    for batch in read(feed):
        places, found = _places(watched.cells, watched.keys(batch.rows))
        np.add.at(totals[0], places[found], 1.0)
        np.add.at(totals[1], places[found], 1.0 if batch.weights is None else batch.weights[found])
    return totals


def _places(cells: Indices, keys: Indices) -> tuple[Indices, Mask]:
    places = np.minimum(np.searchsorted(cells, keys), len(cells) - 1)
    return places, cells[places] == keys


def _steps(width: int) -> Indices:
    return 1 << _INDEX_BITS * np.arange(width)


def _indices(keys: Indices, width: int) -> Floats:
    return np.asarray(keys[:, None] // _steps(width) % 2**_INDEX_BITS, np.float64)


def _hashes(points: Floats) -> Indices:
    hashes = np.zeros(len(points), np.uint64)
    for bits in (points + 0.0).view(np.uint64).T:
        hashes = (hashes ^ bits ^ bits >> 32) * 0x9E3779B97F4A7C15
        hashes ^= hashes >> 29
    return hashes.view(np.int64)


def _first_alike(keys: Indices) -> Indices:
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[kinds]
