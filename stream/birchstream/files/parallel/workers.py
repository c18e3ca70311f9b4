"""`Workers`, which run graphs, and the kind that needs no set-up: this process's threads."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import dask.local
import psutil
from dask.task_spec import DataNode

from birchstream.files.memory import LEAST_MEMORY
from birchstream.files.parallel.graph import SHIFT, Lazy, Shift, graph_of
from birchstream.files.parallel.spill import Store
from birchstream.threads import thread_count

Item = TypeVar("Item")
Report = Callable[[str, float], None]
"""Told the stage, and the share of it that is done. It may raise to stop the job."""

POLL_SECONDS = 0.1

_LEAST_ROOM = 32_000_000
# Reading a part takes about this much.
_LEAST_TASK = 32_000_000
# Of the memory beyond the program's own, these shares go to running tasks and to results that wait.
_TASK_SHARE, _WAITING_SHARE = 0.6, 0.1
_MOST_WAITING_BYTES = 1_000_000_000


def no_report(stage: str, share: float) -> None:
    """For a job that nobody watches."""


class Workers(ABC):
    threads: int
    """In all."""
    usual_bytes: int
    """The memory of a task when every thread has one."""
    most_bytes: int
    """The memory of the largest task that can run."""
    store: Store

    @abstractmethod
    def keep(self, stage: str, values: Sequence[Lazy[Item]], task_bytes: int = 0) -> list[Lazy[Item]]:
        """Make values, and leave them with the workers. `task_bytes` is the largest task's memory."""

    @abstractmethod
    def gather(self, stage: str, values: Sequence[Lazy[Item]], task_bytes: int = 0) -> list[Item]:
        """Make values, and bring them here."""


class Threads(Workers):
    """dask's local scheduler, within `memory` bytes for the whole process, or half of what is free."""

    def __init__(
        self, memory: int | None = None, folder: str | None = None, report: Report = no_report
    ) -> None:
        room = max((memory or psutil.virtual_memory().available // 2) - LEAST_MEMORY, _LEAST_ROOM)
        self._cores, self.most_bytes = thread_count(), int(room * _TASK_SHARE)
        self.threads = max(1, min(self._cores, self.most_bytes // _LEAST_TASK))
        self.usual_bytes = self.most_bytes // self.threads
        self.store = Store(min(room * _WAITING_SHARE, _MOST_WAITING_BYTES), folder)
        self._report = report

    def keep(self, stage: str, values: Sequence[Lazy[Item]], task_bytes: int = 0) -> list[Lazy[Item]]:
        made = zip(values, self.gather(stage, values, task_bytes), strict=True)
        return [Lazy(value.key, {value.key: DataNode(value.key, held)}) for value, held in made]

    def gather(self, stage: str, values: Sequence[Lazy[Item]], task_bytes: int = 0) -> list[Item]:
        graph, keys = graph_of(values), [value.key for value in values]
        at_once = max(1, min(self.threads, self.most_bytes // max(task_bytes, 1)))
        shift = Shift(max(1, self._cores // min(at_once, len(values))), threading.Event())
        waiting = set(keys)
        callbacks = [(None, None, None, lambda key, *_: waiting.discard(key), None)]
        # The scheduler gets a thread of its own, which leaves this one free to report, and to be interrupted.
        with ThreadPoolExecutor(at_once + 1, "birchstream-dask", SHIFT.set, (shift,)) as pool:
            made = pool.submit(dask.local.get_async, pool.submit, at_once, graph, keys, callbacks=callbacks)
            try:
                self._report(stage, 0.0)
                while not wait([made], POLL_SECONDS).done:
                    self._report(stage, 1 - len(waiting) / len(keys))
                results: Sequence[Any] = made.result()
            finally:
                shift.stopped.set()
        self._report(stage, 1.0)
        return list(results)
