import subprocess

import httpx
import pytest

from birchstream_api.http.guards import Guard
from birchstream_api.http.problems import HttpError
from tests.http.calls import answer, problem
from tests.server import BIRCHSTREAM, environment


def test_data_needs_the_token_and_pages_do_not(server):
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        paths = answer(stranger.get("/openapi.json"))["paths"]
        answer(stranger.get("/healthz"))
        for path in paths.keys() - {"/healthz"}:
            for method in paths[path]:
                for headers in ({}, {"Authorization": "Bearer a-toke"}, {"Authorization": "Basic a-token"}):
                    response = stranger.request(method, path.format(name="a", id="a"), headers=headers)
                    problem(response, 401)
                    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_host_and_origin_are_checked(server, http, stream):
    def posted(**headers):
        return http.post(f"{stream}/points", json=[[1]], headers=headers)

    assert "--allowed-hosts" in problem(posted(Host="rebound.example"), 400)
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        problem(posted(Origin=origin), 403)
    problem(http.get("/streams", headers={"Sec-Fetch-Mode": "no-cors", "Sec-Fetch-Site": "cross-site"}), 403)
    problem(http.get(stream), 404)
    answer(posted(Origin=server.url))
    answer(posted(Host="localhost:9", Origin="http://localhost:9"))


@pytest.mark.parametrize(
    ("allowed", "public", "host", "origin", "passes"),
    [
        ([], False, "[::1]:8000", None, True),
        ([], False, "localhost.example", None, False),
        ([], False, "", None, False),
        ([], True, "api:8000", None, True),
        ([], True, "api:8000", "http://other.example", False),
        (["Birch.example"], True, "birch.example", "https://birch.example", True),
        (["birch.example"], True, "api:8000", None, False),
        (["birch.example"], False, "127.0.0.1:8000", "https://birch.example", True),
        (["birch.example"], False, "127.0.0.1:8000", "null", False),
    ],
)
def test_allowed_hosts(allowed, public, host, origin, passes):
    headers = {b"host": host.encode()} | ({b"origin": origin.encode()} if origin else {})
    guard = Guard(None, allowed, public=public)
    if passes:
        guard.check("/streams", headers)
    else:
        with pytest.raises(HttpError):
            guard.check("/streams", headers)


@pytest.mark.parametrize(
    "name", ["%2e%2e", "..%2Fout", "a%2F..%2F..%2Fout", ".hidden", "a%00b", "a%0A", "a" * 300]
)
def test_stream_names_stay_inside_the_data_folder(server, http, name):
    before = {*server.data_dir.parent.glob("*"), *server.data_dir.glob("*"), *server.data_dir.glob("*/*")}
    for method, path in (("PUT", ""), ("POST", "/points"), ("DELETE", "")):
        body = [[1]] if path else {}
        assert http.request(method, f"/streams/{name}{path}", json=body).status_code in (404, 422)
    assert before == {
        *server.data_dir.parent.glob("*"),
        *server.data_dir.glob("*"),
        *server.data_dir.glob("*/*"),
    }


def test_listening_beyond_loopback_needs_a_token(tmp_path):
    # No machine has this address, so nothing is bound even if the check fails.
    command = [BIRCHSTREAM, "serve", "--host", "192.0.2.1"]
    refused = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=120
    )
    assert refused.returncode == 1 and "BIRCHSTREAM_TOKEN" in refused.stderr
    assert not any(tmp_path.iterdir())
