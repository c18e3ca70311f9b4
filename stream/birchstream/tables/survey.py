"""What a column of delimited text holds, judged on every one of its cells.

Each block is surveyed apart, and the surveys add up. So a decimal or a word counts the same wherever it lies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.tables import numerals
from birchstream.tables.buffers import from_numpy, holds, validity
from birchstream.tables.options import Mark
from birchstream.tables.stored import Hint

MARKS: tuple[Mark, ...] = (".", ",")
# A column is numeric but for strays if its words are of this few kinds, or this rare.
_FEW_WORDS, _RARE_SHARE = 3, 0.05

Storage = Literal["empty", "whole", ".", ",", "text"]
"""How cells are kept: as nulls, integers, floats read with a decimal mark, or as they were typed."""


class Strays(NamedTuple):
    """Cells that are not numbers."""

    total: int = 0
    words: tuple[str, ...] = ()
    """The first few distinct ones."""
    line: int = 0
    """That of the first."""

    def then(self, later: "Strays") -> "Strays":
        words = tuple(dict.fromkeys(self.words + later.words))[: _FEW_WORDS + 1]
        return Strays(self.total + later.total, words, self.line or later.line)


@dataclass(frozen=True)
class Survey:
    filled: int = 0
    whole: bool = True
    plain: frozenset[Mark] = frozenset(MARKS)
    """The marks under which every cell is a bare number, such as -1.5e3."""
    strays: dict[Mark, Strays] = field(default_factory=lambda: dict.fromkeys(MARKS, Strays()))
    marked: Strays = field(default_factory=Strays)
    """Cells that are numbers under both marks, but not the same number, such as 1,234."""
    code: str | None = None
    """A cell that would not survive as a number, such as 007."""

    def then(self, later: "Survey") -> "Survey":
        return Survey(
            self.filled + later.filled,
            self.whole and later.whole,
            self.plain & later.plain,
            {mark: self.strays[mark].then(later.strays[mark]) for mark in MARKS},
            self.marked.then(later.marked),
            self.code or later.code,
        )

    @classmethod
    def of_floats(cls, filled: int, mark: Mark) -> "Survey":
        """The survey of cells that are all floats, under a mark that is beyond doubt."""
        strays = {other: Strays(0 if other == mark else filled) for other in MARKS}
        return cls(filled, not filled, frozenset([mark] if filled else MARKS), strays)

    @property
    def marks(self) -> list[Mark]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark in MARKS if not self.strays[mark].total]


class Verdict(NamedTuple):
    storage: Storage
    mark: Mark | None = None
    """For text that holds numbers, their decimal mark."""
    hint: Hint | None = None
    wordy: bool = False
    """Whether most cells are words."""

    def accepts(self, storage: Storage) -> bool:
        """Whether cells that were kept in some way can be cast to this verdict's type without loss."""
        return storage == self.storage or (self.storage != "text" and storage in ("empty", "whole"))

    def field(self, name: str) -> pa.Field:
        kinds = {"empty": pa.null(), "whole": pa.int64(), "text": pa.string()}
        metadata = {numerals.DECIMAL_KEY: self.mark} if self.mark else None
        return pa.field(name, kinds.get(self.storage, pa.float64()), metadata=metadata)


def survey_cells(
    text: pa.Array, missing: Sequence[str], line_of: Callable[[str], int]
) -> tuple[Survey, dict[Storage, pa.Array]]:
    """The survey of one block of a column, and the cells in each way that they can be kept."""
    kept: dict[Storage, pa.Array] = {"text": text}
    whole = numerals.cast_or_none(text, pa.int64())
    cells = text if whole is not None else numerals.cells(text, missing)
    filled = len(cells) - cells.null_count
    if not filled:
        return Survey(), kept | {"empty": pa.nulls(len(text))}
    whole = whole if whole is not None else numerals.cast_or_none(cells, pa.int64())
    if whole is not None and not numerals.has_codes(cells):
        return Survey(filled), kept | {"whole": whole}

    for mark in MARKS:
        if (floats := numerals.plain_numbers(cells, mark)) is not None:
            kept[mark] = floats
            if any(numerals.shows_mark(cell, mark) for cell in cells.slice(0, 8).drop_null().to_pylist()):
                return Survey.of_floats(filled, mark), kept

    def listed(where: pa.Array) -> Strays:
        found = cells.filter(where)
        words = tuple(pc.unique(found).slice(0, _FEW_WORDS + 1).to_pylist())
        return Strays(len(found), words, line_of(words[0]) if words else 0)

    strays = {
        mark: Strays()
        if mark in kept
        else listed(from_numpy(validity(cells) & ~numerals.is_number(cells, mark)))
        for mark in MARKS
    }
    separated = pc.match_substring_regex(cells, "[.,]")
    both = not any(found.total for found in strays.values())
    code = None
    if not holds(separated).any():
        # Leading zeros, telephone numbers, and more digits than an int64 has.
        codes = cells.filter(pc.match_substring_regex(cells, r"^(-?0[0-9xX]|\+[0-9]{9,}$|-?[0-9]{19,}$)"))
        code = codes[0].as_py() if len(codes) else None
    plain = frozenset(mark for mark in MARKS if mark in kept)
    return Survey(filled, False, plain, strays, listed(separated) if both else Strays(), code), kept


def evident_mark(surveys: Sequence[Survey]) -> Mark | None:
    """A table's decimal mark, if some columns can be read with it alone, and none with the other alone."""
    shown = {survey.marks[0] for survey in surveys if len(survey.marks) == 1}
    return shown.pop() if len(shown) == 1 else None


def judge(
    survey: Survey, file: str, column: str, delimiter: str, evident: Mark | None, given: Mark | None
) -> Verdict:
    if not survey.filled:
        return Verdict("empty")
    if survey.whole:
        return Verdict("whole")
    marks = [mark for mark in survey.marks if given in (None, mark)]
    if survey.code:
        return Verdict("text", hint=Hint("codes", f"codes, such as {survey.code!r:.40}") if marks else None)
    if not marks:
        strays = survey.strays[given] if given else min(survey.strays.values(), key=lambda found: found.total)
        if survey.marks or not strays.words:
            cause = f"its decimal mark is not {given!r}" if given else "it has both decimal points and commas"
            message = f"{file}, column {column!r}: {cause}. Check --decimal, or use --exclude {column!r}."
            return Verdict("text", hint=Hint("refuse", message))
        if 2 * strays.total > survey.filled:
            return Verdict("text", wordy=True)
        return Verdict("text", hint=stray_hint(strays, survey.filled, file, column))
    mark = (
        marks[0] if len(marks) == 1 or not survey.marked.total else evident or _usual_mark(survey, delimiter)
    )
    if mark is None:
        message = (
            f"{file}, line {survey.marked.line:,}, column {column!r}: {survey.marked.words[0]!r} may hold a "
            "decimal mark or a thousands mark. Name the decimal mark with --decimal . or --decimal ,"
        )
        return Verdict("text", hint=Hint("refuse", message))
    return Verdict(mark) if mark in survey.plain else Verdict("text", mark)


def _usual_mark(survey: Survey, delimiter: str) -> Mark | None:
    """The mark of a column whose cells, such as 1.234, all read either way; None if it is a guess."""
    # Thousands marks leave small numbers bare, while a fixed count of decimals does not.
    some_bare = survey.marked.total < survey.filled
    if "." in survey.marked.words[0]:
        return None if delimiter == ";" and some_bare else "."
    if delimiter == ";":
        return ","
    return "." if delimiter == "," and some_bare else None


def stray_hint(strays: Strays, filled: int, file: str, column: str) -> Hint:
    """What to make of a column that holds mostly numbers, but also words."""
    word = f"{strays.words[0]!r:.60}"
    if len(strays.words) > _FEW_WORDS and strays.total > _RARE_SHARE * filled:
        return Hint("warn", f"numbers mixed with text, such as {word} on line {strays.line:,} of {file}")
    return Hint(
        "refuse",
        f"{file}, line {strays.line:,}, column {column!r}: {word} is not a number, "
        f"though most of the column is. If it means no value, use --missing {word}; "
        f"to do without the column, --exclude {column!r}.",
    )
