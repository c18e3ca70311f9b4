"""The service's ingest and query speed, durable and at 16 columns, against its rivals in the same run.

python -m benchmarks.service [--seconds 3] [--rounds 3] [--folder ON_THE_DISK_TO_MEASURE]
"""

import argparse
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.load import ARROW, JSON, WIDTH, Connection, arrow_body, json_body, post_all, rows
from tests.server import Server, wait_until

POINTS = "/streams/bench/points"
CLUSTERS = "/streams/bench/clusters"


@contextmanager
def home_made_service():
    """On the same uvloop and httptools as birchstream, and like it without an access log."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--port", str(port), "--no-access-log", "--no-proxy-headers", "--log-level", "warning"]
    process = subprocess.Popen([sys.executable, "-m", "uvicorn", "benchmarks.home_made:app", *flags])

    def answers():
        assert process.poll() is None, "The home-made service exited."
        try:
            return httpx.post(f"http://127.0.0.1:{port}/empty", trust_env=False)
        except httpx.ConnectError:
            return None

    try:
        wait_until(answers)
        yield port
    finally:
        process.kill()
        process.wait()


def disk_limit(folder, seconds):
    """Rows a second of a bare append and fdatasync, 10,000 rows at a time."""
    block, count, path = rows(10_000, 0).tobytes(), 0, Path(folder, "appended")
    with path.open("wb", buffering=0) as file:
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            file.write(block)
            os.fdatasync(file.fileno())
            count += 10_000
    path.unlink()
    return count / elapsed


def query_times(port, count, pause):
    connection, times = Connection(port), []
    for _ in range(count):
        times.append(1000 * connection.timed("GET", CLUSTERS))
        time.sleep(pause)
    connection.socket.close()
    return np.array(times)


def times_during_ingest(port, bodies, bodies_a_second, queries):
    """Query times while four clients post at a fixed rate, and the rate that they reached."""
    stop, posted, start = threading.Event(), itertools.count(), time.perf_counter()

    def post():
        connection = Connection(port)
        while not stop.is_set():
            number = next(posted)
            time.sleep(max(0, start + number / bodies_a_second - time.perf_counter()))
            connection.timed("POST", POINTS, bodies[number % len(bodies)], f"Content-Type: {ARROW}\r\n")
        connection.socket.close()

    threads = [threading.Thread(target=post) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        times = query_times(port, queries, pause=0.05)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    return times, next(posted) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="the length of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="the best round counts, for rivals too")
    parser.add_argument("--folder", help="where the data folder is made")
    args = parser.parse_args()
    large = [arrow_body(rows(10_000, seed)) for seed in range(100)]
    medium = [json_body(rows(1000, seed)) for seed in range(200)]
    single = [json_body(row[None]) for row in rows(50_000, 0)]

    with (
        tempfile.TemporaryDirectory(dir=args.folder) as folder,
        Server(folder) as server,
        home_made_service() as rival,
    ):
        server.http.put("/streams/bench", json={"k": 50}).raise_for_status()
        # name: port, path, bodies, type, rows in a body, clients, idempotency keys
        cases = {
            "Home-made service, JSON of 1,000 rows, 1 client": (
                rival,
                "/points",
                medium,
                JSON,
                1000,
                1,
                False,
            ),
            "Home-made service, JSON of 1,000 rows, 4 clients": (
                rival,
                "/points",
                medium,
                JSON,
                1000,
                4,
                False,
            ),
            "Arrow of 10,000 rows, 1 client": (server.port, POINTS, large, ARROW, 10_000, 1, True),
            "Arrow of 10,000 rows, 4 clients": (server.port, POINTS, large, ARROW, 10_000, 4, True),
            "JSON of 1,000 rows, 1 client": (server.port, POINTS, medium, JSON, 1000, 1, True),
            "JSON of 1,000 rows, 4 clients": (server.port, POINTS, medium, JSON, 1000, 4, True),
            "Empty FastAPI route, 32 clients": (rival, "/empty", single, JSON, 1, 32, False),
            "Single rows, 32 clients": (server.port, POINTS, single, JSON, 1, 32, False),
            "Single rows with idempotency keys, 32 clients": (server.port, POINTS, single, JSON, 1, 32, True),
        }
        post_all(server.port, POINTS, large, ARROW, clients=1, requests=20)
        post_all(rival, "/points", medium, JSON, clients=1, requests=20)
        query_times(server.port, 1, 0)
        loads, disk = {name: [] for name in cases}, 0
        for _ in range(args.rounds):
            for name, (*target, _, clients, keys) in cases.items():
                loads[name].append(post_all(*target, clients=clients, seconds=args.seconds, keys=keys))
            disk = max(disk, disk_limit(folder, args.seconds))
        best = {name: max(loads[name], key=lambda load: load.rate) for name in cases}
        speeds = {name: best[name].rate * case[4] for name, case in cases.items()}

        def fastest(prefix):
            return max(speed for name, speed in speeds.items() if name.startswith(prefix))

        print_header(f"Posts, d={WIDTH}", "Rows/s", "Worst round", "Against", "Ratio", "Load client's CPU")
        for name, case in cases.items():
            against = "empty route" if case[4] == 1 else "home-made"
            ratio = speeds[name] / fastest("Empty" if case[4] == 1 else "Home-made")
            worst = min(load.rate for load in loads[name]) * case[4]
            print_row(
                name, f"{speeds[name]:,.0f}", f"{worst:,.0f}", against, ratio, f"{best[name].client_cpu:.0%}"
            )
        print(
            f"\nAppend and fdatasync alone: {disk:,.0f} rows/s. "
            f"Arrow reaches {fastest('Arrow') / disk:.0%} of that.\n"
        )

        queries = round(12 * args.seconds * args.rounds)
        busy, rate = times_during_ingest(server.port, large, fastest("Arrow") / 20_000, queries)
        query_times(server.port, 1, 0)
        print_header("GET clusters, k=50", "Queries", "Median ms", "p95 ms")
        for name, times in {
            f"During Arrow ingest at {rate * 10_000:,.0f} rows/s": busy,
            "Nothing changed": query_times(server.port, 200, 0.002),
        }.items():
            print_row(name, len(times), *np.percentile(times, [50, 95]))


if __name__ == "__main__":
    main()
