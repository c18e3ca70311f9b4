"""A stream's state, kept in step with its files: each change is stored first, and applied second."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from birchstream.arrays import frozen
from birchstream.batch import Batch
from birchstream.errors import BirchstreamError, InputError
from birchstream.live.errors import DamagedStreamError, DiskFullError, StorageError
from birchstream.live.keys import KeyUse, digest_of, fingerprint_of
from birchstream.live.options import Limits
from birchstream.live.records import Receipt
from birchstream.live.state import (
    Note,
    Record,
    Snapshot,
    State,
    budget_for,
    in_order,
    unscaled_space,
    usable_features,
    with_columns_of,
)
from birchstream.live.store import CHECKPOINT, LOG, Store
from birchstream.space import Space
from birchstream.threads import thread_count

Outcome = TypeVar("Outcome")

# In seconds: how long a failed checkpoint is not tried again.
_CHECKPOINT_PAUSE = 1.0
# A record of this many values goes into the tree on a thread of its own, while the next is being written.
_LARGE_RECORD = 50_000
_spare_threads = threading.Semaphore(thread_count())


class Post(NamedTuple):
    batch: Batch
    columns: Sequence[str] | None
    key: str | None = None
    cursor: tuple[str, int] | None = None


class Ledger:
    """Only the stream's writer changes it. Any thread may read `state.tally` and take a `snapshot`."""

    def __init__(self, store: Store, state: State, limits: Limits, clock: Callable[[], float]) -> None:
        self.store, self.state = store, state
        self.damage: str | None = None
        self._limits, self._clock = limits, clock
        self._changing = threading.Lock()
        self._next_checkpoint = 0.0
        self._insertion: threading.Thread | None = None

    @classmethod
    def recover(cls, store: Store, limits: Limits, clock: Callable[[], float]) -> "Ledger":
        with reading(store.name, CHECKPOINT):
            state = State.from_parts(store.read_checkpoint())
        with reading(store.name, LOG):
            for parts in store.read_log():
                record = Record.from_parts(parts)
                # A crash can leave records that the checkpoint already includes.
                if record.note.version > state.tally.version:
                    if record.note.version != state.tally.version + record.note.posts:
                        raise ValueError(f"the posts after version {state.tally.version} are missing")
                    state.apply(record)()
        return cls(store, state, limits, clock)

    def snapshot(self) -> Snapshot | None:
        """None if there are no rows. The writer waits only while the tree is copied."""
        with self._changing:
            self._finish_insertion()
            tally, body = self.state.tally, self.state.body and self.state.body.copy()
        return body.into_snapshot(tally) if body else None

    def commit(self, posts: Sequence[Post]) -> list[Receipt | BirchstreamError]:
        """Store the good posts as one record. If this raises, none is stored."""
        self._check_sound()
        group = _Group(self.state, self._limits)
        outcomes: list[Receipt | BirchstreamError] = []
        for post in posts:
            try:
                outcomes.append(group.admit(post))
            except InputError as error:
                outcomes.append(error)
        if group.batches:
            record = group.record(self._clock())
            try:
                self.store.append(record.to_parts())
            except DiskFullError:
                # Emptying the log may be all the room that is needed.
                if not self.store.log_bytes or not self.try_checkpoint():
                    raise
                self.store.append(record.to_parts())
            self._apply(record)
        return outcomes

    def configure(self, options: Mapping[str, Any]) -> None:
        self._finish_insertion()
        state = self.state.configured(options, self._limits)
        if state is not self.state:
            self._adopt(state)

    def merge(self, other: Snapshot, key: str | None) -> Receipt:
        self._finish_insertion()
        fingerprint = fingerprint_of(other.tally.rows, other.summary.weights, other.summary.means)
        if key is not None and (earlier := self.state.keys.find(digest_of(key))):
            return earlier.receipt_for(fingerprint)
        state = self.state.merged(other, self._limits, self._clock())
        if key is not None:
            state.keys.add([KeyUse(digest_of(key), fingerprint, other.tally.rows, 0, state.tally.version)])
        self._adopt(state)
        return Receipt(other.tally.rows, 0, state.tally.version)

    def try_checkpoint(self) -> bool:
        """Fold the log into the checkpoint. A failure loses nothing, since the log stays."""
        if self.damage or time.monotonic() < self._next_checkpoint:
            return False
        try:
            self._finish_insertion()
            self._adopt(self.state)
        except (StorageError, DamagedStreamError) as error:
            logging.getLogger("birchstream").warning("%s", error)
            self._next_checkpoint = time.monotonic() + _CHECKPOINT_PAUSE
            return False
        return True

    def _adopt(self, state: State) -> None:
        state = state.compacted(self._limits)
        try:
            self.store.replace_checkpoint(state.to_parts())
        except DamagedStreamError as error:
            self.damage = str(error)
            raise
        with self._changing:
            self.state = state

    def _apply(self, record: Record) -> None:
        self._finish_insertion()
        with self._changing:
            insert = self._guarded(lambda: self.state.apply(record))
            if record.batch.rows.size < _LARGE_RECORD or not _spare_threads.acquire(blocking=False):
                self._guarded(insert)
                return

            def insert_aside() -> None:
                with contextlib.suppress(DamagedStreamError):
                    self._guarded(insert)
                _spare_threads.release()

            thread = threading.Thread(target=insert_aside, name="birchstream-insertion")
            self._guarded(thread.start)
            self._insertion = thread

    def _finish_insertion(self) -> None:
        if self._insertion:
            self._insertion.join()
        self._check_sound()

    def _guarded(self, change: Callable[[], Outcome]) -> Outcome:
        """If a stored change cannot be applied, memory is behind the log, and must not be served or saved."""
        try:
            return change()
        except Exception as error:
            self.damage = (
                f"Stream {self.store.name!r} is stopped after an internal error ({error!r}). "
                "Its rows are on disk. Restart the service to recover it."
            )
            logging.getLogger("birchstream").exception("%s", self.damage)
            raise DamagedStreamError(self.damage) from error

    def _check_sound(self) -> None:
        if self.damage:
            raise DamagedStreamError(self.damage)


class _Group:
    """Posts on their way into one record."""

    def __init__(self, state: State, limits: Limits) -> None:
        self.batches: list[Batch] = []
        self._state, self._limits = state, limits
        self._space: Space | None = state.body.space if state.body else None
        self._first: dict[str, Any] = {}
        self._keys: dict[int, KeyUse] = {}
        self._cursors: dict[str, int] = {}
        self._skipped = 0

    def admit(self, post: Post) -> Receipt:
        space, first = self._space, self._first
        if space is None:
            settings = with_columns_of(self._state.tally.settings, post.batch, post.columns)
            space = unscaled_space(settings)
            first = {"columns": space.columns, "budget": budget_for(settings, self._limits)}
        batch = in_order(post.batch, post.columns, space.columns)
        if post.key is not None:
            digest, fingerprint = (
                digest_of(post.key),
                fingerprint_of(batch.skipped, batch.rows, batch.weights),
            )
            if earlier := self._keys.get(digest) or self._state.keys.find(digest):
                return earlier.receipt_for(fingerprint)
        # A file may hold a long run of unusable rows, and its cursor must still get past them.
        features = usable_features(batch, space) if post.cursor is None else space.embed(batch)
        self._space, self._first = space, first
        self.batches.append(features)
        receipt = Receipt(len(features), features.skipped, self._state.tally.version + len(self.batches))
        self._skipped += receipt.skipped
        if post.key is not None:
            self._keys[digest] = KeyUse(
                digest, fingerprint, receipt.accepted, receipt.skipped, receipt.version
            )
        if post.cursor is not None:
            self._cursors[post.cursor[0]] = post.cursor[1]
        return receipt

    def record(self, now: float) -> Record:
        """Its rows are a copy, since callers may reuse their arrays as soon as they have a receipt."""
        batches, weights = self.batches, None
        if any(each.weights is not None for each in batches):
            parts = [np.ones(len(each)) if each.weights is None else each.weights for each in batches]
            weights = frozen(np.concatenate(parts))
        batch = Batch(frozen(np.concatenate([each.rows for each in batches])), weights)
        version, width = self._state.tally.version + len(batches), batch.rows.shape[1]
        note = Note(version, len(batches), now, width, self._skipped, self._cursors, **self._first)
        return Record(note, batch, list(self._keys.values()))


@contextlib.contextmanager
def reading(name: str, file: str) -> Iterator[None]:
    """Report a failure to read a stream's file as damage."""
    try:
        yield
    except Exception as error:  # Whatever is wrong with one stream, the others must still open.
        why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise DamagedStreamError(
            f"Stream {name!r} is damaged, in streams/{name}/{file}: {why}. Its files are left as they are. "
            "Restore them from a backup and restart, or delete the stream."
        ) from error
