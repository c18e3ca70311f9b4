"""The server's memory and disk use over a long run of Arrow posts, with a query after each tenth.

python -m benchmarks.endurance [--rows 50000000]
"""

import argparse
import contextlib
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

from benchmarks.common import print_header, print_row
from benchmarks.load import ARROW, arrow_body, post_all, rows
from tests.server import Server

BODY_ROWS = 10_000


def folder_bytes(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    posts = max(1, parser.parse_args().rows // (10 * BODY_ROWS))
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, ThreadPoolExecutor(1) as pool:
        server.http.put("/streams/long", json={"k": 50}).raise_for_status()
        process = psutil.Process(server.process.pid)
        print_header("Rows so far", "M rows/s", "Peak memory, MiB", "Peak disk use, MiB", "Entries")
        for tenth in range(10):
            bodies = [arrow_body(rows(BODY_ROWS, [tenth, number])) for number in range(posts)]
            load = pool.submit(
                post_all,
                server.port,
                "/streams/long/points",
                bodies,
                ARROW,
                clients=4,
                requests=posts,
                keys=True,
            )
            memory = disk = 0
            while not memory or wait([load], 0.02).not_done:
                memory = max(memory, process.memory_info().rss)
                disk = max(disk, folder_bytes(server.data_dir))
            speed = load.result().rate * BODY_ROWS / 1e6
            result = server.http.get("/streams/long/clusters").raise_for_status().json()
            assert result["rows"] == (tenth + 1) * posts * BODY_ROWS
            print_row(f"{result['rows']:,}", speed, memory >> 20, disk >> 20, result["entries"])


if __name__ == "__main__":
    main()
