"""A client for the service. Rows travel as Arrow, and a retried post counts once."""

import json
import os
import random
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec
import numpy as np
import pyarrow as pa

from birchstream.errors import BirchstreamError, InputError
from birchstream.live.options import check_name
from birchstream.live.records import EventPage, Prediction, Receipt, StreamInfo
from birchstream.result import Result
from birchstream_api.http.options import environment_token
from birchstream_api.replies import Job, Problem, StreamList

Reply = TypeVar("Reply")
Location = str | os.PathLike[str]

_ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}


class ServiceError(BirchstreamError):
    """The service refused a call, or could not be reached; `status` is then None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Calls that fail for a passing reason are retried for `retry_seconds`. Threads can share one client.

    Rows are a 2-D array, a list of lists or of dicts, or a pandas, polars or Arrow table.
    `token` defaults to BIRCHSTREAM_TOKEN.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        retry_seconds: float = 30,
        timeout: float = 300,
    ) -> None:
        token = token or environment_token()
        self._retry_seconds = retry_seconds
        try:
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(timeout, connect=5),
            )
        except httpx.InvalidURL as error:
            raise InputError(f"{url!r:.200} is not a URL: {error}") from None

    def configure(self, stream: str, **settings: Any) -> StreamInfo:
        """Create a stream, or change its settings."""
        return _decode(self._call("PUT", _path(stream), content=_json(settings)), StreamInfo)

    def add(self, stream: str, rows: Any, *, key: str | None = None) -> Receipt:
        """Add rows; on return they are on disk. Give a `key` to make your own repeats count once too."""
        headers = _ARROW | _idempotent(key)
        return _decode(self._call("POST", _path(stream, "points"), headers, content=_arrow(rows)), Receipt)

    def clusters(self, stream: str, **options: Any) -> Result:
        return _decode(self._call("GET", _path(stream, "clusters"), params=_query(options)), Result)

    def predict(self, stream: str, rows: Any, *, max_age: float = 0) -> Prediction:
        path = _path(stream, "predict")
        return _decode(
            self._call("POST", path, _ARROW, content=_arrow(rows), params={"max_age": max_age}), Prediction
        )

    def events(self, stream: str, *, after: int = 0) -> EventPage:
        return _decode(self._call("GET", _path(stream, "events"), params={"after": after}), EventPage)

    def model(self, stream: str) -> bytes:
        """The content of the stream's model file."""
        return self._call("GET", _path(stream, "model")).content

    def merge(self, stream: str, model: bytes, *, key: str | None = None) -> Receipt:
        return _decode(self._call("POST", _path(stream, "merge"), _idempotent(key), content=model), Receipt)

    def streams(self) -> list[StreamInfo]:
        return _decode(self._call("GET", "/streams"), StreamList).streams

    def stream(self, stream: str) -> StreamInfo:
        return _decode(self._call("GET", _path(stream)), StreamInfo)

    def delete(self, stream: str) -> None:
        self._call("DELETE", _path(stream))

    def submit(self, input: Location | Sequence[Location], **options: Any) -> Job:
        """Start a job on files under the server's `--files`."""
        body = _json({"input": input, **options})
        return _decode(self._call("POST", "/jobs", _idempotent(None), content=body), Job)

    def job(self, job_id: str) -> Job:
        return _decode(self._call("GET", f"/jobs/{quote(job_id, safe='')}"), Job)

    def cancel(self, job_id: str) -> Job:
        return _decode(self._call("DELETE", f"/jobs/{quote(job_id, safe='')}"), Job)

    def wait(self, job_id: str) -> Job:
        """The job, once it is done, failed or cancelled."""
        while not (job := self.job(job_id)).is_over:
            time.sleep(0.2)
        return job

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _call(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **request: Any
    ) -> httpx.Response:
        deadline, pause = None, 0.05
        while True:
            try:
                response = self._http.request(method, path, headers=headers, **request)
            except httpx.TransportError as error:
                failure = ServiceError(f"Cannot reach {self._http.base_url.netloc.decode()}: {error}")
                wait = (
                    None if isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError) else 0.0
                )
            else:
                if response.is_success:
                    return response
                failure, wait = _refusal(response)
            deadline = deadline or time.monotonic() + self._retry_seconds
            if wait is None or time.monotonic() + wait >= deadline:
                raise failure
            time.sleep(max(wait, pause) * random.uniform(1, 1.5))
            pause = min(2 * pause, 1)


def _refusal(response: httpx.Response) -> tuple[ServiceError, float | None]:
    """The error, and the seconds to wait before a retry, or None if one is of no use."""
    status, told = response.status_code, response.headers.get("Retry-After", "")
    wait = float(told) if told.isdecimal() else None
    try:
        return ServiceError(msgspec.json.decode(response.content, type=Problem).detail, status), wait
    except msgspec.DecodeError:
        # A proxy answers so while the service behind it restarts.
        wait = (wait or 0.0) if status in (429, 502, 503, 504) else None
        return ServiceError(f"{response.url.path} gave {status} {response.reason_phrase}.", status), wait


def _decode(response: httpx.Response, kind: type[Reply]) -> Reply:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError as error:
        raise ServiceError(f"The answer is not that of a birchstream service: {error}") from None


def _path(stream: str, *rest: str) -> str:
    check_name(stream)
    return "/".join(["/streams", stream, *rest])


def _idempotent(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def _json(options: Any) -> bytes:
    """Options may hold paths, and NumPy's numbers and arrays."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not hasattr(value, "tolist"):
            raise InputError(f"{value!r:.60} cannot be the value of an option.")
        return value.tolist()

    return json.dumps(options, default=plain).encode()


def _query(options: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else _json(value).decode()
        for name, value in options.items()
        if value is not None
    }


def _arrow(rows: Any) -> bytes:
    try:
        table = _table(rows)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Rows must form a table of numbers: {error}") from None
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    body: bytes = sink.getvalue().to_pybytes()
    return body


def _table(rows: Any) -> pa.Table:
    if hasattr(rows, "iloc"):
        # A pandas index is not a feature.
        return pa.Table.from_pandas(rows, preserve_index=False)
    if isinstance(rows, Mapping) or hasattr(rows, "__arrow_c_stream__"):
        return pa.table(rows)
    if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
        return pa.Table.from_struct_array(pa.array(rows))
    values = np.asarray(rows)
    if values.ndim != 2:
        raise ValueError(f"their shape is {values.shape}")
    if values.dtype.kind not in "biufO":
        raise TypeError(f"found {values.dtype.name}")
    if values.dtype != np.float32:
        values = np.asarray(values, np.float64)
    return pa.table({"points": pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])})
