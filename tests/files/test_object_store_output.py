import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from birchstream import BirchstreamError, InputError, cluster_files
from birchstream.errors import CancelledError
from birchstream.files.predict import predict_files
from birchstream.tables.locations import locate, open_file


@pytest.fixture(scope="module")
def url():
    """Makes URLs that name an S3 server on loopback, with its region and keys."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    query = "region=us-east-1&scheme=http&endpoint_override={}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        system, bucket = locate(f"s3://key:secret@results?{query}&allow_bucket_creation=true")
        system.create_dir(bucket)
        yield lambda path: f"s3://key:secret@{path}?{query}"
    server.stop()


def objects_in(folder):
    system, path = locate(folder)
    listed = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return sorted(info.base_name for info in listed)


def test_output_and_model_go_to_a_bucket_and_come_back(url, save, three_blobs):
    columns, truth = three_blobs()
    output, model, again = (url(f"results/a/{name}") for name in ("out.parquet", "m.parquet", "again.csv"))
    cluster_files(save(columns), k=3, output=output, model=model)
    np.testing.assert_array_equal(pq.read_table(open_file(output))["cluster"], truth)
    assert predict_files(model, output, {"output": again, "label_column": "new"}).rows == len(truth)
    assert open_file(again).read(23) == b'"x","y","cluster","new"'
    assert objects_in(url("results/a")) == ["again.csv", "m.parquet", "out.parquet"]
    with pytest.raises(InputError, match=r"^s3://results/a/out\.parquet exists already"):
        cluster_files("in.parquet", output=output)
    with pytest.raises(InputError, match="is an input"):
        cluster_files(output, output=output, force=True)


def test_a_cancelled_job_uploads_nothing(url, save, three_blobs, monkeypatch, tmp_path):
    def progress(stage, done, total):
        if stage == "Finishing":
            raise CancelledError

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(CancelledError):
        cluster_files(save(three_blobs()[0]), k=3, output=url("results/b/out.parquet"), progress=progress)
    assert objects_in(url("results/b")) == []
    assert [path.name for path in Path().iterdir()] == ["in.parquet"]


def test_a_missing_bucket_fails_at_the_start_and_the_keys_stay_unsaid(url, save, three_blobs):
    def progress(*news):
        pytest.fail("The job started")

    with pytest.raises(BirchstreamError, match=r"Cannot write s3://absent/out\.parquet") as failure:
        cluster_files(save(three_blobs()[0]), output=url("absent/out.parquet"), progress=progress)
    assert "secret" not in str(failure.value)
