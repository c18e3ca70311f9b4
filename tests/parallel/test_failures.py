import os
import signal
import socket
import subprocess
import sys
import threading

import distributed
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from benchmarks.common import blobs
from birchstream import BirchstreamError, InputError, cluster_files
from birchstream.errors import CancelledError
from birchstream.files.parallel import cluster as clusters
from birchstream.files.parallel import dbscan as graphs

ROWS = blobs(8.0 * np.indices((3, 3)).reshape(2, -1).T, 40_000).rows
DBSCAN = {"method": "dbscan", "eps": 0.1, "min_samples": 6}


def names_in(folder):
    return sorted(path.name for path in folder.rglob("*"))


@pytest.mark.parametrize(("options", "stage"), [(DBSCAN, "Linking"), ({"k": 9}, "Labelling")])
def test_a_worker_killed_in_mid_job_changes_no_label(save, folder, cluster, monkeypatch, options, stage):
    monkeypatch.setattr(graphs, "_SMALL_REGION", 100)
    options = options | {"scheduler": cluster.scheduler_address}
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        cluster_files(save(ROWS, parts=8), output="calm.parquet", **options)
        killed = []

        def kill(now, done, total):
            if now == stage and done and not killed:
                held = client.has_what()
                busiest = max(held, key=lambda worker: len(held[worker]))
                killed.append(client.run(os.getpid, workers=[busiest])[busiest])
                psutil.Process(killed[0]).kill()

        cluster_files("in.parquet", output="shaken.parquet", progress=kill, **options)
        assert killed[0] not in client.run(os.getpid).values()
    assert pq.read_table("shaken.parquet") == pq.read_table("calm.parquet")
    assert names_in(folder) == ["calm.parquet", "in.parquet", "shaken.parquet"]


@pytest.mark.parametrize("stage", ["Partitioning", "Linking", "Labelling", "Finishing"])
def test_a_cancelled_job_leaves_nothing(save, folder, scheduler, stage):
    def cancel(now, done, total):
        if now == stage and (done or not total):
            raise CancelledError

    options = {"scheduler": scheduler, "temp_dir": ".", "memory": "321MB", "progress": cancel, **DBSCAN}
    with pytest.raises(CancelledError):
        cluster_files(save(ROWS), output="out.parquet", model="model", **options)
    assert names_in(folder) == ["in.parquet"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("birchstream-dask")]


def test_a_bad_row_that_a_worker_meets_is_named(save, folder, scheduler, monkeypatch):
    monkeypatch.setattr("birchstream.files.pipeline.SAMPLE_ROWS", 10)
    rows = ROWS.copy()
    rows[33_333, 1] = 1e200
    with pytest.raises(InputError, match=r"33,?33\d, column 'x1'"):
        cluster_files(save(rows), method="minibatch", k=2, output="out.parquet", scheduler=scheduler)
    assert names_in(folder) == ["in.parquet"]


def test_an_unreachable_scheduler_is_named(save, folder, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(BirchstreamError, match=f"Cannot reach a dask scheduler at {address}"):
            cluster_files(save(ROWS), k=2, output="out.parquet", scheduler=address)
    assert names_in(folder) == ["in.parquet"]


def test_a_scheduler_without_workers_is_not_waited_on_for_ever(save, start_cluster, monkeypatch):
    monkeypatch.setattr(clusters, "WORKER_SECONDS", 0.2)
    with start_cluster(0) as idle, pytest.raises(BirchstreamError, match="no worker"):
        cluster_files(save(ROWS), k=2, scheduler=idle.scheduler_address)


def test_losing_the_scheduler_is_an_error(save, folder, start_cluster, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.5)
    with start_cluster(1) as doomed, pytest.raises(BirchstreamError, match="Lost the connection"):

        def close(stage, done, total):
            if stage == "Summarising":
                doomed.sync(doomed.scheduler.close)

        cluster_files(
            save(ROWS), k=2, output="out.parquet", scheduler=doomed.scheduler_address, progress=close
        )
    assert names_in(folder) == ["in.parquet"]


_PAUSED_JOB = """
import signal, time
from birchstream import cluster_files

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell passes it on as ignored.

def pause(stage, done, total):
    if stage == "Labelling" and done:
        print(flush=True)
        time.sleep(60)

cluster_files("in.parquet", k=2, output="out.parquet", scheduler="local", threads=1, temp_dir=".", progress=pause)
"""


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
def test_a_local_cluster_listens_on_loopback_and_ctrl_c_leaves_nothing(save, folder):
    save(ROWS)
    command = [sys.executable, "-c", _PAUSED_JOB]
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as job:
        try:
            assert job.stdout.readline()
            family = [job, *job.children(recursive=True)]
            sockets = [found for process in family for found in process.net_connections()]
            assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
        finally:
            os.killpg(job.pid, signal.SIGINT)  # As a terminal does.
        assert job.wait(60) != 0
    assert names_in(folder) == ["in.parquet"]
