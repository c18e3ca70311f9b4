"""Inputs and checks that the tests of the service share."""

import numpy as np

from benchmarks.common import blobs
from tests.server import wait_until

CORNERS = np.array([[0.0, 0.0], [20.0, 0.0], [0.0, 20.0]])


def three_blobs(count=600, seed=0):
    return blobs(CORNERS, count, seed).rows


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def problem(response, status):
    """The detail of an RFC 9457 answer."""
    body = answer(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["status"] == status and body["title"] and body["type"]
    return body["detail"]


def post(http, stream, rows):
    return answer(http.post(f"{stream}/points", json=np.asarray(rows).tolist()))


def finished(http, job):
    """A job's record, once it has ended."""

    def ended():
        record = answer(http.get(f"/jobs/{job['id']}"))
        return record["state"] not in ("queued", "running") and record

    return wait_until(ended, 600)
