"""Arrow IPC files, also known as Feather."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from birchstream.tables.locations import open_file, reading
from birchstream.tables.parquet import pandas_hints
from birchstream.tables.stored import StoredTable, count_values


@dataclass(kw_only=True)
class ArrowTable(StoredTable):
    path: str

    @classmethod
    def open(cls, location: str, path: str) -> "ArrowTable":
        with reading(location, "Arrow"), open_file(path) as file:
            if file.size() < 12 or file.read_at(6, file.size() - 6) != b"ARROW1":
                raise ValueError("it is truncated, or still being written")
            whole = _reader(file)
            counter = _reader(file, [0] if len(whole.schema) else [])
            chunks = [len(counter.get_batch(i)) for i in range(whole.num_record_batches)]
            first = next((checked(whole.get_batch(i)) for i, rows in enumerate(chunks) if rows), None)
            return cls(
                location=location,
                path=path,
                schema=whole.schema,
                chunks=chunks,
                values_per_row=count_values(first) if first else 1,
                bytes_per_row=max(8 * count_values(first), first.nbytes // len(first)) if first else 1,
                hints=pandas_hints(whole.schema),
            )

    def read(self, chunks: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with reading(self.location, "Arrow"), open_file(self.path) as file:
            reader = _reader(file, [self.schema.get_field_index(name) for name in columns])
            for chunk in chunks:
                yield checked(reader.get_batch(chunk))


def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow's reader trusts offsets, so a damaged batch would crash whatever touched it."""
    batch.validate(full=True)
    return batch


def _reader(file: pa.NativeFile, fields: list[int] | None = None) -> pa.ipc.RecordBatchFileReader:
    return pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
