"""Text as blocks of whole records in UTF-8, which threads can parse side by side."""

import codecs
import logging
import math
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
_STRIP_BYTES = 1 << 18
# What spreadsheets save.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_LINE_END = re.compile(rb"\r\n?|\n")

Outcome = TypeVar("Outcome")
_log = logging.getLogger("birchstream")


class Block(NamedTuple):
    data: bytes
    first_line: int


def line_count(data: bytes) -> int:
    """The line ends in some text."""
    letters = np.frombuffer(data, np.uint8)
    # In strips that stay in the cache: this is several times as fast as `bytes.count`, and releases the GIL.
    strips = (letters[start : start + _STRIP_BYTES] for start in range(0, len(letters), _STRIP_BYTES))
    return sum(int(np.count_nonzero(strip == ord("\n"))) for strip in strips) or data.count(b"\r")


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
        decoder, done = None, 0
        with self.open() as stream:
            for raw in _read_whole_characters(stream):
                done += len(raw)
                self.report(done)
                # Unless an encoding is named, ASCII needs no decoding, and says nothing of what follows.
                if decoder is None and (self.encoding or not raw.isascii()):
                    self.encoding = self.encoding or self._detect(raw)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                try:
                    piece = decoder.decode(raw, not raw).encode() if decoder else raw
                except UnicodeError as error:
                    raise self._undecodable(error, done) from None
                if done == len(raw):
                    piece = piece.removeprefix(codecs.BOM_UTF8)
                if piece or not raw:
                    yield piece

    def _detect(self, raw: bytes) -> str:
        from charset_normalizer import from_bytes

        # A table is no prose, so these options have the library go by the bytes, not by how the text reads.
        match = from_bytes(
            raw,
            steps=1,
            chunk_size=1,
            threshold=math.inf,
            cp_isolation=_ENCODINGS,
            preemptive_behaviour=False,
        ).best()
        if match == "cp1252":
            _log.warning("%s is not UTF-8, and is read as cp1252; --encoding overrides that.", self.name)
        return match.encoding if match else "utf_8"

    def _undecodable(self, error: UnicodeError, done: int) -> InputError:
        left = done - (len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else 0)
        line = 1
        with self.open() as stream:
            while left > 0 and (raw := stream.read(min(left, BLOCK_BYTES))):
                left, line = left - len(raw), line + raw.count(b"\n")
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


def _read_whole_characters(stream: IO[bytes]) -> Iterator[bytes]:
    """A stream in pieces that end on an ASCII byte, if one is near. The last piece is empty."""
    size = HEAD_BYTES
    while piece := stream.read(size):
        for _ in range(256):
            if not piece[-1:].isascii():
                piece += stream.read(4)  # UTF-16 and UTF-32 stay in step.
        yield piece
        size = BLOCK_BYTES
    yield b""


def _without_last_lines(data: bytes, count: int) -> bytes:
    for _ in range(count):
        data = data.rstrip()
        if not data:
            break
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    return data
