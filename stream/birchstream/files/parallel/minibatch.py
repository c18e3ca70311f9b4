"""Mini-batch k-means (Sculley, 2010) over parts.

Departing from the paper, the rows for all the mini-batches are drawn in one pass, from across every part, and
stay with the workers as a *pool*. The centres start from k-means on a CF summary of the pool, so the order of
the input does no harm and few steps are needed.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats
from birchstream.batch import Batch
from birchstream.files.parallel.birch import TreePlan, merge
from birchstream.files.parallel.graph import Lazy, runs_of, task
from birchstream.files.parallel.parts import Part, concatenate, sample, some
from birchstream.files.parallel.workers import Workers
from birchstream.methods.clustering import Clustering
from birchstream.settings import MethodSettings
from birchstream.summary import Summary

TOLERANCE = 1e-4
"""Steps end once the centres' mean squared move is at most this share of the rows' mean squared error."""
MOST_STEPS = 100

_POOL_ROWS, _POOL_VALUES = 2**19, 2**23
_POOL_ROWS_FOR_A_CLUSTER = 500
_SHARD_ROWS = 2**17
# A mini-batch is this share of the pool, unless that would be fewer rows than the least.
_BATCHES, _LEAST_BATCH_ROWS = 8, 4096


class _Served(NamedTuple):
    """Rows, by their nearest centres."""

    groups: Summary
    error: float
    worst: Floats
    """The rows that lie farthest from their centres: one for each centre that got none."""
    worst_errors: Floats


@dataclass(frozen=True)
class _Pool:
    workers: Workers
    shards: list[Lazy[Batch]]

    def serve(self, clustering: Clustering, number: int = 0, count: int = 1) -> _Served:
        """Assign one of `count` mini-batches."""
        tasks = [task(_serve, shard, clustering, number, count) for shard in self.shards]
        groups, errors, worst, worst_errors = zip(*self.workers.gather("Mini-batches", tasks), strict=True)
        total = functools.reduce(operator.add, groups)
        return _Served(total, sum(errors), np.concatenate(worst), np.concatenate(worst_errors))


def minibatch_kmeans(
    workers: Workers,
    parts: Sequence[Part],
    tree: TreePlan,
    settings: MethodSettings,
    seed_from: Callable[[Summary], Clustering],
    batch_rows: int | None = None,
) -> tuple[Clustering, int]:
    """The clustering, and the number of steps that it took."""
    width, rows = len(tree.multipliers), sum(part.rows for part in parts)
    k = settings.k if isinstance(settings.k, int) else settings.max_k
    wanted = max(min(_POOL_ROWS, _POOL_VALUES // width), _POOL_ROWS_FOR_A_CLUSTER * k)
    size = min(rows, wanted, max(workers.most_bytes // (16 * (width + 1)), 10 * k))
    samples = sample(parts, width, rows / max(size, 1), settings.seed, by_weight=True)
    groups = runs_of(
        workers.keep("Drawing rows", samples), math.ceil(len(parts) / math.ceil((size or 1) / _SHARD_ROWS))
    )
    shards = workers.keep("Drawing rows", [task(_shuffled, settings.seed, width, *group) for group in groups])
    del groups
    clustering = seed_from(merge(workers, [task(tree.summarise, shard) for shard in shards], tree))
    pool = _Pool(workers, shards)
    count = max(1, size // batch_rows if batch_rows else min(_BATCHES, size // _LEAST_BATCH_ROWS))
    # The seeds count as one mini-batch. From there on, a centre is the mean of all that it has been given.
    seen = Summary(clustering.groups.weights / count, clustering.centres, np.zeros_like(clustering.centres))
    steps = 0
    while steps < MOST_STEPS:
        served, steps = pool.serve(clustering, steps % count, count), steps + 1
        seen = seen + served.groups
        before, clustering = clustering, clustering.refined(seen)
        moves = (clustering.centres - before.centres) * tree.multipliers
        if served.groups.weights @ (moves**2).sum(axis=1) <= TOLERANCE * served.error:
            break
    return _without_empty(pool, clustering.refined(pool.serve(clustering).groups)), steps


def _without_empty(pool: _Pool, clustering: Clustering) -> Clustering:
    """Move centres that have no row of the pool onto the rows that are served worst, which lowers the SSE."""
    while True:
        served = pool.serve(clustering)
        order = np.argsort(-served.worst_errors, kind="stable")[: np.count_nonzero(served.worst_errors)]
        empty = np.flatnonzero(served.groups.weights == 0)[: len(order)]
        if not len(empty):
            return clustering
        centres = clustering.centres.copy()
        centres[empty] = served.worst[order[: len(empty)]]
        clustering = clustering.refined(Summary(np.ones(len(centres)), centres, np.zeros_like(centres)))


def _shuffled(seed: int, width: int, *samples: Batch) -> Batch:
    shard = concatenate(width, *samples)
    return some(shard, np.random.default_rng(seed).permutation(len(shard)))


def _serve(shard: Batch, clustering: Clustering, number: int, count: int) -> _Served:
    batch = some(shard, slice(len(shard) * number // count, len(shard) * (number + 1) // count))
    labels, errors = clustering.assign(batch.rows)
    errors = errors * (labels >= 0) * (1.0 if batch.weights is None else batch.weights)
    groups = Summary.of_groups(batch, labels, clustering.k)
    empty = np.count_nonzero(groups.weights == 0)
    worst = np.argsort(-errors, kind="stable")[:empty] if empty else np.zeros(0, np.int64)
    return _Served(groups, float(errors.sum()), batch.rows[worst], errors[worst])
