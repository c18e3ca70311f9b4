"""Any number of input files, as one table that can be read again and again in bounded memory."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from birchstream.arrays import Indices
from birchstream.errors import InputError
from birchstream.tables.buffers import from_strings
from birchstream.tables.formats import Opener
from birchstream.tables.locations import expand_inputs, partition_keys, shown
from birchstream.tables.options import ReadSettings
from birchstream.tables.schemas import conform, unify
from birchstream.tables.stored import Hint, StoredTable, slices
from birchstream.threads import limit_threads, map_threads, thread_count

__all__ = ["Source", "expand_inputs", "open_source"]

_SAMPLING_THREADS = 2
PART_BYTES = 64_000_000
_MOST_SAMPLE_VALUES = 2_000_000
# Past this many values, a sample is taken in runs of rows, so that most of the input need not be decoded.
_SCANNED_VALUES = 4_000_000
_FEWEST_RUNS, _MOST_RUNS, _ROWS_FOR_A_RUN = 12, 32, 150_000


class Piece(NamedTuple):
    """Consecutive chunks of one file."""

    table: StoredTable
    chunks: range
    keys: dict[str, str | None]
    """The file's Hive partition."""

    @property
    def rows(self) -> int:
        return sum(self.table.chunks[self.chunks.start : self.chunks.stop])


@dataclass
class Source:
    pieces: list[Piece]
    schema: pa.Schema
    hints: dict[str, Hint] = field(default_factory=dict)
    first_row: int = 0
    """For a part, the rows of the whole input that come before it."""
    _cleanup: ExitStack | None = None
    _samples: dict[int, pa.Table] = field(default_factory=dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if self._cleanup:
            self._cleanup.close()

    def __reduce__(self) -> tuple[object, ...]:
        # A copy in another process neither owns the temporary files nor needs the sample.
        return Source, (self.pieces, self.schema, self.hints, self.first_row)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(piece.table.location for piece in self.pieces))

    @functools.cached_property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """All the rows in order, a few megabytes at a time, with exactly the columns asked for."""
        schema = self.schema if columns is None else pa.schema([self.schema.field(name) for name in columns])
        for piece in self.pieces:
            table, rows = piece.table, 0
            stored = set(table.schema.names)
            wanted = [name for name in schema.names if name in stored] or table.schema.names[:1]
            for batch in table.read(piece.chunks, wanted):
                rows += len(batch)
                yield from slices(_conformed(batch, piece, schema), table.batch_rows)
            if rows != piece.rows:
                raise InputError(
                    f"{shown(table.location)} gave {rows:,} rows, not the {piece.rows:,} that it declared. "
                    "It is damaged, or changed while it was being read."
                )

    def sample(self, rows: int) -> pa.Table:
        """Up to `rows` rows in input order, fewer if they are wide, from evenly across all the input.

        The choice depends only on the table's shape, so a table gives the same sample however it is stored.
        """
        if rows not in self._samples:
            width = max([1, *(piece.table.values_per_row for piece in self.pieces)])
            positions = _sample_positions(self.rows, min(rows, max(_MOST_SAMPLE_VALUES // width, 256)), width)
            tasks, start = [], 0
            for piece in self.pieces:
                for chunk in piece.chunks:
                    low, high = np.searchsorted(positions, [start, start + piece.table.chunks[chunk]])
                    if high > low:
                        tasks.append((piece, chunk, positions[low:high] - start))
                    start += piece.table.chunks[chunk]
            with limit_threads(min(thread_count(), _SAMPLING_THREADS)):
                taken = [
                    batch
                    for batches in map_threads(lambda task: self._take(*task), tasks)
                    for batch in batches
                ]
            self._samples[rows] = pa.Table.from_batches(taken, self.schema).combine_chunks()
        return self._samples[rows]

    def parts(self, size: float = PART_BYTES) -> list["Source"]:
        """The input in order, cut between files and row groups into parts of about `size` bytes in memory."""
        groups: list[list[Piece]] = []
        filled = size
        for piece in self.pieces:
            for chunk in piece.chunks:
                if not piece.table.chunks[chunk]:
                    continue
                if filled >= size:
                    groups.append([])
                    filled = 0
                group = groups[-1]
                start = group.pop().chunks.start if group and group[-1].table is piece.table else chunk
                group.append(piece._replace(chunks=range(start, chunk + 1)))
                filled += piece.table.chunks[chunk] * piece.table.bytes_per_row
        parts, first_row = [], self.first_row
        for group in groups:
            parts.append(Source(group, self.schema, self.hints, first_row))
            first_row += parts[-1].rows
        return parts

    def _take(self, piece: Piece, chunk: int, positions: Indices) -> list[pa.RecordBatch]:
        return [_conformed(batch, piece, self.schema) for batch in piece.table.take(chunk, positions)]


def open_source(
    inputs: Sequence[str],
    read: ReadSettings,
    *,
    as_text: Callable[[str], bool] | None = None,
    progress: Callable[[int, int | None], None] | None = None,
) -> Source:
    """Open files, folders, globs, URLs and "-". Use the result in a `with` block.

    Text is parsed here, once, into a temporary file; `progress` hears of its bytes. Columns of delimited text
    for which `as_text` is true are kept as they were typed, even if they hold numbers.
    """
    locations = expand_inputs(inputs)
    with ExitStack() as cleanup:
        tables = Opener(read, cleanup, as_text, progress).open_all(locations)
        keys = partition_keys(inputs, locations)
        pieces = [
            Piece(table, range(len(table.chunks)), key) for table, key in zip(tables, keys, strict=True)
        ]
        # A file without rows has no say in the columns' types.
        filled = [piece for piece in pieces if piece.rows] or pieces
        schema, hints = unify([piece.table for piece in filled], [piece.keys for piece in filled])
        if not len(schema):
            raise InputError(f"{shown(locations[0])} is empty.")
        return Source(pieces, schema, hints, _cleanup=cleanup.pop_all())


def _conformed(batch: pa.RecordBatch, piece: Piece, schema: pa.Schema) -> pa.RecordBatch:
    for name, value in piece.keys.items():
        if name in schema.names and name not in piece.table.schema.names:
            batch = batch.append_column(name, pa.repeat(from_strings([value])[0], len(batch)))
    return conform(batch, schema, piece.table.location)


def _sample_positions(total: int, count: int, width: int) -> Indices:
    """A run of rows at a random place in each of many equal stretches of the input."""
    if total <= count:
        return np.arange(total)
    runs = count
    if total * width > _SCANNED_VALUES:
        runs = min(count, _MOST_RUNS, max(_FEWEST_RUNS, total // _ROWS_FOR_A_RUN))
    length = count // runs
    edges = np.arange(runs + 1) * total // runs
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - length + 1)
    return (starts[:, None] + np.arange(length)).ravel()
