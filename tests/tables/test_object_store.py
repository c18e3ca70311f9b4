import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream.errors import InputError
from birchstream.tables.locations import locate
from birchstream.tables.source import expand_inputs
from tests.tables.reading import load

X = np.random.default_rng(0).normal(size=100)


@pytest.fixture(scope="module")
def url():
    """Makes URLs in a bucket of an S3 server on loopback. They name the server, the region and the keys."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    query = "region=us-east-1&scheme=http&allow_bucket_creation=true&endpoint_override={}:{}"
    query = query.format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        system, bucket = locate(f"s3://key:secret@bucket?{query}")
        system.create_dir(bucket)
        files = {"text/my data.csv": ("x\n" + "\n".join(map(str, X))).encode(), "data/_SUCCESS": b""}
        for day, values in enumerate(np.split(X, 2)):
            pq.write_table(pa.table({"x": values}), sink := io.BytesIO())
            files[f"data/day={day}/part.parquet"] = sink.getvalue()
        for name, content in files.items():
            with system.open_output_stream(f"{bucket}/{name}") as stream:
                stream.write(content)
        yield lambda path: f"s3://key:secret@bucket/{path}?{query}"
    server.stop()


@pytest.mark.parametrize(
    "path", ["data", "data/", "data/*/*.parquet", "**/*.parquet", "text/my data.csv", "text"]
)
def test_objects_folders_and_globs_are_read(url, path):
    np.testing.assert_array_equal(load(url(path)).rows[:, 0], X)
    np.testing.assert_array_equal(load(*expand_inputs([url(path)])).rows[:, 0], X)


def test_partition_keys_come_from_the_url(url):
    assert load(url("data")).table["day"].to_pylist() == [0] * 50 + [1] * 50


def test_a_missing_object_is_named_without_the_keys(url):
    with pytest.raises(InputError, match=r"s3://bucket/nope\.parquet") as failure:
        load(url("nope.parquet"))
    assert "secret" not in str(failure.value)
