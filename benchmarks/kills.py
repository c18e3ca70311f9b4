"""Kill the server at random moments while clients post and retry, then look for every acknowledged row.

python -m benchmarks.kills [--kills 50]
"""

import argparse
import random
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.load import WIDTH, rows
from birchstream_api.client import Client
from tests.server import START_SECONDS, Server

BATCH_ROWS = (1, 300, 10_000, 10_000)


class Outcome(NamedTuple):
    acknowledged: int
    stored: int
    sum_error: float
    """The largest gap between a column's sum as posted and as stored. A swapped row makes it about 5."""
    ready_seconds: list[float]
    """From each restart to the first answer about the stream."""

    @property
    def exactly_once(self):
        return self.stored == self.acknowledged and self.sum_error < 0.01


def post_until(stop, url, number):
    """The count and the column sums of the rows that were acknowledged."""
    count, sums = 0, np.zeros(WIDTH)
    with Client(url, retry_seconds=START_SECONDS) as client:
        while not stop.is_set():
            batch = rows(BATCH_ROWS[number], [number, count])
            count += client.add("killed", batch).accepted
            sums += batch.sum(axis=0)
    return count, sums


def run_kills(server, kills, seed=0):
    chance, stop, ready = random.Random(seed), threading.Event(), []
    server.http.put("/streams/killed", json={"k": 50}).raise_for_status()
    with ThreadPoolExecutor(len(BATCH_ROWS)) as pool:
        clients = [pool.submit(post_until, stop, server.url, number) for number in range(len(BATCH_ROWS))]
        try:
            for kill in range(kills):
                version = server.http.get("/streams/killed").json()["version"]
                while server.http.get("/streams/killed").json()["version"] == version:
                    assert not any(client.done() and client.result() for client in clients)
                time.sleep(chance.uniform(0, 1.5))
                if kill % 3 == 2:
                    # A stop ends in a checkpoint, which this kill then races.
                    server.process.send_signal(signal.SIGTERM)
                    while "writing checkpoints" not in server.log and server.process.poll() is None:
                        time.sleep(0.001)
                    time.sleep(chance.uniform(0, 0.02))
                server.kill()
                start = time.perf_counter()
                server.start().http.get("/streams/killed").raise_for_status()
                ready.append(time.perf_counter() - start)
        finally:
            stop.set()
        counts, sums = zip(*(client.result() for client in clients), strict=True)
    with Client(server.url) as client:
        result = client.clusters("killed", k=1)
    (everything,) = result.clusters
    assert everything.size == result.rows, "The tree's weight is not the stream's count."
    error = np.abs(np.array(everything.center) * everything.size - np.sum(sums, axis=0)).max()
    return Outcome(sum(counts), result.rows, float(error), ready)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        outcome = run_kills(server, args.kills, args.seed)
    print_header("Kills", "Rows acknowledged", "Rows stored", "Error of sums", "Ready: median s", "Slowest s")
    counts = f"{outcome.acknowledged:,}", f"{outcome.stored:,}"
    print_row(args.kills, *counts, outcome.sum_error, *np.percentile(outcome.ready_seconds, [50, 100]))
    if not outcome.exactly_once:
        raise SystemExit("Rows were lost or counted twice.")


if __name__ == "__main__":
    main()
