"""What each released format stored must open, whole. `write.py` made the folders beside this file."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from birchstream import CFTree
from tests.server import BIRCHSTREAM, Server

PLACES = [[0, 0], [20, 0], [0, 20]]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda folder: folder.name)
def stored(request):
    return request.param


def command(*arguments):
    return subprocess.run([BIRCHSTREAM, *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("method", ["kmeans", "hierarchical", "cure", "dbscan"])
def test_a_model_predicts(stored, method, tmp_path):
    np.save(tmp_path / "rows.npy", np.repeat(PLACES, 2, axis=0) + 0.1)
    command("predict", stored / f"{method}.parquet", tmp_path / "rows.npy", "--output", tmp_path / "out.pq")
    labels = pq.read_table(tmp_path / "out.pq")["cluster"].to_pylist()
    assert labels[::2] == labels[1::2] and set(labels) == {0, 1, 2}


def test_models_merge_with_all_their_rows(stored):
    result = json.loads(command("recluster", stored / "kmeans.parquet", stored / "cure.parquet", "--json"))
    assert [cluster["size"] for cluster in result["clusters"]] == [200] * 3
    assert sorted(np.round([cluster["center"] for cluster in result["clusters"]]).tolist()) == sorted(PLACES)


def test_a_tree_goes_on(stored):
    tree = CFTree.from_bytes((stored / "tree.npz").read_bytes())
    tree.insert(PLACES)
    total = tree.summary().total()
    assert total.weights == 1203 and total.means[0] == pytest.approx([20 / 3] * 2, abs=0.1)


def test_a_data_folder_answers_as_it_did(stored, tmp_path):
    then = json.loads((stored / "answers.json").read_text())
    shutil.copytree(stored / "data", tmp_path / "data")
    with Server(tmp_path, "--files", tmp_path) as server:
        retried = server.http.post(
            "/streams/sensors/points", json=then["last"], headers={"Idempotency-Key": "last"}
        )
        now = server.http.get("/streams/sensors/clusters").json()
        events = server.http.get("/streams/sensors/events").json()["events"]
        job = server.http.get(f"/jobs/{then['job']['id']}").json()
    assert retried.json() == then["receipt"]
    assert now["rows"] == then["clusters"]["rows"] == 1700
    for new, old in zip(now["clusters"], then["clusters"]["clusters"], strict=True):
        assert new["id"] == old["id"]
        assert [new["size"], *new["center"]] == pytest.approx([old["size"], *old["center"]])
    assert events == then["events"] and len(events) == 3
    assert job["state"] == "done" and job["result"]["sse"] == then["job"]["result"]["sse"]
