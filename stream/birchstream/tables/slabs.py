"""Reading a wide Parquet row group in bounded memory.

pyarrow holds a page and a dictionary for each column that it is reading, up to 3 MB. For hundreds of columns
that is too much, so they are decoded a slab at a time into a temporary file, and joined again from there.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.tables.pages import column_chunks, pages
from birchstream.tables.spill import serialised, writing_temporary

_MOST_BYTES_AT_ONCE, _SLAB_BYTES = 100 << 20, 48 << 20
_MOST_BYTES_FOR_A_COLUMN = 3 << 20


def split_columns(
    file: pa.NativeFile, parquet: pq.ParquetFile, group: int, columns: Sequence[str], measure: bool
) -> list[list[str]]:
    """Columns in slabs that can each be read at once. Unless told to `measure` pages, it guesses."""
    costs = dict.fromkeys(columns, 0)
    leaves = [(path[0], leaf) for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in costs]
    if len(leaves) * _MOST_BYTES_FOR_A_COLUMN <= _MOST_BYTES_AT_ONCE:
        return [list(columns)]
    every = column_chunks(file, parquet.metadata, group)
    chunks = [(name, every[leaf]) for name, leaf in leaves]
    guesses = [min(2 * chunk.total_uncompressed_size, _MOST_BYTES_FOR_A_COLUMN) for _, chunk in chunks]
    if sum(guesses) <= _MOST_BYTES_AT_ONCE:
        return [list(columns)]
    for (name, chunk), guess in zip(chunks, guesses, strict=True):
        costs[name] += _decoder_bytes(file, chunk) if measure else guess
    if sum(costs.values()) <= _MOST_BYTES_AT_ONCE:
        return [list(columns)]
    slabs: list[list[str]] = []
    filled = _SLAB_BYTES
    for name, cost in costs.items():
        if filled + cost > _SLAB_BYTES:
            slabs.append([])
            filled = 0
        slabs[-1].append(name)
        filled += cost
    return slabs


def join_slabs(slabs: Iterable[Iterator[pa.RecordBatch]], temp_dir: str | None) -> Iterator[pa.RecordBatch]:
    """Batches that hold the columns of all the slabs, whose own batches are of matching lengths."""
    with writing_temporary(temp_dir):
        file = tempfile.TemporaryFile(dir=temp_dir)  # noqa: SIM115
    with file:
        places: list[list[tuple[int, int]]] = []
        for slab in slabs:
            places.append([])
            for batch in slab:
                data = serialised(batch)
                places[-1].append((file.tell(), len(data)))
                with writing_temporary(temp_dir):
                    file.write(data)
                    file.flush()
        schema = None
        for row_of_places in zip(*places, strict=True):
            pieces = []
            for offset, size in row_of_places:
                data = pa.allocate_buffer(size)
                file.seek(offset)
                file.readinto(data)
                pieces.append(pa.ipc.open_stream(data).read_next_batch())
            schema = schema or pa.schema([field for piece in pieces for field in piece.schema])
            yield pa.RecordBatch.from_arrays([c for piece in pieces for c in piece.columns], schema=schema)


def _decoder_bytes(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> int:
    """A dictionary and a page, each both unpacked and decoded. Later pages may be larger than the first."""
    average = chunk.total_uncompressed_size / max(chunk.num_values, 1)
    first = islice(pages(file, chunk), 1 + chunk.has_dictionary_page)
    return int(2 * sum(max(page.decoded_size, average * page.values * page.is_data) for page in first))
