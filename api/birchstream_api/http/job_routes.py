"""The calls that start, watch and cancel jobs."""

from typing import Annotated

from fastapi import APIRouter, Path
from starlette.requests import Request
from starlette.responses import Response

from birchstream.files.options import JOB_GROUPS
from birchstream.settings import DecaySettings
from birchstream_api.http import examples
from birchstream_api.http.job_work import SERVER_OPTIONS
from birchstream_api.http.jobs import Jobs
from birchstream_api.http.openapi import IDEMPOTENCY_KEY, operation, options_body
from birchstream_api.http.parameters import header_of, query_of
from birchstream_api.http.problems import HttpError
from birchstream_api.http.service import json_response, service_of
from birchstream_api.replies import Job, JobList

JobId = Annotated[str, Path(description="The id that `POST /jobs` gave.", examples=[examples.JOB["id"]])]

_BODY = options_body(
    [*JOB_GROUPS, DecaySettings],
    examples.JOB_REQUEST,
    without=SERVER_OPTIONS,
    input={
        "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}],
        "description": "files, folders or globs under --files",
    },
    stream={"type": "string", "description": "feed the rows into this stream"},
)
_BODY["application/json"]["schema"]["required"] = ["input"]

router = APIRouter(tags=["jobs"])


@router.post(
    "/jobs",
    **operation(
        Job,
        examples.QUEUED_JOB,
        status=202,
        body=_BODY,
        parameters=[IDEMPOTENCY_KEY],
        failures=[409, 413, 415, 429, 503, 507],
    ),
)
async def submit_job(request: Request) -> Response:
    """Cluster files under `--files` with the command line's options, or feed them into a stream."""
    service = service_of(request)
    query_of(request)
    jobs, key = _jobs(request), header_of(request, b"idempotency-key")
    job = await service.storage.run(jobs.submit, await service.bodies.options(request), key)
    return json_response(job, 202, {"Location": f"/jobs/{job.id}"})


@router.get("/jobs", **operation(JobList, {"jobs": [examples.LISTED_JOB], "enabled": True}))
async def list_jobs(request: Request) -> Response:
    """Every job, oldest first, without results."""
    jobs = service_of(request).jobs
    return json_response(JobList(jobs.all() if jobs else [], enabled=jobs is not None))


@router.get("/jobs/{id}", **operation(Job, examples.JOB, failures=[404, 503]))
async def get_job(request: Request, id: JobId) -> Response:
    """A job's state and progress, and its result once it is done."""
    return json_response(await service_of(request).storage.run(_jobs(request).get, id))


@router.delete("/jobs/{id}", **operation(Job, examples.JOB, failures=[404, 503, 507]))
async def cancel_job(request: Request, id: JobId) -> Response:
    """Cancel a job. One that has ended stays as it is."""
    query_of(request)
    return json_response(await service_of(request).storage.run(_jobs(request).cancel, id))


def _jobs(request: Request) -> Jobs:
    if jobs := service_of(request).jobs:
        return jobs
    raise HttpError(403, "Jobs are off. Start the server with --files, the folder that they may use.")
