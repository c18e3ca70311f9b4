"""Adding columns to Parquet files without encoding the old ones again.

Each row group's bytes are copied, the new columns' chunks follow them, and a new footer lists them all. That
costs a fraction of encoding, and the old columns keep their types, compression and statistics. pyarrow
still makes every page.
"""

import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.errors import InputError
from birchstream.tables import footer, thrift
from birchstream.tables.locations import is_url, open_file, reading
from birchstream.tables.parquet import ParquetTable
from birchstream.tables.source import Source
from birchstream.tables.thrift import I32, I64, LIST, STRUCT, Struct, Typed

# A chunk's fields that hold no position. Page indexes and Bloom filters do, but may be left out.
_PLACELESS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 13, 16, 17)

_MAGIC = b"PAR1"
_CHANGED = "The input changed while it was being read."
_COPY_BYTES = 1 << 18
# A group's new columns wait in memory, and a footer is parsed in Python.
_MOST_GROUP_ROWS, _MOST_FOOTER_BYTES = 1_500_000, 2 << 20
LEAST_BYTES_A_FOOTER_BYTE = 500


class _Group(NamedTuple):
    """A row group, and the bytes from its first page up to the next group or the footer."""

    fields: Struct
    start: int
    stop: int


@dataclass(frozen=True)
class Originals:
    """Parquet files whose row groups can stand in one file as they are."""

    paths: Sequence[str]
    shared: Struct
    """What their footers have in common."""

    @classmethod
    def of(cls, source: Source) -> "Originals | None":
        """None unless the source is all of some local Parquet files, alike and worth the trouble."""
        paths, first = list[str](), Struct()
        for table, chunks, keys in source.pieces:
            if not isinstance(table, ParquetTable) or is_url(table.path) or keys:
                return None
            if len(chunks) < len(table.chunks) or not table.schema.equals(source.schema):
                return None
            if not all(0 < rows <= _MOST_GROUP_ROWS for rows in table.chunks):
                return None
            with reading(table.location), open_file(table.path) as file:
                if footer.size(file) > min(_MOST_FOOTER_BYTES, file.size() / LEAST_BYTES_A_FOOTER_BYTE):
                    return None
                try:
                    shared, _ = _layout(file)
                except (ValueError, KeyError):
                    return None
            first = first or shared
            if shared != first:
                return None
            paths.append(table.path)
        return cls(paths, first)


class Splicer:
    """Takes batches of the added columns alone, and writes them beside the originals' columns."""

    guarded = 0

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, originals: Originals) -> None:
        self._sink, self._schema, self._shared = sink, schema, originals.shared
        old_count = footer.items(self._shared, footer.SCHEMA)[0][footer.CHILDREN].value
        self._added = pa.schema(list(schema)[old_count:])
        self._groups: list[bytes] = []
        self._rows = 0
        sink.write(_MAGIC)
        self._copier = self._copy_groups(originals.paths)
        self._wanted: int = next(self._copier)

    def write(self, batch: pa.RecordBatch) -> None:
        while len(batch):
            if not self._wanted:
                raise InputError(_CHANGED)
            part, batch = batch.slice(0, self._wanted), batch.slice(min(self._wanted, len(batch)))
            self._wanted = self._copier.send(part)

    def finish(self) -> None:
        if self._wanted:
            raise InputError(_CHANGED)
        added, whole = _footer_for(self._added), _footer_for(self._schema)
        root, *old = footer.items(self._shared, footer.SCHEMA)
        root = root | {footer.CHILDREN: Typed(I32, len(self._schema))}
        fields = self._shared | {
            footer.SCHEMA: _list([root, *old, *footer.items(added, footer.SCHEMA)[1:]]),
            footer.FILE_ROWS: Typed(I64, self._rows),
            footer.GROUPS: _list(self._groups),
            footer.KEY_VALUES: whole[footer.KEY_VALUES],
        }
        if footer.COLUMN_ORDERS in fields:
            orders = footer.items(fields, footer.COLUMN_ORDERS) + footer.items(added, footer.COLUMN_ORDERS)
            fields[footer.COLUMN_ORDERS] = _list(orders)
        encoded = thrift.encode(fields)
        self._sink.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)
        self.close()

    def close(self) -> None:
        self._copier.close()
        self._sink.close()

    def _copy_groups(self, paths: Sequence[str]) -> Generator[int, pa.RecordBatch, None]:
        """Yields how many rows the current group lacks, and is sent some. Copying keeps pace with them."""
        for path in paths:
            with open_file(path) as file:
                shared, groups = _layout(file)
                if shared != self._shared:
                    raise InputError(_CHANGED)
                for group in groups:
                    rows, batches, done = group.fields[footer.GROUP_ROWS].value, [], 0
                    offset = self._sink.tell()
                    file.seek(group.start)
                    while done < rows:
                        batches.append((yield rows - done))
                        done += len(batches[-1])
                        self._copy(file, group.start + (group.stop - group.start) * done // rows)
                    self._end_group(group, offset, pa.Table.from_batches(batches, self._added))
        yield 0

    def _copy(self, file: pa.NativeFile, stop: int) -> None:
        for position in range(file.tell(), stop, _COPY_BYTES):
            size = min(_COPY_BYTES, stop - position)
            if self._sink.write(file.read_buffer(size)) < size:
                raise InputError(_CHANGED)

    def _end_group(self, old: _Group, offset: int, columns: pa.Table) -> None:
        file = _in_memory(columns)
        (new,) = _layout(file)[1]
        chunks = _moved(old, offset) + _moved(new, self._sink.tell())
        file.seek(new.start)
        self._copy(file, new.stop)
        size = sum(group.fields[footer.GROUP_BYTES].value for group in (old, new))
        stored_size = sum(chunk[footer.CHUNK_DATA].value[footer.STORED_BYTES].value for chunk in chunks)
        fields = {
            footer.CHUNKS: _list(chunks),
            footer.GROUP_BYTES: Typed(I64, size),
            footer.GROUP_OFFSET: Typed(I64, offset),
            footer.GROUP_STORED_BYTES: Typed(I64, stored_size),
        }
        self._groups.append(thrift.encode(_only(old.fields, (footer.GROUP_ROWS, footer.SORTING)) | fields))
        self._rows += len(columns)


def _in_memory(table: pa.Table) -> pa.NativeFile:
    """A table as a Parquet file of one row group, in pages that any reader of the originals knows."""
    sink = pa.BufferOutputStream()
    coded = [
        field.name for field in table.schema if pa.types.is_integer(field.type) or field.type == "string"
    ]
    pq.write_table(table, sink, _MOST_GROUP_ROWS, use_dictionary=coded, data_page_version="1.0")
    return pa.BufferReader(sink.getvalue())


def _footer_for(schema: pa.Schema) -> Struct:
    return footer.read(_in_memory(pa.Table.from_batches([], schema)))


def _layout(file: pa.NativeFile) -> tuple[Struct, list[_Group]]:
    """What a footer says of the whole file, and its row groups. `ValueError` if those cannot be moved."""
    fields = footer.read(file)
    if max(fields) > footer.COLUMN_ORDERS:
        raise ValueError("the file is encrypted, or of a later format")
    groups = footer.items(fields, footer.GROUPS)
    pages = [
        [at for chunk in footer.items(group, footer.CHUNKS) for at in _pages(chunk).values()]
        for group in groups
    ]
    edges = list(itertools.pairwise([*map(min, pages), file.size() - 8 - footer.size(file)]))
    if any(max(offsets) >= stop for offsets, (_, stop) in zip(pages, edges, strict=True)):
        raise ValueError("row groups overlap")
    shared = _only(fields, (footer.VERSION, footer.SCHEMA, footer.CREATED_BY, footer.COLUMN_ORDERS))
    return shared, [_Group(group, *edge) for group, edge in zip(groups, edges, strict=True)]


def _pages(chunk: Struct) -> dict[int, int]:
    """Where a chunk's dictionary and data begin, by field. Some writers put 0 for no dictionary."""
    if footer.OTHER_FILE in chunk and chunk[footer.OTHER_FILE].value:
        raise ValueError("a column lies in another file")
    return {
        number: at
        for number, (_, at) in _only(chunk[footer.CHUNK_DATA].value, footer.PAGE_OFFSETS).items()
        if at > 0
    }


def _moved(group: _Group, offset: int) -> list[Struct]:
    """A group's chunks, for when its bytes begin at `offset`."""
    chunks = []
    for chunk in footer.items(group.fields, footer.CHUNKS):
        pages = {number: Typed(I64, at - group.start + offset) for number, at in _pages(chunk).items()}
        data = _only(chunk[footer.CHUNK_DATA].value, _PLACELESS) | pages
        chunks.append({footer.CHUNK_OFFSET: Typed(I64, 0), footer.CHUNK_DATA: Typed(STRUCT, data)})
    return chunks


def _only(struct: Struct, numbers: Sequence[int]) -> Struct:
    return {number: struct[number] for number in numbers if number in struct}


def _list(structs: Sequence[Any]) -> Typed:
    return Typed(LIST, Typed(STRUCT, structs))
