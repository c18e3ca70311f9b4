"""Failures as RFC 9457 problem details."""

import math
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from birchstream.errors import BirchstreamError
from birchstream.live.errors import (
    BusyError,
    ClosedError,
    ConflictError,
    DamagedStreamError,
    DiskFullError,
    StorageError,
    UnknownStreamError,
)
from birchstream.tables.bodies import MediaTypeError
from birchstream_api.replies import Problem

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type, int] = {
    UnknownStreamError: 404,
    ConflictError: 409,
    MediaTypeError: 415,
    BusyError: 429,
    ClosedError: 503,
    DamagedStreamError: 503,
    StorageError: 503,
    DiskFullError: 507,
    BirchstreamError: 422,
}


class HttpError(BirchstreamError):
    """A refusal that only HTTP has."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


def problem_response(error: Exception) -> Response:
    """The answer to a failure. Retry-After marks those that pass by themselves."""
    if isinstance(error, HttpError):
        return _response(error.status, str(error), error.headers)
    if not isinstance(error, BirchstreamError):
        return _response(500, "The server failed. Its log has the details.")
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    passing = status in (429, 503, 507) and not isinstance(error, DamagedStreamError)
    wait = math.ceil(error.retry_after) if isinstance(error, BusyError) else 1
    return _response(status, str(error), {"Retry-After": str(wait)} if passing else None)


async def handle_failure(request: Request, error: Exception) -> Response:
    """The router's own refusals are of a path or a method."""
    if not isinstance(error, HTTPException):
        return problem_response(error)
    headers = dict(error.headers or {})
    # The router names only the methods of the first route that has this path.
    methods = request.app.openapi()["paths"].get(getattr(request.scope.get("route"), "path", None))
    if methods and error.status_code == 405:
        headers["Allow"] = ", ".join(methods).upper()
    detail = f"There is no {request.method} {request.scope['path']:.200}. /docs lists the calls."
    return _response(error.status_code, detail, headers)


def printable(message: str) -> str:
    """A message can quote a file name or a body that is not valid Unicode, which JSON cannot hold."""
    return message.encode(errors="backslashreplace").decode()


def _response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=printable(detail))
    return Response(msgspec.json.encode(problem), status, headers, MEDIA_TYPE)
