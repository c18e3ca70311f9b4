"""The calls that take a body of points: adding them to a stream, and labelling them."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from birchstream.live.records import Prediction, Receipt
from birchstream.live.stream import Stream
from birchstream.tables.bodies import ARROW, CSV, JSON, NDJSON, PARQUET, Body, decode_body
from birchstream_api.http import examples
from birchstream_api.http.bodies import Upload, within_size
from birchstream_api.http.openapi import IDEMPOTENCY_KEY, operation, query_parameters
from birchstream_api.http.parameters import Freshness, StreamName, header_of, query_of
from birchstream_api.http.service import Service, json_response, service_of

POINTS_ROUTE = "/streams/{name}/points"
# The JSON decoder holds the GIL, so up to a few milliseconds of it gain nothing from a thread.
_INLINE_BYTES = 2**19

_CELL = {"type": ["number", "null"]}
_ROW = {"anyOf": [{"type": "array", "items": _CELL}, {"type": "object", "additionalProperties": _CELL}]}
_ROWS = {"type": "array", "items": _ROW, "minItems": 1}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_BODY = {
    JSON: {
        "schema": {
            "anyOf": [{"type": "object", "properties": {"points": _ROWS}, "required": ["points"]}, _ROWS]
        },
        "examples": {"rows": {"value": examples.POINTS}, "named": {"value": examples.NAMED_POINTS}},
    },
    NDJSON: {"schema": {"type": "string", "description": "One row of JSON a line."}},
    CSV: {"schema": {"type": "string"}, "example": examples.CSV},
    ARROW: _BINARY,
    PARQUET: _BINARY,
}

router = APIRouter(tags=["points"])


@router.post(
    POINTS_ROUTE,
    **operation(
        Receipt,
        examples.RECEIPT,
        body=_BODY,
        parameters=[IDEMPOTENCY_KEY],
        failures=[404, 409, 413, 415, 429, 503, 507],
    ),
)
async def add_points(request: Request, name: StreamName) -> Response:
    """Add rows, all or none, and create the stream if it is new. A 200 means that they are on disk."""
    service = service_of(request)
    query_of(request)
    key = header_of(request, b"idempotency-key")
    with Upload(service.bodies, request) as upload:
        data = await upload.read()
        stream = service.catalogue.find(name)
        body = await _decode(service, request, data, stream)
        if stream is None:
            receipt = await service.storage.run(service.catalogue.append, name, body.batch, body.columns, key)
        else:
            receipt = await stream.append_async(body.batch, body.columns, key)
    return json_response(receipt)


@router.post(
    "/streams/{name}/predict",
    **operation(
        Prediction,
        examples.PREDICTION,
        body=_BODY,
        parameters=query_parameters(Freshness),
        failures=[404, 409, 413, 415, 429, 503, 507],
    ),
)
async def predict(request: Request, name: StreamName) -> Response:
    """Give each row a cluster id, a distance and an outlier flag, or nulls if it lacks a value."""
    service = service_of(request)
    max_age = Freshness.pick(query_of(request, Freshness)).max_age
    stream = service.catalogue.get(name)
    with Upload(service.bodies, request) as upload:
        body = await _decode(service, request, await upload.read(), stream, weighted=False)
        return await service.queries.run(
            lambda: json_response(stream.predict(body.batch, body.columns, max_age))
        )


async def _decode(
    service: Service, request: Request, data: bytes, stream: Stream | None, *, weighted: bool = True
) -> Body:
    media_type = header_of(request, b"content-type")
    # The second is what `curl -d` says of any body.
    if not media_type or media_type.startswith("application/x-www-form-urlencoded"):
        media_type = JSON

    def decode() -> Body:
        return decode_body(
            data,
            media_type,
            stream.columns if stream else None,
            weight=stream.weight if stream and weighted else None,
            max_bytes=service.bodies.max_body,
            max_columns=service.limits.max_columns,
        )

    if len(data) <= _INLINE_BYTES and media_type.startswith(JSON):
        return within_size(decode)
    return await service.decoding.run(within_size, decode)
