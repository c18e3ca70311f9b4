"""Arrow's many types, sorted into the few kinds that matter here."""

import pyarrow as pa
from pyarrow import types


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type beneath a dictionary, run-end or tensor encoding."""
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return kind.value_type
    return kind.storage_type if isinstance(kind, pa.FixedShapeTensorType) else kind


def ordinary_type(kind: pa.DataType) -> pa.DataType:
    """A type without views or run ends, which few of Arrow's functions take. polars saves its text as views."""
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.large_string() if types.is_string_view(kind) else pa.large_binary()
    if types.is_run_end_encoded(kind):
        return ordinary_type(kind.value_type)
    if types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, ordinary_type(kind.value_type), kind.ordered)
    if types.is_struct(kind):
        return pa.struct([field.with_type(ordinary_type(field.type)) for field in kind])
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        item = kind.value_field.with_type(ordinary_type(kind.value_type))
        return (
            pa.large_list(item)
            if types.is_large_list(kind)
            else pa.list_(item, getattr(kind, "list_size", -1))
        )
    return kind


def ordinary_array(column: pa.Array) -> pa.Array:
    """A column in its `ordinary_type`."""
    column = plain_array(column) if isinstance(column, pa.RunEndEncodedArray) else column
    kind = ordinary_type(column.type)
    return column if kind == column.type else column.cast(kind)


def plain_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one piece, in its `plain_type`."""
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        column = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if isinstance(column, pa.DictionaryArray):
        return column.dictionary_decode()
    if isinstance(column, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return pc.run_end_decode(column)
    return column.storage if isinstance(column, pa.FixedShapeTensorArray) else column


def is_number(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(plain_type(kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_vector(kind: pa.DataType) -> bool:
    """Whether a column holds lists of numbers."""
    return is_list(kind) and is_number(plain_type(kind).value_type)


def is_text(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def can_be_numbers(kind: pa.DataType) -> bool:
    """Whether a column can be measured, if it is asked for by name."""
    return is_number(kind) or is_vector(kind) or is_text(kind) or kind in (pa.bool_(), pa.null())


def in_words(kind: pa.DataType) -> str:
    """What a column that is not numeric holds."""
    kind = plain_type(kind)
    if is_text(kind):
        return "text"
    if types.is_temporal(kind):
        return "dates or times"
    if types.is_nested(kind):
        return "nested values"
    return {pa.bool_(): "true or false", pa.null(): "empty"}.get(kind, "not numbers")
