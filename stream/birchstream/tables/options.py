"""Options for reading. This module imports no pyarrow, so that `--help` stays quick."""

from typing import Annotated, Literal

from birchstream.errors import InputError
from birchstream.settings import Doc, Names, Settings, Whole

Format = Literal["parquet", "csv", "arrow", "ndjson", "npy"]
Mark = Literal[".", ","]

WHITESPACE = " "
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "whitespace": WHITESPACE}


class ReadSettings(Settings, frozen=True, kw_only=True):
    """How input is read. Whatever is left out is worked out from each file."""

    format: Annotated[Format | None, Doc("the input's format, whatever its name", "input")] = None
    encoding: Annotated[str | None, Doc("the encoding of text, such as cp1251 or shift_jis", "input")] = None
    delimiter: Annotated[str | None, Doc("one character, or tab, or space for runs of blanks", "input")] = (
        None
    )
    decimal: Annotated[Mark | None, Doc("the decimal mark", "input")] = None
    header: Annotated[bool | None, Doc("whether the table's first line names its columns", "input")] = None
    quotes: Annotated[bool, Doc("take quotes in delimited text to enclose a cell", "input")] = True
    skip_rows: Annotated[Whole | None, Doc("lines above the table and its header", "input")] = None
    skip_footer: Annotated[Whole | None, Doc("lines below the table, such as totals", "input")] = None
    missing: Annotated[Names, Doc("words that mean no value, besides NA, null and the like", "input")] = ()
    temp_dir: Annotated[str | None, Doc("where parsed text is kept between passes", "input")] = None

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (
            len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'
        ):
            raise InputError(f"delimiter must be one ASCII character, tab or space, not {separator!r:.60}.")
        try:
            b"    ".decode(self.encoding or "ascii", "ignore")
        except (LookupError, ValueError):
            raise InputError(f"Unknown encoding {self.encoding!r:.60}.") from None

    @property
    def separator(self) -> str | None:
        """The delimiter as a character."""
        return self.delimiter and _NAMED_DELIMITERS.get(self.delimiter, self.delimiter)
