import gzip
import io
import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.load import ARROW, arrow_body
from tests.http.calls import answer, post, problem, three_blobs

ROWS = three_blobs(60)
RECORDS = [{"x1": y, "x0": x} for x, y in ROWS.tolist()]


def parquet_body(rows):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x1": rows[:, 1], "x0": rows[:, 0]}), sink)
    return sink.getvalue()


BODIES = {
    "rows": ("application/json", json.dumps({"points": ROWS.tolist()})),
    "bare rows": ("application/json; charset=utf-8", json.dumps(ROWS.tolist())),
    "records": ("application/json", json.dumps({"points": RECORDS})),
    "curl -d": ("application/x-www-form-urlencoded", json.dumps(RECORDS)),
    "ndjson": ("application/x-ndjson", "\n".join(map(json.dumps, RECORDS))),
    "csv": ("text/csv", "x1,x0\n" + "".join(f"{y},{x}\n" for x, y in ROWS.tolist())),
    "arrow": (ARROW, arrow_body(ROWS)),
    "parquet": ("application/vnd.apache.parquet", parquet_body(ROWS)),
}


@pytest.mark.parametrize("kind", BODIES)
def test_every_format_gives_the_same_rows(http, stream, kind):
    media_type, body = BODIES[kind]
    answer(http.put(stream, json={"columns": ["x0", "x1"], "k": 3}))
    request = {"content": body, "headers": {"Content-Type": media_type}}
    receipt = answer(http.post(f"{stream}/points", **request))
    assert (receipt["accepted"], receipt["skipped"]) == (60, 0)
    (everything,) = answer(http.get(f"{stream}/clusters?k=1"))["clusters"]
    assert everything["center"] == pytest.approx(ROWS.mean(axis=0))
    prediction = answer(http.post(f"{stream}/predict", **request))
    assert prediction == answer(http.post(f"{stream}/predict", json=ROWS.tolist()))
    assert len(set(prediction["labels"])) == 3


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("zstd", lambda body: pa.compress(body, "zstd", asbytes=True)),
        ("br", lambda body: pa.compress(body, "brotli", asbytes=True)),
    ],
)
def test_compressed_bodies(http, stream, coding, compress):
    body, headers = compress(json.dumps(RECORDS).encode()), {"Content-Encoding": coding}
    assert coding in problem(http.post(f"{stream}/points", content=body[:-9], headers=headers), 422)
    assert answer(http.post(f"{stream}/points", content=body, headers=headers))["accepted"] == 60


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("[[1, 2], [3, 4, 5]]", ["Row 1"]),
        ('[[1, 2], [3, "four"]]', ["Row 1", "'y'"]),
        ("[[1, 2], [3, true]]", ["Row 1", "'y'"]),
        ("[[1, 2], [1e308, 4]]", ["Row 1", "'x'"]),
        ('[{"x": 1, "why": 2}]', ["'y'"]),
        ("[[null, 2]]", ["row"]),
        ("[]", ["row"]),
        ("[[1, 2], [3", ["JSON"]),
    ],
)
def test_a_bad_batch_is_refused_whole(http, stream, body, named):
    before = answer(http.put(stream, json={"columns": ["x", "y"]}))
    detail = problem(http.post(f"{stream}/points", content=body), 422)
    assert all(text in detail for text in named), detail
    assert answer(http.get(stream)) == before


def test_deep_nesting_is_refused(http, stream):
    assert "nests" in problem(http.post(f"{stream}/points", content="[" * 100_000), 413)
    problem(http.put(stream, content='{"k": ' + "[" * 100_000), 422)


def test_a_bad_first_post_makes_no_stream(http, stream):
    problem(http.post(f"{stream}/points", json=[[None]]), 422)
    problem(http.get(stream), 404)


def test_unknown_types_and_encodings(http, stream):
    assert "image/png" in problem(
        http.post(f"{stream}/points", content="x", headers={"Content-Type": "image/png"}), 415
    )
    assert "lzw" in problem(
        http.post(f"{stream}/points", content="x", headers={"Content-Encoding": "lzw"}), 415
    )


def test_rows_with_nulls_are_skipped_and_counted(http, stream):
    assert answer(http.post(f"{stream}/points", json=[[1, 2], [None, 2], [3, 4]]))["skipped"] == 1
    info = answer(http.get(stream))
    assert (info["rows"], info["skipped_rows"]) == (2, 1)
    prediction = answer(http.post(f"{stream}/predict", json=[[None, 2], [1, 2]]))
    assert prediction["labels"][0] is None and prediction["labels"][1] is not None


def test_a_first_post_of_one_row_keeps_every_numeric_column(http, stream):
    """Hard case 25."""
    answer(http.post(f"{stream}/points", json=[{"id": 1, "speed": 3.5, "load": 0}]))
    assert answer(http.get(stream))["columns"] == ["id", "speed", "load"]
    assert "speed" in problem(http.post(f"{stream}/points", json=[{"id": 2, "sped": 3.5, "load": 0}]), 422)
    assert answer(http.get(stream))["rows"] == 1


def test_weights_count_in_points_and_are_not_needed_to_predict(http, stream):
    answer(http.put(stream, json={"columns": ["x"], "weight": "w", "k": 1}))
    answer(http.post(f"{stream}/points", json=[{"x": 0, "w": 3}, {"x": 4, "w": 1}]))
    assert answer(http.get(f"{stream}/clusters"))["clusters"][0]["center"] == [1]
    assert len(answer(http.post(f"{stream}/predict", json=[{"x": 1}]))["labels"]) == 1


def test_a_key_counts_once_and_fits_one_body(http, stream):
    def keyed(rows):
        return http.post(f"{stream}/points", json=rows, headers={"Idempotency-Key": "first"})

    receipt = answer(keyed([[1, 2]]))
    post(http, stream, [[5, 6]])
    assert answer(keyed([[1, 2]])) == receipt
    assert "key" in problem(keyed([[1, 3]]), 422).lower()
    assert answer(http.get(stream))["rows"] == 2


def test_a_far_point_is_an_outlier(http, stream):
    """Hard case 23."""
    post(http, stream, np.random.default_rng(0).standard_normal((500, 2)))
    prediction = answer(http.post(f"{stream}/predict", json=[[0, 0], [1000, 1000]]))
    assert prediction["outliers"] == [False, True]
    assert prediction["distances"][1] == pytest.approx(1414, abs=5)
