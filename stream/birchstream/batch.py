"""Validated rows. Every door makes its rows into a `Batch` here, so they all refuse the same things."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from birchstream.arrays import Floats, Mask, frozen, unsigned
from birchstream.errors import InputError
from birchstream.jit import tight_kernel
from birchstream.threads import map_ranges

# Past this, a squared distance overflows.
LARGEST_VALUE = 1e150
LARGEST_WEIGHT = 1e30
# For this few, as in a post of one row, numpy finds that all is well sooner than a kernel starts.
_FEW_VALUES = 4096

Value = TypeVar("Value", bound=np.generic)


@dataclass(frozen=True)
class Batch:
    """Finite float64 rows, with weights that are finite and not negative."""

    rows: Floats
    weights: Floats | None = None
    kept: Mask | None = None
    """Which of the offered rows are in `rows`; None if all are."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def skipped(self) -> int:
        return 0 if self.kept is None else len(self.kept) - len(self.rows)

    def keeping(self, wanted: Mask) -> "Batch":
        """This batch without some of its rows, which then count as skipped."""
        if wanted.all():
            return self
        weights = None if self.weights is None else frozen(self.weights[wanted])
        return Batch(
            frozen(np.compress(wanted, self.rows, axis=0)), weights, self.per_offered_row(wanted, False)
        )

    def per_offered_row(self, values: NDArray[Value], fill: float) -> NDArray[Value]:
        """Spread one value for each kept row over the offered rows."""
        if self.kept is None:
            return values
        spread = np.full(len(self.kept), fill, values.dtype)
        spread[self.kept] = values
        return spread


def validate(
    rows: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    width: int | None = None,
    columns: Sequence[str] | None = None,
    skip_missing: bool = True,
    first_row: int = 0,
) -> Batch:
    """Check rows and weights, copying only if their type or layout requires it.

    A row with NaN or infinity is skipped, or refused if `skip_missing` is off. Messages number rows from
    `first_row`, and name columns by `columns`.
    """
    values = _numbers(rows, "Rows")
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"Rows must form a table with at least one column, but their shape is {values.shape}."
        )
    width = len(columns) if columns is not None else width
    if width is not None and values.shape[1] != width:
        raise InputError(f"Rows must have {width} columns, not {values.shape[1]}.")
    if weights is None and 0 < values.size <= _FEW_VALUES and np.abs(values).max() <= LARGEST_VALUE:
        return Batch(values)
    batch = Batch(values, None if weights is None else _weights(weights, len(values), first_row))
    complete = np.ones(len(values), np.bool_)

    def check(start: int, stop: int) -> int:
        found = _mark_incomplete(values[start:stop], complete[start:stop], skip_missing)
        return found if found < 0 else found + start * values.shape[1]

    for position in map_ranges(check, len(values), 4 * values.shape[1]):
        if position >= 0:
            row, column = divmod(position, values.shape[1])
            place = f"Row {first_row + row}, column {columns[column] if columns else column!r}"
            value = values[row, column]
            if np.isfinite(value):
                raise InputError(
                    f"{place}: {value:g} is too large. Values must lie within ±{LARGEST_VALUE:g}."
                )
            raise InputError(f"{place} is {value}. Rows must not contain NaN or infinity.")
    if batch.weights is not None:
        weighed = np.isfinite(batch.weights)
        if not skip_missing and not weighed.all():
            raise InputError(f"The weight of row {first_row + weighed.argmin()} is NaN or infinity.")
        complete &= weighed
    return batch.keeping(complete)


def _numbers(values: ArrayLike, what: str) -> Floats:
    try:
        array = np.asarray(unmasked(values))
        if array.dtype.kind not in "biufO":
            raise TypeError(f"found {array.dtype.name}")
        if array.ndim == 2 and array.size > _FEW_VALUES and not is_ready(array):
            return _converted(array)
        return frozen(array)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be real numbers: {error}") from None


def unmasked(values: ArrayLike) -> ArrayLike:
    """NaN for what a masked array hides. Converting it would bring out whatever lies under the mask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, values.data)
    return values


def is_ready(array: np.ndarray) -> bool:
    """Whether `validate` takes an array without a copy."""
    return array.dtype == np.float64 and array.flags.c_contiguous


def _converted(array: np.ndarray) -> Floats:
    values = np.empty(array.shape)

    def convert(start: int, stop: int) -> None:
        values[start:stop] = array[start:stop]

    map_ranges(convert, len(array), 8 * array.shape[1])
    return frozen(values)


def _weights(weights: ArrayLike, count: int, first_row: int) -> Floats:
    values = _numbers(weights, "Weights")
    if values.shape != (count,):
        raise InputError(
            f"There must be one weight for each of the {count} rows, but their shape is {values.shape}."
        )
    wrong = np.isfinite(values) & ((values < 0) | (values > LARGEST_WEIGHT))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"The weight of row {first_row + row} is {values[row]:g}. Weights must be from 0 to {LARGEST_WEIGHT:g}."
        )
    return values


@tight_kernel
def _mark_incomplete(rows: Floats, complete: Mask, skip_missing: bool) -> int:
    """Clear `complete` for rows with NaN or infinity. Returns the flat position of a value to refuse, or -1."""
    values = rows.flat
    for start in range(0, rows.size, 256):
        stop = min(start + 256, rows.size)
        ordinary = 0
        for position in range(unsigned(start), unsigned(stop)):
            ordinary += int(abs(values[position]) <= LARGEST_VALUE)
        if ordinary == stop - start:
            continue
        for position in range(start, stop):
            if not abs(values[position]) <= LARGEST_VALUE:
                if np.isfinite(values[position]) or not skip_missing:
                    return position
                complete[position // rows.shape[1]] = False
    return -1
