"""Kills, stops, full disks and damaged files, on real processes."""

import resource
import socket
import subprocess

import pytest

from benchmarks.kills import run_kills
from benchmarks.load import Connection
from tests.http.calls import answer, post, problem, three_blobs
from tests.server import Server, wait_until


def test_no_acknowledged_row_is_lost_or_doubled_by_kills(tmp_path):
    with Server(tmp_path) as server:
        outcome = run_kills(server, kills=3)
    assert outcome.acknowledged > 0 and outcome.exactly_once, outcome


def test_sigterm_finishes_the_post_in_progress_and_keeps_its_key(tmp_path):
    with Server(tmp_path, env={"WEB_CONCURRENCY": 2}) as server:
        post(server.http, "/streams/a", three_blobs())
        slow = Connection(server.port)
        slow.socket.sendall(
            b"POST /streams/a/points HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: last\r\n"
            b"Expect: 100-continue\r\nContent-Length: 8\r\n\r\n"
        )
        assert slow.socket.recv(1000).startswith(b"HTTP/1.1 100")
        with server.http.stream(
            "GET", "/streams/a/events", headers={"Accept": "text/event-stream"}
        ) as events:
            server.process.terminate()
            events.read()
        slow.socket.sendall(b"[[1, 2]]")
        wait_until(slow.answered)
        slow.socket.close()
        assert server.process.wait(120) == 0
        assert "Stopped" in server.log and "/points" not in server.log
        server.start()
        answer(server.http.post("/streams/a/points", json=[[1, 2]], headers={"Idempotency-Key": "last"}))
        assert answer(server.http.get("/streams/a"))["rows"] == 601


def test_a_second_server_is_refused_the_folder_or_the_port(server, tmp_path):
    same_folder, same_port = Server(server.data_dir.parent), Server(tmp_path)
    same_port.port = server.port
    for second, cause in ((same_folder, str(server.data_dir)), (same_port, f"port {server.port}")):
        refused = subprocess.run(
            second.command(), env=second.env, capture_output=True, text=True, timeout=120
        )
        assert refused.returncode == 1 and cause in refused.stderr and "Traceback" not in refused.stderr
    answer(server.http.get("/healthz"))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit to stop a process's writes")
def test_a_full_disk_refuses_posts_until_there_is_room(tmp_path):
    with Server(tmp_path) as server:
        http = server.http
        answer(http.put("/streams/a", json={"k": 3}))
        post(http, "/streams/a", three_blobs())
        room = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, room[1]))
        retried = {"json": three_blobs(seed=1).tolist(), "headers": {"Idempotency-Key": "again"}}
        refused = http.post("/streams/a/points", **retried)
        assert "full" in problem(refused, 507) and refused.headers["Retry-After"]
        assert http.post("/streams/new/points", **retried).is_server_error
        for query in ("", "?k=2"):
            assert answer(http.get(f"/streams/a/clusters{query}"))["rows"] == 600
        answer(http.post("/streams/a/predict", json=[[0, 0]]))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, room)
        answer(http.post("/streams/a/points", **retried))
        server.kill()
        server.start()
        assert {info["name"]: info["rows"] for info in answer(http.get("/streams"))["streams"]} == {"a": 1200}


def test_a_damaged_stream_is_named_and_left_alone(tmp_path):
    with Server(tmp_path, token="t") as server:
        http = server.http
        for name in ("hurt", "whole"):
            post(http, f"/streams/{name}", three_blobs())
        assert server.stop() == 0

        def stored():
            return {path: path.read_bytes() for path in server.data_dir.glob("streams/hurt*/*")}

        path, content = max(stored().items(), key=lambda item: len(item[1]))
        middle = len(content) // 2
        path.write_bytes(content[:middle] + b"damage" + content[middle + 6 :])
        before = stored()
        server.start()
        assert "hurt" in server.log
        assert answer(http.get("/healthz"))["damaged_streams"] == ["hurt"]
        anonymous = answer(http.get("/healthz", headers={"Authorization": ""}))
        assert (anonymous["status"], anonymous["damaged_streams"]) == ("degraded", [])
        for response in (
            http.get("/streams/hurt/clusters"),
            http.post("/streams/hurt/points", json=[[1, 2]]),
        ):
            assert "hurt" in problem(response, 503)
        post(http, "/streams/whole", [[1, 2]])
        assert answer(http.get("/streams/whole/clusters"))["rows"] == 601
        assert server.stop() == 0
        assert stored() == before


def test_a_post_that_is_cut_short_stores_nothing(server, http, stream):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"POST {stream}/points HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n"
        connection.sendall(f"{head}Content-Type: text/csv\r\nContent-Length: 99\r\n\r\nx,y\n1,2\n".encode())
        wait_until(lambda: "birchstream_buffered_bytes 8.0" in http.get("/metrics").text)
    wait_until(lambda: "birchstream_buffered_bytes 0.0" in http.get("/metrics").text)
    problem(http.get(stream), 404)
