"""Rows from deep in a large Parquet row group, without decoding all that lies before them.

pyarrow reads a column chunk only from its start. So it is shown a file in which the chunk is just its
dictionary and the pages that hold the wanted rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.arrays import Indices
from birchstream.tables.kinds import is_vector, plain_array
from birchstream.tables.pages import AbridgedFile, Page, chunk_start, column_chunks, pages
from birchstream.tables.selection import list_lengths
from birchstream.tables.stored import take_rows

_BATCH_VALUES = 1 << 17


def sample_columns(
    file: pa.NativeFile, parquet: pq.ParquetFile, group: int, positions: Indices
) -> dict[str, pa.Array]:
    """The rows at ascending positions in a group, for each column whose pages tell which rows they hold."""
    abridged = AbridgedFile(file)
    view = pq.ParquetFile(abridged, metadata=parquet.metadata, pre_buffer=False, buffer_size=1 << 18)
    types = {field.name: field.type for field in parquet.schema_arrow}
    rows, columns = parquet.metadata.row_group(group).num_rows, {}
    chunks = column_chunks(file, parquet.metadata, group)
    for leaf, (name, *inner) in enumerate(parquet.reader.column_paths):
        chunk = chunks[leaf]
        width, uneven = divmod(chunk.num_values, rows)
        if uneven or not width or (inner and not is_vector(types[name])):
            continue
        try:
            every = list(pages(file, chunk))
            if any(page.values % width for page in every if page.is_data):
                continue
            abridged.start = chunk_start(chunk)
            abridged.pages, places = _pages_holding(every, width, positions)
            batches = view.reader.iter_batches(max(_BATCH_VALUES // width, 1), [group], [leaf], False)
            taken = [
                batch.column(0) for batch in take_rows(_even(batches, width) if inner else batches, places)
            ]
        except (ValueError, OSError):
            continue  # The plain reader takes this column, and names any real damage.
        if sum(map(len, taken)) == len(positions):
            columns[name] = pa.concat_arrays(taken)
    return columns


def _pages_holding(every: list[Page], width: int, positions: Indices) -> tuple[list[Page], Indices]:
    """The pages to decode, and the positions of the same rows within those alone."""
    rows = np.array([page.values // width * page.is_data for page in every])
    holder = np.searchsorted(np.cumsum(rows), positions, side="right")
    wanted = np.array([not page.is_data for page in every])
    wanted[holder] = True
    passed = np.cumsum(rows * ~wanted)
    return [page for page, keep in zip(every, wanted, strict=True) if keep], positions - passed[holder]


def _even(batches: Iterator[pa.RecordBatch], width: int) -> Iterator[Any]:
    """Pages count values, not rows. That tells where a row lies only if all lists are of one length."""
    for batch in batches:
        if (list_lengths(plain_array(batch.column(0))) != width).any():
            raise ValueError("lists of differing lengths")
        yield batch
