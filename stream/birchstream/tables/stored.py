"""A table in one file, which can be read again and in chunks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.arrays import Indices
from birchstream.errors import InputError
from birchstream.tables.buffers import from_numpy
from birchstream.tables.kinds import is_list, ordinary_array, plain_array

_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 1 << 16


class Hint(NamedTuple):
    """What reading learnt about a column that its type does not say."""

    effect: Literal["leave out", "codes", "warn", "refuse"]
    """Each of these keeps the column from being chosen by default."""
    text: str


@dataclass(kw_only=True)
class StoredTable:
    """Holds no open file, so it can be sent to another process."""

    location: str
    schema: pa.Schema
    chunks: list[int]
    """The row counts of the pieces that can be read apart, such as row groups."""
    values_per_row: int
    bytes_per_row: int
    hints: dict[str, Hint] = field(default_factory=dict)

    @property
    def batch_rows(self) -> int:
        # Each column of a batch costs some Python, so wide tables get larger batches.
        size = _BATCH_BYTES * (2 if len(self.schema) > 256 else 1)
        return max(1, min(_MOST_BATCH_ROWS, size // max(self.bytes_per_row, 1)))

    def read(self, chunks: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Batches that hold at least `columns`, in any order, in types that cast to the schema's."""
        raise NotImplementedError

    def take(self, chunk: int, positions: Indices) -> Iterator[pa.RecordBatch]:
        """The rows at ascending positions in one chunk."""
        return take_rows(self.read(range(chunk, chunk + 1), self.schema.names), positions)


def take_rows(batches: Iterator[pa.RecordBatch], positions: Indices) -> Iterator[pa.RecordBatch]:
    """The rows at ascending positions, reading no farther than the last."""
    start = 0
    for batch in batches:
        low, high = np.searchsorted(positions, [start, start + len(batch)])
        if high > low:
            places = from_numpy(positions[low:high] - start)
            taken = [ordinary_array(column).take(places) for column in batch.columns]
            yield pa.RecordBatch.from_arrays(taken, batch.schema.names)
        if high == len(positions):
            return
        start += len(batch)


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def count_values(batch: pa.RecordBatch) -> int:
    """The values in an average row, counting each element of a list."""
    lists = [plain_array(column) for column in batch.columns if is_list(column.type)]
    elements = sum(len(column.flatten()) for column in lists)
    return len(batch.schema) - len(lists) + elements // max(len(batch), 1)


def refuse_repeated(names: Sequence[str], where: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{where} has more than one column named {name!r:.80}.")


def unique_names(names: Sequence[str]) -> list[str]:
    """Names made distinct: a second x becomes x_2."""
    taken, unique = set(names), dict[str, None]()
    repeats: dict[str, int] = {}
    for name in names:
        new = name
        while new in unique or (new != name and new in taken):
            repeats[name] = repeats.get(name, 1) + 1
            new = f"{name}_{repeats[name]}"
        unique[new] = None
    return list(unique)
