"""The columns that are measured, and their conversion to a `Batch`."""

import difflib
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.arrays import Floats, Indices
from birchstream.batch import Batch, validate
from birchstream.errors import InputError
from birchstream.tables import numerals
from birchstream.tables.buffers import to_numpy, validity
from birchstream.tables.kinds import can_be_numbers, is_text, is_vector, plain_array
from birchstream.tables.matrix import fill_columns, vector_rows
from birchstream.tables.options import Mark

_ELEMENT = re.compile(r"(.*)\[(\d{1,9})\]", re.DOTALL)
# From this many columns, each is so short that Python's time for it outweighs Arrow's slower copy.
_MANY_COLUMNS = 100
_TYPE_ID = operator.attrgetter("id")
_PLAIN_NUMBERS = {
    pa.type_for_alias(name).id for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8")
}


class Feature(NamedTuple):
    """A source column that is measured."""

    column: str
    width: int | None = None
    """The length of its lists; None for a column of single numbers."""

    @property
    def names(self) -> list[str]:
        return [self.column] if self.width is None else [f"{self.column}[{i}]" for i in range(self.width)]


@dataclass(frozen=True)
class Selection:
    features: tuple[Feature, ...]
    names: tuple[str, ...]
    """One for each number in a row."""
    weight: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other column is not measured."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def named(cls, schema: pa.Schema, names: Sequence[str], weight: str | None = None) -> "Selection":
        """The selection that gives the numbers called `names`, in that order."""
        features = features_named(ColumnNames(schema.names), names)
        kinds = dict(zip(schema.names, schema.types, strict=True))
        for column, width in features:
            if (kind := kinds[column]).id in _PLAIN_NUMBERS and not width:
                continue
            require_numbers(column, kind)
            if is_vector(kind) != bool(width):
                wanted, found = ("lists", "single numbers") if width else ("single numbers", "lists")
                raise InputError(f"Column {column!r} must hold {wanted}, not {found}.")
        return cls(tuple(features), tuple(names), weight and weight_column(schema, weight))

    @property
    def read(self) -> list[str]:
        """The source columns that `to_batch` needs."""
        columns = [feature.column for feature in self.features]
        return list(dict.fromkeys([*columns, self.weight] if self.weight else columns))

    @property
    def has_vectors(self) -> bool:
        return any(feature.width is not None for feature in self.features)

    def to_batch(self, records: pa.RecordBatch | pa.Table, first_row: int = 0) -> Batch:
        """Validated rows, not yet embedded. Messages number them from `first_row`."""
        if isinstance(records, pa.Table) and len(batches := records.to_batches()) == 1:
            records = batches[0]
        weights = None
        if self.weight:
            weights = _matrix(records, [Feature(self.weight)], 1, first_row)[:, 0]
        return validate(self.to_rows(records, first_row), weights, columns=self.names, first_row=first_row)

    def to_rows(self, records: pa.RecordBatch | pa.Table, first_row: int = 0) -> Any:
        """Every row, unchecked, with NaN for null."""
        return _matrix(records, self.features, len(self.names), first_row)


class ColumnNames:
    """Finds a column by its name or, if that leaves no doubt, by its name in another case or with padding."""

    def __init__(self, names: Sequence[str]) -> None:
        self._counts = Counter(names)

    def __contains__(self, name: str) -> bool:
        return name in self._counts

    def find(self, name: str) -> str:
        alike = (
            [name] if name in self else [known for known in self._counts if _folded(known) == _folded(name)]
        )
        if len(alike) == 1 and self._counts[alike[0]] == 1:
            return alike[0]
        if alike:
            raise InputError(f"More than one column is named {name!r:.80}.")
        names = [known[:80] for known in self._counts]
        close = difflib.get_close_matches(name[:80], names[:2000], n=1)
        listed = ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")
        raise InputError(
            f"The input has no column {name!r:.80}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + (f"It has {listed}." if names else "It has no columns.")
        )


def features_named(known: ColumnNames, names: Sequence[str]) -> list[Feature]:
    """The columns that give the numbers called `names`: "v[0]" and "v[1]" come from the lists in "v"."""
    features: list[Feature] = []
    for name in names:
        element = None if name in known else _ELEMENT.fullmatch(name)
        column = known.find(element[1] if element else name)
        if element and int(element[2]):
            if features[-1:] != [(column, int(element[2]))]:
                raise InputError(f"Column {column!r} holds lists, which are taken whole and in order.")
            features.pop()
        features.append(Feature(column, int(element[2]) + 1 if element else None))
    if len({feature.column for feature in features}) < len(features):
        ((column, _),) = Counter(feature.column for feature in features).most_common(1)
        raise InputError(f"Column {column!r} would have to stand for two columns.")
    return features


def require_numbers(column: str, kind: pa.DataType) -> None:
    if not can_be_numbers(kind):
        raise InputError(f"Column {column!r} holds {kind!s:.80}, not numbers.")


def weight_column(schema: pa.Schema, weight: str) -> str:
    column = ColumnNames(schema.names).find(weight)
    require_numbers(column, schema.field(column).type)
    if is_vector(schema.field(column).type):
        raise InputError(f"The weight column {column!r} must hold single numbers, not lists.")
    return column


def list_lengths(lists: pa.Array) -> Indices:
    """The length of each list; 0 for null."""
    return np.where(validity(lists), to_numpy(pc.list_value_length(lists)), 0).astype(np.int64)


def column_numbers(records: pa.RecordBatch | pa.Table, name: str, first_row: int = 0) -> pa.Array:
    """A column in a numeric type. Text is parsed, and a word in it is refused."""
    column = records.column(name)
    if isinstance(column, pa.DoubleArray):
        return column
    column = plain_array(column)
    if not is_text(column.type):
        return column
    mark: Mark = "," if (records.schema.field(name).metadata or {}).get(numerals.DECIMAL_KEY) == b"," else "."
    text = numerals.cells(column)
    values = numerals.numbers(text, mark)
    if values.null_count > text.null_count:
        row = int((validity(text) & ~validity(values)).argmax())
        raise InputError(
            f"Row {first_row + row}, column {name!r}: {text[row].as_py()!r:.60} is not a number."
        )
    return values


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _matrix(
    records: pa.RecordBatch | pa.Table, features: Sequence[Feature], width: int, first_row: int
) -> Any:
    if len(features) == 1 and features[0].width:
        return _vectors(records, features[0].column, width, first_row)
    if width == len(features) >= _MANY_COLUMNS and isinstance(records, pa.RecordBatch) and len(records):
        chosen = records.select([feature.column for feature in features])
        if _PLAIN_NUMBERS.issuperset(map(_TYPE_ID, chosen.schema.types)):
            return chosen.to_tensor(null_to_nan=True).to_numpy()
    rows: Floats = np.empty((records.num_rows, width))
    places, columns, place = [], [], 0
    for name, length in features:
        if length is None:
            places.append(place)
            columns.append(column_numbers(records, name, first_row))
        else:
            rows[:, place : place + length] = _vectors(records, name, length, first_row)
        place += length or 1
    fill_columns(rows, places, columns)
    return rows


def _vectors(records: pa.RecordBatch | pa.Table, name: str, width: int, first_row: int) -> Any:
    """A list column as rows. A null or empty list is a missing value."""
    lists = plain_array(records.column(name))
    lengths = list_lengths(lists)
    full = lengths == width
    if full.all():
        return vector_rows(lists.flatten(), width)
    if (wrong := ~full & (lengths > 0)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"Row {first_row + row}, column {name!r}: the list has {lengths[row]} numbers, not {width}."
        )
    rows = np.full((len(lists), width), np.nan)
    rows[full] = vector_rows(lists.flatten(), width)
    return rows
