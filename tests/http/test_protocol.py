"""What ordinary clients send, below the level of the routes."""

import httpx
import pytest

from tests.http.calls import answer, post, problem, three_blobs

H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


def test_an_offer_of_http_2_is_declined_and_the_body_kept(http, stream):
    for body in ({"json": [[1, 2]]}, {"content": iter([b"[[1, ", b"2]]"])}):
        assert answer(http.post(f"{stream}/points", headers=H2C, **body))["accepted"] == 1
    answer(http.post(f"{stream}/points", headers=H2C, json=three_blobs(50_000).tolist()))
    assert answer(http.get(stream, headers=H2C))["rows"] == 50_002


def test_headers_are_limited(http):
    # The refusal may come while the client is still writing.
    with pytest.raises((httpx.HTTPStatusError, httpx.TransportError)):
        http.get("/healthz", headers={"X-Long": "a" * 2_000_000}).raise_for_status()
    for _ in range(30):
        answer(http.get("/healthz", headers={"X-Long": "a" * 50_000}))


def test_an_empty_idempotency_key_is_no_key(http, stream):
    for _ in range(2):
        answer(http.post(f"{stream}/points", json=[[1, 2]], headers={"Idempotency-Key": ""}))
    assert answer(http.get(stream))["rows"] == 2


def test_a_delete_with_an_unknown_option_deletes_nothing(http, stream):
    post(http, stream, [[1, 2]])
    assert "dry_run" in problem(http.delete(f"{stream}?dry_run=true"), 422)
    answer(http.get(stream))
