"""Running kernels side by side. Callers split work so that the thread count never changes a result."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Multiply-adds that take about as long as waking a thread.
_WORK_FOR_A_THREAD = 1_000_000
_RANGES_FOR_A_THREAD = 8
_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """The threads that the calling code may use: its limit, or all the cores of this process."""
    return _limit.get() or _cores()


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Set the limit for this thread, within the block. None keeps the current one."""
    token = _limit.set(threads or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def map_threads(function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """`[function(item) for item in items]`, on up to `thread_count()` threads.

    The caller takes items too, and never waits for a pool thread that has not started. So calls can
    nest, and a slow job that fills the pool cannot hold up a quick one.
    """
    spare = min(thread_count(), len(items)) - 1
    if spare <= 0:
        return [function(item) for item in items]
    outcomes: dict[int, Outcome] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            with limit_threads(1):
                for index in waiting:
                    outcomes[index] = function(items[index])
        finally:
            list(waiting)  # After a failure, the other threads stop too.

    helpers = [_pool().submit(work) for _ in range(spare)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [outcomes[index] for index in range(len(items))]


def map_ranges(function: Callable[[int, int], Outcome], count: int, work_each: float) -> list[Outcome]:
    """Call `function(start, stop)` on ranges that cover `count` items of `work_each` multiply-adds."""
    threads, worth = thread_count(), int(count * work_each // _WORK_FOR_A_THREAD)
    # Several ranges for each thread, so that one that starts late does not keep the others waiting.
    shares = min(worth, threads) * max(1, min(_RANGES_FOR_A_THREAD, worth // (4 * threads)))
    shares = max(1, min(shares, count)) if threads > 1 else 1
    return map_threads(lambda i: function(count * i // shares, count * (i + 1) // shares), range(shares))


@functools.cache
def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(_cores(), 4), thread_name_prefix="birchstream")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
