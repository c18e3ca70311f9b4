"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), exactly, in memory that grows only with the points.

Departing from the paper, a border point joins the cluster of its nearest core point. So the clusters do not
depend on the order in which points are visited, or on how they are shared among threads or machines.

>>> found = dbscan(np.array([[0.0], [1.0], [2.0], [9.0]]), eps=1, min_samples=3)
>>> found.labels.tolist(), found.core.tolist()
([0, 0, 0, -1], [False, True, False, False])
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from birchstream.arrays import NOISE, Floats, Labels, Mask, frozen
from birchstream.density.boxtree import BoxTree, build_tree
from birchstream.density.searches import (
    Links,
    Quorum,
    anchor_borders,
    link_core,
    mark_core,
    number_sets,
    start_links,
    weigh_nodes,
)
from birchstream.density.unions import settle
from birchstream.errors import LimitError
from birchstream.simd import LANES
from birchstream.threads import map_threads

MOST_POINTS = 2**30

# Threads take runs of nodes that hold about this many values, which also lets Ctrl-C through.
_VALUES_IN_A_RUN = 2**14
# Weights are rounded up to this many bits below `min_samples`.
_WEIGHT_BITS = 52


class Density(NamedTuple):
    labels: Labels
    """Clusters are numbered in the order of their first core points. Noise is -1."""
    core: Mask


def dbscan(points: Floats, eps: float, min_samples: int, weights: Floats | None = None) -> Density:
    """Cluster finite points by Euclidean distance. Weights must not be negative."""
    search = Neighbourhoods(points, eps)
    core = search.find_core(min_samples, weights)
    return Density(search.label(core), core)


class Neighbourhoods:
    """DBSCAN in its two steps. Between them, a part of a larger job learns which of its halo points are core."""

    def __init__(self, points: Floats, eps: float, check: Callable[[], None] = lambda: None) -> None:
        """`check` is called often, and may raise to stop a search."""
        if len(points) > MOST_POINTS:
            raise LimitError(
                f"DBSCAN takes at most {MOST_POINTS:,} points at once. Pass a dask array or files."
            )
        self._tree = build_tree(frozen(points), float(eps)) if len(points) else None
        self._check = check

    def find_core(self, min_samples: int, weights: Floats | None = None) -> Mask:
        if (tree := self._tree) is None:
            return np.zeros(0, np.bool_)
        core, quorum = np.empty(len(tree.order), np.bool_), _quorum(tree, int(min_samples), weights)
        self._in_runs(
            tree, lambda first, stop: mark_core(tree, first, stop, quorum, np.empty(LANES, np.int64), core)
        )
        return core

    def label(self, core: Mask) -> Labels:
        if (tree := self._tree) is None:
            return np.zeros(0, np.int32)
        core, count, nodes = np.require(core, np.bool_, ["C", "W"]), len(tree.order), len(tree.skips)
        links = Links(np.empty(nodes, np.int32), np.empty(nodes, np.int32), np.arange(count, dtype=np.int32))
        start_links(tree, core, links)
        self._in_runs(
            tree, lambda first, stop: link_core(tree, first, stop, links, np.zeros(LANES, np.int32))
        )
        settle(links.parents, np.empty((0, 2), np.int32))
        labels = np.empty(count, np.int32)
        self._in_runs(
            tree, lambda first, stop: anchor_borders(tree, first, stop, links, np.empty(2 * LANES), labels)
        )
        number_sets(core, links.parents, np.full(count, NOISE, np.int32), labels)
        return labels

    def _in_runs(self, tree: BoxTree, search: Callable[[int, int], None]) -> None:
        """Search from all the nodes, the last ones first."""
        step = max(8, _VALUES_IN_A_RUN // tree.width)

        def run(stop: int) -> None:
            self._check()
            search(max(stop - step, 0), stop)

        map_threads(run, range(len(tree.skips), 0, -step))


def _quorum(tree: BoxTree, min_samples: int, weights: Floats | None) -> Quorum:
    if weights is None:
        return Quorum(min_samples, min_samples, np.zeros(0, np.int64), np.zeros(0, np.int64))
    unit = 2 ** (_WEIGHT_BITS - min_samples.bit_length())
    by_place = np.ceil(np.minimum(weights[tree.order], min_samples) * unit).astype(np.int64)
    quorum = Quorum(min_samples * unit, min_samples, by_place, np.zeros(len(tree.skips), np.int64))
    weigh_nodes(tree, quorum)
    return quorum
