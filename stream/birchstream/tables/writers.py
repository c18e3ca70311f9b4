"""Parquet and CSV writers that take record batches, in bounded memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from birchstream.errors import InputError
from birchstream.tables.buffers import from_strings
from birchstream.tables.destination import writing
from birchstream.tables.locations import shown
from birchstream.tables.splice import Originals, Splicer

ROW_GROUP_BYTES = 16 << 20

_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_TEXT_NAME = re.compile(r"\.(csv|tsv)(?:\.(gz|bz2|zst))?$", re.IGNORECASE)
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_TRIAL_BYTES = 1 << 20

# What a spreadsheet would run, unless it is a number or a lone sign.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"(?i)^ *[+-]([$€£]?[\d.,]*\d\.?(e[+-]?\d+)? ?[%$€£]?|inf|infinity)? *$"


def is_text_output(target: str) -> bool:
    """Whether a file's name asks for CSV or TSV, not Parquet."""
    name = shown(target)
    if not _TEXT_NAME.search(name) and not _PARQUET_NAME.search(name):
        raise InputError(f"The output's format follows its name: {name} must end in .parquet, .csv or .tsv.")
    return not _PARQUET_NAME.search(name)


def check_types(schema: pa.Schema, target: str) -> None:
    """Fail now, not after a long job, on one of the few Arrow types that Parquet lacks."""
    if _PARQUET_NAME.search(shown(target)):
        with writing(target):
            pq.ParquetWriter(pa.MockOutputStream(), schema).close()


class Writer:
    """Writes batches of one schema to one file."""

    def __init__(self, encoder: "_Encoder", target: str) -> None:
        self._encoder, self._target = encoder, target

    @property
    def guarded(self) -> int:
        """How many cells got an apostrophe."""
        return self._encoder.guarded

    def write(self, batch: pa.RecordBatch) -> None:
        with writing(self._target):
            self._encoder.write(batch)


@contextmanager
def open_writer(
    path: Path,
    schema: pa.Schema,
    target: str,
    *,
    formula_guard: bool = True,
    group_bytes: int = ROW_GROUP_BYTES,
    originals: Originals | None = None,
) -> Iterator[Writer]:
    """Write to `path`, which is new or empty, in the format that `target` names.

    With `originals`, which are for Parquet, batches hold only the columns of `schema` that those lack.
    """
    text = _TEXT_NAME.search(shown(target)) if is_text_output(target) else None
    encoder: _Encoder
    with writing(target):
        if originals:
            encoder = Splicer(path, schema, originals)
        else:
            # Appending to the empty draft: ext4 makes the close of a truncated file wait for the disk.
            file = pa.OSFile(os.fsencode(path), "ab")
            if text:
                sink = pa.output_stream(file, _CODECS.get((text[2] or "").lower()), buffer_size=1 << 20)
                encoder = _CsvEncoder(sink, schema, "\t" if text[1].lower() == "tsv" else ",", formula_guard)
            else:
                encoder = _ParquetEncoder(file, schema, group_bytes)
    try:
        yield Writer(encoder, target)
        with writing(target):
            encoder.finish()
    except BaseException:
        with suppress(OSError, pa.ArrowException):
            encoder.close()
        raise


class _ParquetEncoder:
    """Gathers batches into row groups."""

    guarded = 0

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, group_bytes: int) -> None:
        self._sink, self._schema = sink, schema
        # The footer is held in memory, and grows with columns times groups: wide tables get larger groups.
        self._group_bytes = group_bytes * min(1 + len(schema) // 200, 4)
        self._file: pq.ParquetWriter | None = None
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._bytes += batch.nbytes
        if self._bytes >= self._group_bytes:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._sink.close()

    def _flush(self) -> None:
        group = pa.Table.from_batches(self._batches, self._schema)
        if self._file is None:
            large = self._bytes > 2 * _TRIAL_BYTES
            choices = (
                _encodings(group.slice(0, 1 + len(group) * _TRIAL_BYTES // self._bytes)) if large else {}
            )
            self._file = pq.ParquetWriter(self._sink, self._schema, write_batch_size=8192, **choices)
        if len(group):
            self._file.write_table(group)
        self._batches, self._bytes = [], 0


def _encodings(rows: pa.Table) -> dict[str, Any]:
    """A dictionary and compression only for the columns of these rows that they shrink.

    On measurements, which neither shrinks, they would take most of the time of writing.
    """
    plain, coded = _column_chunks(rows, use_dictionary=False), _column_chunks(rows, use_dictionary=True)
    dictionary, compression = [], {}
    for path, chunk in plain.items():
        if coded[path].total_compressed_size < chunk.total_compressed_size:
            dictionary.append(path)
        smallest = min(chunk.total_compressed_size, coded[path].total_compressed_size)
        compression[path] = "snappy" if smallest < 0.9 * chunk.total_uncompressed_size else "none"
    return {"use_dictionary": dictionary, "compression": compression}


def _column_chunks(rows: pa.Table, use_dictionary: bool) -> dict[str, pq.ColumnChunkMetaData]:
    written: list[pq.FileMetaData] = []
    pq.write_table(rows, pa.BufferOutputStream(), use_dictionary=use_dictionary, metadata_collector=written)
    group = written[0].row_group(0)
    return {chunk.path_in_schema: chunk for chunk in map(group.column, range(group.num_columns))}


class _CsvEncoder:
    """Numbers as they are, and all else as quoted text."""

    def __init__(self, sink: pa.NativeFile, schema: pa.Schema, delimiter: str, formula_guard: bool) -> None:
        self.guarded = 0
        self._sink, self._formula_guard = sink, formula_guard
        self._names = self._guard(from_strings(schema.names)).to_pylist()
        empty = self._as_cells(pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema))
        options = pyarrow.csv.WriteOptions(delimiter=delimiter, batch_size=4096)
        self._file = pyarrow.csv.CSVWriter(sink, empty.schema, write_options=options)

    def write(self, batch: pa.RecordBatch) -> None:
        self._file.write_batch(self._as_cells(batch))

    def close(self) -> None:
        self._file.close()
        self._sink.close()

    finish = close

    def _as_cells(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        kept = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        columns = [
            column if any(test(column.type) for test in kept) else self._guard(as_text(column))
            for column in batch.columns
        ]
        return pa.RecordBatch.from_arrays(columns, self._names)

    def _guard(self, text: pa.Array) -> pa.Array:
        if not self._formula_guard:
            return text
        risky = pc.match_substring_regex(text, _FORMULA)
        if not risky.true_count:
            return text
        risky = pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS))
        self.guarded += risky.true_count
        return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


_Encoder = _ParquetEncoder | _CsvEncoder | Splicer


def as_text(column: pa.Array) -> pa.Array:
    """Any column as strings. Lists and records become JSON, and bytes that are not UTF-8 are escaped."""
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        if pa.types.is_timestamp(column.type):  # Its time zone is not known here.
            return column.cast(pa.timestamp(column.type.unit, "+00:00")).cast(pa.string())
        return from_strings([None if value is None else _text_of(value) for value in column.to_pylist()])


def _text_of(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return msgspec.json.encode(value, enc_hook=str).decode() if isinstance(value, list | dict) else str(value)
