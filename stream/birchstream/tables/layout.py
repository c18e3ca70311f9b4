"""Splitting delimited text into records and cells."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchstream.errors import InputError
from birchstream.jit import tight_kernel
from birchstream.tables.numerals import MISSING, looks_numeric
from birchstream.tables.options import WHITESPACE
from birchstream.tables.text import Block, last_line_end, line_count

COMMENT_MARKS = ("#", "```")
_QUOTE, _SPACE, _TAB, _LF, _CR = b'" \t\n\r'


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(self.cells)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(COMMENT_MARKS) and self.cells[0] not in MISSING

    @property
    def has_letters(self) -> bool:
        return any(letter.isalpha() and letter not in "eE" for cell in self.cells for letter in cell)

    @property
    def numbers(self) -> int:
        return sum(map(looks_numeric, self.cells))


@dataclass(frozen=True)
class Layout:
    """How text splits into cells."""

    delimiter: str
    padded: bool = False
    """Whether blanks follow each delimiter, as in `1, "a"`."""
    quotes: bool = True
    """Whether a quote can enclose a cell, or is a letter like any other."""

    def has_quotes(self, data: bytes) -> bool:
        return self.quotes and b'"' in data

    def cut(self, data: bytes) -> int:
        """Where the last whole record ends: at a line end outside quotes."""
        end = last_line_end(data)
        return self._scan(data[:end])[0] if self.has_quotes(data) else end

    def tidy(self, block: Block, name: str) -> Block:
        """A block without the blanks before its cells. Refuses a quote that is never closed."""
        rewrite = self.padded or self.delimiter == WHITESPACE
        if not rewrite and not self.has_quotes(block.data):
            return block
        _, tidied, left_open = self._scan(block.data, rewrite)
        if left_open >= 0:
            line = block.first_line + line_count(block.data[:left_open])
            raise InputError(
                f"{name}, line {line:,}: a quote is opened and never closed. "
                "If quotes are part of the text, use --no-quotes."
            )
        return block._replace(data=tidied.tobytes()) if rewrite else block

    def records(self, block: Block) -> Iterator[Record]:
        """A block's records, trimmed. This is slow: it is for the first lines, and for messages."""
        lines = io.TextIOWrapper(io.BytesIO(block.data), "utf-8", "replace", newline="")
        spaced = self.delimiter == WHITESPACE
        reader = csv.reader(
            (line.replace("\t", " ").strip() for line in lines) if spaced else lines,
            delimiter=self.delimiter,
            skipinitialspace=self.padded or spaced,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
        )
        line = block.first_line
        try:
            for cells in reader:
                last_line = block.first_line + reader.line_num - 1
                yield Record(line, last_line, [cell.strip() for cell in cells])
                line = last_line + 1
        except csv.Error:  # A cell past the csv module's limit.
            return

    def _scan(self, data: bytes, rewrite: bool = False) -> tuple[int, NDArray[np.uint8], int]:
        tidied = np.empty(len(data) * rewrite, np.uint8)
        letters = np.frombuffer(data, np.uint8)
        end, size, left_open = _scan(letters, ord(self.delimiter), self.padded, self.quotes, tidied)
        return end, tidied[:size], left_open


@tight_kernel
def _scan(
    data: NDArray[np.uint8], delimiter: int, padded: bool, quotes: bool, tidied: NDArray[np.uint8]
) -> tuple[int, int, int]:
    """Follow quotes as pyarrow does, and fill `tidied`, unless it is empty, with the text less its padding.

    Returns where the last whole record ends, the size of the tidied text, and where the first record with
    an open quote starts, or -1. A quote counts as open if it runs over lines and ends in the middle of a cell.
    """
    spaced = delimiter == _SPACE
    end = size = 0
    left_open = -1
    quoted = just_closed = gap = many_lines = False
    cell_start = line_start = True
    for position in range(len(data)):
        letter = data[position]
        if quoted:
            quoted = letter != _QUOTE
            just_closed = not quoted
            many_lines |= letter in (_LF, _CR)
        elif letter in (_LF, _CR):
            end = position + 1
            cell_start = line_start = True
            gap = just_closed = many_lines = False
        elif letter in (_SPACE, _TAB) and (spaced or (padded and cell_start)):
            gap = spaced and not line_start
            cell_start = True
            continue
        else:
            if gap and len(tidied):
                tidied[size] = _SPACE
                size += 1
            quoted = quotes and letter == _QUOTE and (cell_start or just_closed)
            many_lines &= not cell_start
            if just_closed and many_lines and not quoted and left_open < 0 and letter != delimiter:
                left_open = end
            cell_start = letter == delimiter
            gap = just_closed = line_start = False
        if len(tidied):
            tidied[size] = letter
            size += 1
    return end, size, end if quoted and left_open < 0 else left_open
