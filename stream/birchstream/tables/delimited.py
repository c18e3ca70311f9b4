"""CSV, TSV and whitespace-separated text.

The first block gives each column a provisional type, and threads then parse the blocks while they survey
them. Only if a later cell overturns a type in a way that no cast can mend is the text parsed a second time.
"""

import functools
import re
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from birchstream.errors import InputError
from birchstream.jit import tight_kernel
from birchstream.tables.buffers import from_numpy, from_strings, to_numpy, validity
from birchstream.tables.dialect import Dialect
from birchstream.tables.kinds import plain_array
from birchstream.tables.layout import COMMENT_MARKS
from birchstream.tables.numerals import MISSING
from birchstream.tables.options import Mark, ReadSettings
from birchstream.tables.stored import Hint
from birchstream.tables.survey import MARKS, Storage, Survey, Verdict, evident_mark, judge, survey_cells
from birchstream.tables.text import Block, Text, line_count, map_blocks

Kept = TypeVar("Kept")

_ZERO, _QUOTE, _LF, _CR = b'0"\n\r'
_TOTALS = re.compile(rb'(?i)[\s",;|]*(grand |sub)?(totals?|sum|summe|gesamt):?"?[\t ,;|]')


class Parsed(NamedTuple, Generic[Kept]):
    schema: pa.Schema
    hints: dict[str, Hint]
    kept: list[Kept]
    """What `keep` gave for each batch, in order. The batches' types cast to the schema's."""


class _Outcome(NamedTuple, Generic[Kept]):
    kept: Kept
    surveys: dict[str, Survey]
    storage: dict[str, Storage]
    totals_line: int | None
    rows: int


def parse_delimited(
    text: Text,
    dialect: Dialect,
    read: ReadSettings,
    keep: Callable[[pa.RecordBatch], Kept],
    as_text: Callable[[str], bool] | None = None,
) -> Parsed[Kept]:
    """Parse all of some text, handing each batch to `keep`, from any thread and in any order."""
    parser = _Parser(text.name, dialect, read, {name for name in dialect.names if as_text and as_text(name)})
    blocks = functools.partial(text.blocks, dialect.lines_above, dialect.layout.cut)
    first = next(blocks(), None)
    parser.plan([parser.parse(first, lambda batch: None)] if first else [])
    outcomes = map_blocks(lambda block: parser.parse(block, keep), blocks())
    last = next((outcome for outcome in reversed(outcomes) if outcome.rows), None)
    if last and last.totals_line and read.skip_footer is None:
        raise InputError(
            f"{text.name}, line {last.totals_line:,}: the last row looks like totals. "
            "Leave it out with --skip-footer 1, or keep it with --skip-footer 0."
        )
    verdicts = parser.plan(outcomes)
    if not all(verdicts[name].accepts(way) for outcome in outcomes for name, way in outcome.storage.items()):
        outcomes = map_blocks(lambda block: parser.parse(block, keep), blocks())
    return Parsed(
        pa.schema([verdict.field(name) for name, verdict in verdicts.items()]),
        {name: verdict.hint for name, verdict in verdicts.items() if verdict.hint},
        [outcome.kept for outcome in outcomes],
    )


class _Parser:
    def __init__(self, name: str, dialect: Dialect, read: ReadSettings, words: set[str]) -> None:
        self.name, self.dialect, self.read = name, dialect, read
        self.words = words
        """Columns that are known to be text, and need no survey."""
        self.verdicts: dict[str, Verdict] = {}
        self.mark: Mark | None = None
        self.floats: set[str] = set()
        """Columns that pyarrow can read as floats, under `mark`."""
        self.wholes: set[str] = set()

    def plan(self, outcomes: list[_Outcome[Kept]]) -> dict[str, Verdict]:
        """Judge the columns on some blocks, and parse later blocks accordingly."""
        surveys = {
            name: functools.reduce(Survey.then, (outcome.surveys[name] for outcome in outcomes), Survey())
            for name in self.dialect.names
            if name not in self.words
        }
        evident, delimiter = evident_mark(list(surveys.values())), self.dialect.layout.delimiter
        self.verdicts = dict.fromkeys(self.dialect.names, Verdict("text")) | {
            name: judge(survey, self.name, name, delimiter, evident, self.read.decimal)
            for name, survey in surveys.items()
        }
        self.words |= {name for name, verdict in self.verdicts.items() if verdict.wordy}
        self.mark = self.read.decimal or evident
        self.floats = {name for name, verdict in self.verdicts.items() if verdict.storage == self.mark}
        self.wholes = {name for name, verdict in self.verdicts.items() if verdict.storage == "whole"}
        return self.verdicts

    def parse(self, block: Block, keep: Callable[[pa.RecordBatch], Kept]) -> _Outcome[Kept]:
        block = self.dialect.layout.tidy(block, self.name)
        table = self._read_quickly(block)
        table = self._without_fillers(self._read_as_text(block)) if table is None else table
        columns, surveys, storage = [], {}, dict[str, Storage]()
        for index, name in enumerate(self.dialect.names):
            column = plain_array(table.column(index))
            if self.mark and pa.types.is_floating(column.type):
                surveys[name] = Survey.of_floats(len(column) - column.null_count, self.mark)
                storage[name] = self.mark
            elif pa.types.is_integer(column.type):
                surveys[name], storage[name] = Survey(len(column) - column.null_count), "whole"
            elif name not in self.words:
                line_of = functools.partial(self._line_of, block, index)
                surveys[name], ways = survey_cells(column, self.read.missing, line_of)
                planned = self.verdicts.get(name, Verdict("text")).storage
                order: list[Storage] = [planned, "empty", "whole", *MARKS, "text"]
                storage[name] = next(way for way in order if way in ways)
                column = ways[storage[name]]
            columns.append(column)
        batch = pa.RecordBatch.from_arrays(columns, self.dialect.names)
        return _Outcome(keep(batch), surveys, storage, _totals_line(block), len(batch))

    def _read_quickly(self, block: Block) -> pa.Table | None:
        """A block with its numbers converted, or None if it needs a closer look."""
        types = dict.fromkeys(self.floats, pa.float64())
        # pyarrow would read 007 as 7.
        if self.wholes and not _may_hold_codes(
            np.frombuffer(block.data, np.uint8), ord(self.dialect.layout.delimiter)
        ):
            types |= dict.fromkeys(self.wholes, pa.int64())
        if not types:
            return None
        try:
            table = self._read(block, types)
        except pa.ArrowInvalid:
            return None
        blank = np.ones(len(table), np.bool_)
        for name in [*types, *(name for name in self.dialect.names if name not in types)]:
            column = plain_array(table[name])
            blank &= (
                ~validity(column)
                if name in types
                else to_numpy(pc.binary_length(pc.ascii_trim_whitespace(column))) == 0
            )
            if not blank.any():
                return table
        return None

    def _read_as_text(self, block: Block) -> pa.Table:
        try:
            return self._read(block, {})
        except pa.ArrowInvalid as error:
            width = len(self.dialect.names)
            for record in self.dialect.layout.records(block):
                if len(record.cells) != width and not record.is_blank and not record.is_comment:
                    raise InputError(
                        f"{self.name}, line {record.line:,}: found {len(record.cells)} "
                        f"{'cells' if record.cells[1:] else 'cell'}, not {width}: "
                        f"{self.dialect.layout.delimiter.join(record.cells)!r:.80}. "
                        "If the line is no row of the table, see --skip-rows and --skip-footer; "
                        "if it is split wrongly, --delimiter."
                    ) from None
            raise InputError(f"{self.name}, from line {block.first_line:,}: {error!s:.200}") from None

    def _read(self, block: Block, types: dict[str, pa.DataType]) -> pa.Table:
        names, delimiter = self.dialect.names, self.dialect.layout.delimiter
        quoted = self.dialect.layout.has_quotes(block.data)

        def on_wrong_width(row: csv.InvalidRow) -> str:
            harmless = not row.text.strip(delimiter + ' \t"\x1a') or row.text.startswith(COMMENT_MARKS)
            return "skip" if harmless else "error"

        return csv.read_csv(
            pa.BufferReader(block.data or b"\n"),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.data) + 1),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=on_wrong_width,
            ),
            csv.ConvertOptions(
                column_types={name: types.get(name, pa.string()) for name in names},
                null_values=[*MISSING, *self.read.missing],
                decimal_point=self.mark or ".",
                check_utf8=False,
            ),
        )

    def _without_fillers(self, table: pa.Table) -> pa.Table:
        """A table of text without blank rows, or the headers of files that were joined together."""
        blank = np.ones(len(table), np.bool_)
        header = np.full(len(table), self.dialect.has_header)
        for name, column in zip(self.dialect.names, table.columns, strict=True):
            if not (blank | header).any():
                return table
            cells, (nothing, title) = pc.utf8_trim(plain_array(column), " \t\ufeff"), from_strings(["", name])
            blank &= to_numpy(pc.equal(cells, nothing))
            header &= to_numpy(pc.equal(cells, nothing if name.startswith("Unnamed: ") else title))
        return table.filter(from_numpy(~(blank | header)))

    def _line_of(self, block: Block, column: int, word: str) -> int:
        records = self.dialect.layout.records(block)
        return next((r.line for r in records if r.cells[column : column + 1] == [word]), block.first_line)


def _totals_line(block: Block) -> int | None:
    """The number of a block's last line, if that looks like a row of totals."""
    tail = block.data[-(1 << 16) :]
    line = re.split(rb"[\r\n]", tail.rstrip(b' \t\r\n,;|"')[-(1 << 14) :])[-1]
    if not _TOTALS.match(line):
        return None
    return block.first_line + line_count(block.data[: block.data.rfind(line)])


@tight_kernel
def _may_hold_codes(data: NDArray[np.uint8], delimiter: int) -> bool:
    """Whether any cell starts with a zero and then a digit or an x."""
    found = len(data) > 1 and data[0] == _ZERO and data[1] >= _ZERO
    for position in range(np.uint64(2), np.uint64(len(data))):
        before, after = data[position - np.uint64(2)], data[position]
        starts = (before == delimiter) | (before == _LF) | (before == _CR) | (before == _QUOTE)
        found |= starts & (data[position - np.uint64(1)] == _ZERO) & (after >= _ZERO) & (after != delimiter)
    return found
