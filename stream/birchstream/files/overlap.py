"""Letting the stages of a pass run at the same time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from birchstream.threads import limit_threads, thread_count

Item = TypeVar("Item")

_DEPTH = 2


@contextmanager
def ahead(items: Iterator[Item], threads: int = 1) -> Iterator[Iterator[Item]]:
    """The same items in the same order, made on another thread a little before they are needed.

    Its kernels may spread over `threads` threads. When the block ends, it has stopped. If the caller
    is limited to one thread, none is started.
    """
    if thread_count() == 1:
        yield items
        return

    def make() -> Item | None:
        with limit_threads(threads):
            return next(items, None)

    def made() -> Iterator[Item]:
        pending = deque(pool.submit(make) for _ in range(_DEPTH))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(make))
            yield item

    pool = ThreadPoolExecutor(1, thread_name_prefix="birchstream-ahead")
    try:
        yield made()
    finally:
        pool.shutdown(cancel_futures=True)
