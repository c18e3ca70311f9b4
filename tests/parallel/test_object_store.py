"""Inputs and outputs in an S3 server that the tests start on loopback."""

import io
import uuid

import boto3
import numpy as np
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import blobs
from birchstream import InputError, cluster_files
from birchstream.density.dbscan import dbscan
from birchstream.errors import CancelledError

DATA = blobs(10.0 * np.eye(3), 3000)


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Bucket:
    def __init__(self, endpoint):
        self._name, self._endpoint = uuid.uuid4().hex, endpoint
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
        self.objects = boto3.resource("s3", endpoint_url=f"http://{endpoint}", **keys).create_bucket(
            Bucket=self._name
        )

    def url(self, key):
        return f"s3://dummy:dummy@{self._name}/{key}?region=us-east-1&scheme=http&endpoint_override={self._endpoint}"

    def keys(self):
        """Folder markers aside."""
        return [item.key for item in self.objects.objects.all() if item.size or ".birchstream" in item.key]

    def labels(self, *keys):
        bodies = (io.BytesIO(self.objects.Object(key).get()["Body"].read()) for key in keys)
        return np.concatenate([pq.read_table(body)["cluster"] for body in bodies])


@pytest.fixture
def bucket(endpoint, save):
    made = Bucket(endpoint)
    for number, rows in enumerate(np.split(DATA.rows, 2)):
        made.objects.upload_file(save(rows, parts=1), f"in/{number}.parquet")
    return made


def test_dbscan_from_a_prefix_to_one_object(bucket, scheduler):
    options = {"method": "dbscan", "eps": 0.5, "output": bucket.url("out.parquet"), "scheduler": scheduler}
    cluster_files(bucket.url("in/"), model=bucket.url("model"), **options)
    assert adjusted_rand_score(dbscan(DATA.rows, 0.5, 5).labels, bucket.labels("out.parquet")) == 1
    assert bucket.keys() == ["in/0.parquet", "in/1.parquet", "model", "out.parquet"]
    with pytest.raises(InputError, match="--force"):
        cluster_files(bucket.url("in/"), **options)


def test_workers_write_a_prefix_of_parts(bucket, cluster):
    for _ in range(2):
        options = {"output": bucket.url("out/"), "force": True, "scheduler": cluster.scheduler_address}
        cluster_files(bucket.url("in/*.parquet"), k=3, **options)
    parts = ["out/part-00000.parquet", "out/part-00001.parquet"]
    assert bucket.keys()[2:] == parts
    assert adjusted_rand_score(DATA.labels, bucket.labels(*parts)) == 1


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_a_job_that_fails_at_the_very_end_leaves_no_object(bucket, cluster, output):
    def cancel(stage, done, total):
        if stage == "Finishing":
            raise CancelledError

    with pytest.raises(CancelledError):
        options = {"output": bucket.url(output), "scheduler": cluster.scheduler_address, "progress": cancel}
        cluster_files(bucket.url("in/"), k=3, **options)
    assert bucket.keys() == ["in/0.parquet", "in/1.parquet"]
