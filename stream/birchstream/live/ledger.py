"""A stream's state, kept in step with its files: each change is stored first, and applied second."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from birchstream.errors import BirchstreamError, InputError
from birchstream.live.admission import Group, Post
from birchstream.live.errors import DamagedStreamError, DiskFullError, StorageError, reading
from birchstream.live.keys import KeyUse, digest_of, fingerprint_of
from birchstream.live.options import Limits
from birchstream.live.records import Receipt
from birchstream.live.state import Record, Snapshot, State
from birchstream.live.store import CHECKPOINT, LOG, Store

# In seconds: how long a failed checkpoint is not tried again.
_CHECKPOINT_PAUSE = 1.0


class Ledger:
    """Only the stream's writer changes it. Any thread may read `state.tally`, `catch_up` or take a `snapshot`.

    A post is answered once it is stored and counted. Its rows go into the tree before that is next used.
    """

    def __init__(self, store: Store, state: State, limits: Limits, clock: Callable[[], float]) -> None:
        self.store, self.state = store, state
        self.damage: str | None = None
        self._limits, self._clock = limits, clock
        self._changing = threading.Lock()
        self._next_checkpoint = 0.0
        self._insertion: Callable[[], None] | None = None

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
        """None if there are no rows."""
        with self._caught_up():
            return self.state.snapshot()

    def catch_up(self) -> None:
        """Put the last record's rows into the tree, if nobody has yet."""
        with self._caught_up():
            pass

    def commit(self, posts: Sequence[Post]) -> list[Receipt | BirchstreamError]:
        """Store the good posts as one record. If this raises, none is stored."""
        self._check_sound()
        group = Group(self.state, self._limits)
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
            with self._caught_up(), self._guarded():
                self._insertion = self.state.apply(record)
        return outcomes

    def configure(self, options: Mapping[str, Any]) -> None:
        self.catch_up()
        state = self.state.configured(options, self._limits)
        if state is not self.state:
            self._adopt(state)

    def merge(self, other: Snapshot, key: str | None) -> Receipt:
        self.catch_up()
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
            self.catch_up()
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

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        """Hold the tree, with every stored row in it."""
        with self._changing:
            self._check_sound()
            if insert := self._insertion:
                self._insertion = None
                with self._guarded():
                    insert()
            yield

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """If a stored change cannot be applied, memory is behind the log, and must not be served or saved."""
        try:
            yield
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
