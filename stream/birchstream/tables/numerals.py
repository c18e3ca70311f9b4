"""Numbers as people write them: 1.5, 1,5, 1,234.5, (12), −3, $4 and 5%."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.arrays import Mask
from birchstream.tables.buffers import from_numpy, from_strings, holds, only_where, to_numpy, validity
from birchstream.tables.options import Mark

MISSING = (
    *("", "NA", "N/A", "n/a", "na", "n.a.", "<NA>", "NaN", "nan", "-nan", "NAN", "NULL", "null", "Null"),
    *("None", "none", "\\N", "-", "--", "–", "—", "?", "."),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
# Field metadata that marks a text column as holding numbers, and gives their decimal mark.
DECIMAL_KEY = b"birchstream.decimal"

_BLANKS = " \u00a0\u202f"
_MINUS = "-\u2212–"


def cells(text: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """Text without padding, and with nulls for the words that mean no value."""
    try:
        trimmed = pc.utf8_trim_whitespace(text.cast(pa.string()))
    except pa.ArrowInvalid:  # Parquet writers do not all check that text is UTF-8.
        trimmed = from_strings(
            [(cell or b"").decode(errors="replace") for cell in text.cast(pa.binary()).to_pylist()]
        )
    return only_where(trimmed, ~to_numpy(pc.is_in(trimmed, value_set=_words(tuple(missing)))))


def plain_numbers(text: pa.Array, mark: Mark) -> pa.Array | None:
    """The values of cells such as -1.5e3, or None if any cell is something else."""
    if mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    return cast_or_none(text, pa.float64())


def numbers(text: pa.Array, mark: Mark) -> pa.Array:
    """The values of cells, which may have thousands marks, a currency or a % sign. Words become null."""
    if (plain := plain_numbers(text, mark)) is not None:
        return plain
    text = only_where(text, is_number(text, mark))
    negative = holds(pc.match_substring_regex(text, f"^[^0-9]*[{_MINUS}(]|[{_MINUS}]$"))
    bare = pc.replace_substring_regex(text, f"^[^0-9iI{mark}]+|[^0-9fFyY]+$|[{_grouping(mark)}]", "")
    values = pc.replace_substring(bare, ",", ".").cast(pa.float64())
    return pc.if_else(from_numpy(negative), pc.negate(values), values)


def is_number(text: pa.Array, mark: Mark) -> Mask:
    return holds(pc.match_substring_regex(text, _pattern(mark)))


def looks_numeric(cell: str) -> bool:
    """Whether one cell is a number, under either decimal mark."""
    return _either_pattern().match(cell.strip()) is not None


def shows_mark(cell: str, mark: Mark) -> bool:
    """Whether a bare number proves the decimal mark, as 1.25 does and 1.250 does not."""
    return mark in cell and not re.fullmatch(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}([eE].*)?", cell)


def has_codes(text: pa.Array) -> bool:
    """Whether any cell has a leading zero, as 007 has, which a number would lose."""
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    starts = edges[:-1][(np.diff(edges) > 1) & validity(text)]
    letters = np.frombuffer(data or b"", np.uint8)
    after_zero = letters[starts[letters[starts] == ord("0")] + 1]
    return not np.isin(after_zero, list(b".,eE% ")).all()


def cast_or_none(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        # A cast builds an error for every bad cell, so try a few first.
        text.slice(0, 64).cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _grouping(mark: Mark) -> str:
    """The signs that may stand between thousands. A number uses only one of them."""
    return f"{',' if mark == '.' else '.'}'\u2019{_BLANKS}"


@functools.cache
def _pattern(mark: Mark) -> str:
    # Thousands come in threes, or in twos before the last three, as in India.
    threes = "|".join(f"(?:[{sign}][0-9]{{3}})+" for sign in _grouping(mark))
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{threes})"
    whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})" if mark == "." else ")"
    size = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    currency = f"(?:[$€£¥₹][{_BLANKS}]*)?"
    amount = f"{currency}{size}(?:[{_BLANKS}]?[%$€£¥₹])?"
    signed = (
        f"(?:[{_MINUS}+]?{amount}|{currency}[{_MINUS}]{size}|{amount}[{_MINUS}]|{currency}[(]{amount}[)])"
    )
    return f"^(?:{signed}|[-+]?(?:inf|Inf|INF|infinity|Infinity))$"


@functools.cache
def _either_pattern() -> re.Pattern[str]:
    return re.compile(f"{_pattern('.')}|{_pattern(',')}")


@functools.lru_cache(8)
def _words(missing: tuple[str, ...]) -> pa.Array:
    return from_strings([*MISSING, *missing])
