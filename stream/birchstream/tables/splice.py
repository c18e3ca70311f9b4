"""Adding columns to Parquet files without encoding the old ones again.

The files' pages are copied, the new columns' chunks follow them all, and a new footer lists both. (The format
does not ask a row group's chunks to lie together.) That costs a fraction of encoding, can start before the new
columns are known, and leaves the old ones their types, compression and statistics. pyarrow still makes every page.
"""

import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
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
# A copy can be called off between stretches. A piece stays in the cache between its read and its write.
_STRETCH_BYTES, _PIECE_BYTES = 1 << 26, 1 << 19
# A group's new columns wait in memory, and a footer is parsed in Python.
_MOST_GROUP_ROWS, _MOST_FOOTER_BYTES = 1_500_000, 2 << 20
LEAST_BYTES_A_FOOTER_BYTE = 500


class _Original(NamedTuple):
    path: str
    body_bytes: int
    """Up to the footer."""
    stamp: tuple[int, int]


@dataclass(frozen=True)
class Originals:
    """Parquet files whose row groups can stand in one file as they are."""

    files: Sequence[_Original]
    shared: Struct
    """What their footers have in common."""

    @classmethod
    def of(cls, source: Source) -> "Originals | None":
        """None unless the source is all of some local Parquet files, alike and worth the trouble."""
        files, first = list[_Original](), Struct()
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
                files.append(_Original(table.path, _body_bytes(file), _stamp(table.path)))
            first = first or shared
            if shared != first:
                return None
        return cls(files, first)


class Splicer:
    """Starts to copy the originals at once, on a thread. Takes batches of the added columns alone."""

    guarded = 0

    def __init__(self, path: Path, schema: pa.Schema, originals: Originals) -> None:
        self._schema, self._originals = schema, originals
        old_count = footer.items(originals.shared, footer.SCHEMA)[0][footer.CHILDREN].value
        self._added = pa.schema(list(schema)[old_count:])
        self._waiting: list[pa.RecordBatch] = []
        self._groups: list[bytes] = []
        self._rows = self._waiting_rows = 0
        *self._offsets, end = itertools.accumulate((file.body_bytes for file in originals.files), initial=0)
        self._old_groups = self._moved_groups()
        self._group = next(self._old_groups, None)
        # Not truncating the empty draft: ext4 makes the close of a truncated file wait for the disk.
        self._sink = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb")
        self._sink.seek(end)
        self._copier = ThreadPoolExecutor(1, thread_name_prefix="birchstream-copy")
        self._copies = deque(
            (offset + start, self._copier.submit(self._copy, file, start, offset))
            for file, offset in zip(originals.files, self._offsets, strict=True)
            for start in range(0, file.body_bytes, _STRETCH_BYTES)
        )

    def write(self, batch: pa.RecordBatch) -> None:
        while len(batch):
            if self._group is None:
                raise InputError(_CHANGED)
            rows = self._group[footer.GROUP_ROWS].value
            taken = min(rows - self._waiting_rows, len(batch))
            self._waiting.append(batch.slice(0, taken))
            batch, self._waiting_rows = batch.slice(taken), self._waiting_rows + taken
            if self._waiting_rows == rows:
                self._end_group(self._group, pa.Table.from_batches(self._waiting, self._added))
                self._waiting, self._waiting_rows, self._group = [], 0, next(self._old_groups, None)

    def finish(self) -> None:
        self._wait_for_copy(self._sink.tell())
        if self._group or any(_stamp(file.path) != file.stamp for file in self._originals.files):
            raise InputError(_CHANGED)
        shared, added, whole = self._originals.shared, _footer_for(self._added), _footer_for(self._schema)
        root, *old = footer.items(shared, footer.SCHEMA)
        root = root | {footer.CHILDREN: Typed(I32, len(self._schema))}
        fields = shared | {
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
        self._copier.shutdown(cancel_futures=True)
        self._sink.close()

    def _copy(self, original: _Original, start: int, offset: int) -> None:
        stop = min(start + _STRETCH_BYTES, original.body_bytes)
        with open_file(original.path) as file:
            while start < stop:
                file.seek(start)
                if not (piece := file.read_buffer(min(_PIECE_BYTES, stop - start))):
                    raise InputError(_CHANGED)
                start += os.pwrite(self._sink.fileno(), piece, offset + start)

    def _wait_for_copy(self, position: int) -> None:
        while self._copies and self._copies[0][0] <= position:
            self._copies.popleft()[1].result()

    def _moved_groups(self) -> Iterator[Struct]:
        for original, offset in zip(self._originals.files, self._offsets, strict=True):
            if _stamp(original.path) != original.stamp:
                raise InputError(_CHANGED)
            with open_file(original.path) as file:
                groups = _layout(file)[1]
            yield from (group | {footer.CHUNKS: _list(_moved(group, offset))} for group in groups)

    def _end_group(self, old: Struct, columns: pa.Table) -> None:
        chunks = footer.items(old, footer.CHUNKS)
        start = min(at for chunk in chunks for at in _pages(chunk).values())
        self._wait_for_copy(start)  # So that progress is the slower one's, and a full disk shows early.
        file = _in_memory(columns)
        (new,) = _layout(file)[1]
        chunks += _moved(new, self._sink.tell() - len(_MAGIC))
        self._sink.write(file.read_at(_body_bytes(file) - len(_MAGIC), len(_MAGIC)))
        stored_size = sum(chunk[footer.CHUNK_DATA].value[footer.STORED_BYTES].value for chunk in chunks)
        fields = {
            footer.CHUNKS: _list(chunks),
            footer.GROUP_BYTES: Typed(I64, old[footer.GROUP_BYTES].value + new[footer.GROUP_BYTES].value),
            footer.GROUP_OFFSET: Typed(I64, start),
            footer.GROUP_STORED_BYTES: Typed(I64, stored_size),
        }
        self._groups.append(thrift.encode(_only(old, (footer.GROUP_ROWS, footer.SORTING)) | fields))
        self._rows += len(columns)


def _stamp(path: str) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


def _body_bytes(file: pa.NativeFile) -> int:
    return int(file.size() - 8 - footer.size(file))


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


def _layout(file: pa.NativeFile) -> tuple[Struct, list[Struct]]:
    """What a footer says of the whole file, and its row groups. `ValueError` if those cannot be moved."""
    fields = footer.read(file)
    if max(fields) > footer.COLUMN_ORDERS:
        raise ValueError("the file is encrypted, or of a later format")
    groups = footer.items(fields, footer.GROUPS)
    if not all(_pages(chunk) for group in groups for chunk in footer.items(group, footer.CHUNKS)):
        raise ValueError("a column has no pages")
    return _only(fields, (footer.VERSION, footer.SCHEMA, footer.CREATED_BY, footer.COLUMN_ORDERS)), groups


def _pages(chunk: Struct) -> dict[int, int]:
    """Where a chunk's dictionary and data begin, by field. Some writers put 0 for no dictionary."""
    if footer.OTHER_FILE in chunk and chunk[footer.OTHER_FILE].value:
        raise ValueError("a column lies in another file")
    return {
        number: at
        for number, (_, at) in _only(chunk[footer.CHUNK_DATA].value, footer.PAGE_OFFSETS).items()
        if at > 0
    }


def _moved(group: Struct, shift: int) -> list[Struct]:
    """A group's chunks, for when its bytes lie farther on by `shift`."""
    chunks = []
    for chunk in footer.items(group, footer.CHUNKS):
        pages = {number: Typed(I64, at + shift) for number, at in _pages(chunk).items()}
        data = _only(chunk[footer.CHUNK_DATA].value, _PLACELESS) | pages
        chunks.append({footer.CHUNK_OFFSET: Typed(I64, 0), footer.CHUNK_DATA: Typed(STRUCT, data)})
    return chunks


def _only(struct: Struct, numbers: Sequence[int]) -> Struct:
    return {number: struct[number] for number in numbers if number in struct}


def _list(structs: Sequence[Any]) -> Typed:
    return Typed(LIST, Typed(STRUCT, structs))
