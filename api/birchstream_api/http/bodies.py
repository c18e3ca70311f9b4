"""Reading request bodies within the limits on one body, and on all of them together."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
from starlette.requests import Request

from birchstream.errors import InputError, LimitError
from birchstream_api.http.problems import HttpError

Decoded = TypeVar("Decoded")

STALL_SECONDS = 30
LARGEST_OPTIONS = 2**20
# Arrow's gzip codec also reads the zlib format, which HTTP calls deflate.
_CODECS = {"gzip": "gzip", "deflate": "gzip", "zstd": "zstd", "br": "brotli"}


class Bodies:
    """Counts the bytes held for requests in progress. Used on the event loop only."""

    def __init__(self, max_body: int, max_buffered: int) -> None:
        self.max_body = max_body
        self.max_buffered = max_buffered
        self.buffered = 0

    async def options(self, request: Request) -> dict[str, Any]:
        """A body that is a JSON object of options. An empty one gives none."""
        with Upload(self, request, min(self.max_body, LARGEST_OPTIONS)) as upload:
            body = await upload.read()
        try:
            return msgspec.json.decode(body or b"{}", type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"The body must be a JSON object of options: {error}") from None


def within_size(decode: Callable[[], Decoded]) -> Decoded:
    """A body that passes a limit once it is decoded is too large, like one that passes it as sent."""
    try:
        return decode()
    except LimitError as error:
        raise HttpError(413, str(error)) from None


class Upload:
    """One request's body. Its bytes count as buffered from their arrival to the end of the `with` block."""

    def __init__(self, bodies: Bodies, request: Request, limit: int | None = None) -> None:
        self._bodies = bodies
        self._request = request
        self._limit = limit or bodies.max_body
        self._held = 0

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, *failure: object) -> None:
        self._bodies.buffered -= self._held

    async def read(self) -> bytes:
        headers = self._request.scope["header_map"]
        self._check_size(int(headers.get(b"content-length", 0)))
        coding = headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
        if coding != "identity" and coding not in _CODECS:
            accepted = ", ".join(_CODECS)
            detail = f"Content-Encoding must be one of {accepted}, not {coding!r:.60}."
            raise HttpError(415, detail, {"Accept-Encoding": accepted})
        body = await self._receive()
        return body if coding == "identity" else await self._decompress(body, coding)

    async def _receive(self) -> bytes:
        chunks: list[bytes] = []
        while True:
            # A timer would cost a tenth of a one-row post, and until the first chunk nothing is held.
            message = await (self._next_in_time() if chunks else self._request.receive())
            if message["type"] != "http.request":
                raise HttpError(400, "The connection closed before the body's end.")
            chunks.append(message.get("body", b""))
            self._check_size(self._held + len(chunks[-1]))
            self._hold(len(chunks[-1]))
            if not message.get("more_body"):
                return b"".join(chunks)

    async def _next_in_time(self) -> Any:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                return await self._request.receive()
        except TimeoutError:
            detail = f"No more of the body came for {STALL_SECONDS} seconds."
            raise HttpError(408, detail, {"Connection": "close"}) from None

    async def _decompress(self, body: bytes, coding: str) -> bytes:
        chunks: list[bytes] = []
        size = 0
        self._bodies.buffered -= self._held
        self._held = 0
        try:
            with pa.CompressedInputStream(pa.BufferReader(body), _CODECS[coding]) as stream:
                while chunk := await asyncio.to_thread(stream.read, 2**20):
                    size += len(chunk)
                    self._check_size(size, " once decompressed")
                    self._hold(len(chunk))
                    chunks.append(chunk)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"The body is not valid {coding}: {error}") from None
        return b"".join(chunks)

    def _check_size(self, size: int, when: str = "") -> None:
        if size > self._limit:
            raise HttpError(413, f"The body is larger than the limit of {self._limit:,} bytes{when}.")

    def _hold(self, size: int) -> None:
        if self._bodies.buffered + size > self._bodies.max_buffered:
            detail = "The server holds as many request bodies as --max-buffered allows. Try again shortly."
            raise HttpError(429, detail, {"Retry-After": "1"})
        self._bodies.buffered += size
        self._held += size
