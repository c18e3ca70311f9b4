"""One schema for tables whose columns differ in order, width or type."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.errors import InputError
from birchstream.tables import numerals
from birchstream.tables.buffers import from_strings
from birchstream.tables.kinds import (
    is_number,
    is_text,
    is_vector,
    ordinary_array,
    ordinary_type,
    plain_array,
    plain_type,
)
from birchstream.tables.locations import shown
from birchstream.tables.stored import Hint, StoredTable


def unify(
    tables: Sequence[StoredTable], keys: Sequence[dict[str, str | None]]
) -> tuple[pa.Schema, dict[str, Hint]]:
    """A schema that holds every table and its partition keys, and what is known of its columns."""
    fields: dict[str, pa.Field] = {}
    hints: dict[str, Hint] = {}
    origins: dict[str, str] = {}
    distinct = [t for i, t in enumerate(tables) if not i or not t.schema.equals(tables[i - 1].schema, True)]
    for table in distinct:
        for new in (field.with_type(ordinary_type(field.type)) for field in table.schema):
            old = fields.get(new.name)
            fields[new.name] = (
                new if old is None else _common_field(old, new, origins[new.name], table.location)
            )
            if old is not None and is_number(old.type) != is_number(new.type):
                wordy = table.location if is_text(new.type) else origins[new.name]
                if is_text(fields[new.name].type) and not fields[new.name].metadata:
                    hints.setdefault(new.name, Hint("warn", f"numbers, but text in {shown(wordy)}"))
            if old is None or pa.types.is_null(old.type):
                origins[new.name] = table.location
    for table in distinct:
        for name in fields.keys() - table.schema.names:
            fields[name] = fields[name].with_nullable(True)
            effect = Hint("warn" if is_number(fields[name].type) else "leave out", "")
            hints[name] = effect._replace(text=f"not in {shown(table.location)}")
    for table in reversed(tables):
        hints |= {name: hint for name, hint in table.hints.items() if _outranks(hint, hints.get(name))}
    for name in dict.fromkeys(name for partition in keys for name in partition if name not in fields):
        values = from_strings([partition.get(name) for partition in keys])
        whole = not numerals.has_codes(values) and numerals.cast_or_none(values, pa.int64()) is not None
        fields[name] = pa.field(name, pa.int64() if whole else pa.string())
        hints[name] = Hint("leave out", "a partition key")
    return pa.schema(fields.values(), tables[0].schema.metadata if len(distinct) == 1 else None), hints


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type that holds the values of both, if there is one."""
    if one == other:
        return one
    one, other = plain_type(one), plain_type(other)
    try:
        schemas = [pa.schema([("", one)]), pa.schema([("", other)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        if is_number(one) and is_number(other):
            return pa.float64()
        if is_vector(one) and is_vector(other):
            return pa.list_(common_type(one.value_type, other.value_type))
        return None if pa.types.is_nested(one) or pa.types.is_nested(other) else pa.string()


def conform(batch: pa.RecordBatch, schema: pa.Schema, location: str) -> pa.RecordBatch:
    """A batch with exactly the columns of `schema`. Those that it lacks are null."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = []
    for field in schema:
        column = columns.get(field.name)
        if column is None or pa.types.is_null(column.type):
            column = pa.nulls(len(batch), field.type)
        elif column.type != field.type:
            column = ordinary_array(column)
            column = column if column.type == field.type else _cast(plain_array(column), field, location)
        arrays.append(column)
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _cast(column: pa.Array, field: pa.Field, location: str) -> pa.Array:
    try:
        # A safe cast refuses an integer that a float would round.
        cast = column.cast(field.type, safe=not pa.types.is_floating(field.type))
    except pa.ArrowException as error:
        raise InputError(
            f"Column {field.name!r} of {shown(location)} does not fit {field.type}, "
            f"its type in the rest of the input: {error}"
        ) from None
    if is_number(column.type) and (field.metadata or {}).get(numerals.DECIMAL_KEY) == b",":
        return pc.replace_substring(cast, ".", ",")
    return cast


def _common_field(old: pa.Field, new: pa.Field, origin: str, location: str) -> pa.Field:
    kind = common_type(old.type, new.type)
    marks = [(field.metadata or {}).get(numerals.DECIMAL_KEY) for field in (old, new) if is_text(field.type)]
    if kind is None:
        raise InputError(
            f"Column {old.name!r} holds {old.type} in {shown(origin)}, but {new.type} in {shown(location)}."
        )
    if set(marks) == {b".", b","}:
        raise InputError(
            f"Column {old.name!r} has other decimal marks in {shown(location)} than in {shown(origin)}."
        )
    metadata = {numerals.DECIMAL_KEY: marks[0]} if marks and all(marks) else None
    return pa.field(old.name, kind, old.nullable or new.nullable, metadata)


def _outranks(hint: Hint, other: Hint | None) -> bool:
    order = ["leave out", "codes", "warn", "refuse"]
    return other is None or order.index(hint.effect) >= order.index(other.effect)
