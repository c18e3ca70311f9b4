"""dask arrays and frames as input. They run on the current `distributed` client, or else on threads."""

import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Alias

from birchstream.arrays import Labels
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.files.parallel.birch import TreePlan, summarise_parts
from birchstream.files.parallel.graph import Lazy, graph_of, task
from birchstream.files.parallel.parts import Feed, Part, RowFeed, concatenate, sample
from birchstream.files.parallel.region_tasks import Answer
from birchstream.files.parallel.workers import Threads, Workers
from birchstream.methods.clustering import Clustering
from birchstream.space import Space
from birchstream.summary import Summary


def current_workers(memory: int | None = None) -> Workers:
    if "distributed" in sys.modules:
        from birchstream.files.parallel.cluster import Cluster

        client = None
        with suppress(ValueError):
            client = sys.modules["distributed"].default_client()
        if client is not None:
            return Cluster(client, memory)
    return Threads(memory)


def as_table(X: Any) -> Any:
    """A dask array or frame as an array of two dimensions, whose chunks hold whole rows."""
    table = _as_numbers(X)
    if table.ndim != 2 or not table.shape[1] >= 1:
        raise InputError(
            f"Rows must form a table with a known number of columns, but their shape is {table.shape}."
        )
    return table.rechunk({1: -1})


def parts_of(X: Any, space: Space, weights: Any = None) -> list[Part]:
    """One part for each chunk. Chunks of unknown size are measured, which takes a pass."""
    table = _measured(as_table(X))
    sizes = table.chunks[0]
    if not sum(sizes):
        raise InputError("There are no rows to cluster.")
    shares: Sequence[Any] = [None] * len(sizes)
    if weights is not None:
        weights = _as_numbers(weights)
        weights = _measured(weights) if weights.ndim else da.broadcast_to(weights, (sum(sizes),))
        if weights.shape != (sum(sizes),):
            raise InputError(
                f"There must be one weight for each of the {sum(sizes)} rows, but their shape is {weights.shape}."
            )
        shares = _blocks(weights.rechunk((sizes,)))
    starts = np.cumsum([0, *sizes]).tolist()
    return [
        Part(task(_feed, block, share, space, start, size), start, size)
        for block, share, start, size in zip(_blocks(table), shares, starts, sizes, strict=False)
    ]


def sample_collection(X: Any, space: Space, rows: int, weights: Any = None) -> Batch:
    """About `rows` rows from across all the chunks, as features."""
    parts = parts_of(X, space, weights)
    drawn = sample(parts, space.n_features, sum(part.rows for part in parts) / rows, 0, by_weight=False)
    return concatenate(space.n_features, *current_workers().gather("Sampling", drawn))


def summarise_collection(
    X: Any, tree_options: dict[str, Any], weights: Any = None, *, space: Space | None = None
) -> Summary:
    """A tree for each chunk, merged in a fixed order. `space` gives the metric and the scale."""
    space = space or Space.unscaled(tuple(f"x{column}" for column in range(as_table(X).shape[1])))
    return summarise_parts(
        current_workers(), parts_of(X, space, weights), TreePlan(space.multipliers, tree_options)
    )


def label_collection(X: Any, clustering: Clustering) -> Any:
    """A lazy dask array of labels, in the chunks of X."""
    table = as_table(X)
    if table.shape[1] != len(clustering.space.columns):
        raise InputError(f"Rows must have {len(clustering.space.columns)} columns, not {table.shape[1]}.")
    starts = np.nancumsum([0, *table.chunks[0]]).astype(int).tolist()
    blocks = [
        task(_label, block, clustering, start) for block, start in zip(_blocks(table), starts, strict=False)
    ]
    return _labels_array(blocks, table.chunks[0])


def codes_array(answers: Sequence[Lazy[Answer]], parts: Sequence[Part]) -> Any:
    """DBSCAN's codes, from the workers that hold them."""
    blocks = [task(Answer.all_codes, answer) for answer in answers]
    return _labels_array(blocks, [part.rows for part in parts])


def _labels_array(blocks: Sequence[Lazy[Any]], sizes: Sequence[float]) -> Any:
    name = f"labels-{uuid.uuid4().hex}"
    graph = graph_of(blocks) | {(name, i): Alias((name, i), block.key) for i, block in enumerate(blocks)}
    return da.Array(graph, name, (tuple(sizes),), meta=np.empty(0, np.int32))


def _as_numbers(values: Any) -> Any:
    """A dask array. Without the cast, a frame of mixed or nullable types would give Python objects."""
    return (
        values.astype(np.float64).to_dask_array() if hasattr(values, "to_dask_array") else da.asarray(values)
    )


def _measured(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _blocks(array: Any) -> list[Lazy[Any]]:
    blocks = array.to_delayed().ravel()
    graph = dict(blocks[0].__dask_graph__())
    return [Lazy(block.key, graph) for block in blocks]


def _feed(rows: Any, weights: Any, space: Space, first_row: int, size: int) -> Feed:
    if len(rows) != size:
        raise InputError(
            f"A chunk has {len(rows):,} rows, not {size:,}. The collection must not change between passes."
        )
    return RowFeed(space, rows, weights, first_row)


def _label(rows: Any, clustering: Clustering, first_row: int) -> Labels:
    found = (
        clustering.assign(batch.rows).labels for batch in clustering.space.batches(rows, None, first_row)
    )
    return np.concatenate([np.zeros(0, np.int32), *found])
