"""Group commit. Each stream has a queue, and a few shared threads take turns at being its one writer.

Posts that arrive while a record is being synced go into the next record together, so the cost of a sync, and
of waking an event loop, is shared among them.
"""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from birchstream.errors import BirchstreamError
from birchstream.live.admission import Post
from birchstream.live.errors import BusyError, DamagedStreamError
from birchstream.live.ledger import Ledger
from birchstream.live.options import Limits
from birchstream.live.records import Receipt
from birchstream.settings import byte_count

Outcome = TypeVar("Outcome")
Promise = Future[Any] | asyncio.Future[Any]

_THREADS = 8
_GROUP_BYTES = 8 * 2**20
# What a queued post holds besides its rows.
_POST_BYTES = 2048
# A log is folded into its checkpoint at the first size, or sooner if all logs together could pass the second.
_LOG_BYTES, _ALL_LOG_BYTES = 32 * 2**20, 256 * 2**20


class WriterPool:
    """The threads, and the room in the queues, that all streams share."""

    def __init__(self, limits: Limits, count_streams: Callable[[], int]) -> None:
        self.lock = threading.Lock()
        self.threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="birchstream-writer")
        self.queued_bytes = 0
        self.room = byte_count(limits.max_queued_bytes, "max_queued_bytes")
        self._count_streams = count_streams

    @property
    def log_allowance(self) -> int:
        return min(_LOG_BYTES, _ALL_LOG_BYTES // max(self._count_streams(), 1))


class _Task(NamedTuple):
    work: Post | Callable[[], object]
    promise: Promise
    size: int


class Writer:
    def __init__(self, ledger: Ledger, pool: WriterPool) -> None:
        self.refusal: Callable[[], BirchstreamError] | None = None
        """Once the writer is stopped, this makes the error for any new work."""
        self._ledger, self._pool = ledger, pool
        self._queue: deque[_Task] = deque()
        self._is_scheduled = False

    def post(self, post: Post) -> Receipt:
        promise: Future[Receipt] = Future()
        self._submit(_Task(post, promise, post.batch.rows.nbytes + _POST_BYTES))
        return promise.result()

    def post_soon(self, post: Post) -> "asyncio.Future[Receipt]":
        promise: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._submit(_Task(post, promise, post.batch.rows.nbytes + _POST_BYTES))
        return promise

    def run(self, change: Callable[[], Outcome], size: int = 0) -> Outcome:
        """Call `change` as the writer, after the work that is queued."""
        promise: Future[Outcome] = Future()
        self._submit(_Task(change, promise, size + _POST_BYTES))
        return promise.result()

    def stop(self, refusal: Callable[[], BirchstreamError], last: Callable[[], object]) -> Future[object]:
        """Take no more work. Finish what is queued, and then call `last`."""
        promise: Future[object] = Future()
        with self._pool.lock:
            self.refusal = refusal
            self._enqueue(_Task(last, promise, 0))
        return promise

    def _submit(self, task: _Task) -> None:
        pool = self._pool
        with pool.lock:
            if self.refusal:
                raise self.refusal()
            if pool.queued_bytes and pool.queued_bytes + task.size > pool.room:
                raise BusyError("Too many rows are waiting to be written. Nothing was stored; try again.")
            self._enqueue(task)

    def _enqueue(self, task: _Task) -> None:
        if not self._is_scheduled:
            self._pool.threads.submit(self._take_turn)
            self._is_scheduled = True
        self._pool.queued_bytes += task.size
        self._queue.append(task)

    def _take_turn(self) -> None:
        """Write one group, and then go to the back of the line, so that no stream starves another."""
        try:
            self._perform(self._next_group())
            store = self._ledger.store
            if store.replay_cost > max(self._pool.log_allowance, store.checkpoint_bytes) and not self.refusal:
                self._ledger.try_checkpoint()
        except Exception:
            logging.getLogger("birchstream").exception(
                "Stream %r: the writer failed.", self._ledger.store.name
            )
        finally:
            with self._pool.lock:
                self._is_scheduled = bool(self._queue)
                if self._is_scheduled:
                    self._pool.threads.submit(self._take_turn)
        # With the answers sent and the turn passed on, this runs while the next record is read and synced.
        with contextlib.suppress(DamagedStreamError):
            self._ledger.catch_up()

    def _next_group(self) -> list[_Task]:
        """Posts that follow one another, or else one other change."""
        queue = self._queue
        with self._pool.lock:
            group = [queue.popleft()]
            size = group[0].size if isinstance(group[0].work, Post) else _GROUP_BYTES
            while (
                queue and isinstance(queue[0].work, Post) and (size := size + queue[0].size) <= _GROUP_BYTES
            ):
                group.append(queue.popleft())
        return group

    def _perform(self, group: list[_Task]) -> None:
        work = group[0].work
        outcomes: Sequence[object]
        try:
            posts = [task.work for task in group if isinstance(task.work, Post)]
            outcomes = self._ledger.commit(posts) if isinstance(work, Post) else [work()]
        except Exception as error:
            outcomes = [error] * len(group)
        with self._pool.lock:
            self._pool.queued_bytes -= sum(task.size for task in group)
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[Promise, object]]] = {}
        for task, outcome in zip(group, outcomes, strict=True):
            if isinstance(task.promise, Future):
                _settle([(task.promise, outcome)])
            else:
                by_loop.setdefault(task.promise.get_loop(), []).append((task.promise, outcome))
        for loop, settlements in by_loop.items():
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(_settle, settlements)


def _settle(settlements: list[tuple[Promise, object]]) -> None:
    for promise, outcome in settlements:
        if promise.cancelled():
            continue
        if isinstance(outcome, Exception):
            promise.set_exception(outcome)
        else:
            promise.set_result(outcome)
