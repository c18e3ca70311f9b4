"""`Cluster`: workers behind a `dask.distributed` scheduler."""

import logging
import queue
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError as LostError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import distributed
from distributed.comm import CommClosedError

from birchstream.errors import BirchstreamError, InputError
from birchstream.files.memory import LEAST_MEMORY
from birchstream.files.parallel.graph import Lazy, graph_of
from birchstream.files.parallel.spill import Store
from birchstream.files.parallel.workers import POLL_SECONDS, Report, Workers, no_report
from birchstream.threads import thread_count

Item = TypeVar("Item")

CONNECT_SECONDS = 3
# How long a job waits while the scheduler has no worker.
WORKER_SECONDS = 30

# dask lets results fill 60 % of a worker's memory before it spills them, and pauses the worker at 80 %.
_TASK_SHARE = 0.25
_UNLIMITED_WORKER = 8_000_000_000
_LEAST_WORKER = 2 * LEAST_MEMORY


class Cluster(Workers):
    """`memory` stands for each worker's, if it is less."""

    def __init__(self, client: Any, memory: int | None = None, report: Report = no_report) -> None:
        self._client, self._report, self.store = client, report, Store()
        self._manned = time.monotonic()
        with self._explained():
            while not (workers := self._workers()):
                report("Waiting for workers", 0.0)
                time.sleep(POLL_SECONDS)
        self.threads = sum(worker["nthreads"] for worker in workers)
        self.usual_bytes = self.most_bytes = min(
            int(min(worker["memory_limit"] or _UNLIMITED_WORKER, memory or 2**62) * _TASK_SHARE)
            // worker["nthreads"]
            for worker in workers
        )

    def keep(self, stage: str, values: Sequence[Lazy[Item]], task_bytes: int = 0) -> list[Lazy[Item]]:
        # The scheduler remembers how a future was made, so it can make it again if its worker dies.
        return [Lazy(future.key, {future.key: future}) for future in self._finish(stage, values)]

    def gather(self, stage: str, values: Sequence[Lazy[Item]], task_bytes: int = 0) -> list[Item]:
        futures = self._finish(stage, values)
        with self._explained():
            return list(self._client.gather(futures))

    def _finish(self, stage: str, values: Sequence[Lazy[Any]]) -> list[Any]:
        with self._explained():
            futures = list(self._client.get(graph_of(values), [value.key for value in values], sync=False))
            ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
            for future in futures:
                future.add_done_callback(ended.put)
            done, checked = 0, time.monotonic()
            while done < len(futures):
                self._report(stage, done / len(futures))
                with suppress(queue.Empty):
                    future, done = ended.get(timeout=POLL_SECONDS), done + 1
                    if future.status in ("error", "cancelled"):
                        future.result()
                if time.monotonic() > checked + 1:
                    self._workers()
                    checked = time.monotonic()
        self._report(stage, 1.0)
        return futures

    def _workers(self) -> list[dict[str, Any]]:
        if self._client.status != "running":
            raise CommClosedError
        try:
            # `scheduler_info` would block for half a minute on a scheduler that has gone.
            ask = self._client.scheduler.identity
            workers = list(
                self._client.sync(ask, n_workers=-1, callback_timeout=CONNECT_SECONDS)["workers"].values()
            )
        except OSError:
            return []
        if workers:
            self._manned = time.monotonic()
        elif time.monotonic() > self._manned + WORKER_SECONDS:
            raise BirchstreamError(f"The dask scheduler has had no worker for {WORKER_SECONDS} seconds.")
        return workers

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker:
            raise BirchstreamError(
                "One task ended several dask workers in turn. They probably need more memory."
            ) from None
        except Exception as error:
            if isinstance(error, LostError | CommClosedError) or self._client.status != "running":
                raise BirchstreamError("Lost the connection to the dask scheduler.") from error
            raise


@contextmanager
def open_cluster(scheduler: str, memory: int | None, folder: str | None, report: Report) -> Iterator[Cluster]:
    """Connect to an address. For "local", start a worker process for each thread, sharing `memory`."""
    with ExitStack() as cleanup:
        target: Any = scheduler
        if scheduler == "local":
            report("Starting workers", 0.0)
            try:
                target, memory = _start_local(cleanup, memory, folder), None
            except RuntimeError as error:
                raise BirchstreamError(
                    f"Cannot start dask's worker processes: {error} They import the main script, so a script "
                    'must start its job under `if __name__ == "__main__":`.'
                ) from error
        yield Cluster(cleanup.enter_context(_connect(target)), memory, report)


def check_scheduler(scheduler: str) -> None:
    """Fail now, not after the input is read, if nothing answers at an address."""
    if scheduler != "local":
        _connect(scheduler).close()


def _connect(target: Any) -> Any:
    # A local scheduler is there for sure, however busy the machine.
    seconds = CONNECT_SECONDS if isinstance(target, str) else WORKER_SECONDS
    try:
        return distributed.Client(target, timeout=seconds, set_as_default=False)
    except (OSError, ValueError, OverflowError) as error:
        cause = f"no answer in {seconds} seconds" if isinstance(error, OSError) else error
        raise InputError(f"Cannot reach a dask scheduler at {target}: {cause}.") from None


def _start_local(cleanup: ExitStack, memory: int | None, folder: str | None) -> Any:
    count = thread_count()
    if memory is not None:
        memory -= LEAST_MEMORY
        if memory < _LEAST_WORKER:
            raise InputError(
                f"A local dask cluster needs a memory of {(LEAST_MEMORY + _LEAST_WORKER) // 10**6} MB or more. "
                "Without --scheduler, the job needs less."
            )
        count = min(count, memory // _LEAST_WORKER)
    scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="birchstream-", dir=folder))
    cluster = distributed.LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit="auto" if memory is None else memory // count,
        local_directory=scratch,
        silence_logs=logging.CRITICAL,
        # Whoever reaches a dask port can run code, and by default the dashboard listens on every interface.
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    return cleanup.enter_context(cluster)
