"""A stream's checkpoint and log. No file stays open, so any number of streams costs no descriptors.

The log is a plain file of frames: through SQLite a large post took three times as long and six times the
processor, since it is cut into pages and written twice.
"""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from birchstream.live import disk, frames
from birchstream.live.errors import DamagedStreamError, storage_errors

CHECKPOINT, LOG = "checkpoint", "log"

_SECTOR = 512
# Replaying a record costs about as much as this many bytes of rows.
_RECORD_COST = 8192


class Store:
    """One thread at a time may use it."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.checkpoint_bytes = self.log_bytes = 0
        self._log = folder / LOG
        self._records = 0
        self._has_stray_tail = False

    @property
    def replay_cost(self) -> int:
        return self.log_bytes + _RECORD_COST * self._records

    def create(self, checkpoint: Sequence[frames.Part]) -> None:
        disk.write(self._log, [memoryview(b"")])
        self.replace_checkpoint(checkpoint)

    def read_checkpoint(self) -> list[memoryview]:
        stored = (self.folder / CHECKPOINT).read_bytes()
        parts, self.checkpoint_bytes = frames.decode(stored)
        if self.checkpoint_bytes != len(stored):
            raise frames.FrameError(f"it has stray bytes from byte {self.checkpoint_bytes:,}")
        return parts

    def read_log(self) -> Iterator[list[memoryview]]:
        """The records, without a last one that a crash cut short. Changes nothing on disk."""
        # A killed process may not have synced its last write, and a retry will be told that it is safe.
        disk.sync_path(self._log)
        disk.sync_path(self.folder)
        stored = self._log.read_bytes()
        while self.log_bytes < len(stored):
            try:
                parts, self.log_bytes = frames.decode(stored, self.log_bytes)
            except frames.FrameError as error:
                if not isinstance(error, frames.ShortFrameError) and not _is_torn(stored, self.log_bytes):
                    raise
                logging.getLogger("birchstream").warning(
                    "Stream %r: passing over an unfinished write at the end of its log.", self.name
                )
                self._has_stray_tail = True
                return
            self._records += 1
            yield parts

    def append(self, record: Sequence[frames.Part]) -> None:
        """On failure the log is as it was before."""
        with storage_errors(f"write to stream {self.name!r}"):
            if self._has_stray_tail:
                self._cut_log()
            try:
                self.log_bytes += disk.write(self._log, frames.encode(record), os.O_APPEND)
            except OSError:
                # After a failed sync nobody knows what reached the disk, so the record is taken back.
                self._cut_log_if_possible()
                raise
        self._records += 1

    def replace_checkpoint(self, checkpoint: Sequence[frames.Part]) -> None:
        """Store a state that includes all of the log, and empty the log."""
        draft = self.folder / f"{CHECKPOINT}.new"
        with storage_errors(f"write the checkpoint of stream {self.name!r}"):
            try:
                size = disk.write(draft, frames.encode(checkpoint))
                draft.replace(self.folder / CHECKPOINT)
            except OSError:
                draft.unlink(missing_ok=True)
                raise
        try:
            disk.sync_path(self.folder)
        except OSError as error:
            raise DamagedStreamError(
                f"Stream {self.name!r} is stopped: the disk did not confirm its checkpoint "
                f"({error.strerror}). Restart the service to recover it."
            ) from error
        self.checkpoint_bytes, self.log_bytes, self._records = size, 0, 0
        self._cut_log_if_possible()

    def _cut_log_if_possible(self) -> None:
        """If it is not, no record is appended until it has been."""
        self._has_stray_tail = True
        with contextlib.suppress(OSError):
            self._cut_log()

    def _cut_log(self) -> None:
        with disk.opened(self._log, os.O_WRONLY) as descriptor:
            os.ftruncate(descriptor, self.log_bytes)
            disk.sync(descriptor)
        self._has_stray_tail = False


def _is_torn(log: bytes, start: int) -> bool:
    """Whether a bad record is what a power cut leaves: the last one, with a sector that was never written."""
    later = start
    while (later := log.find(frames.MAGIC, later + 1)) >= 0:
        with contextlib.suppress(frames.FrameError):
            frames.decode(log, later)
            return False
    edges = range(start - start % _SECTOR, len(log), _SECTOR)
    # A few zeros at the very end are more likely a value.
    pieces = (log[max(edge, start) : edge + _SECTOR] for edge in edges if len(log) - edge > 8)
    return any(not piece.strip(b"\0") for piece in pieces)
