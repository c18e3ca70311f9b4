"""The pages of a Parquet column chunk, which pyarrow does not show.

Their headers tell what decoding would cost before it is done, and which pages a sample can pass over. They
are compact Thrift structs (parquet.thrift in apache/parquet-format). A gigabyte has thousands of them, which
would take `thrift.decode` nearly as long to walk as it takes pyarrow to decode the pages; hence a kernel.
"""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from birchstream.jit import tight_kernel
from birchstream.tables.thrift import BINARY, FALSE, I32, I64, STRUCT, TRUE

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
# The header's fields for the details of those types of page. Each starts with a count of values.
_DATA_FIELD, _DICTIONARY_FIELD, _DATA_V2_FIELD = 5, 7, 8
_INCOMPLETE, _DAMAGED = 0, -1


class Page(NamedTuple):
    offset: int
    size: int
    """As stored, header included."""
    decoded_size: int
    values: int
    is_data: bool


class AbridgedFile(io.RawIOBase):
    """A file in which some pages follow one another from `start`, and then nothing."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file, self._position = file, 0
        self.start, self.pages = 0, list[Page]()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._file.size() if whence == io.SEEK_END else 0)
        return self._position

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        pieces, skip = [], self._position - self.start
        for page in self.pages:
            if size and skip < page.size:
                pieces.append(self._file.read_at(min(size, page.size - skip), page.offset + skip))
                size -= len(pieces[-1])
            skip = max(skip - page.size, 0)
        data = b"".join(pieces)
        self._position += len(data)
        return data


def column_chunks(file: pa.NativeFile, metadata: pq.FileMetaData, group: int) -> list[pq.ColumnChunkMetaData]:
    """The chunks of a row group. Raises OSError if the footer is damaged.

    On some damage, `RowGroupMetaData.column` aborts the process, while the reader makes the same checks and
    raises. So the reader goes first, over a file without pages.
    """
    dry = pq.ParquetFile(AbridgedFile(file), metadata=metadata, pre_buffer=False, buffer_size=64)
    list(dry.reader.iter_batches(1, [group], None, False))
    described = metadata.row_group(group)
    return [described.column(leaf) for leaf in range(metadata.num_columns)]


def chunk_start(chunk: pq.ColumnChunkMetaData) -> int:
    dictionary = chunk.dictionary_page_offset
    return int(dictionary if dictionary and dictionary < chunk.data_page_offset else chunk.data_page_offset)


def pages(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """The pages that pyarrow would read. Raises ValueError if a header is damaged."""
    offset, seen, wanted = chunk_start(chunk), 0, chunk.num_values
    while seen < wanted:
        page = page_at(file, offset)
        yield page
        offset += page.size
        seen += page.values * page.is_data


def page_at(file: pa.NativeFile, offset: int) -> Page:
    # A header is short, unless its statistics hold long strings.
    for wanted in (256, 1 << 16, 1 << 20):
        length, kind, decoded_size, size, values = _header(
            np.frombuffer(file.read_at(wanted, offset), np.uint8)
        )
        if length != _INCOMPLETE:
            break
    if length <= 0 or min(kind, decoded_size, size, values) < 0:
        raise ValueError(f"the page header at byte {offset:,} is damaged")
    return Page(offset, length + size, decoded_size, values, kind in (_DATA, _DATA_V2))


@tight_kernel
def _header(data: NDArray[np.uint8]) -> tuple[int, int, int, int, int]:
    """A header's length, and its page's type, decoded size, stored size and count of values."""
    outer: Any
    inner: Any
    value: Any
    kind = decoded_size = size = -1
    values = position = depth = outer = inner = 0
    while position < len(data):
        form, step = np.int64(data[position]) & 15, np.int64(data[position]) >> 4
        position += 1
        if form == 0:
            if depth == 0:
                return position, kind, decoded_size, size, values
            depth -= 1
            continue
        outer += step * (depth == 0)
        inner += step * (depth == 1)
        value = 0
        if step == 0 or form not in (TRUE, FALSE, I32, I64, BINARY, STRUCT):
            return _DAMAGED, 0, 0, 0, 0
        if form == STRUCT:
            inner *= depth != 0
            depth += 1
        elif form > FALSE:
            for shift in range(0, 70, 7):
                if position == len(data):
                    return _INCOMPLETE, 0, 0, 0, 0
                value |= (np.int64(data[position]) & 127) << shift
                position += 1
                if data[position - 1] < 128:
                    break
        if form == BINARY:
            position += min(value & 0x7FFFFFFF, len(data))
        elif form == I32:
            value = (value >> 1) ^ -(value & 1)
            details = (
                _DATA_FIELD if kind == _DATA else _DICTIONARY_FIELD if kind == _DICTIONARY else _DATA_V2_FIELD
            )
            kind = value if depth == 0 and outer == 1 else kind
            decoded_size = value if depth == 0 and outer == 2 else decoded_size
            size = value if depth == 0 and outer == 3 else size
            values = value if depth == 1 and outer == details and inner == 1 else values
    return _INCOMPLETE, 0, 0, 0, 0
