"""Writes what this version stores into a new folder, for later versions to open.

    python -m tests.stored.write tests/stored/v2

Run it when a stored format changes. The folders of earlier formats stay as they are.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from birchstream import CFTree, cluster_files
from tests.server import Server, wait_until

PLACES = np.array([[0, 0], [20, 0], [0, 20]])
METHODS = {
    "kmeans": {"k": 3, "scale": "standard"},
    "hierarchical": {"k": 3},
    "cure": {"k": 3},
    "dbscan": {"eps": 2.0},
}


def rows(places, count=300):
    return (np.random.default_rng(count).normal(size=(count, 2)) + np.resize(places, (count, 2))).round(3)


def write_files(folder, work):
    np.save(work / "rows.npy", rows(PLACES))
    for method, options in METHODS.items():
        model = folder / f"{method}.parquet"
        cluster_files(work / "rows.npy", method=method, max_entries=60, model=model, **options)
    tree = CFTree(2, max_entries=60)
    tree.insert(rows(PLACES, 1200))  # One block, and rows that wait for the next.
    (folder / "tree.npz").write_bytes(tree.to_bytes())


def write_data_folder(folder, work):
    """A stream with a checkpoint, a log, keys and an event, and a finished job. Returns what was answered."""
    with Server(work, "--files", work) as server:
        http = server.http
        http.put("/streams/sensors", json={"max_entries": 60, "half_life_rows": 5000}).raise_for_status()
        http.post("/streams/sensors/points", json=rows(PLACES[:2], 1200).tolist()).raise_for_status()
        http.get("/streams/sensors/clusters").raise_for_status()
        job = http.post("/jobs", json={"input": "rows.npy", "k": 3}).json()["id"]
        wait_until(lambda: http.get(f"/jobs/{job}").json()["state"] == "done")
        server.stop()
        server.start()
        last = rows(PLACES[2:], 500).tolist()
        receipt = http.post("/streams/sensors/points", json=last, headers={"Idempotency-Key": "last"})
        answers = {
            "last": last,
            "receipt": receipt.json(),
            "clusters": http.get("/streams/sensors/clusters").json(),
            "events": http.get("/streams/sensors/events").json()["events"],
            "job": http.get(f"/jobs/{job}").json(),
        }
    shutil.copytree(server.data_dir, folder / "data")
    return answers


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir()
    with tempfile.TemporaryDirectory() as work:
        write_files(target, Path(work))
        (target / "answers.json").write_text(json.dumps(write_data_folder(target, Path(work))))
