import os
import signal
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from birchstream.files.options import JOB_GROUPS, PATH_OPTIONS
from birchstream.files.pipeline import cluster_files
from birchstream.live.errors import ConflictError
from birchstream_api.http.confinement import confinement_to
from birchstream_api.http.job_drafts import Drafts
from birchstream_api.http.problems import HttpError
from birchstream_api.replies import Job
from tests.http.calls import answer, finished, post, problem, three_blobs
from tests.server import Server, wait_until

# Run by the server at its start: it is killed just before the first rename to a path that matches.
KILL_AT_RENAME = """
import os, pathlib, signal, sys

def hook(event, arguments):
    if event == "os.rename" and pathlib.Path(arguments[1]).match(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
"""


def write_points(path, count=600, seed=0):
    rows = three_blobs(count, seed)
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"id": np.arange(count), "x": rows[:, 0], "y": rows[:, 1]}), path)
    return rows


def submit(http, **body):
    return answer(http.post("/jobs", json=body), 202)


def test_a_job_gives_what_the_command_line_gives(http, files, name):
    for part in range(2):
        write_points(files / name / f"{part}.parquet", seed=part)
    body = {"input": f"{name}/*.parquet", "output": f"{name}.parquet", "k": 3, "seed": 4}
    job = finished(http, submit(http, **body))
    expected = cluster_files(str(files / name), k=3, seed=4, output=files / f"{name}-direct.parquet")
    assert job["result"] == msgspec.json.decode(msgspec.json.encode(expected)), job["error"]
    assert job["progress"] == {"stage": "done", "done": 1200, "total": 1200}
    assert pq.read_table(files / f"{name}.parquet") == pq.read_table(files / f"{name}-direct.parquet")
    assert job["id"] in [listed["id"] for listed in answer(http.get("/jobs"))["jobs"]]
    assert answer(http.delete(f"/jobs/{job['id']}")) == job
    assert "force" in problem(http.post("/jobs", json=body), 409)
    assert finished(http, submit(http, **body, force=True))["state"] == "done"


def test_bad_jobs_are_refused_or_fail_with_the_cause(http, files, name):
    write_points(files / f"{name}.parquet")
    good = {"input": f"{name}.parquet"}
    assert "input" in problem(http.post("/jobs", json={"k": 2}), 422)
    assert "absent.csv" in problem(http.post("/jobs", json={"input": "absent.csv"}), 422)
    assert "'output'" in problem(http.post("/jobs", json=good | {"outptu": "a.csv"}), 422)
    assert "output" in problem(http.post("/jobs", json=good | {"stream": "a", "output": "a.csv"}), 422)
    assert "limit" in problem(http.post("/jobs", json=good | {"max_entries": 10**7}), 422)
    problem(http.get("/jobs/unknown"), 404)
    assert f"{files}/a.xyz must" in finished(http, submit(http, **good, output="a.xyz"))["error"]
    assert "an input" in finished(http, submit(http, **good, output=good["input"], force=True))["error"]
    failed = finished(http, submit(http, **good, columns=["z"]))
    assert failed["state"] == "failed" and "'z'" in failed["error"]


def test_a_key_starts_one_job(http, files, name):
    write_points(files / f"{name}.parquet")
    body, headers = {"input": f"{name}.parquet", "output": f"{name}.csv"}, {"Idempotency-Key": name}
    job = finished(http, answer(http.post("/jobs", json=body, headers=headers), 202))
    assert answer(http.post("/jobs", json=body, headers=headers), 202)["id"] == job["id"]
    problem(http.post("/jobs", json=body | {"k": 2}, headers=headers), 422)


def test_paths_stay_inside_files(http, files, name, tmp_path):
    write_points(tmp_path / "private.parquet")
    write_points(files / name / "own.parquet")
    (files / name / "link.parquet").symlink_to(tmp_path / "private.parquet")
    (files / f"{name}-door").symlink_to(tmp_path)
    (files / f"{name}-dangling.csv").symlink_to(tmp_path / "new.csv")
    climbing = os.path.relpath(tmp_path, files)
    outside = [str(tmp_path), climbing, f"{name}-door", f"file://{tmp_path}", f"{name}*/.."]
    inputs = [f"{folder}/{file}" for folder in outside for file in ("private.parquet", "*.parquet", "absent")]
    for path in [*inputs, name, f"{name}/*.parquet", f"{name}/link.parquet", f"{name}-d*/private.parquet"]:
        assert "--files" in problem(http.post("/jobs", json={"input": path}), 403), path
    good = {"input": f"{name}/own.parquet", "force": True, "method": "hierarchical"}
    for option in PATH_OPTIONS:
        for path in [f"{name}-dangling.csv", *(f"{folder}/new.csv" for folder in outside)]:
            problem(http.post("/jobs", json=good | {option: path}), 403)
    problem(http.post("/jobs", json=good | {"scheduler": "local"}), 403)
    problem(http.post("/jobs", json={"input": "-"}), 422)
    assert [path.name for path in tmp_path.iterdir()] == ["private.parquet"]


def test_every_option_of_free_text_is_known_to_be_a_path_or_not():
    harmless = {"weight", "label_column", "encoding", "delimiter", "memory", "max_bytes"}
    for group in JOB_GROUPS:
        for name, option in group.options().items():
            info = msgspec.inspect.type_info(option.type)
            if any(isinstance(kind, msgspec.inspect.StrType) for kind in getattr(info, "types", [info])):
                assert name in {*PATH_OPTIONS, "scheduler", *harmless}


def test_the_data_folder_is_out_of_reach_even_inside_files(tmp_path):
    files = confinement_to(str(tmp_path), tmp_path / "data")
    assert files.output("a.csv") == str(tmp_path / "a.csv")
    with pytest.raises(HttpError):
        files.output("data/streams/a/checkpoint")


def test_a_prefix_in_an_object_store_confines_by_name(tmp_path):
    files = confinement_to("s3://bucket/shared", tmp_path)
    assert files.inputs(["a/*.csv", "s3://bucket/shared/b"]) == [
        "s3://bucket/shared/a/*.csv",
        "s3://bucket/shared/b",
    ]
    for name in ("s3://bucket/shared-not/a", "s3://other/a", "../a", "%2e%2e/a", "a?region=x", "/etc/a"):
        with pytest.raises(HttpError):
            files.output(name)


def test_a_job_reads_and_writes_under_a_prefix_in_an_object_store(tmp_path, monkeypatch, request):
    store = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    request.addfinalizer(store.stop)
    for variable in ("AWS_EC2_METADATA_DISABLED", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, "true")
    endpoint = "endpoint_override={}:{}".format(*store.get_host_and_port())
    url = f"s3://jobs/shared?region=us-east-1&scheme=http&allow_bucket_creation=true&{endpoint}"
    system, prefix = fs.FileSystem.from_uri(url)
    system.create_dir(prefix)
    pq.write_table(pa.table({"x": [0.0, 1.5, 50.0]}), f"{prefix}/a.parquet", filesystem=system)
    with Server(tmp_path, "--files", url) as server:
        job = finished(server.http, submit(server.http, input="*.parquet", output="b.parquet", k=2))
    assert job["state"] == "done", job["error"]
    assert pq.read_table(f"{prefix}/b.parquet", filesystem=system)["cluster"].to_pylist() == [0, 0, 1]


def test_a_job_feeds_a_stream_with_its_own_columns(http, files, name, stream):
    (files / f"{name}.csv").write_text("y,note,x,extra\n1,a,10,5\n,b,20,7\n3,c,30,6\n")
    answer(http.put(stream, json={"columns": ["x", "y"]}))
    post(http, stream, [[20, 2]])
    job = finished(http, submit(http, input=f"{name}.csv", stream=name, k=1))
    assert (job["result"]["rows"], job["result"]["skipped_rows"]) == (3, 1)
    assert job["result"]["clusters"][0]["center"] == pytest.approx([20, 2])


def test_a_feed_with_a_bad_row_feeds_nothing(http, files, name, stream):
    rows = three_blobs(300_000)
    rows[-1, 0] = 1e200
    np.save(files / f"{name}.npy", rows)
    assert "299999" in finished(http, submit(http, input=f"{name}.npy", stream=name))["error"]
    problem(http.get(stream), 404)


def test_jobs_outlive_kills_and_can_be_cancelled(tmp_path):
    files, count = tmp_path / "files", 4_000_000
    rows = write_points(files / "large.parquet", count)
    write_points(files / "small.parquet")
    with Server(tmp_path, "--files", files, "--max-jobs", 3) as server:
        http = server.http

        def fed():
            return http.get("/streams/fed").json().get("rows", 0)

        def running(job):
            return answer(http.get(f"/jobs/{job['id']}"))["progress"]["done"]

        done = finished(http, submit(http, input="small.parquet"))
        feed = submit(http, input="large.parquet", stream="fed", k=1)
        endless = submit(http, input="large.parquet", k=200, refine=1000, output="never.parquet")
        waiting = submit(http, input="small.parquet")
        assert http.post("/jobs", json={"input": "small.parquet"}).status_code == 429
        assert answer(http.delete(f"/jobs/{waiting['id']}"))["state"] == "cancelled"
        wait_until(fed)
        server.kill()
        server.start()
        assert finished(http, feed)["crashes"] == 1
        result = finished(http, feed)["result"]
        assert result["rows"] == count and result["columns"] == ["x", "y"]
        assert result["clusters"][0]["center"] == pytest.approx(rows.mean(axis=0), rel=1e-9)
        wait_until(lambda: running(endless))
        assert server.stop() == 0
        server.start()
        wait_until(lambda: running(endless))
        answer(http.delete(f"/jobs/{endless['id']}"))
        assert finished(http, endless)["state"] == finished(http, waiting)["state"] == "cancelled"
        assert finished(http, done) == done
        assert sorted(path.name for path in files.iterdir()) == ["large.parquet", "small.parquet"]


@pytest.mark.parametrize("moment", [".birchstream-*/b.csv", "files/b.csv", "files/model.parquet"])
def test_a_job_that_is_killed_among_its_outputs_ends_well_and_leaves_nothing(tmp_path, moment):
    files, temporary = tmp_path / "files", tmp_path / "temporary"
    for folder in (files, temporary):
        folder.mkdir()
    np.savetxt(files / "a.csv", three_blobs(), delimiter=",")
    (tmp_path / "sitecustomize.py").write_text(KILL_AT_RENAME)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    variables = {"PYTHONPATH": path, "KILL_AT": moment, "TMPDIR": temporary}
    with Server(tmp_path, "--files", files, env=variables) as server:
        job = submit(server.http, input="*.csv", output="b.csv", model="model.parquet", k=3)
        assert server.process.wait(600) == -signal.SIGKILL
        server.env["KILL_AT"] = "never"
        job = finished(server.start().http, job)
    assert (job["state"], job["crashes"]) == ("done", 1), job["error"]
    assert job["result"]["rows"] == len((files / "b.csv").read_text().splitlines()) - 1 == 600
    assert sorted(path.name for path in files.iterdir()) == ["a.csv", "b.csv", "model.parquet"]
    assert list(temporary.iterdir()) == []


def test_a_file_that_appears_during_a_job_is_not_replaced(tmp_path):
    target = tmp_path / "b.csv"
    drafts = Drafts(Job(id="a", input=[], options={}, created=0), {"output": str(target)}, force=False)
    Path(drafts.create()["output"]).write_text("ours")
    target.write_text("theirs")
    with pytest.raises(ConflictError, match="appeared"):
        drafts.publish()
    drafts.discard()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_job_keeps_to_the_entry_limit_and_can_write_parts(tmp_path):
    write_points(tmp_path / "files" / "a.parquet")
    with Server(
        tmp_path, "--files", tmp_path / "files", "--entry-limit", 100, "--scheduler", "local"
    ) as server:
        job = submit(server.http, input="a.parquet", output="parts/", k=3, max_bytes="1GB")
        job = finished(server.http, job)
    assert job["state"] == "done", job["error"]
    assert job["result"]["entries"] <= 100
    assert len(pq.read_table(tmp_path / "files" / "parts")) == 600


def test_a_feed_stops_if_its_input_changed_during_a_restart(tmp_path):
    write_points(tmp_path / "files" / "a.parquet", 4_000_000)
    with Server(tmp_path, "--files", tmp_path / "files") as server:
        job = submit(server.http, input="a.parquet", stream="fed")
        wait_until(lambda: server.http.get("/streams/fed").json().get("rows"))
        server.kill()
        write_points(tmp_path / "files" / "a.parquet")
        assert "changed" in finished(server.start().http, job)["error"]
