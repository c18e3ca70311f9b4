"""Opening a file of any format. Its first bytes say what it is, so a wrong extension does no harm."""

import functools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from birchstream.errors import InputError
from birchstream.tables.arrow import ArrowTable, checked
from birchstream.tables.delimited import parse_delimited
from birchstream.tables.dialect import sniff
from birchstream.tables.locations import (
    FORMATS,
    STANDARD_INPUT,
    is_url,
    is_visible,
    open_file,
    reading,
    shown,
    suffix,
)
from birchstream.tables.ndjson import parse_json
from birchstream.tables.npy import NpyTable
from birchstream.tables.options import Format, ReadSettings
from birchstream.tables.parquet import ParquetTable, pandas_hints
from birchstream.tables.spill import Spill
from birchstream.tables.stored import StoredTable, refuse_repeated
from birchstream.tables.text import Text

_SIGNATURES: dict[bytes, Format] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x93NUMPY": "npy",
}
_COMPRESSION = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d[1\x17]": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "an SQLite database",
    b"\x89HDF": "an HDF5 file",
    b"FEA1": "a Feather file of version 1",
    b"Obj\x01": "an Avro file",
    b"%PDF": "a PDF file",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}


class Opener:
    def __init__(
        self,
        read: ReadSettings,
        cleanup: ExitStack,
        as_text: Callable[[str], bool] | None,
        progress: Callable[[int, int | None], None] | None,
    ) -> None:
        self._read, self._as_text, self._progress = read, as_text, progress
        self._spill = Spill(read.temp_dir, cleanup)
        self._bytes_before = 0
        self._total_bytes: int | None = None

    def open_all(self, locations: Sequence[str]) -> list[StoredTable]:
        if self._progress and all(Path(location).is_file() for location in locations):
            self._total_bytes = sum(Path(location).stat().st_size for location in locations)
        return [self._open(location) for location in locations]

    def _open(self, location: str) -> StoredTable:
        with reading(location):
            path = self._seekable(location)
            with open_file(path) as file:
                size, start = file.size(), file.read(16)
            codec = next((codec for magic, codec in _COMPRESSION.items() if re.match(magic, start)), None)
            if not size and FORMATS.get(suffix(location), "csv") not in ("csv", "ndjson"):
                raise InputError(f"{shown(location)} is empty.")
            table = self._open_content(location, path, codec)
        self._bytes_before += size
        refuse_repeated(table.schema.names, shown(location))
        return table

    def _seekable(self, location: str) -> str:
        if location == STANDARD_INPUT:
            return self._spill.copy(sys.stdin.buffer)
        if is_url(location):
            return location
        if Path(location).is_file():
            return str(Path(location).absolute())
        with Path(location).open("rb") as pipe:
            return self._spill.copy(pipe)

    def _open_content(self, location: str, path: str, codec: str | None) -> StoredTable:
        content = functools.partial(_content, location, path, codec)
        with content() as stream:
            start = stream.read(16)
        kind = self._read.format or _format(location, start)
        if kind == "arrow" and not start.startswith(b"ARROW1"):
            with reading(location, "Arrow"), content() as stream:
                reader = pa.ipc.open_stream(stream)
                kept = [self._spill.keep(checked(batch)) for batch in reader]
                return self._spill.table(location, reader.schema, pandas_hints(reader.schema), kept)
        if kind in (None, "csv", "ndjson"):
            if codec:  # Progress counts decompressed bytes, whose total is unknown.
                self._total_bytes = None
            read = self._read
            text = Text(shown(location), content, read.encoding, read.skip_footer or 0, self._report)
            return self._parse(location, text, kind)
        if codec:
            with content() as stream:
                path = self._spill.copy(stream)
        if kind == "parquet":
            return ParquetTable.open(location, path, self._read.temp_dir)
        return ArrowTable.open(location, path) if kind == "arrow" else NpyTable.open(location, path)

    def _parse(self, location: str, text: Text, kind: Format | None) -> StoredTable:
        head = next(text.blocks(cut=len), None)
        start = head.data if head else b""
        if start[:1024].count(b"\0") > len(start[:1024]) // 8 + 1:
            raise InputError(
                f"{text.name} is neither text nor Parquet, Arrow or .npy. If it is text, use --encoding."
            )
        if kind == "ndjson" or (not self._read.format and re.match(rb'\s*(\{\s*"|\[\s*[-\d\[{])', start)):
            return self._spill.table(location, *parse_json(text, self._read.missing, self._spill.keep))
        dialect = sniff(text, self._read)
        if dialect is None:
            return self._spill.table(location, pa.schema([]), {}, [])
        return self._spill.table(
            location, *parse_delimited(text, dialect, self._read, self._spill.keep, self._as_text)
        )

    def _report(self, done: int) -> None:
        if self._progress:
            self._progress(self._bytes_before + done, self._total_bytes)


def _format(location: str, start: bytes) -> Format | None:
    for signature, what in _FOREIGN.items():
        if start.startswith(signature):
            raise InputError(f"{shown(location)} is {what}. Save it as CSV or Parquet.")
    signed = next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)
    return signed or FORMATS.get(suffix(location)) or ("ndjson" if suffix(location) == ".json" else None)


@contextmanager
def _content(location: str, path: str, codec: str | None) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed."""
    with open_file(path) as file:
        if codec not in ("xz", "zip"):
            yield pa.CompressedInputStream(file, codec) if codec else file
            return
        import lzma
        import zipfile
        import zlib

        try:
            if codec == "xz":
                with lzma.LZMAFile(file) as stream:
                    yield stream
                return
            archive = zipfile.ZipFile(file)
            names = [name for name in archive.namelist() if not name.endswith("/") and is_visible(name)]
            if "[Content_Types].xml" in names or "mimetype" in names:
                raise InputError(f"{shown(location)} is a workbook or a document. Save it as CSV.")
            if len(names) != 1:
                raise InputError(f"{shown(location)} holds {len(names)} files, not one. Unpack it first.")
            if archive.getinfo(names[0]).flag_bits & 1:
                raise InputError(f"{shown(location)} is encrypted. Unpack it first.")
            yield archive.open(names[0])
        except (lzma.LZMAError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise ValueError(f"its compression is damaged or unknown: {error}") from None
