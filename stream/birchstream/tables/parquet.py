"""Parquet files, read in flat memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.errors import InputError
from birchstream.tables.locations import open_file, reading, shown
from birchstream.tables.stored import Hint, StoredTable

_READ_BUFFERS = 8 << 20


@dataclass(kw_only=True)
class ParquetTable(StoredTable):
    path: str
    """Where the bytes lie: the location itself, or the copy of a pipe."""

    @classmethod
    def open(cls, location: str, path: str) -> "ParquetTable":
        with reading(location, "Parquet"), open_file(path) as file:
            if file.read_at(4, max(file.size() - 4, 0)) not in (b"PAR1", b"PARE"):
                begun = file.read_at(4, 0) == b"PAR1"
                cause = "it is truncated, or still being written" if begun else "it is not a Parquet file"
                raise ValueError(cause)
            parquet = pq.ParquetFile(file)
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
            schema = parquet.schema_arrow
            largest = max(groups, key=lambda group: group.num_rows, default=None)
            rows = max(largest.num_rows, 1) if largest else 1
            leaves = [largest.column(i) for i in range(largest.num_columns)] if largest else []
            return cls(
                location=location,
                path=path,
                schema=schema,
                chunks=[group.num_rows for group in groups],
                values_per_row=sum(leaf.num_values for leaf in leaves) // rows,
                bytes_per_row=sum(max(8 * leaf.num_values, leaf.total_uncompressed_size) for leaf in leaves)
                // rows,
                hints=pandas_hints(schema),
            )

    def read(self, chunks: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._opened() as parquet:
            # One group at a time: a batch that spans groups would have to be copied together.
            for group in chunks:
                yield from parquet.iter_batches(self.batch_rows, [group], list(columns), use_threads=False)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with reading(self.location, "Parquet"), open_file(self.path) as file:
            # With any other settings, pyarrow holds whole column chunks in memory.
            buffer = min(1 << 20, max(1 << 14, _READ_BUFFERS // max(len(self.schema), 1)))
            parquet = pq.ParquetFile(
                file, pre_buffer=False, buffer_size=buffer, page_checksum_verification=True
            )
            if parquet.num_row_groups != len(self.chunks) or parquet.metadata.num_rows != sum(self.chunks):
                raise InputError(f"{shown(self.location)} changed while it was being read, or is damaged.")
            yield parquet


def pandas_hints(schema: pa.Schema) -> dict[str, Hint]:
    """Marks the columns that were a data frame's index."""
    try:
        index = [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    except (TypeError, KeyError, ValueError):
        return {}
    return dict.fromkeys(index, Hint("leave out", "a pandas index"))
