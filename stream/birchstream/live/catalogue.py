"""`Catalogue`: the streams in one data folder."""

import fcntl
import logging
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from birchstream.batch import Batch
from birchstream.errors import LimitError
from birchstream.live import disk
from birchstream.live.admission import Group, Post
from birchstream.live.body import budget_for
from birchstream.live.errors import (
    ClosedError,
    ConflictError,
    DamagedStreamError,
    FolderInUseError,
    UnknownStreamError,
    storage_errors,
)
from birchstream.live.journal import Journal
from birchstream.live.options import NAME_PATTERN, Limits, StreamSettings, check_name
from birchstream.live.records import Receipt, StreamInfo
from birchstream.live.refresher import Refresher
from birchstream.live.state import State, Tally
from birchstream.live.store import Store
from birchstream.live.stream import Options, Shared, Stream
from birchstream.live.writer import WriterPool
from birchstream.tables.model_file import Model
from birchstream.threads import map_threads

# Folders on their way in or out. No stream's name starts with a dot.
_SCRATCH = ".scratch-"


class Catalogue:
    """Opening it locks the folder and recovers every stream. Any thread may call any method.

    A worker refreshes each changed stream's clusters every `refresh_interval` seconds at most; None turns
    that off. `clock` gives the time of rows and events.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str],
        limits: Limits | None = None,
        *,
        refresh_interval: float | None = 1.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.limits = limits or Limits()
        self._root = Path(data_dir).absolute() / "streams"
        # A damaged stream is held as its error's message.
        self._streams: dict[str, Stream | str] = {}
        self._naming = threading.Lock()
        writers = WriterPool(self.limits, self._streams.__len__)
        self._shared = Shared(self.limits, writers, threading.Semaphore(self.limits.max_queries), clock)
        with storage_errors(f"open the data folder {self._root.parent}"):
            self._root.mkdir(parents=True, exist_ok=True)
            self._lock: int | None = _lock_folder(self._root.parent)
            try:
                self._recover()
            except BaseException:
                os.close(self._lock)
                raise
        self._refresher = Refresher(self._sound_streams, refresh_interval) if refresh_interval else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def queued_bytes(self) -> int:
        return self._shared.writers.queued_bytes

    def find(self, name: str) -> Stream | None:
        stream = self._streams.get(name)
        if isinstance(stream, str):
            raise DamagedStreamError(stream)
        if stream is None:
            check_name(name)
        return stream

    def get(self, name: str) -> Stream:
        if stream := self.find(name):
            return stream
        raise UnknownStreamError(name)

    def infos(self) -> list[StreamInfo]:
        return [
            StreamInfo(name, damage=stream) if isinstance(stream, str) else stream.info()
            for name, stream in sorted(self._streams.copy().items())
        ]

    def put(self, name: str, options: Options) -> tuple[Stream, bool]:
        """Create a stream or change its settings. Also says whether it is new."""
        stream, created = self._find_or_create(name, options)
        if not created:
            stream.configure(options)
        return stream, created

    def append(
        self, name: str, batch: Batch, columns: Sequence[str] | None = None, key: str | None = None
    ) -> Receipt:
        """`Stream.append`, on a new stream if need be. Rows that are refused leave none behind."""
        if not self.find(name):
            Group(State(), self.limits).admit(Post(batch, columns))
        return self._find_or_create(name, {})[0].append(batch, columns, key)

    def merge(self, name: str, model: Model, key: str | None = None) -> Receipt:
        """`Stream.merge`. A new stream takes the model's columns and metric."""
        space = model.clustering.space
        stream, _ = self._find_or_create(name, {"columns": space.columns, "metric": space.metric})
        return stream.merge(model, key)

    def delete(self, name: str) -> None:
        check_name(name)
        with self._naming:
            self._check_open()
            stream = self._streams.get(name)
            if stream is None:
                raise UnknownStreamError(name)
            if isinstance(stream, Stream):
                stream.close(deleting=True).result()
            scratch = self._scratch_folder()
            with storage_errors(f"delete stream {name!r}"):
                try:
                    if (self._root / name).exists():
                        (self._root / name).rename(scratch)
                except OSError:
                    self._open(name)
                    raise
                del self._streams[name]
                disk.sync_path(self._root)
        shutil.rmtree(scratch, ignore_errors=True)

    def close(self) -> None:
        """Store what is queued, checkpoint every stream, and unlock the folder."""
        with self._naming:
            if self._lock is None:
                return
            lock, self._lock = self._lock, None
            try:
                for closing in [stream.close() for stream in self._sound_streams()]:
                    closing.result()
            finally:
                self._shared.writers.threads.shutdown()
                if self._refresher:
                    self._refresher.stop()
                os.close(lock)

    def _recover(self) -> None:
        for folder in (self._root.parent.parent, self._root.parent, self._root):
            if os.access(folder, os.R_OK):
                disk.sync_path(folder)
        for scratch in self._root.glob(f"{_SCRATCH}*"):
            shutil.rmtree(scratch, ignore_errors=True)
        folders = [path.name for path in self._root.iterdir() if path.is_dir()]
        map_threads(self._open, [name for name in folders if re.fullmatch(NAME_PATTERN, name)])

    def _open(self, name: str) -> None:
        try:
            self._streams[name] = Stream(self._root / name, self._shared)
        except DamagedStreamError as error:
            logging.getLogger("birchstream").error("%s", error)
            self._streams[name] = str(error)

    def _find_or_create(self, name: str, options: Options) -> tuple[Stream, bool]:
        if (stream := self.find(name)) and not stream.closed:
            return stream, False
        with self._naming:
            self._check_open()
            if stream := self.find(name):
                return stream, False
            self._create(name, options)
            self._open(name)
            return self.get(name), True

    def _create(self, name: str, options: Options) -> None:
        """The folder is filled under another name, so that a crash leaves a whole stream or none."""
        settings = StreamSettings().updated(options)
        self.limits.check_method(options)
        state = State(Tally(settings, budget_for(settings, self.limits)))
        if len(self._streams) >= self.limits.max_streams:
            raise LimitError(
                f"There are {len(self._streams):,} streams, which is the limit. Delete one first."
            )
        if os.path.lexists(self._root / name):
            raise ConflictError(
                f"The name {name!r} is taken by a file, or by a stream spelt in another case."
            )
        scratch = self._scratch_folder()
        try:
            with storage_errors(f"create stream {name!r}"):
                scratch.mkdir()
                Journal(scratch, name).create()
                Store(scratch, name).create(state.to_parts())
                scratch.rename(self._root / name)
                disk.sync_path(self._root)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _scratch_folder(self) -> Path:
        return self._root / f"{_SCRATCH}{uuid.uuid4().hex}"

    def _sound_streams(self) -> list[Stream]:
        return [stream for stream in self._streams.copy().values() if isinstance(stream, Stream)]

    def _check_open(self) -> None:
        if self._lock is None:
            raise ClosedError


def _lock_folder(folder: Path) -> int:
    """The system releases this lock when the process ends, however it ends."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            raise FolderInUseError(
                f"The data folder {folder} is in use by another server. Stop it, or use another folder."
            ) from None
        raise
    return descriptor
