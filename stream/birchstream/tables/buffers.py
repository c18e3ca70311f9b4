"""Between Arrow and numpy through raw buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which costs 0.4 s and 50 MB.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchstream.arrays import Mask


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """A view of integers or floats, or a copy of booleans. Nulls hold arbitrary values: see `validity`."""
    kind = array.type
    data = array.buffers()[1] or b""
    if pa.types.is_boolean(kind):
        return _bits(data, array.offset, len(array))
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.frombuffer(data, f"{letter}{kind.byte_width}", len(array), array.offset * kind.byte_width)


def validity(array: pa.Array) -> Mask:
    """True where an array is not null."""
    return to_numpy(array.is_valid()) if array.null_count else np.ones(len(array), np.bool_)


def holds(flags: pa.Array) -> Mask:
    """True where a boolean array is true, and false where it is false or null."""
    held: Mask = to_numpy(flags) & validity(flags)
    return held


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array, null where not `valid`."""
    data = (
        np.packbits(values, bitorder="little") if values.dtype == np.bool_ else np.ascontiguousarray(values)
    )
    buffers = [_bitmap(valid), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = np.array([value is not None for value in values], np.bool_)
    buffers = [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def only_where(array: pa.Array, valid: Mask) -> pa.Array:
    """An array with nulls where not `valid`."""
    return array if valid.all() else array.take(from_numpy(np.arange(len(array)), valid))


def _bits(buffer: Any, offset: int, count: int) -> Mask:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 :]
    return np.unpackbits(packed, count=offset % 8 + count, bitorder="little")[offset % 8 :].view(np.bool_)


def _bitmap(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
