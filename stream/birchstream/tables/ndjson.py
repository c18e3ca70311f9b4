"""JSON in files: an object or a list on each line, or one array of them."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from birchstream.errors import InputError, LimitError
from birchstream.tables.buffers import from_numpy, from_strings
from birchstream.tables.delimited import Kept, Parsed
from birchstream.tables.kinds import is_number, is_text, plain_array
from birchstream.tables.numerals import MISSING
from birchstream.tables.schemas import common_type
from birchstream.tables.survey import Strays, stray_hint
from birchstream.tables.text import LONGEST_RECORD, Block, Text, map_blocks

_MOST_KEYS = 100_000


class _Outcome(NamedTuple, Generic[Kept]):
    kept: Kept
    schema: pa.Schema
    numbers: dict[str, int]
    strays: dict[str, Strays]


def parse_json(text: Text, missing: Sequence[str], keep: Callable[[pa.RecordBatch], Kept]) -> Parsed[Kept]:
    """Parse all of some text, handing each batch to `keep`, from any thread and in any order."""
    parser = _Parser(text.name, {*MISSING, *missing}, keep)
    if _is_one_document(next(text.blocks(), Block(b"", 1)).data):
        outcomes = [parser.from_records(_document_records(text))]
    else:
        outcomes = map_blocks(parser.parse, text.blocks())
        types = _common_types(outcomes)
        # A column of numbers in one block and of words in another is judged cell by cell.
        numeric = {name for outcome in outcomes for name, count in outcome.numbers.items() if count}
        parser.mixed = {name for name in numeric if is_text(types[name])}
        if parser.mixed:
            outcomes = map_blocks(parser.parse, text.blocks())
    types, hints = _common_types(outcomes), {}
    for name in types:
        strays = functools.reduce(Strays.then, (outcome.strays.get(name, Strays()) for outcome in outcomes))
        numbers = sum(outcome.numbers.get(name, 0) for outcome in outcomes)
        if 0 < strays.total <= numbers:
            hints[name] = stray_hint(strays, numbers + strays.total, text.name, name)
    return Parsed(pa.schema(types.items()), hints, [outcome.kept for outcome in outcomes])


class _Parser(Generic[Kept]):
    def __init__(self, name: str, missing: set[str], keep: Callable[[pa.RecordBatch], Kept]) -> None:
        self.name, self.missing, self.keep = name, missing, keep
        self.mixed: set[str] = set()

    def parse(self, block: Block) -> _Outcome[Kept]:
        table = _read_with_arrow(block.data)
        if table is None or any(is_text(field.type) and field.name in self.mixed for field in table.schema):
            lines = enumerate(block.data.splitlines(), block.first_line)
            return self.from_records([(n, _load(line, self.name, n)) for n, line in lines if line.strip()])
        columns = dict(zip(table.column_names, map(plain_array, table.columns), strict=True))
        numbers = {name: len(c) - c.null_count for name, c in columns.items() if is_number(c.type)}
        return self._outcome(columns, numbers, {})

    def from_records(self, numbered: list[tuple[int, Any]]) -> _Outcome[Kept]:
        """The slow way, for whatever pyarrow refuses. Each record comes with its line."""
        records = []
        for line, record in numbered:
            if not isinstance(record, dict | list):
                raise InputError(
                    f"{self.name}, line {line:,}: a row must be an object or a list, not {record!r:.60}."
                )
            if (
                isinstance(record, list)
                and isinstance(numbered[0][1], list)
                and len(record) != len(numbered[0][1])
            ):
                raise InputError(
                    f"{self.name}, line {line:,}: found {len(record)} values, not {len(numbered[0][1])}."
                )
            records.append(record if isinstance(record, dict) else {f"x{i}": v for i, v in enumerate(record)})
        names = dict.fromkeys(name for record in records for name in record)
        if len(names) > _MOST_KEYS:
            raise LimitError(f"{self.name} has more than {_MOST_KEYS:,} different keys.")
        columns, numbers, strays = {}, {}, {}
        for name in names:
            values = [record.get(name) for record in records]
            numbers[name] = sum(map(_is_number, values))
            if numbers[name] or name in self.mixed:
                values = [None if isinstance(v, str) and v.strip() in self.missing else v for v in values]
                words = [(n, _as_text(v)) for (n, _), v in zip(numbered, values, strict=True) if _is_word(v)]
                if words:
                    strays[name] = Strays().then(Strays(len(words), tuple(w for _, w in words), words[0][0]))
            columns[name] = _column(values)
        return self._outcome(columns, numbers, strays)

    def _outcome(
        self, columns: dict[str, pa.Array], numbers: dict[str, int], strays: dict[str, Strays]
    ) -> _Outcome[Kept]:
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        return _Outcome(self.keep(batch), batch.schema, numbers, strays)


def _read_with_arrow(data: bytes) -> pa.Table | None:
    # pyarrow recurses without a limit, and crashes on a first value that is no object.
    if not data.lstrip().startswith(b"{") or _nests_deeply(data):
        return None
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), options)
        # It also turns text that looks like a time into a timestamp, and drops the zone.
        if any(pa.types.is_timestamp(field.type) for field in table.schema):
            fields = [f.with_type(pa.string()) if pa.types.is_timestamp(f.type) else f for f in table.schema]
            exact = pyarrow.json.ParseOptions(explicit_schema=pa.schema(fields))
            table = pyarrow.json.read_json(pa.BufferReader(data), options, exact)
    except pa.ArrowException:
        return None
    return table


def _nests_deeply(data: bytes) -> bool:
    letters = np.frombuffer(data, np.uint8) | 0x20  # Square brackets become curly ones.
    brackets = letters[(letters == ord("{")) | (letters == ord("}"))]
    return bool(np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0) > 100)


def _is_one_document(head: bytes) -> bool:
    first_line = re.match(rb"\s*([^\r\n]*)", head)
    line = first_line[1].strip() if first_line else b""
    return bool(re.match(rb'\[\s*([\[{]|$)|\{\s*("points"\s*:\s*\[\s*([\[{]|$)|$)', line))


def _document_records(text: Text) -> list[tuple[int, Any]]:
    data = bytearray()
    for block in text.blocks(cut=len):
        data += block.data
        if len(data) > LONGEST_RECORD:
            raise LimitError(
                f"{text.name} is one JSON document of more than {LONGEST_RECORD >> 20} MiB. "
                "Save it as NDJSON, with one row on each line."
            )
    document = _load(bytes(data), text.name, 1)
    rows = document.get("points") if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise InputError(f'{text.name} must hold a list of rows, or an object with the rows under "points".')
    return list(enumerate(rows, 1))


def _load(data: bytes, name: str, line: int) -> Any:
    try:
        return json.loads(data.decode())
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20].strip()
        cause = f"{error.msg.removesuffix(' at').lower()}, near {near!r}"
        raise InputError(
            f"{name}, line {line + error.lineno - 1:,}: this is not valid JSON: {cause}."
        ) from None
    except (RecursionError, ValueError):
        raise LimitError(
            f"{name}, line {line:,}: the JSON nests too deeply, or has an endless number."
        ) from None


def _common_types(outcomes: Sequence[_Outcome[Kept]]) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for field in (field for outcome in outcomes for field in outcome.schema):
        kind = common_type(types.get(field.name, field.type), field.type)
        if kind is None:
            raise InputError(
                f"Column {field.name!r} holds {types[field.name]} in some rows, but {field.type} in others."
            )
        types[field.name] = kind
    return types


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _is_word(value: Any) -> bool:
    return value is not None and not _is_number(value)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _column(values: list[Any]) -> pa.Array:
    """Python values in the type that pyarrow would infer, or as text if there is none."""
    try:
        column = pa.array(values)
        if len({type(value) is bool for value in values if value is not None}) < 2:
            return column
    except (pa.ArrowException, OverflowError, UnicodeError, RecursionError):
        if not any(map(_is_word, values)):
            return from_numpy(np.array(values, np.float64))
    return from_strings([None if value is None else _as_text(value) for value in values])
