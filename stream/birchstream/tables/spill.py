"""Parsed text, kept in a temporary file of Arrow batches so that later passes need not parse it again."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from birchstream.errors import BirchstreamError
from birchstream.tables.locations import mapped, shown
from birchstream.tables.stored import Hint, StoredTable, count_values


class Spilled(NamedTuple):
    """Where a batch lies, as a whole Arrow stream, since batches may differ in their types."""

    offset: int
    size: int
    rows: int
    values_per_row: int


@dataclass(kw_only=True)
class SpilledTable(StoredTable):
    path: str
    batches: list[Spilled]

    def read(self, chunks: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self.batches[chunks.start : chunks.stop]:
            if not Path(self.path).exists():
                raise BirchstreamError(
                    f"The parsed copy of {shown(self.location)} is not at {self.path}. "
                    "Workers on other machines need a --temp-dir that they share."
                )
            yield pa.ipc.open_stream(mapped(self.path, batch.offset, batch.size)).read_next_batch()


class Spill:
    """Temporary files in one private folder, which is made when first needed and removed with `cleanup`."""

    def __init__(self, parent: str | None, cleanup: ExitStack) -> None:
        self._parent, self._cleanup = parent, cleanup
        self._lock = threading.Lock()
        self._folder: str | None = None
        self._batches: IO[bytes] | None = None

    def copy(self, stream: IO[bytes]) -> str:
        """The path of a copy of a stream that cannot be read twice."""
        with writing_temporary(self._parent):
            file = self._new_file()
        while data := stream.read(1 << 20):
            with writing_temporary(self._parent):
                file.write(data)
                file.flush()
        return file.name

    def keep(self, batch: pa.RecordBatch) -> Spilled:
        """Store a batch. Threads may call this together."""
        data = serialised(batch)
        with self._lock, writing_temporary(self._parent):
            self._batches = self._batches or self._new_file()
            offset = self._batches.tell()
            self._batches.write(data)
            self._batches.flush()
        return Spilled(offset, len(data), len(batch), count_values(batch))

    def table(
        self, location: str, schema: pa.Schema, hints: dict[str, Hint], kept: list[Spilled]
    ) -> SpilledTable:
        kept = [batch for batch in kept if batch.rows]
        return SpilledTable(
            location=location,
            schema=schema,
            hints=hints,
            path=self._batches.name if self._batches else os.devnull,
            batches=kept,
            chunks=[batch.rows for batch in kept],
            values_per_row=max([len(schema), *(batch.values_per_row for batch in kept)]),
            bytes_per_row=sum(batch.size for batch in kept) // max(sum(batch.rows for batch in kept), 1),
        )

    def _new_file(self) -> IO[bytes]:
        if self._folder is None:
            folder = tempfile.TemporaryDirectory(
                prefix="birchstream-", dir=self._parent, ignore_cleanup_errors=True
            )
            self._folder = str(Path(self._cleanup.enter_context(folder)).absolute())
        file = tempfile.NamedTemporaryFile(dir=self._folder, delete=False)  # noqa: SIM115
        self._cleanup.callback(_close, file)
        return file


def serialised(batch: pa.RecordBatch) -> pa.Buffer:
    """A batch as a whole Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


@contextmanager
def writing_temporary(folder: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BirchstreamError(
            f"Cannot keep a temporary copy of the input in {folder or tempfile.gettempdir()}: "
            f"{error.strerror}. Name another folder with --temp-dir."
        ) from None


def _close(file: IO[bytes]) -> None:
    # On a full disk, closing tries the failed write again.
    with suppress(OSError):
        file.close()
