"""`Stream`: a named CF-tree that never loses a row it has acknowledged. Any thread may call any method."""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from birchstream.batch import Batch
from birchstream.errors import BirchstreamError
from birchstream.live.admission import Post
from birchstream.live.answer import Answer
from birchstream.live.errors import BusyError, ClosedError, StorageError, UnknownStreamError
from birchstream.live.journal import Journal
from birchstream.live.ledger import Ledger
from birchstream.live.options import Limits
from birchstream.live.records import EventPage, History, Prediction, Receipt, StreamInfo
from birchstream.live.state import Snapshot, Tally
from birchstream.live.store import Store
from birchstream.live.tracker import Tracker
from birchstream.live.writer import Writer, WriterPool
from birchstream.methods.table import cluster_summary
from birchstream.result import Result
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.tables.model_file import Model

Options = Mapping[str, Any]

_CACHED_QUESTIONS = 8


class Shared(NamedTuple):
    """What the streams of a catalogue have in common."""

    limits: Limits
    writers: WriterPool
    queries: threading.Semaphore
    clock: Callable[[], float]


@dataclass
class _Question:
    """Callers who ask the same thing at once wait for one another, and share the answer."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    latest: tuple[Answer, float] | None = None
    """With the moment at which its snapshot was taken."""

    def answered(self, tally: Tally, max_age: float) -> Answer | None:
        if self.latest:
            answer, taken = self.latest
            is_recent = time.monotonic() - taken < max_age and answer.tally.settings == tally.settings
            if answer.tally.version >= tally.version or is_recent:
                return answer
        return None


class Stream:
    """From a `Catalogue`. The properties, `info`, `cursor`, `cached` and `append_async` never block."""

    def __init__(self, folder: Path, shared: Shared) -> None:
        self.name = folder.name
        self._shared = shared
        self._ledger = Ledger.recover(Store(folder, self.name), shared.limits, shared.clock)
        self._journal = Journal(folder, self.name)
        self._tracker = Tracker(self._journal, self.name, shared.limits, shared.clock)
        self._writer = Writer(self._ledger, shared.writers)
        self._own = _Question()
        self._others: OrderedDict[MethodSettings, _Question] = OrderedDict()
        self._others_lock = threading.Lock()

    @property
    def version(self) -> int:
        """How many posts, merges and changes of settings there have been."""
        return self._tally.version

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self._tally.settings.features.columns

    @property
    def weight(self) -> str | None:
        return self._tally.settings.features.weight

    @property
    def event_version(self) -> int:
        """That of the newest event."""
        return self._tracker.event_version

    @property
    def closed(self) -> bool:
        return self._writer.refusal is not None

    @property
    def needs_refresh(self) -> bool:
        tally = self._tally
        is_behind = tally.rows > 0 and self._own.answered(tally, 0.0) is None
        return (is_behind or not self._tracker.is_stored) and not (self.closed or self._ledger.damage)

    def info(self) -> StreamInfo:
        tally, store = self._tally, self._ledger.store
        settings = tally.settings.to_dict() | {"max_entries": tally.budget.max_entries}
        del settings["exclude"]
        counts = (tally.rows, tally.skipped_rows, tally.version, store.checkpoint_bytes + store.log_bytes)
        return StreamInfo(self.name, settings, self.columns, *counts, self._ledger.damage)

    def cursor(self, name: str) -> int:
        """The position that was last stored under this name with `append`, or 0."""
        return self._tally.cursors.get(name, 0)

    def append(
        self,
        batch: Batch,
        columns: Sequence[str] | None = None,
        key: str | None = None,
        cursor: tuple[str, int] | None = None,
    ) -> Receipt:
        """Store the rows, all or none, with the key and the cursor. `columns` are the rows' own names."""
        return self._writer.post(Post(batch, columns, key, cursor))

    def append_async(
        self, batch: Batch, columns: Sequence[str] | None = None, key: str | None = None
    ) -> Awaitable[Receipt]:
        """`append` for an event loop. The rows are queued at once, and cancelling does not take them back."""
        return self._writer.post_soon(Post(batch, columns, key))

    def configure(self, options: Options) -> None:
        self._writer.run(lambda: self._ledger.configure(options))

    def merge(self, model: Model, key: str | None = None) -> Receipt:
        tally = Tally(rows=model.rows, skipped_rows=model.skipped_rows)
        other = Snapshot(tally, model.clustering.summary, model.clustering.space)
        return self._writer.run(lambda: self._ledger.merge(other, key), 2 * other.summary.means.nbytes)

    def cached(self, options: Options | None = None, max_age: float = 0.0) -> Result | None:
        """What `clusters` would answer, if that takes no work."""
        answer = self._question(options)[0].answered(self._tally, max_age)
        return answer.result if answer else None

    def clusters(self, options: Options | None = None, max_age: float = 0.0) -> Result:
        return self.answer(options, max_age).result

    def predict(self, batch: Batch, columns: Sequence[str] | None = None, max_age: float = 0.0) -> Prediction:
        return self.answer(None, max_age).predict(batch, None if columns is None else tuple(columns))

    def model(self) -> Model:
        return self.answer().model()

    def answer(self, options: Options | None = None, max_age: float = 0.0) -> Answer:
        """Cluster every row acknowledged so far, or up to `max_age` seconds ago.

        `options` override the stream's method settings. Without any, the clusters keep their ids.
        """
        tally, (question, method) = self._tally, self._question(options)
        if answer := question.answered(tally, max_age):
            return answer
        if not self._shared.queries.acquire(blocking=False):
            raise BusyError("Too many queries are under way. Try again, or give max_age.")
        try:
            with question.lock:
                return question.answered(tally, max_age) or self._work_out(question, method)
        finally:
            self._shared.queries.release()

    def refresh(self) -> None:
        """Bring the stream's own clustering up to date, unless a query is doing so."""
        if self._own.lock.acquire(blocking=False):
            try:
                if not self._own.answered(self._tally, 0.0):
                    self._work_out(self._own, None)
                with contextlib.suppress(StorageError):
                    self._tracker.store()
            finally:
                self._own.lock.release()

    def events(self, after: int = 0, limit: int = 1000) -> EventPage:
        return self._journal.events(after, limit)

    def history(self, after: int = 0) -> History:
        return self._journal.history(after)

    def close(self, *, deleting: bool = False) -> Future[object]:
        """Refuse new work. Once the future is done, queued rows are stored and nothing touches the files."""

        def refusal() -> BirchstreamError:
            return UnknownStreamError(self.name) if deleting else ClosedError()

        def finish() -> None:
            self._journal.close(refusal)
            if not deleting and self._ledger.store.log_bytes:
                self._ledger.try_checkpoint()

        return self._writer.stop(refusal, finish)

    @property
    def _tally(self) -> Tally:
        return self._ledger.state.tally

    def _question(self, options: Options | None) -> tuple[_Question, MethodSettings | None]:
        if self._writer.refusal:
            raise self._writer.refusal()
        own = self._tally.settings.method
        given = {name: value for name, value in (options or {}).items() if value is not None}
        if not given:
            return self._own, None
        method = MethodSettings.parse(own.to_dict() | given)
        if method == own:
            return self._own, None
        self._shared.limits.check_method(given)
        with self._others_lock:
            question = self._others[method] = self._others.pop(method, _Question())
            if len(self._others) > _CACHED_QUESTIONS:
                self._others.popitem(last=False)
        return question, method

    def _work_out(self, question: _Question, method: MethodSettings | None) -> Answer:
        taken, tally = time.monotonic(), self._tally
        snapshot = self._ledger.snapshot()
        previous = question.latest[0].clustering if question.latest else None
        if snapshot is None or not len(snapshot.summary):
            answer = Answer.empty(tally, method or tally.settings.method)
        elif method is None:
            answer = self._tracker.refresh(snapshot, previous)
        else:
            space = snapshot.space
            if method.method == "dbscan" and snapshot.tally.settings.features.scale == "auto":
                space = Space.unscaled(space.columns, space.metric)  # eps is in the data's units.
            clustering = cluster_summary(snapshot.summary, space, method, previous)
            self._shared.limits.check_found(clustering.k)
            answer = Answer.of(snapshot.tally, clustering)
        question.latest = answer, taken
        return answer
