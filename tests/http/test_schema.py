import subprocess
import sys
from pathlib import Path

import pytest

from birchstream_api.http import examples
from tests.http.calls import answer, finished, problem
from tests.server import Server


def shows(example, real):
    """Whether the example is part of the real answer, times aside."""
    if isinstance(example, dict):
        return all(key in ("time", "created") or shows(part, real[key]) for key, part in example.items())
    if isinstance(example, list):
        return len(example) == len(real) and all(map(shows, example, real))
    return real == (pytest.approx(example, rel=1e-3) if isinstance(example, float) else example)


def test_the_examples_are_what_the_server_answers(tmp_path):
    (tmp_path / "trips").mkdir()
    (tmp_path / "trips" / "a.csv").write_text(
        "x,y\n" + "".join(f"{x},{y}\n" for x, y in examples.POINTS["points"])
    )
    with Server(tmp_path, "--files", tmp_path) as server:
        paths = answer(server.http.get("/openapi.json"))["paths"]

        def check(method, path, status=200, **request):
            described = paths[path][method]["responses"][str(status)]["content"]["application/json"]
            url = path.format(name=examples.STREAM, id=examples.JOB["id"])
            real = answer(server.http.request(method, url, **request), status)
            assert shows(described["example"], real), (path, real)

        check("put", "/streams/{name}", json=examples.SETTINGS)
        check("get", "/streams/{name}")
        check("get", "/streams")
        check("post", "/streams/{name}/points", json=examples.POINTS)
        for query in ("clusters", "events", "history"):
            check("get", f"/streams/{{name}}/{query}")
        check("post", "/streams/{name}/predict", json=examples.NAMED_POINTS)
        check("post", "/streams/{name}/predict", content=examples.CSV, headers={"Content-Type": "text/csv"})
        check(
            "post",
            "/streams/{name}/merge",
            content=server.http.get(f"/streams/{examples.STREAM}/model").content,
        )
        check("post", "/jobs", 202, json=examples.JOB_REQUEST, headers={"Idempotency-Key": "example"})
        finished(server.http, examples.JOB)
        check("get", "/jobs/{id}")
        check("delete", "/jobs/{id}")
        check("get", "/jobs")
        check("get", "/healthz")


def test_unknown_paths_and_methods_are_problems(http):
    assert "/nowhere" in problem(http.get("/nowhere"), 404)
    refused = http.post("/streams/a")
    assert problem(refused, 405) and refused.headers["Allow"] == "PUT, GET, DELETE"


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    (tmp_path / "files").mkdir()
    with Server(tmp_path, "--files", tmp_path / "files") as server:
        answer(server.http.post(f"/streams/{examples.STREAM}/points", json=examples.POINTS))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--checks", checks, "--seed", "1", "--max-examples", "12", "--phases", "examples,fuzzing"]
        command += ["--request-timeout", "600"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert run.returncode == 0, run.stdout
        assert "Traceback" not in server.log
