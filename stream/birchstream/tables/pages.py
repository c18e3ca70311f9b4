"""The pages of a Parquet column chunk, which pyarrow does not show.

Their headers tell what decoding would cost before it is done, and which pages a sample can pass over.
They are Thrift structs in the compact protocol: see parquet.thrift in apache/parquet-format.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
# For each type of page, the field of its header whose own first field counts the values.
_DETAILS = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12


class Page(NamedTuple):
    offset: int
    size: int
    """As stored, header included."""
    decoded_size: int
    values: int
    is_data: bool


def chunk_start(chunk: pq.ColumnChunkMetaData) -> int:
    dictionary = chunk.dictionary_page_offset
    return int(dictionary if dictionary and dictionary < chunk.data_page_offset else chunk.data_page_offset)


def pages(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """The pages that pyarrow would read. Raises ValueError if a header is damaged."""
    offset, seen, wanted = chunk_start(chunk), 0, chunk.num_values
    while seen < wanted:
        page = _page(file, offset)
        yield page
        offset += page.size
        seen += page.values * page.is_data


def _page(file: pa.NativeFile, offset: int) -> Page:
    # A header is short, unless its statistics hold long strings.
    for length in (256, 1 << 16, 1 << 24):
        try:
            header, end = _struct(file.read_at(length, offset), 0)
            kind = header[1]
            values = header[_DETAILS[kind]][1] if kind in _DETAILS else 0
            if min(header[2], header[3], values) >= 0:
                return Page(offset, end + header[3], header[2], values, kind in (_DATA, _DATA_V2))
        except IndexError:
            continue
        except (KeyError, TypeError, RecursionError):
            pass
        break
    raise ValueError(f"the page header at byte {offset:,} is damaged")


def _struct(data: bytes, position: int) -> tuple[dict[int, Any], int]:
    """The integers and structs in a struct, by field number, and where it ends."""
    fields: dict[int, Any] = {}
    number = 0
    while marker := data[position]:
        kind, position = marker & 15, position + 1
        number += marker >> 4
        if marker < 16 or number > 64:
            raise KeyError(number)
        if kind == _STRUCT:
            fields[number], position = _struct(data, position)
        elif kind in (_I16, _I32, _I64, _BINARY):
            value = shift = 0
            while data[position] > 127 and shift < 63:
                value |= (data[position] & 127) << shift
                position, shift = position + 1, shift + 7
            value |= data[position] << shift
            position += 1 + (value if kind == _BINARY else 0)
            fields[number] = (value >> 1) ^ -(value & 1)
        elif kind not in (_TRUE, _FALSE):
            raise KeyError(kind)
    return fields, position + 1
