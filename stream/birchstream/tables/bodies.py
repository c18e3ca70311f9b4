"""Rows that arrive in a message, such as an HTTP body.

Unlike a file, a message may be the first of many and hold a single row, so no numeric column is dropped for
looking constant or like an id. Messages number rows from 0.
"""

import functools
import io
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchstream.arrays import Mask
from birchstream.batch import Batch, validate
from birchstream.errors import InputError, LimitError
from birchstream.tables.columns import check_hints, judge_text
from birchstream.tables.declared import Allowance, check_arrow_stream, check_parquet
from birchstream.tables.delimited import parse_delimited
from birchstream.tables.dialect import sniff
from birchstream.tables.json_rows import decode_json
from birchstream.tables.kinds import is_number, is_text, is_vector, plain_array
from birchstream.tables.locations import reading
from birchstream.tables.numerals import DECIMAL_KEY
from birchstream.tables.options import ReadSettings
from birchstream.tables.parquet import pandas_hints
from birchstream.tables.schemas import conform
from birchstream.tables.selection import ColumnNames, Feature, Selection, list_lengths
from birchstream.tables.stored import Hint, refuse_repeated
from birchstream.tables.text import Text, line_count

JSON, NDJSON, CSV, TSV = "application/json", "application/x-ndjson", "text/csv", "text/tab-separated-values"
ARROW, PARQUET = "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"
MEDIA_TYPES = (JSON, NDJSON, CSV, TSV, ARROW, PARQUET)
_ALIASES = {
    **dict.fromkeys(["application/ndjson", "application/jsonl", "application/x-jsonlines"], NDJSON),
    **dict.fromkeys(["application/parquet", "application/x-parquet"], PARQUET),
    "application/vnd.apache.arrow.file": ARROW,
    "application/csv": CSV,
}
# A table whose only column is a list of this name holds unnamed rows, as {"points": [[1, 2]]} does.
UNNAMED_ROWS = "points"
# Options of `ReadSettings` that a CSV body takes as parameters of its type, besides charset and header.
CSV_PARAMETERS = ("delimiter", "decimal", "quotes", "skip_rows", "skip_footer", "missing")
_NAME = "The body"
_FLAGS_IN_A_BODY = (
    "For a body, give such options in Content-Type, as in: text/csv; skip_footer=1; header=absent"
)


class MediaTypeError(InputError):
    """A format that is not taken."""


class Body(NamedTuple):
    columns: tuple[str, ...] | None
    """One name for each number in a row; None if the rows came without names."""
    batch: Batch


def decode_body(
    body: bytes,
    media_type: str,
    columns: Sequence[str] | None,
    *,
    weight: str | None = None,
    max_bytes: int,
    max_columns: int,
) -> Body:
    """The rows of a body, in the order of `columns` if they are known. `media_type` is a Content-Type header.

    The body may decode to `max_bytes`, and to a quarter as many values. It must hold a usable row.
    """
    kind, parameters = _parse_media_type(media_type)
    decoder = _Decoder(columns, weight, Allowance(max_bytes), max_columns)
    if len(body) > max_bytes:
        raise LimitError(f"The body is larger than {max_bytes:,} bytes. Send less at once.")
    if not body:
        raise InputError("The body is empty.")
    if kind in (JSON, NDJSON):
        return decoder.json(bytes(body), kind == NDJSON)
    if kind in (CSV, TSV):
        try:
            return decoder.delimited(bytes(body), parameters)
        except InputError as error:
            if not re.search(r" --[a-z]", str(error)):
                raise
            raise type(error)(f"{error} {_FLAGS_IN_A_BODY}") from None
    with reading("the body", "Arrow" if kind == ARROW else "Parquet"):
        table = decoder.arrow(pa.py_buffer(body)) if kind == ARROW else decoder.parquet(pa.py_buffer(body))
    return decoder.typed(table)


@functools.lru_cache(64)
def _parse_media_type(header: str) -> tuple[str, dict[str, str]]:
    kind, *parameters = re.findall(r'(?:[^;"]|"[^"]*")+', header) or [""]
    kind = kind.strip().lower()
    kind = _ALIASES.get(kind, kind)
    if kind not in MEDIA_TYPES:
        raise MediaTypeError(f"Content-Type must be one of {', '.join(MEDIA_TYPES)}, not {kind!r:.80}.")
    pairs = (parameter.partition("=") for parameter in parameters)
    return kind, {name.strip().lower(): value.strip(' "') for name, _, value in pairs}


class _Decoder:
    def __init__(
        self, columns: Sequence[str] | None, weight: str | None, allowance: Allowance, max_columns: int
    ) -> None:
        self.columns, self.weight, self.allowance, self.max_columns = columns, weight, allowance, max_columns

    def json(self, body: bytes, by_line: bool) -> Body:
        # Python objects take many times the room of their text, so count them first.
        if len(body) > 2 * self.allowance.max_values:
            self.allowance.check_values(body.count(b",") + body.count(b"\n") * by_line)
        names, rows, weights = decode_json(body, by_line, self.columns, self.weight, self._check_shape)
        batch = validate(rows, weights, columns=names or self.columns)
        if not len(batch):
            self._refuse_unusable(~np.isfinite(rows), names or self.columns)
        return Body(names, batch)

    def delimited(self, body: bytes, parameters: dict[str, str]) -> Body:
        options: dict[str, object] = {name: parameters.get(name) for name in CSV_PARAMETERS}
        options["header"] = {"present": True, "absent": False}.get(parameters.get("header", ""))
        read = ReadSettings.parse(options | {"encoding": parameters.get("charset")})
        text = Text(_NAME, lambda: io.BytesIO(body), read.encoding, read.skip_footer or 0)
        dialect = sniff(text, read, self._most_fields)
        if dialect is None:
            raise InputError("The body is empty.")
        self.allowance.check_values(line_count(body) * len(dialect.names))
        schema, hints, batches = parse_delimited(text, dialect, read, lambda batch: batch)
        table = pa.Table.from_batches([conform(batch, schema, _NAME) for batch in batches], schema)
        if dialect.has_header:
            names = self._numeric_names(table, hints) if self.columns is None else self.columns
            return Body(tuple(names), self._batch(table, names, hints))
        # Without names there is no telling which columns are meant, so all of them must be numbers.
        names = schema.names
        if dialect.trailing_delimiter and pa.types.is_null(schema.types[-1]):
            names = names if len(names) == len(self.columns or ()) else names[:-1]
        self._check_unnamed(len(names))
        return Body(None, self._batch(table, names, hints))

    def arrow(self, body: pa.Buffer) -> pa.Table:
        if body[:6].to_pybytes() == b"ARROW1":  # A file wraps a stream.
            body = body[8:]
        check_arrow_stream(body, self.allowance)
        reader = pa.ipc.open_stream(body, options=pa.ipc.IpcReadOptions(use_threads=False))
        self._check_fields(reader.schema)
        table = reader.read_all()
        table.validate(full=True)
        return table

    def parquet(self, body: pa.Buffer) -> pa.Table:
        file = pa.BufferReader(body)
        most = max(len(body), 1000)
        parquet = pq.ParquetFile(
            file, thrift_string_size_limit=most, thrift_container_size_limit=min(most, 100_000)
        )
        schema = parquet.schema_arrow
        self._check_fields(schema)
        # Text is not read: one long dictionary entry could be repeated a million times.
        numeric = [
            field.name
            for field in schema
            if is_number(field.type) or is_vector(field.type) or field.type == pa.bool_()
        ]
        wanted = set(numeric)
        leaves = [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in wanted]
        check_parquet(file, parquet.metadata, leaves, self.allowance)
        for field in schema:
            if isinstance(field.type, pa.FixedSizeListType):  # A null takes as much room as a whole list.
                self._check_shape(parquet.metadata.num_rows, field.type.list_size)
        table = parquet.reader.read_all(leaves, use_threads=False)
        table.validate(full=True)
        if not numeric:
            raise InputError(f"The rows have no numeric column: they have {schema.names[:20]!r:.300}.")
        for field in schema:
            if field.name not in wanted:
                stand_in = pa.string() if is_text(field.type) else pa.binary()
                table = table.append_column(field.name, pa.nulls(len(table), stand_in))
        return table.replace_schema_metadata(schema.metadata)

    def typed(self, table: pa.Table) -> Body:
        """Rows from a format with types, in which text is never a number."""
        schema = table.schema
        if not len(table):
            raise InputError("The body has no rows.")
        if schema.names == [UNNAMED_ROWS] and is_vector(schema.field(0).type):
            width = self._list_width(table, UNNAMED_ROWS)
            self._check_unnamed(width)
            names = self.columns or [f"x{i}" for i in range(width)]
            return Body(None, self._usable(table, Selection((Feature(UNNAMED_ROWS, width),), tuple(names))))
        names = self._numeric_names(table, pandas_hints(schema)) if self.columns is None else self.columns
        selection = Selection.named(schema, names, self.weight)
        for field in map(schema.field, selection.read):
            if is_text(field.type):
                raise InputError(f"Column {field.name!r} holds text, not numbers.")
        return Body(tuple(names), self._usable(table, selection))

    @property
    def _most_fields(self) -> int:
        """Columns that are passed over cost little, but not nothing."""
        return 2 * self.max_columns + 100

    def _check_fields(self, schema: pa.Schema) -> None:
        if len(schema) > self._most_fields:
            self._check_shape(0, len(schema))
        refuse_repeated(schema.names, _NAME)

    def _check_shape(self, rows: int, width: int) -> None:
        if width > self.max_columns:
            raise LimitError(f"The rows have {width:,} columns, and the limit is {self.max_columns:,}.")
        self.allowance.check_values(rows * width)

    def _check_unnamed(self, width: int) -> None:
        self._check_shape(0, width)
        if self.weight:
            raise InputError(f"The rows have no names, so no column {self.weight!r} for their weights.")
        if self.columns is not None and width != len(self.columns):
            raise InputError(f"Row 0 has {width} values, but there are {len(self.columns)} columns.")

    def _list_width(self, table: pa.Table, name: str) -> int:
        lengths = list_lengths(plain_array(table[name]))
        if not lengths.any():
            raise InputError(f"The body has no usable row: column {name!r} holds only empty lists.")
        width = int(lengths[(lengths > 0).argmax()])
        self._check_shape(len(table), width)
        return width

    def _numeric_names(self, table: pa.Table, hints: dict[str, Hint]) -> list[str]:
        """The names of all the numbers in a row. A column with a stray word is among them, to be refused."""
        if not len(table):
            raise InputError("The body has no rows.")
        weight = self.weight and ColumnNames(table.column_names).find(self.weight)
        names: list[str] = []
        for field, column in zip(table.schema, table.columns, strict=True):
            hint = hints.get(field.name)
            # pandas writes its index without a name, and a trailing delimiter makes an empty column.
            is_index = field.name == "Unnamed: 0" and not pa.types.is_floating(field.type)
            is_filler = field.name.startswith("Unnamed: ") and pa.types.is_null(field.type)
            if field.name == weight or (hint and hint.effect == "leave out") or is_index or is_filler:
                continue
            if is_vector(field.type):
                names += Feature(field.name, self._list_width(table, field.name)).names
                self._check_shape(0, len(names))
            elif (
                is_number(field.type)
                or pa.types.is_null(field.type)
                or hint
                or DECIMAL_KEY in (field.metadata or {})
            ):
                names.append(field.name)
            elif (
                pa.types.is_string(field.type) and (hint := judge_text(plain_array(column))).effect == "warn"
            ):
                raise InputError(
                    f"Column {field.name!r} holds {hint.text}. Send numbers, or declare the columns."
                )
        if not names:
            raise InputError(f"The rows have no numeric column: they have {table.column_names[:20]!r:.300}.")
        return names

    def _batch(self, table: pa.Table, names: Sequence[str], hints: dict[str, Hint]) -> Batch:
        """Rows from text. A word among the numbers is refused by `Selection`, which names its row."""
        if not len(table):
            raise InputError("The body has no rows.")
        selection = Selection.named(table.schema, names, self.weight)
        batch = self._usable(table, selection)
        check_hints(hints, selection.read)
        return batch

    def _usable(self, table: pa.Table, selection: Selection) -> Batch:
        self._check_shape(len(table), len(selection.names))
        batch = selection.to_batch(table)
        if not len(batch):
            self._refuse_unusable(~np.isfinite(selection.to_rows(table)), selection.names)
        return batch

    def _refuse_unusable(self, missing: Mask, names: Sequence[str] | None) -> NoReturn:
        if not missing.any():
            raise InputError(f"The body has no usable row: the weight {self.weight!r} has no value in any.")
        place = int(missing.sum(axis=0).argmax())
        rows = "any row" if missing[:, place].all() else f"row {missing[:, place].argmax()}"
        raise InputError(
            f"The body has no usable row: column {names[place] if names else place!r} has no value in {rows}."
            + (" To do without it, declare the columns." if self.columns is None else "")
        )
