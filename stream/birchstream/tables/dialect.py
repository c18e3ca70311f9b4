"""Finding the table in delimited text: its delimiter, the lines above it, and its header."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from birchstream.errors import InputError, LimitError
from birchstream.tables.layout import Layout, Record
from birchstream.tables.numerals import MISSING, looks_numeric
from birchstream.tables.options import WHITESPACE, ReadSettings
from birchstream.tables.stored import unique_names
from birchstream.tables.text import Block, Text

_SNIFFED_RECORDS, _SNIFFED_BYTES = 60, 1 << 16

_log = logging.getLogger("birchstream")


@dataclass(frozen=True)
class Dialect:
    layout: Layout
    names: list[str]
    has_header: bool
    lines_above: int
    """The lines before the first row, the header's included."""
    trailing_delimiter: bool = False
    """Whether the first rows all end in a delimiter."""


def sniff(text: Text, read: ReadSettings, most_columns: int = 1_000_000) -> Dialect | None:
    """The dialect of some text, from its first lines. None if it is empty."""
    head = next(text.blocks(read.skip_rows or 0), None)
    if head is None or not head.data.strip():
        return None
    delimiter = read.separator
    if stated := re.match(rb'"?sep=([\t -~])"?[,;]*(\r\n?|\n)', head.data):
        head, delimiter = (
            Block(head.data[stated.end() :], head.first_line + 1),
            delimiter or stated[1].decode(),
        )
    layout = _layout(head, delimiter, read.quotes) if delimiter else _best_layout(head, read.quotes)
    records = _first_records(layout, head)
    filled = [record for record in records if not record.is_blank]
    if not filled:
        return None
    if (width := _width(filled)) > most_columns:
        raise LimitError(f"{text.name} has {width:,} columns, and the limit is {most_columns:,}.")
    finder = _HeaderFinder(text.name, layout, records, width, read)
    header = finder.find()
    if header is None:
        names, above = [f"x{i}" for i in range(finder.width)], finder.first_data_line() - 1
    else:
        names, above = [cell or f"Unnamed: {i}" for i, cell in enumerate(header.cells)], header.last_line
    titles = [r for r in filled if r.line < (header.line if header else above + 1) and not r.is_comment]
    if titles:
        _log.info(
            "%s: the table starts at line %d; --skip-rows overrides that.",
            text.name,
            header.line if header else above + 1,
        )
    trailing = not any(record.cells[-1] for record in finder.full)
    return Dialect(layout, unique_names(names), header is not None, above, trailing)


def _layout(head: Block, delimiter: str, quotes: bool) -> Layout:
    if delimiter in " \t":
        return Layout(delimiter, quotes=quotes)
    start, mark = head.data[:_SNIFFED_BYTES], delimiter.encode()
    return Layout(
        delimiter, start.count(mark + b" ") > 0.9 * start.count(mark) or mark + b' "' in start, quotes
    )


def _first_records(layout: Layout, head: Block) -> list[Record]:
    records, cells = [], 0
    for record in islice(layout.records(head), 20 * _SNIFFED_RECORDS):
        records.append(record)
        cells += not record.is_blank and not record.is_comment and max(len(record.cells), 100)
        if cells >= 100 * _SNIFFED_RECORDS and len(records) > 10:
            break
    return records


def _width(records: Sequence[Record]) -> int:
    """The commonest number of cells, among the records that look most like rows."""
    plain = [record for record in records if not record.is_blank and not record.is_comment] or records
    rows = [record for record in plain if any(map(looks_numeric, record.cells))] or plain
    return Counter(len(record.cells) for record in rows).most_common(1)[0][0] if rows else 0


def _best_layout(head: Block, quotes: bool) -> Layout:
    """The delimiter that splits the lines evenly, and into numbers."""
    scored = []
    for rank, delimiter in enumerate("\t;|, "):
        if delimiter.encode() not in head.data and not (delimiter == WHITESPACE and b"\t" in head.data):
            continue
        layout = _layout(head, delimiter, quotes)
        records = [r for r in _first_records(layout, head) if not r.is_blank and not r.is_comment]
        width = _width(records)
        if width < 2:
            continue
        full = [record for record in records if len(record.cells) == width]
        later = records[len(records) // 2 :]
        even = sum(len(record.cells) == width for record in later) >= 0.8 * len(later)
        even &= all(len(record.cells) == width or record.has_letters for record in records[:2])
        counts = [record.numbers for record in full[:12]]
        numbers = max(counts)
        # Commas and blanks also occur inside numbers and text; the other delimiters seldom do.
        if even and numbers and delimiter not in ", ":
            return layout
        scored.append(((numbers > 0, 0 in counts, even, numbers, numbers / width, -rank), layout))
    return max(scored, key=lambda pair: pair[0])[1] if scored else Layout(",", quotes=quotes)


class _HeaderFinder:
    def __init__(
        self, name: str, layout: Layout, records: list[Record], width: int, read: ReadSettings
    ) -> None:
        self.name, self.layout, self.records, self.width, self.read = name, layout, records, width, read
        self.missing = {*MISSING, *read.missing}
        self.filled = [record for record in records if not record.is_blank]
        self.full = [record for record in self.filled if len(record.cells) == width]
        rows = [record.cells for record in self.full if any(map(looks_numeric, record.cells))]
        self.numeric = [i for i in range(width) if self._mostly_numbers([cells[i] for cells in rows[-12:]])]

    def find(self) -> Record | None:
        if self.read.header is False:
            return None
        first_row = next((r for r in self.full if 2 * len(self._numbers(r)) > len(self.numeric)), None)
        above = [r for r in self.records if first_row is None or r.line < first_row.line]
        if self.read.skip_rows is not None:
            above = [r for r in above if not r.is_blank and not r.is_comment][:1] or above
        best, best_score, after_gap = None, 0, False
        for record in above:
            after_gap |= record.is_blank
            if header := self._as_header(record):
                score = len(set(header.cells) - {""})
                if score > best_score or (score == best_score and after_gap):
                    best, best_score, after_gap = header, score, False
            if best and not self.numeric:
                break
        if best:
            self._refuse_units(best)
            return best
        first = next(r for r in self.filled if r.line >= self.first_data_line())
        return (
            first
            if len(first.cells) == self.width and (self.read.header or self._names_numbers(first))
            else None
        )

    def first_data_line(self) -> int:
        """Where a table without names starts. Only comments and plain titles are passed over."""
        for record in self.filled:
            if (record.is_comment and not self._is_row(record)) or self._is_padded_title(record):
                continue
            if (
                len(record.cells) == self.width
                or record.numbers
                or not record.has_letters
                or self.read.skip_rows is not None
            ):
                return record.line
            could_be_one_column = self.layout.delimiter == "," and self.width == 2
            if (
                sum(map(bool, record.cells)) > 1 and self.layout.delimiter != WHITESPACE
            ) or could_be_one_column:
                raise InputError(
                    f"{self.name}, line {record.line:,}: {len(record.cells)} "
                    f"{'names' if record.cells[1:] else 'name'} above rows of {self.width} cells. "
                    f"If the line is a title, use --skip-rows {record.last_line}; "
                    "if the rows are split wrongly, as at decimal commas, use --delimiter."
                )
        return self.filled[-1].line

    def _refuse_units(self, header: Record) -> None:
        below = next((record for record in self.full if record.line > header.last_line), header)
        words = list(dict.fromkeys(self._words(below)))
        if below.cells != header.cells and len(self._words(below)) > 1 and not self._numbers(below):
            column = header.cells[below.cells.index(words[0])]
            raise InputError(
                f"{self.name}, line {below.line:,}, column {column!r}: {words[0]!r:.60} is not a number, and "
                f"nor is the rest of the line. If it gives units, use --missing {','.join(words)!r:.200}."
            )

    def _as_header(self, record: Record) -> Record | None:
        """The record as a line of names, if it can be one."""
        if record.is_blank or self._is_padded_title(record):
            return None
        cells = list(record.cells)
        if record.is_comment and (cells[0] != "#" or len(cells) > self.width):  # As numpy writes headers.
            cells[:1] = [name] if (name := cells[0].lstrip("#` ")) else []
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) == self.width - 1 and not record.is_comment:
            if not any(row.cells[-1] for row in self.full):
                cells.append("")
            elif (
                self.layout.delimiter in " \t"
                and len({row.cells[0] for row in self.full}) == len(self.full) > 1
            ):
                cells.insert(0, "")  # As R writes row names.
        if len(cells) != self.width:
            return None
        header = record._replace(cells=cells)
        return header if not self._numbers(header) and (self._words(header) or not self.numeric) else None

    def _is_row(self, record: Record) -> bool:
        """Whether a line that starts like a comment is a row after all, as in `#ff0000,1,2`."""
        return (
            len(record.cells) == self.width
            and record.cells[0] != "#"
            and bool(self._numbers(record))
            and not self._words(record)
        )

    def _is_padded_title(self, record: Record) -> bool:
        """Whether a line has words in its first cell alone, as a spreadsheet saves a title."""
        return (
            not self.read.header
            and self.read.skip_rows is None
            and len(record.cells) == self.width
            and record.has_letters
            and not any(record.cells[1:])
            and record.cells[0] not in self.missing
            and not record.numbers
            and self.numeric[:1] == [0]
            and len(self.numeric) > 1
        )

    def _names_numbers(self, first: Record) -> bool:
        """Whether a first line that holds numbers is a header, such as `0,1,2` or `area,2019,2020`."""
        numbers, words = self._numbers(first), self._words(first)
        whole = [int(cell) for cell in numbers if cell.isascii() and cell.isdigit() and len(cell) < 10]
        rising = len(whole) == len(numbers) and all(a < b for a, b in pairwise(whole))
        years = rising and bool(whole) and whole[0] >= 1900 and whole[-1] <= 2100
        below = [cell for record in self.full[1:12] for cell in self._numbers(record)]
        # The first column may be an index, whose numbers are whole.
        fractions = sum(not cell.lstrip("-").isdigit() for cell in below) / max(len(below), 1)
        measured = len(below) >= 10 and fractions >= 0.9 * len(numbers) / max(len(self.numeric), 1)
        labelled = any(cell not in self.missing and not looks_numeric(cell) for cell in first.cells)
        steady = len({b - a for a, b in pairwise(whole)}) == 1
        dated = years and (bool(words) or (labelled and steady and whole[1] - whole[0] in (1, 5, 10)))
        if len(words) > len(numbers) or dated or (rising and len(whole) > 1 and measured):
            return True
        counting = len(whole) > 2 and whole == list(range(len(numbers)))
        if words or (len(self.full) > 1 and (counting or (years and steady and len(whole) > 2))):
            raise InputError(
                f"{self.name}, line {first.line:,}: {self.layout.delimiter.join(first.cells)!r:.80} could be "
                "names or a row. Say which with --header or --no-header."
            )
        return False

    def _numbers(self, record: Record) -> list[str]:
        return [record.cells[i] for i in self.numeric if looks_numeric(record.cells[i])]

    def _words(self, record: Record) -> list[str]:
        cells = (record.cells[i] for i in self.numeric)
        return [cell for cell in cells if cell not in self.missing and not looks_numeric(cell)]

    def _mostly_numbers(self, cells: list[str]) -> bool:
        numbers = sum(map(looks_numeric, cells))
        return numbers > 0 and 2 * numbers >= sum(cell not in self.missing for cell in cells)
