"""The records of jobs, kept in SQLite so that they outlive a restart."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from birchstream.live.errors import StorageError
from birchstream.live.journal import sqlite_errors
from birchstream.result import Result
from birchstream_api.replies import Job

FORMAT_VERSION = 1

_result: msgspec.json.Decoder[Result | None] = msgspec.json.Decoder(Result | None)


class JobStore:
    """Results can be large, so they are stored beside the records and read only when asked for."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "jobs.sqlite"
        self._lock = threading.Lock()
        with self._translated():
            folder.mkdir(exist_ok=True)
            self._database = sqlite3.connect(self._path, check_same_thread=False, isolation_level=None)
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StorageError(f"{self._path} has format {version}, which needs a newer birchstream.")
            self._database.execute("PRAGMA synchronous = EXTRA")
            if version == 0:
                self._database.executescript(
                    "BEGIN; CREATE TABLE jobs (id TEXT PRIMARY KEY, record BLOB NOT NULL, result BLOB);"
                    f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )

    def load(self) -> list[Job]:
        """Every job without its result, oldest first."""
        with self._translated():
            rows = self._database.execute("SELECT record FROM jobs ORDER BY rowid")
            try:
                return [msgspec.json.decode(record, type=Job) for (record,) in rows]
            except msgspec.DecodeError as error:
                raise StorageError(
                    f"{self._path} is damaged ({error}). Move it away to start afresh."
                ) from None

    def result(self, job: Job) -> Result | None:
        with self._translated():
            row = self._database.execute("SELECT result FROM jobs WHERE id = ?", [job.id]).fetchone()
            return _result.decode(row[0]) if row else None

    def save(self, job: Job, result: Result | None = None) -> None:
        with self._translated():
            self._database.execute(
                "INSERT INTO jobs VALUES (?, ?, ?) ON CONFLICT (id) "
                "DO UPDATE SET record = excluded.record, result = excluded.result",
                [job.id, msgspec.json.encode(job), msgspec.json.encode(result)],
            )

    def remove(self, job: Job) -> None:
        with self._translated():
            self._database.execute("DELETE FROM jobs WHERE id = ?", [job.id])

    def close(self) -> None:
        with self._translated():
            self._database.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        with self._lock, sqlite_errors(f"use {self._path}"):
            yield
