"""JSON and NDJSON messages as rows of floats. They are strict: "1.5", true and NaN are not numbers."""

import codecs
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import msgspec
import numpy as np

from birchstream.arrays import Floats
from birchstream.errors import InputError, LimitError
from birchstream.tables.numerals import looks_numeric
from birchstream.tables.selection import ColumnNames, Feature, features_named

Row = list[float | None] | dict[str, Any]

_SHAPE = 'The body must be a list of rows, such as [[1, 2]] or [{"x": 1, "y": 2}], or {"points": that list}'
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+")|(-?Infinity|NaN)')
_LIST_OF_ROWS = re.compile(rb"\s*\[\s*[\[{]")
_PACKED_FLOAT = 9


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    points: list[Row]


_document = msgspec.json.Decoder(list[Row] | _Envelope)
_line = msgspec.json.Decoder(Row)
_packer = msgspec.msgpack.Encoder()


class Rows(NamedTuple):
    names: tuple[str, ...] | None
    values: Floats
    weights: Floats | None = None


def decode_json(
    body: bytes,
    by_line: bool,
    columns: Sequence[str] | None,
    weight: str | None,
    check_shape: Callable[[int, int], None],
) -> Rows:
    """`check_shape(rows, columns)` is called before a table is built."""
    body = body.removeprefix(codecs.BOM_UTF8)
    by_line = by_line and not _LIST_OF_ROWS.match(body)
    try:
        rows = _line.decode_lines(body) if by_line else _document.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        _explain(body, by_line, columns, error)
    rows = rows.points if isinstance(rows, _Envelope) else rows
    if not rows:
        raise InputError("The body has no rows.")
    if len(set(map(type, rows))) > 1:
        row = next(i for i, found in enumerate(rows) if type(found) is not type(rows[0]))
        raise InputError(f"Row {row} differs in form from row 0: rows must be all lists or all objects.")
    if isinstance(rows[0], dict):
        return _from_objects(rows, columns, weight, check_shape)
    if weight:
        raise InputError(f"The rows have no column {weight!r} for their weights: send objects, not lists.")
    width = len(rows[0]) if columns is None else len(columns)
    check_shape(len(rows), width)
    return Rows(None, _matrix(rows, width))


def _matrix(rows: list[Any], width: int) -> Floats:
    """Lists of floats and Nones as an array."""
    if set(map(len, rows)) != {width}:
        row = next(i for i, found in enumerate(rows) if len(found) != width)
        raise InputError(f"Row {row} has {len(rows[row])} values, but there are {width} columns.")
    if len(rows) * width > 200:
        # MessagePack gives each float a fixed place, and is written far faster than numpy reads a list.
        packed = _packer.encode(rows)
        outer, inner = _list_header_size(len(rows)), _list_header_size(width)
        stride = inner + _PACKED_FLOAT * width
        if len(packed) == outer + stride * len(rows):
            floats = np.ndarray((len(rows), width), ">f8", packed, outer + inner + 1, (stride, _PACKED_FLOAT))
            return floats.astype(np.float64, order="C")
    return np.array(rows, np.float64)


def _list_header_size(length: int) -> int:
    return 1 if length < 16 else 3 if length < 1 << 16 else 5


def _from_objects(
    objects: list[Any],
    columns: Sequence[str] | None,
    weight: str | None,
    check_shape: Callable[[int, int], None],
) -> Rows:
    uniform = all(row.keys() == objects[0].keys() for row in objects)
    keys = list(objects[0] if uniform else dict.fromkeys(key for row in objects for key in row))
    known = ColumnNames(keys)
    weight = weight and known.find(weight)
    features = _numeric_features(objects, keys, weight) if columns is None else features_named(known, columns)
    names = tuple(columns or (name for feature in features for name in feature.names))
    check_shape(len(objects), len(names))
    wanted = [*features, Feature(weight)] if weight else features
    if not uniform:
        _refuse_misspelt(objects, {feature.column for feature in wanted})
    if any(feature.width for feature in wanted):
        rows = [_flattened(row, index, wanted) for index, row in enumerate(objects)]
    else:
        read = [feature.column for feature in wanted]
        rows = [list(map(row.get, read)) for row in objects]
    try:
        values = _matrix(msgspec.convert(rows, list[list[float | None]]), len(rows[0]))
    except (msgspec.ValidationError, OverflowError):
        advice = " Send numbers, or declare the columns." if columns is None else ""
        _refuse_values(rows, [*names, weight or ""], advice)
        raise
    return Rows(names, values[:, :-1], values[:, -1]) if weight else Rows(names, values)


def _numeric_features(objects: list[dict[str, Any]], keys: list[str], weight: str | None) -> list[Feature]:
    """Every key that holds a number in some row, or holds nothing that says otherwise."""
    widths: dict[str, int | None] = {}
    worded = set()
    for row in objects:
        for key, value in row.items():
            if key in widths or value is None or value == []:
                continue
            if _may_be_number(value):
                widths[key] = None
            elif isinstance(value, list) and any(map(_may_be_number, value)):
                widths[key] = len(value)
            else:
                worded.add(key)
    features = [
        Feature(key, widths.get(key))
        for key in keys
        if key != weight and (key in widths or key not in worded)
    ]
    if not features:
        raise InputError(f"The rows have no numeric column: they have {keys[:20]!r:.300}.")
    return features


def _may_be_number(value: Any) -> bool:
    """A number in quotes counts, so that it is refused, not passed over. A code such as "007" does not."""
    if isinstance(value, str):
        return looks_numeric(value) and not re.match(r"\+|0\d", value)
    return type(value) in (int, float)


def _refuse_misspelt(objects: list[dict[str, Any]], wanted: set[str]) -> None:
    """A missing key is a null, unless the row has a number under a key that no complete row has."""
    usual = wanted.union(*(row for row in objects if row.keys() >= wanted))
    for index, row in enumerate(objects):
        if not row.keys() >= wanted:
            strange = [key for key, value in row.items() if key not in usual and _may_be_number(value)]
            if strange:
                lacking = min(wanted - row.keys())
                raise InputError(f"Row {index} has no column {lacking!r:.80}, but has {strange[0]!r:.80}.")


def _flattened(row: dict[str, Any], index: int, features: list[Feature]) -> list[Any]:
    values = []
    for column, width in features:
        value = row.get(column)
        if width is None:
            values.append(value)
        elif value is None or value == []:
            values += [None] * width
        elif isinstance(value, list) and len(value) == width:
            values += value
        else:
            raise InputError(
                f"Row {index}, column {column!r}: {_shown(value)} is not a list of {width} numbers."
            )
    return values


def _refuse_values(rows: list[Any], names: Sequence[str] | None, advice: str = "") -> None:
    """Name the first value in a list that is neither a float nor null."""
    for index, row in enumerate(rows):
        if not isinstance(row, list | dict):
            raise InputError(f"Row {index} is {_shown(row)}. {_SHAPE}.")
        cells = row.items() if isinstance(row, dict) else enumerate(row)
        for key, value in cells:
            number = type(value) in (int, float)
            if number and not abs(value) < 1e308:
                cause = "is too large"
            elif isinstance(value, str) and value.startswith("\0"):
                value, cause = msgspec.Raw(value[1:]), "is not JSON; send null for a missing value"
            elif not number and value is not None and isinstance(row, list):
                cause = "is not a number"
            else:
                continue
            column = names[key] if isinstance(key, int) and names and key < len(names) else key
            raise InputError(f"Row {index}, column {column!r:.80}: {_shown(value)} {cause}.{advice}")


def _explain(body: bytes, by_line: bool, columns: Sequence[str] | None, error: Exception) -> NoReturn:
    """Decode again, loosely, to find the row and column at fault."""
    if not body.strip():
        raise InputError("The body is empty.")
    loose = msgspec.json.Decoder(float_hook=float)
    if b"NaN" in body or b"Infinity" in body:
        body = _NOT_FINITE.sub(lambda match: match[1] or b'"\\u0000%b"' % match[2], body)
    rows: Any = []
    for text in filter(bytes.strip, body.splitlines()) if by_line else [body]:
        try:
            rows.append(loose.decode(text))
        except RecursionError:
            raise LimitError("The JSON nests too deeply.") from None
        except (msgspec.DecodeError, UnicodeError) as malformed:
            raise InputError(_malformed(text, malformed, len(rows) if by_line else None)) from None
    if not by_line:
        rows = rows[0].get("points") if isinstance(rows[0], dict) else rows[0]
    if isinstance(rows, list):
        _refuse_values(rows, columns)
    raise InputError(f"{'Each line must hold one row' if by_line else _SHAPE}: {error!s:.200}.")


def _malformed(text: bytes, error: Exception, row: int | None) -> str:
    cause = (
        "it is not UTF-8"
        if isinstance(error, UnicodeError)
        else str(error).removeprefix("JSON is malformed: ")
    )
    byte = re.search(r"\(byte (\d+)\)", cause)
    position = int(byte[1]) if byte else len(text)
    near = text[max(position - 20, 0) : position + 20].decode(errors="replace").strip()
    if row is None and re.match(rb'\s*(\{\s*"points"\s*:\s*)?\[\s*[\[{]', text):
        opener = re.search(rb"\[\s*([\[{])", text)
        row = len(
            re.findall(rb"\]\s*,\s*\[" if opener and opener[1] == b"[" else rb"\}\s*,\s*\{", text[:position])
        )
    return (
        f"The body is not valid JSON{'' if row is None else f' at row {row}'}, near {near!r}: {cause:.200}."
    )


def _shown(value: Any) -> str:
    text = msgspec.json.encode(value).decode() if not isinstance(value, float) else f"{value:g}"
    return text if len(text) <= 60 else text[:60] + "…"
