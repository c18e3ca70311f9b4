"""Text as blocks of whole records in UTF-8, which threads can parse side by side."""

import codecs
import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, NamedTuple, TypeVar

import numpy as np

from birchstream.errors import InputError, LimitError
from birchstream.threads import map_threads, thread_count

HEAD_BYTES = 1 << 18
BLOCK_BYTES = 1 << 22
LONGEST_RECORD = 1 << 26
_MOST_THREADS = 8
_SPREADSHEET_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_LINE_END = re.compile(rb"\r\n?|\n")

Outcome = TypeVar("Outcome")
_log = logging.getLogger("birchstream")


class Block(NamedTuple):
    data: bytes
    first_line: int


def line_count(data: bytes) -> int:
    """The line ends in some text."""
    letters = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(letters == ord("\n"))) or data.count(b"\r")


def last_line_end(data: bytes) -> int:
    """Where the last whole line ends. A final CR may be half of a CRLF."""
    return (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)


@dataclass
class Text:
    name: str
    """For messages."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    encoding: str | None = None
    skip_footer: int = 0
    report: Callable[[int], None] = field(default=lambda done: None)
    """Hears how many bytes a pass has read."""

    def __post_init__(self) -> None:
        if self.encoding is None:
            with self.open() as stream:
                self.encoding = self._detect(stream.read(HEAD_BYTES))

    def blocks(self, skip_lines: int = 0, cut: Callable[[bytes], int] = last_line_end) -> Iterator[Block]:
        """The text below some lines. `cut` says where the last whole record of some bytes ends."""
        line, rest = 1, b""
        for piece in self._pieces():
            rest += piece
            start = 0
            while line <= skip_lines and (end := _LINE_END.search(rest, start)):
                if piece and end.end() == len(rest):
                    break
                line, start = line + 1, end.end()
            rest = rest[start:]
            stop = 0
            if line > skip_lines:
                # Lines that may yet turn out to be the footer are held back.
                body = _without_last_lines(rest, self.skip_footer)
                stop = cut(body) if piece else len(body)
            if stop:
                block, rest = Block(rest[:stop], line), rest[stop:]
                line += line_count(block.data)
                yield block
            elif len(rest) > LONGEST_RECORD:
                raise LimitError(
                    f"{self.name}, line {line:,}: a record is longer than {LONGEST_RECORD >> 20} MiB. "
                    "Is a quote left open?"
                )

    def _pieces(self) -> Iterator[bytes]:
        """UTF-8 without a byte-order mark. The last piece is empty."""
        decoder = codecs.getincrementaldecoder(self.encoding or "utf-8")()
        is_utf8 = codecs.lookup(self.encoding or "utf-8").name == "utf-8"
        size, done, line = HEAD_BYTES, 0, 1
        with self.open() as stream:
            while True:
                raw = stream.read(size)
                done += len(raw)
                self.report(done)
                try:
                    ready = is_utf8 and raw.isascii() and not decoder.getstate()[0]
                    piece = raw if ready else decoder.decode(raw, not raw).encode()
                except UnicodeError as error:
                    raise self._undecodable(error, line) from None
                if size == HEAD_BYTES:
                    piece = piece.removeprefix(codecs.BOM_UTF8)
                if piece or not raw:
                    yield piece
                if not raw:
                    return
                size, line = BLOCK_BYTES, line + line_count(piece)

    def _detect(self, head: bytes) -> str:
        if head.isascii() and b"\0" not in head[:2]:
            return "utf-8"
        import charset_normalizer

        # The head is cut at a line end, which is also the end of a character in all of these but UTF-16 and 32.
        whole = head if len(head) < HEAD_BYTES or b"\0" in head[:4] else head[: last_line_end(head) or None]
        match = charset_normalizer.from_bytes(
            whole, cp_isolation=_SPREADSHEET_ENCODINGS, threshold=1.0
        ).best()
        encoding = match.encoding if match else "utf-8"
        if not encoding.startswith("utf"):
            _log.warning(
                "%s is not UTF-8, and is read as %s; --encoding overrides that.", self.name, encoding
            )
        return encoding

    def _undecodable(self, error: UnicodeError, line: int) -> InputError:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        return InputError(
            f"{self.name}, line {line:,}: the text is not valid {self.encoding}. "
            "Name its encoding, as in --encoding cp1252."
        )


def map_blocks(function: Callable[[Block], Outcome], blocks: Iterator[Block]) -> list[Outcome]:
    """`[function(block) for block in blocks]` on several threads, each holding one block at a time."""
    outcomes: dict[int, Outcome] = {}
    failures: dict[int, BaseException] = {}
    lock, taken = threading.Lock(), 0

    def work(_: int) -> None:
        nonlocal taken
        index = 0
        try:
            while not failures:
                with lock:
                    index, taken = taken, taken + 1
                    block = next(blocks, None)
                if block is None:
                    return
                outcomes[index] = function(block)
        except BaseException as failure:
            failures[index] = failure

    map_threads(work, range(min(thread_count(), _MOST_THREADS)))
    if failures:
        raise failures[min(failures)]
    return [outcomes[index] for index in range(len(outcomes))]


def _without_last_lines(data: bytes, count: int) -> bytes:
    for _ in range(count):
        data = data.rstrip()
        if not data:
            break
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    return data
