"""Arrow columns to row-major float64, in one copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from birchstream.arrays import Floats, Indices
from birchstream.jit import tight_kernel
from birchstream.simd import prefetch
from birchstream.tables.buffers import to_numpy, validity

# The rows of a tile stay in the cache while each column is copied into them.
_TILE_ROWS = 32


def as_floats(column: pa.Array) -> pa.Array:
    """Numbers, decimals or booleans as float64."""
    return column if isinstance(column, pa.DoubleArray) else column.cast(pa.float64(), safe=False)


def fill_columns(rows: Floats, places: Sequence[int], columns: Sequence[pa.Array]) -> None:
    """Copy numeric columns into `rows[:, places]`, with NaN for null."""
    if not len(rows) or not columns:
        return
    floats = [as_floats(column) for column in columns]
    addresses = np.array([column.buffers()[1].address + 8 * column.offset for column in floats], np.int64)
    _interleave(addresses, np.array(places, np.uint64), rows)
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
def _interleave(addresses: Indices, places: NDArray[np.uint64], rows: Floats) -> None:
    """Copy four columns at a time, which fills half a cache line at a go. Past the last, the last repeats."""
    last = len(addresses) - 1
    for top in range(0, len(rows), _TILE_ROWS):
        for a in range(0, len(addresses), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            from_a, from_b, from_c, from_d = addresses[a], addresses[b], addresses[c], addresses[d]
            to_a, to_b, to_c, to_d = places[a], places[b], places[c], places[d]
            ahead = (top + _TILE_ROWS) * rows.shape[1] + a * _TILE_ROWS  # A share of the next tile.
            for position in range(ahead, ahead + 4 * _TILE_ROWS, 8):
                prefetch(rows, position)
            for row in range(np.uint64(top), np.uint64(min(top + _TILE_ROWS, len(rows)))):
                rows[row, to_a] = _float_at(from_a, row)
                rows[row, to_b] = _float_at(from_b, row)
                rows[row, to_c] = _float_at(from_c, row)
                rows[row, to_d] = _float_at(from_d, row)
