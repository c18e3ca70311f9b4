"""A job's rows, in parts that workers read for themselves, and samples of them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from dask.sizeof import sizeof

from birchstream.arrays import Floats, Indices, frozen
from birchstream.batch import Batch
from birchstream.files.parallel.graph import SHIFT, Lazy, task
from birchstream.space import Space


class Feed(Protocol):
    def __call__(self) -> Iterator[Batch]:
        """A part's rows as features, in order."""


class Part(NamedTuple):
    feed: Feed | Lazy[Feed]
    first_row: int
    rows: int
    """Skipped ones too."""


class RowFeed(NamedTuple):
    """The feed of rows in memory. It is a tuple so that dask sees their size."""

    space: Space
    rows: np.ndarray
    weights: np.ndarray | None
    first_row: int

    def __call__(self) -> Iterator[Batch]:
        return self.space.batches(self.rows, self.weights, self.first_row)


def _batch_bytes(batch: Batch) -> int:
    """dask decides by this what to spill, and whether to move a task or its input."""
    return batch.rows.nbytes + (0 if batch.weights is None else batch.weights.nbytes)


sizeof.register(Batch, _batch_bytes)


def read(feed: Feed) -> Iterator[Batch]:
    """The batches that have rows, for as long as the job goes on."""
    for batch in feed():
        SHIFT.get().check()
        if len(batch):
            yield batch


def read_chunks(feed: Feed, rows: int) -> Iterator[Batch]:
    """The same rows, in batches of `rows` but for the last."""
    held: list[Batch] = []
    lacking = rows
    for batch in read(feed):
        while len(batch) >= lacking:
            held, batch, lacking = (
                [*held, some(batch, slice(lacking))],
                some(batch, slice(lacking, None)),
                rows,
            )
            chunk, held = concatenate(batch.rows.shape[1], *held), []
            yield chunk
        held, lacking = [*held, batch], lacking - len(batch)
    if lacking < rows:
        chunk, held = concatenate(held[0].rows.shape[1], *held), []
        yield chunk


def some(batch: Batch, chosen: slice | Indices) -> Batch:
    def choose(values: Floats) -> Floats:
        return frozen(values[chosen] if isinstance(chosen, slice) else values.take(chosen, axis=0))

    return Batch(choose(batch.rows), None if batch.weights is None else choose(batch.weights))


def concatenate(width: int, *batches: Batch) -> Batch:
    rows = frozen(np.concatenate([np.empty((0, width)), *(batch.rows for batch in batches)]))
    if all(batch.weights is None for batch in batches):
        return Batch(rows)
    weights = [np.ones(len(batch)) if batch.weights is None else batch.weights for batch in batches]
    return Batch(rows, frozen(np.concatenate(weights)))


def sample(parts: Sequence[Part], width: int, stride: float, seed: int, by_weight: bool) -> list[Lazy[Batch]]:
    """From each part, one random row out of each `stride` rows, so that a sorted file is sampled as well as any.

    Drawn `by_weight`, the rows weigh as much as those that they stand for. Otherwise they keep their weights.
    """
    return [task(_sample, part.feed, width, stride, [seed, part.first_row], by_weight) for part in parts]


def _sample(feed: Feed, width: int, stride: float, seed: list[int], by_weight: bool) -> Batch:
    random = np.random.default_rng(seed)
    drawn = (batch if stride <= 1 else _draw(batch, stride, random, by_weight) for batch in read(feed))
    return concatenate(width, *drawn)


def _draw(batch: Batch, stride: float, random: np.random.Generator, by_weight: bool) -> Batch:
    count = math.ceil(len(batch) / stride)
    shares = (np.arange(count) + random.random(count)) / count
    if by_weight and batch.weights is not None:
        bounds = np.cumsum(batch.weights)
        rows, total = np.searchsorted(bounds[:-1], shares * bounds[-1], side="right"), bounds[-1]
    else:
        rows, total = np.minimum(shares * len(batch), len(batch) - 1).astype(np.int64), len(batch)
    return Batch(batch.rows[rows], np.full(count, total / count)) if by_weight else some(batch, rows)
