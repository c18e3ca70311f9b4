"""A Parquet file's footer, as Thrift. The field numbers are those of the format's parquet.thrift."""

import pyarrow as pa

from birchstream.tables import thrift
from birchstream.tables.thrift import Struct

# FileMetaData
VERSION, SCHEMA, FILE_ROWS, GROUPS, KEY_VALUES, CREATED_BY, COLUMN_ORDERS = range(1, 8)
# SchemaElement
CHILDREN = 5
# RowGroup
CHUNKS, GROUP_BYTES, GROUP_ROWS, SORTING, GROUP_OFFSET, GROUP_STORED_BYTES = range(1, 7)
# ColumnChunk
OTHER_FILE, CHUNK_OFFSET, CHUNK_DATA = range(1, 4)
# ColumnMetaData
CODEC, VALUES, STORED_BYTES, PAGE_OFFSETS = 4, 5, 7, (9, 11)


def size(file: pa.NativeFile) -> int:
    return int.from_bytes(file.read_at(4, file.size() - 8), "little")


def read(file: pa.NativeFile) -> Struct:
    return thrift.decode(file.read_at(size(file), file.size() - 8 - size(file)))


def items(struct: Struct, number: int) -> list[Struct]:
    """A field that is a list of structs."""
    return list(struct[number].value.value)
