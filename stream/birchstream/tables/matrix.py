"""Arrow columns to row-major float64, in one copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic

from birchstream.arrays import Floats, Indices
from birchstream.jit import tight_kernel
from birchstream.tables.buffers import to_numpy, validity

# The rows of a tile stay in the first-level cache while each column is copied into them.
_TILE_ROWS = 64


def as_floats(column: pa.Array) -> pa.Array:
    """Numbers, decimals or booleans as float64."""
    return column if pa.types.is_float64(column.type) else column.cast(pa.float64(), safe=False)


def fill_columns(rows: Floats, places: Sequence[int], columns: Sequence[pa.Array]) -> None:
    """Copy numeric columns into `rows[:, places]`, with NaN for null."""
    if not len(rows) or not columns:
        return
    floats = [as_floats(column) for column in columns]
    addresses = np.array([column.buffers()[1].address + 8 * column.offset for column in floats], np.int64)
    _interleave(addresses, np.array(places, np.int64), rows)
    for place, column in zip(places, floats, strict=True):
        if column.null_count:
            rows[np.flatnonzero(~validity(column)), place] = np.nan


def vector_rows(values: pa.Array, width: int) -> Any:
    """The flat values of a list column as rows, with NaN for null. Floats and integers are not copied."""
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        values = as_floats(values)
    flat = to_numpy(values)
    return (np.where(validity(values), flat, np.nan) if values.null_count else flat).reshape(-1, width)


@intrinsic  # type: ignore[untyped-decorator]
def _float_at(typing_context: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], context.get_value_type(types.float64).as_pointer())
        return builder.load(builder.gep(pointer, [values[1]]), align=1)

    return types.float64(types.int64, types.uint64), generate


@tight_kernel
def _interleave(addresses: Indices, places: Indices, rows: Floats) -> None:
    for top in range(0, len(rows), _TILE_ROWS):
        bottom = min(top + _TILE_ROWS, len(rows))
        for column in range(len(addresses)):
            address, place = addresses[column], np.uint64(places[column])
            for row in range(np.uint64(top), np.uint64(bottom)):
                rows[row, place] = _float_at(address, row)
