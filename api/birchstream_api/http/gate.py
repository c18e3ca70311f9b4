"""The outermost layer of the app, which every request passes: guards, metrics and the lane for points."""

import logging
import re
import time

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from birchstream.errors import BirchstreamError
from birchstream_api.http.metrics import Metrics
from birchstream_api.http.point_routes import POINTS_ROUTE, add_points
from birchstream_api.http.problems import problem_response
from birchstream_api.http.service import Service

_POINTS_PATH = re.compile(POINTS_ROUTE.format(name="([^/]+)"))
_log = logging.getLogger("birchstream")


class Gate:
    """Posts of points go straight to their endpoint: FastAPI's routing costs more than a small post."""

    def __init__(self, app: ASGIApp, service: Service, metrics: Metrics) -> None:
        self._app = app
        self._service = service
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        scope["service"] = self._service
        scope["header_map"] = headers = dict(scope["headers"])
        points = _POINTS_PATH.fullmatch(scope["path"]) if scope["method"] == "POST" else None

        async def observed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = POINTS_ROUTE if points else getattr(scope.get("route"), "path", "other")
                self._metrics.observe(
                    scope["method"], route, message["status"], time.perf_counter() - started
                )
            await send(message)

        answer: ASGIApp = self._app
        try:
            self._service.guard.check(scope["path"], headers)
            if points:
                answer = await add_points(Request(scope, receive), points[1])
        except Exception as error:
            if not isinstance(error, BirchstreamError):
                _log.exception("%s %r failed.", scope["method"], scope["path"])
            answer = problem_response(error)
        await answer(scope, receive, observed_send)
