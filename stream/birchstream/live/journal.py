"""What refreshes have found, in SQLite: the clusters' ids, their events, and their history."""

import errno
import os
import sqlite3
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from birchstream.errors import BirchstreamError
from birchstream.live import disk, frames
from birchstream.live.errors import StorageError, storage_errors
from birchstream.live.records import Event, EventPage, History, HistoryPoint

JOURNAL, NEXT_ID = "tracking.sqlite", "next-id"
MAX_EVENTS = 10_000
MAX_HISTORY_POINTS = 600

_HISTORY_BYTES = 2 * 2**20
_COUNTER = struct.Struct("<Q")
_SCHEMA = f"""
BEGIN;
PRAGMA user_version = {frames.FORMAT_VERSION};
CREATE TABLE roster (frame BLOB, dropped_version INTEGER NOT NULL);
INSERT INTO roster VALUES (NULL, 0);
CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, version INTEGER NOT NULL, frame BLOB NOT NULL);
CREATE TABLE history (version INTEGER PRIMARY KEY, frame BLOB NOT NULL);
COMMIT;
"""


class Journal:
    """Any thread may use it. The database is open only during a call."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder.absolute(), name
        self._lock = threading.Lock()
        self._refusal: Callable[[], BirchstreamError] | None = None

    def close(self, refusal: Callable[[], BirchstreamError]) -> None:
        """From now on raise this, since the folder may become another stream's, or another process's."""
        with self._lock:
            self._refusal = refusal

    def create(self) -> None:
        with self._connection("create", mode="rwc") as database:
            database.executescript(_SCHEMA)
        disk.write(self._folder / NEXT_ID, frames.encode([_COUNTER.pack(0)]))

    def read(self) -> tuple[list[memoryview] | None, int]:
        """The roster's parts, if there is one yet, and the version of the newest event."""
        with self._connection("read") as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version != frames.FORMAT_VERSION:
                raise StorageError(f"it has format version {version}, not {frames.FORMAT_VERSION}")
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise StorageError(verdict)
            stored, newest = database.execute(
                "SELECT frame, (SELECT coalesce(max(version), 0) FROM events) FROM roster"
            ).fetchone()
            return None if stored is None else frames.decode(stored)[0], newest

    def read_next_id(self) -> int:
        parts, _ = frames.decode((self._folder / NEXT_ID).read_bytes())
        return int(_COUNTER.unpack(parts[0])[0])

    def reserve_ids(self, next_id: int) -> None:
        """Mark the ids below this as used. The file is overwritten in place, which works on a full disk."""
        with self._files("record the cluster ids of"):
            disk.write(self._folder / NEXT_ID, frames.encode([_COUNTER.pack(next_id)]), os.O_WRONLY)

    def record(self, roster: Sequence[frames.Part], events: Sequence[Event], point: HistoryPoint) -> None:
        """Store one refresh, whole or not at all, and drop what is too old."""
        stored_point = _frame(point)
        points = min(max(_HISTORY_BYTES // len(stored_point), 2), MAX_HISTORY_POINTS)
        with self._connection("record the clusters of") as database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("UPDATE roster SET frame = ?", [b"".join(frames.encode(roster))])
            database.execute("INSERT OR REPLACE INTO history VALUES (?, ?)", [point.version, stored_point])
            database.execute(
                "DELETE FROM history WHERE version <= "
                "(SELECT version FROM history ORDER BY version DESC LIMIT 1 OFFSET ?)",
                [points],
            )
            if events:
                rows = [(event.version, _frame(event)) for event in events]
                database.executemany("INSERT INTO events (version, frame) VALUES (?, ?)", rows)
                too_old = "SELECT version FROM events ORDER BY number DESC LIMIT 1 OFFSET ?"
                if dropped := database.execute(too_old, [MAX_EVENTS]).fetchone():
                    database.execute("DELETE FROM events WHERE version <= ?", dropped)
                    database.execute("UPDATE roster SET dropped_version = ?", dropped)
            database.execute("COMMIT")

    def events(self, after: int, limit: int) -> EventPage:
        """A page may pass `limit`, since it never parts the events of one version."""
        after, limit = min(max(after, 0), 2**62), min(max(limit, 1), MAX_EVENTS)
        with self._connection("read the events of") as database:
            dropped, newest, last = database.execute(
                "WITH page AS (SELECT version FROM events WHERE version > ? ORDER BY number LIMIT ?) "
                "SELECT dropped_version, (SELECT coalesce(max(version), 0) FROM events), "
                "(SELECT max(version) FROM page) FROM roster",
                [after, limit],
            ).fetchone()
            last = last or max(after, dropped)
            rows = database.execute(
                "SELECT frame FROM events WHERE version > ? AND version <= ? ORDER BY number", [after, last]
            )
            events = [msgspec.msgpack.decode(frames.decode(row)[0][0], type=Event) for (row,) in rows]
        return EventPage(events, last, more=newest > last, missed=dropped > after)

    def history(self, after: int) -> History:
        with self._connection("read the history of") as database:
            rows = database.execute(
                "SELECT frame FROM history WHERE version > ? ORDER BY version", [min(max(after, 0), 2**62)]
            )
            return History(
                [msgspec.msgpack.decode(frames.decode(row)[0][0], type=HistoryPoint) for (row,) in rows]
            )

    @contextmanager
    def _files(self, action: str) -> Iterator[None]:
        with self._lock, sqlite_errors(f"{action} stream {self._name!r}"):
            if self._refusal:
                raise self._refusal()
            yield

    @contextmanager
    def _connection(self, action: str, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        address = f"{(self._folder / JOURNAL).as_uri()}?mode={mode}"
        with (
            self._files(action),
            closing(sqlite3.connect(address, uri=True, isolation_level=None)) as database,
        ):
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = OFF")
            yield database


@contextmanager
def sqlite_errors(action: str) -> Iterator[None]:
    """Like `storage_errors`, for SQLite's errors too."""
    with storage_errors(action):
        try:
            yield
        except (sqlite3.Error, frames.FrameError) as error:
            is_full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise OSError(errno.ENOSPC if is_full else errno.EIO, str(error)) from error


def _frame(record: Event | HistoryPoint) -> bytes:
    return b"".join(frames.encode([msgspec.msgpack.encode(record)]))
