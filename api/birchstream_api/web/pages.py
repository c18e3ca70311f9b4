"""The routes of the dashboard and of the API's reference. They are not part of the API."""

from typing import Annotated

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from birchstream.settings import Doc, MethodSettings, Settings, Whole
from birchstream_api.http.parameters import StreamName, query_of
from birchstream_api.http.service import json_response, service_of
from birchstream_api.web.sources import BASE_POLICY, NAMES, source
from birchstream_api.web.view import view_of

_HEADERS = {
    "Content-Security-Policy": f"{BASE_POLICY}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
# The map is redrawn every second. Of a wider stream, only the two columns in view are sent.
_LIVE_ENTRIES, _NARROW_COLUMNS = 3000, 16
_files = StaticFiles()

router = APIRouter(include_in_schema=False)


class Axes(Settings, frozen=True, kw_only=True):
    x: Annotated[Whole, Doc("the position of the column that runs across the map")] = 0
    y: Annotated[Whole, Doc("the position of the column that runs up the map")] = 1


@router.get("/")
def get_dashboard(request: Request) -> Response:
    return get_asset(request, "dashboard.html")


@router.get("/docs")
def get_docs(request: Request) -> Response:
    return get_asset(request, "docs.html")


@router.get("/favicon.ico")
def get_icon(request: Request) -> Response:
    return get_asset(request, "logo.svg")


@router.get("/assets/{name}")
def get_asset(request: Request, name: str) -> Response:
    if name not in NAMES:
        raise HTTPException(404)
    path = source(name)
    response = _files.file_response(path, path.stat(), request.scope)
    response.headers.update(_HEADERS)
    return response


@router.get("/access")
async def get_access(request: Request) -> Response:
    """Whether the dashboard must ask for a token."""
    return json_response({"granted": service_of(request).guard.has_token(request.scope["header_map"])})


@router.get("/streams/{name}/view")
async def get_view(request: Request, name: StreamName) -> Response:
    """What `clusters` gives, with the entries for the map. It is null while the stream has no rows."""
    service = service_of(request)
    query = query_of(request, MethodSettings, Axes)
    options = {option: value for option, value in query.items() if option in MethodSettings.options()}
    axes = Axes.pick(query)
    stream = service.catalogue.get(name)

    def respond() -> Response:
        answer = stream.answer(options)
        if answer.clustering is None:
            return json_response(None)
        width = len(answer.result.columns)
        columns = [c for c in range(width) if width <= _NARROW_COLUMNS or c in (axes.x, axes.y)]
        return json_response(view_of(answer.result, answer.clustering, answer.ids, columns, _LIVE_ENTRIES))

    return await service.queries.run(respond)
