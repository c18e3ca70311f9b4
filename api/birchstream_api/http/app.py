"""The application: the routes, behind the gate."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from birchstream.errors import BirchstreamError
from birchstream_api.http import change_routes, examples, job_routes, point_routes, stream_routes
from birchstream_api.http.gate import Gate
from birchstream_api.http.metrics import Metrics
from birchstream_api.http.openapi import complete_schema, operation
from birchstream_api.http.problems import handle_failure
from birchstream_api.http.service import Service, json_response, service_of
from birchstream_api.replies import Health
from birchstream_api.web import pages

VERSION = version("birchstream")

router = APIRouter(tags=["server"])


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(
        title="birchstream",
        version=VERSION,
        summary="Post points to named streams, and ask for their clusters at any time.",
        # FastAPI's own pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((BirchstreamError, HTTPException, Exception), handle_failure),
    )
    app.state.metrics = Metrics(service)
    for module in (point_routes, stream_routes, change_routes, job_routes, pages):
        app.include_router(module.router)
    app.include_router(router)
    complete_schema(app)
    return Gate(app, service, app.state.metrics)


@router.get("/healthz", **operation(Health, examples.HEALTH))
async def get_health(request: Request) -> Response:
    """Answers 200 while the server runs, and needs no token."""
    service = service_of(request)
    damaged = [stream.name for stream in service.catalogue.infos() if stream.damage]
    shown = damaged if service.guard.has_token(request.scope["header_map"]) else []
    return json_response(Health("degraded" if damaged else "ok", VERSION, shown))


@router.get("/metrics", **operation(None, other_replies={"text/plain": {"schema": {"type": "string"}}}))
async def get_metrics(request: Request) -> Response:
    """Metrics in Prometheus' text format."""
    text = await service_of(request).storage.run(request.app.state.metrics.render)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
