"""Parquet files, read in flat memory."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.arrays import Indices
from birchstream.errors import InputError
from birchstream.tables.locations import is_url, open_file, reading, shown
from birchstream.tables.page_sample import sample_columns
from birchstream.tables.pages import column_chunks
from birchstream.tables.slabs import join_slabs, split_columns
from birchstream.tables.stored import Hint, StoredTable, take_rows

_READ_BUFFERS = 2 << 20
# Rows this near the start of a group are reached sooner by decoding than by walking the pages.
_NEAR_ROWS = 40_000


@dataclass(kw_only=True)
class ParquetTable(StoredTable):
    path: str
    """Where the bytes lie: the location itself, or the copy of a pipe."""
    temp_dir: str | None

    @classmethod
    def open(cls, location: str, path: str, temp_dir: str | None = None) -> "ParquetTable":
        with reading(location, "Parquet"), open_file(path) as file:
            if file.read_at(4, max(file.size() - 4, 0)) not in (b"PAR1", b"PARE"):
                begun = file.read_at(4, 0) == b"PAR1"
                cause = "it is truncated, or still being written" if begun else "it is not a Parquet file"
                raise ValueError(cause)
            parquet = pq.ParquetFile(file)
            schema = parquet.schema_arrow
            sizes = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
            if min(sizes, default=0) < 0:
                raise ValueError("its footer is damaged")
            rows = max([1, *sizes])
            leaves = column_chunks(file, parquet.metadata, sizes.index(rows)) if any(sizes) else []
            return cls(
                location=location,
                path=path,
                temp_dir=temp_dir,
                schema=schema,
                chunks=sizes,
                values_per_row=sum(leaf.num_values for leaf in leaves) // rows,
                bytes_per_row=sum(max(8 * leaf.num_values, leaf.total_uncompressed_size) for leaf in leaves)
                // rows,
                hints=pandas_hints(schema),
            )

    def read(self, chunks: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._opened() as (file, parquet):
            # One group at a time: a batch that spans groups would have to be copied together.
            for group in chunks:
                slabs = self._slabs(file, parquet, group, columns)
                yield from slabs[0] if len(slabs) == 1 else join_slabs(slabs, self.temp_dir)

    def take(self, chunk: int, positions: Indices) -> Iterator[pa.RecordBatch]:
        with self._opened() as (file, parquet):
            # In an object store, each page header would cost a request.
            far = positions[-1] * self.values_per_row > _NEAR_ROWS * len(self.schema) and not is_url(
                self.path
            )
            columns = sample_columns(file, parquet, chunk, positions) if far else {}
            others = [name for name in self.schema.names if name not in columns]
            for slab in self._slabs(file, parquet, chunk, others) if others else []:
                taken = pa.concat_batches(list(take_rows(slab, positions)))
                slab.close()
                columns |= dict(zip(taken.schema.names, taken.columns, strict=True))
        yield pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def _slabs(
        self, file: pa.NativeFile, parquet: pq.ParquetFile, group: int, columns: Sequence[str]
    ) -> list[Generator[pa.RecordBatch, None, None]]:
        slabs = split_columns(file, parquet, group, columns, measure=not is_url(self.path))
        paths = parquet.reader.column_paths
        # By number, since pyarrow would take the name "a.b" for a field of "a" too.
        leaves = [[leaf for leaf, path in enumerate(paths) if path[0] in slab] for slab in map(set, slabs)]
        return [parquet.reader.iter_batches(self.batch_rows, [group], some, False) for some in leaves]

    @contextmanager
    def _opened(self) -> Iterator[tuple[pa.NativeFile, pq.ParquetFile]]:
        with reading(self.location, "Parquet"), open_file(self.path) as file:
            # With any other settings, pyarrow holds whole column chunks in memory.
            buffer = min(1 << 20, max(1 << 14, _READ_BUFFERS // max(len(self.schema), 1)))
            parquet = pq.ParquetFile(
                file, pre_buffer=False, buffer_size=buffer, page_checksum_verification=True
            )
            if parquet.num_row_groups != len(self.chunks) or parquet.metadata.num_rows != sum(self.chunks):
                raise InputError(f"{shown(self.location)} changed while it was being read, or is damaged.")
            yield file, parquet


def pandas_hints(schema: pa.Schema) -> dict[str, Hint]:
    """Marks the columns that were a data frame's index."""
    try:
        index = [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    except (TypeError, KeyError, ValueError):
        return {}
    return dict.fromkeys(index, Hint("leave out", "a pandas index"))
