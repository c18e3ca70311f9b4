"""What the routes share: the streams, the jobs, the limits and the threads for blocking work."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from birchstream.live.catalogue import Catalogue
from birchstream.live.errors import BusyError
from birchstream.live.options import Limits
from birchstream.settings import byte_count
from birchstream.threads import thread_count
from birchstream_api.http.bodies import Bodies
from birchstream_api.http.confinement import confinement_to
from birchstream_api.http.guards import Guard
from birchstream_api.http.job_work import JobWork
from birchstream_api.http.jobs import Jobs
from birchstream_api.http.options import ServerSettings

Outcome = TypeVar("Outcome")

_MOST_WAITING = 4096


class Pool(ThreadPoolExecutor):
    """Threads for one kind of work, called from the event loop. Work past `most` calls at once is refused."""

    def __init__(self, kind: str, threads: int, most: int) -> None:
        super().__init__(threads, f"birchstream-{kind}")
        self._kind = kind
        self._most = most
        self.calls = 0

    async def run(self, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        if self.calls >= self._most:
            raise BusyError(
                f"The server is at its limit of {self._most:,} {self._kind} calls at once. Try again shortly."
            )
        self.calls += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self, function, *arguments)
        finally:
            self.calls -= 1


@dataclass(frozen=True)
class Service:
    """Each kind of work has its own threads, so that slow queries cannot hold up ingest."""

    catalogue: Catalogue
    limits: Limits
    jobs: Jobs | None
    guard: Guard
    bodies: Bodies
    decoding: Pool
    storage: Pool
    queries: Pool
    stopping: threading.Event = field(default_factory=threading.Event)


@contextmanager
def open_service(settings: ServerSettings, limits: Limits, guard: Guard) -> Iterator[Service]:
    """Lock the data folder and recover what it holds. Leaving the block drains and checkpoints."""
    data_dir = Path(settings.data_dir)
    files = confinement_to(settings.files, data_dir) if settings.files else None
    with ExitStack() as stack:
        catalogue = stack.enter_context(Catalogue(data_dir, limits))
        jobs = None
        if files:
            jobs = Jobs(
                data_dir / "jobs", JobWork(files, catalogue, limits, settings.scheduler), settings.max_jobs
            )
            stack.callback(jobs.close)
        pools = (
            Pool("decoding", thread_count(), _MOST_WAITING),
            Pool("storage", 8, _MOST_WAITING),
            # A thread each, so that a quick query does not wait for a slow one.
            Pool("query", limits.max_queries, limits.max_queries),
        )
        for pool in pools:
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        bodies = Bodies(byte_count(settings.max_body, "max_body"), byte_count(settings.max_buffered, "size"))
        yield Service(catalogue, limits, jobs, guard, bodies, *pools)


def service_of(request: Request) -> Service:
    service: Service = request.scope["service"]
    return service


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")
