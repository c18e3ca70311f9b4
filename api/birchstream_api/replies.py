"""The answers that only the service has, shared by the server and the client."""

from typing import Any, Literal

import msgspec

from birchstream.live.records import StreamInfo
from birchstream.result import Result

State = Literal["queued", "running", "done", "failed", "cancelled"]


class Problem(msgspec.Struct, frozen=True, kw_only=True):
    """Why a request failed (RFC 9457). `detail` names the cause."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


class Health(msgspec.Struct, frozen=True):
    """`status` is degraded while a stream is damaged. Names are given only to a request with the token."""

    status: Literal["ok", "degraded"]
    version: str
    damaged_streams: list[str]


class StreamList(msgspec.Struct, frozen=True):
    streams: list[StreamInfo]


class Progress(msgspec.Struct, frozen=True):
    """How far the current stage is. `total` is null while it is unknown."""

    stage: str = "queued"
    done: int = 0
    total: int | None = None


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """A job. Times are seconds since 1970. `result` is set once it is done, and left out of lists."""

    id: str
    state: State = "queued"
    input: list[str]
    stream: str | None = None
    options: dict[str, Any]
    progress: Progress = Progress()
    created: float
    started: float | None = None
    finished: float | None = None
    cancel_requested: bool = False
    crashes: int = 0
    fingerprint: str | None = None
    error: str | None = None
    result: Result | None = None

    @property
    def is_over(self) -> bool:
        return self.state not in ("queued", "running")


class JobList(msgspec.Struct, frozen=True):
    """`enabled` is false if the server has no `--files`."""

    jobs: list[Job]
    enabled: bool
