import logging
from contextlib import contextmanager

import dask
import distributed
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream.tables.source import Source


@pytest.fixture(scope="package", autouse=True)
def dummy_aws():
    """Keeps S3 clients, the workers' too, from looking anywhere for credentials or a region."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield


@pytest.fixture(scope="package")
def start_cluster(tmp_path_factory, dummy_aws):
    """Starts a scheduler and worker processes of one thread, on loopback."""

    @contextmanager
    def start(workers):
        # By default, workers try a dead peer for half a minute.
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "4s"}),
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                local_directory=tmp_path_factory.mktemp("workers"),
                silence_logs=logging.CRITICAL,
                host="127.0.0.1",
                scheduler_kwargs={
                    "dashboard": False,
                    "dashboard_address": "127.0.0.1:0",
                    "allowed_failures": 10,
                },
            ) as started,
        ):
            yield started

    return start


@pytest.fixture(scope="package")
def cluster(start_cluster):
    with start_cluster(2) as started:
        yield started


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    """The `scheduler` option, for each way to run."""
    return request.getfixturevalue("cluster").scheduler_address if request.param == "cluster" else None


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, in a test where each row group is a part."""
    whole = Source.parts
    monkeypatch.setattr(Source, "parts", lambda source, size=1: whole(source, 1))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def save(folder):
    """Writes rows as Parquet, in columns x0, x1, … and any others that are given."""

    def write(rows, name="in.parquet", parts=4, **columns):
        table = pa.table({f"x{i}": column for i, column in enumerate(rows.T)} | columns)
        pq.write_table(table, folder / name, row_group_size=max(1, -(-len(rows) // parts)))
        return name

    return write
