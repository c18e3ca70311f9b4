import gzip
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.load import ARROW, arrow_body
from birchstream_api.client import Client
from tests.http.calls import answer, post, problem
from tests.server import Server, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Limits come from flags and from variables. The flag wins."""
    flags = [
        "--max-body",
        "1MB",
        "--max-buffered",
        "1.5MB",
        "--max-columns",
        8,
        "--max-queries",
        1,
        "--access-log",
    ]
    variables = {"BIRCHSTREAM_MAX_STREAMS": 2, "BIRCHSTREAM_MAX_COLUMNS": 100, "BIRCHSTREAM_K_LIMIT": 20}
    with Server(tmp_path_factory.mktemp("limited"), *flags, env=variables) as running:
        yield running


@pytest.fixture(autouse=True)
def no_streams_left(http):
    yield
    for info in answer(http.get("/streams"))["streams"]:
        http.delete(f"/streams/{info['name']}")


def test_body_size_is_limited_however_it_is_sent(http, stream):
    large = b"[" + b"[1]," * 300_000 + b"[1]]"
    table, packed = pa.table({"x": np.zeros(1_000_000)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(
        packed, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write_table(table)
    for content, headers in (
        (large, {}),
        (iter([large[:500_000], large[500_000:]]), {}),
        (gzip.compress(large), {"Content-Encoding": "gzip"}),
        (packed.getvalue().to_pybytes(), {"Content-Type": ARROW}),
    ):
        problem(http.post(f"{stream}/points", content=content, headers=headers), 413)
    problem(http.put(stream, content=large), 413)
    problem(http.get(stream), 404)


def test_columns_streams_k_and_entries_are_limited(http, stream):
    assert "8" in problem(http.post(f"{stream}/points", json=[[0] * 9]), 413)
    assert "20" in problem(http.put(stream, json={"k": 21}), 422)
    assert "100,000" in problem(http.put(stream, json={"max_entries": 100_001}), 422)
    for name in "ab":
        post(http, f"/streams/{name}", [[0] * 8])
    assert "2" in problem(http.post(f"{stream}/points", json=[[0]]), 422)


def test_a_cut_cannot_pass_the_limit_on_clusters(http, stream):
    post(http, stream, np.arange(30.0)[:, None])
    for cut in (
        {"method": "hierarchical", "distance_threshold": 0},
        {"method": "bisecting", "max_sse": 0},
        {"method": "dbscan", "eps": 0.1, "min_samples": 1},
    ):
        assert "30 clusters" in problem(http.get(f"{stream}/clusters", params=cut), 422)
    answer(http.put(stream, json=cut))
    assert "limit is 20" in problem(http.get(f"{stream}/clusters"), 422)
    answer(http.put(stream, json={"eps": 2}))
    assert answer(http.get(f"{stream}/clusters"))["k"] == 1


def test_bodies_in_progress_are_limited_together(server, http, stream):
    body = {"content": arrow_body(np.ones((90_000, 1))), "headers": {"Content-Type": ARROW}}
    with socket.create_connection(("127.0.0.1", server.port)) as unfinished:
        head = f"POST {stream}/points HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n"
        unfinished.sendall(head.encode() + b" " * 900_000)
        wait_until(lambda: "birchstream_buffered_bytes 900000" in http.get("/metrics").text)
        refused = http.post(f"{stream}/points", **body)
        assert "--max-buffered" in problem(refused, 429) and refused.headers["Retry-After"] == "1"
    wait_until(lambda: http.post(f"{stream}/points", **body).is_success)


def test_a_slow_query_blocks_neither_ingest_nor_health(server, http, stream, name):
    answer(http.put(stream, json={"max_entries": 20_000, "k": 2}))
    with Client(server.url) as client, ThreadPoolExecutor(1) as pool:
        client.add(name, np.random.default_rng(0).random((15_000, 8)))
        slow = pool.submit(client.clusters, name, method="cure", k=5, sample_size=15_000)
        wait_until(lambda: "birchstream_queries 1" in http.get("/metrics").text)
        for _ in range(10):
            post(http, stream, np.zeros((1, 8)))
            answer(http.get("/healthz"))
        one_too_many = http.get(f"{stream}/clusters?k=3")
        assert not slow.done()
        assert "query" in problem(one_too_many, 429) and one_too_many.headers["Retry-After"]
        assert slow.result().rows >= 15_000


def test_jobs_are_off_without_files(server, http):
    assert "--files" in problem(http.post("/jobs", json={"input": "a.csv"}), 403)
    assert answer(http.get("/jobs")) == {"jobs": [], "enabled": False}
    assert '"POST /jobs HTTP/1.1" 403' in server.log
