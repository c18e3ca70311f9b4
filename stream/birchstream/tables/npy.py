"""numpy's .npy files: a table of numbers, a single column, or records with named fields."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from birchstream.tables.buffers import from_numpy, from_strings
from birchstream.tables.locations import open_file, reading
from birchstream.tables.stored import StoredTable

_CHUNK_BYTES = 4 << 20


@dataclass(kw_only=True)
class NpyTable(StoredTable):
    path: str
    dtype: np.dtype[Any]
    offset: int
    by_column: bool

    @classmethod
    def open(cls, location: str, path: str) -> "NpyTable":
        with reading(location, "a numpy array"), open_file(path) as file:
            first = npy_format.read_magic(file) == (1, 0)
            read_header = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
            try:
                shape, by_column, dtype = read_header(file)
            except (SyntaxError, TokenError):
                raise ValueError("its header is damaged") from None
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never loaded")
            if not 1 <= len(shape) <= (1 if dtype.names else 2):
                raise ValueError(f"its shape is {shape}, not rows by columns")
            if file.size() < file.tell() + math.prod(shape) * dtype.itemsize:
                raise ValueError("it is truncated")
            rows, width = shape[0], math.prod(shape[1:])
            names = dtype.names or [f"x{i}" for i in range(width if rows else 1)]
            kinds = [_column(np.empty(0, dtype[name] if dtype.names else dtype)).type for name in names]
            size = max(1, _CHUNK_BYTES // max(width * dtype.itemsize, 8 * len(names), 1))
            return cls(
                location=location,
                schema=pa.schema(zip(names, kinds, strict=True)),
                chunks=[min(size, rows - start) for start in range(0, rows if width else 0, size)],
                values_per_row=sum(getattr(kind, "list_size", 1) for kind in kinds),
                bytes_per_row=max(width * dtype.itemsize, 8 * len(names)),
                path=path,
                dtype=dtype,
                offset=file.tell(),
                by_column=by_column and len(shape) == 2,
            )

    def read(self, chunks: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        places = [self.schema.get_field_index(name) for name in columns]
        total, width = sum(self.chunks), 1 if self.dtype.names else len(self.schema)
        with reading(self.location, "a numpy array"), open_file(self.path) as file:

            def items(first: int, count: int) -> Any:
                size = self.dtype.itemsize
                return np.frombuffer(
                    file.read_at(count * size, self.offset + first * size), self.dtype, count
                )

            for chunk in chunks:
                start, rows = chunk * self.chunks[0], self.chunks[chunk]
                if self.by_column:
                    arrays = [items(place * total + start, rows) for place in places]
                elif self.dtype.names:
                    records = items(start, rows)
                    arrays = [records[name] for name in columns]
                else:
                    table = items(start * width, rows * width).reshape(rows, width)
                    arrays = list(_transposed(table if len(places) == width else table[:, places]))
                    arrays = [arrays[place] for place in places] if len(places) == width else arrays
                yield pa.RecordBatch.from_arrays([_column(array) for array in arrays], list(columns))


def _transposed(table: Any) -> Any:
    """A contiguous transpose, made in strips that fit the cache."""
    columns = np.empty(table.shape[::-1], table.dtype)
    strip = max(16, (1 << 15) // table.shape[1])
    for start in range(0, len(table), strip):
        columns[:, start : start + strip] = table[start : start + strip].T
    return columns


def _column(values: Any) -> pa.Array:
    if values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(_column(values.ravel()), math.prod(values.shape[1:]))
    if values.dtype.kind in "USMm":
        return from_strings(values.astype(str).tolist())
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {values.dtype.name}, not real numbers")
    native = values.dtype.newbyteorder("=") if values.dtype.itemsize <= 8 else np.float64
    return from_numpy(values.astype(native, copy=False))
