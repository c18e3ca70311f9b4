import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from birchstream.errors import InputError
from birchstream_api.client import Client, ServiceError
from tests.http.calls import three_blobs
from tests.server import BIRCHSTREAM


@pytest.fixture
def client(server):
    with Client(server.url, token=server.token) as connected:
        yield connected


def send(server, *arguments, text=None):
    command = [BIRCHSTREAM, "send", server.url, *map(str, arguments)]
    return subprocess.run(command, env=server.env, input=text, capture_output=True, text=True, timeout=600)


def test_rows_of_every_kind(client, name):
    client.configure(name, columns=np.array(["x", "y"]), k=np.int64(1))
    columns = {"y": [2, 4], "x": [1.0, 3.0]}
    kinds = [
        np.asfortranarray([[1, 2], [3, 4]], np.float32),
        np.array([[1, 2], [3, 4]], ">f8"),
        [[1, 2], [3, 4]],
        [{"x": 1, "y": 2}, {"y": 4, "x": 3}],
        columns,
        pa.table(columns),
        pl.DataFrame(columns),
        pd.DataFrame(columns, index=[7, 3]),
    ]
    assert [client.add(name, rows).accepted for rows in kinds] == [2] * len(kinds)
    assert client.clusters(name).clusters[0].center == pytest.approx([2, 3])
    with pytest.raises(InputError, match="shape"):
        client.add(name, [1, 2])
    with pytest.raises(InputError, match="numbers"):
        client.add(name, [["1", "2"]])


def test_the_calls_on_a_stream(client, name):
    rows = three_blobs()
    assert client.add(name, rows, key="a") == client.add(name, rows, key="a")
    assert client.clusters(name, k=2, init=np.array([[0, 0], [20, 0]]), local_search=False).k == 2
    assert client.predict(name, [[0, 0], [900, 900]]).outliers == [False, True]
    assert client.merge(f"{name}-copy", client.model(name)).accepted == 600
    assert not client.events(name).missed
    assert client.stream(name).name in [info.name for info in client.streams()]
    client.delete(name)
    with pytest.raises(ServiceError, match=name) as refusal:
        client.clusters(name)
    assert refusal.value.status == 404


def test_jobs(client, files, name):
    np.save(files / f"{name}.npy", three_blobs())
    job = client.wait(client.submit(f"{name}.npy", k=3).id)
    assert job.result.k == 3 and client.cancel(job.id) == job


def test_send_chooses_columns_as_cluster_does_and_declares_them(server, client, name, tmp_path):
    frame = pd.DataFrame(three_blobs(), columns=["x", "y"]).assign(id=range(600), note="text", w=2.0)
    frame.loc[5, "y"] = None
    frame.to_csv(tmp_path / "a.csv", index=False)
    sent = send(server, name, tmp_path / "a.csv", "-k", 3, "--weight", "w")
    assert "599" in sent.stdout and "Left out id" in sent.stderr, sent.stderr
    sent = send(server, name, "-", text="w,y,x,other\n2,1,1,9\n")
    assert sent.returncode == 0, sent.stderr
    result = client.clusters(name)
    assert (result.columns, result.k, result.rows, result.skipped_rows) == (["x", "y"], 3, 600, 1)
    assert sum(cluster.size for cluster in result.clusters) == 1200


def test_send_posts_nothing_of_a_bad_file(server, client, name, tmp_path):
    rows = three_blobs(300_000)
    rows[-1, 0] = 1e200
    np.save(tmp_path / "a.npy", rows)
    refused = send(server, name, tmp_path / "a.npy")
    assert refused.returncode == 1 and "299999" in refused.stderr and "Traceback" not in refused.stderr
    assert name not in [info.name for info in client.streams()]


def test_the_manuals_example(server, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "http.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("BIRCHSTREAM_TOKEN", server.token)
    exec(example.replace("http://127.0.0.1:8000", server.url), {})
    assert capsys.readouterr().out.endswith("[False, True]\n")
