"""The calls that tell how a stream's clusters change: events, and the history of sizes."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec
from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from birchstream.errors import BirchstreamError
from birchstream.live.records import EventPage, History
from birchstream.live.stream import Stream
from birchstream_api.http import examples
from birchstream_api.http.openapi import operation, query_parameters
from birchstream_api.http.parameters import PageSize, Since, StreamName, header_of, query_of
from birchstream_api.http.service import Service, json_response, service_of

_EVENT_STREAM = "text/event-stream"
_POLL_SECONDS = 0.1
# Proxies drop a connection that stays silent.
_HEARTBEAT_SECONDS = 15

router = APIRouter(tags=["changes"])


@router.get(
    "/streams/{name}/events",
    **operation(
        EventPage,
        examples.EVENTS,
        parameters=query_parameters(Since, PageSize),
        other_replies={_EVENT_STREAM: {"schema": {"type": "string"}}},
        failures=[404, 503],
    ),
)
async def get_events(request: Request, name: StreamName) -> Response:
    """Clusters that were born, vanished, split or merged. Pass a page's `version` as `after` for the next.

    With `Accept: text/event-stream` they come as server-sent events, and `Last-Event-ID` resumes.
    """
    service = service_of(request)
    query = query_of(request, Since, PageSize)
    after, limit = Since.pick(query).after, PageSize.pick(query).limit
    stream = service.catalogue.get(name)
    if not (header_of(request, b"accept") or "").startswith(_EVENT_STREAM):
        return json_response(await service.storage.run(stream.events, after, limit))
    after = Since.pick({"after": header_of(request, b"last-event-id") or after}).after
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_follow(service, stream, after), headers=headers, media_type=_EVENT_STREAM)


@router.get(
    "/streams/{name}/history",
    **operation(History, examples.HISTORY, parameters=query_parameters(Since), failures=[404, 503]),
)
async def get_history(request: Request, name: StreamName) -> Response:
    """Each cluster's size and centre at the latest refreshes."""
    service = service_of(request)
    after = Since.pick(query_of(request, Since)).after
    stream = service.catalogue.get(name)
    return await service.storage.run(lambda: json_response(stream.history(after)))


async def _follow(service: Service, stream: Stream, after: int) -> AsyncIterator[bytes]:
    heartbeat = 0.0
    while not (stream.closed or service.stopping.is_set()):
        if time.monotonic() >= heartbeat:
            heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
            yield b":\n\n"
        if stream.event_version > after:
            try:
                page = await service.storage.run(stream.events, after)
            except BirchstreamError:
                return  # The client connects again, and is then told why.
            yield _messages(page)
            after = page.version
        await asyncio.sleep(_POLL_SECONDS)


def _messages(page: EventPage) -> bytes:
    """Only a version's last event has an id, so a client that is cut off among them gets them all again."""
    messages = [b"event: missed\ndata: {}\n\n"] if page.missed else []
    last_of_version = {event.version: event for event in page.events}
    for event in page.events:
        identity = b"id: %d\n" % event.version if last_of_version[event.version] is event else b""
        messages.append(identity + b"data: " + msgspec.json.encode(event) + b"\n\n")
    return b"".join(messages)
