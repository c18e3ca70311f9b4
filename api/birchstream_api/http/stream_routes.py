"""The calls that manage streams, and those that ask for their clusters and models."""

import io

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from birchstream.live.errors import DamagedStreamError
from birchstream.live.options import STREAM_GROUPS
from birchstream.live.records import Receipt, StreamInfo
from birchstream.result import Result
from birchstream.settings import MethodSettings
from birchstream.tables.bodies import PARQUET
from birchstream.tables.model_file import read_model, write_model
from birchstream_api.http import examples
from birchstream_api.http.bodies import Upload, within_size
from birchstream_api.http.openapi import IDEMPOTENCY_KEY, operation, options_body, query_parameters
from birchstream_api.http.parameters import Freshness, StreamName, header_of, query_of
from birchstream_api.http.service import json_response, service_of
from birchstream_api.replies import StreamList

_MODEL = {PARQUET: {"schema": {"type": "string", "format": "binary"}}}
# Numbers that the event loop can encode without holding up other requests.
_INLINE_NUMBERS = 20_000

_PUT = operation(
    StreamInfo,
    examples.INFO,
    body=options_body(STREAM_GROUPS, examples.SETTINGS, without=["exclude"]),
    failures=[404, 409, 413, 415, 429, 503, 507],
)
_PUT["openapi_extra"]["requestBody"]["required"] = False

router = APIRouter(tags=["streams"])


@router.get("/streams", **operation(StreamList, {"streams": [examples.INFO]}))
async def list_streams(request: Request) -> Response:
    """Every stream. A damaged one has `damage` set."""
    return json_response(StreamList(service_of(request).catalogue.infos()))


@router.put("/streams/{name}", **_PUT)
async def put_stream(request: Request, name: StreamName) -> Response:
    """Create a stream, or change its settings. Omitted settings stay, and null restores a default."""
    service = service_of(request)
    query_of(request)
    options = await service.bodies.options(request)
    stream, _ = await service.storage.run(service.catalogue.put, name, options)
    return json_response(stream.info())


@router.get("/streams/{name}", **operation(StreamInfo, examples.INFO, failures=[404, 503]))
async def get_stream(request: Request, name: StreamName) -> Response:
    """A stream's settings and counts."""
    info = service_of(request).catalogue.get(name).info()
    if info.damage:
        raise DamagedStreamError(info.damage)
    return json_response(info)


@router.delete("/streams/{name}", **operation(None, status=204, failures=[404, 429, 503, 507]))
async def delete_stream(request: Request, name: StreamName) -> Response:
    """Remove a stream and its files, even if it is damaged."""
    service = service_of(request)
    query_of(request)
    await service.storage.run(service.catalogue.delete, name)
    return Response(status_code=204)


@router.get(
    "/streams/{name}/clusters",
    **operation(
        Result,
        examples.RESULT,
        parameters=query_parameters(MethodSettings, Freshness),
        failures=[404, 429, 503, 507],
    ),
)
async def get_clusters(request: Request, name: StreamName) -> Response:
    """The clusters of every row acknowledged so far. Without options, the stream's own, with stable ids."""
    service = service_of(request)
    options = query_of(request, MethodSettings, Freshness)
    max_age = Freshness.pick(options).max_age
    options.pop("max_age", None)
    stream = service.catalogue.get(name)
    result = stream.cached(options, max_age)
    if result is not None and result.k * len(result.columns) <= _INLINE_NUMBERS:
        return json_response(result)
    return await service.queries.run(lambda: json_response(stream.clusters(options, max_age)))


@router.get("/streams/{name}/model", **operation(None, other_replies=_MODEL, failures=[404, 409, 429, 503]))
async def get_model(request: Request, name: StreamName) -> Response:
    """The model file, for `birchstream predict`, `birchstream recluster` and merging."""
    service = service_of(request)
    query_of(request)
    stream = service.catalogue.get(name)
    file = io.BytesIO()
    await service.queries.run(lambda: write_model(stream.model(), file))
    headers = {"Content-Disposition": f'attachment; filename="{stream.name}.parquet"'}
    return Response(file.getvalue(), headers=headers, media_type=PARQUET)


@router.post(
    "/streams/{name}/merge",
    **operation(
        Receipt,
        examples.MERGE_RECEIPT,
        body=_MODEL | {"application/octet-stream": _MODEL[PARQUET]},
        parameters=[IDEMPOTENCY_KEY],
        failures=[404, 409, 413, 415, 429, 503, 507],
    ),
)
async def merge_model(request: Request, name: StreamName) -> Response:
    """Add the summary in a model file, which must have the stream's columns and metric."""
    service = service_of(request)
    query_of(request)
    key = header_of(request, b"idempotency-key")
    with Upload(service.bodies, request) as upload:
        data = await upload.read()
        model = await service.decoding.run(
            within_size, lambda: read_model(data, max_bytes=service.bodies.max_body)
        )
        return json_response(await service.storage.run(service.catalogue.merge, name, model, key))
