import dataclasses
import io
import json
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream import InputError, cluster_files
from birchstream.errors import LimitError
from birchstream.files.pipeline import run_job
from birchstream.files.predict import predict_files
from birchstream.files.recluster import recluster
from birchstream.tables.model_file import read_model, write_model


@pytest.mark.parametrize(
    "options",
    [
        {"refine": 2},
        {"weight": "w"},
        {"metric": "cosine"},
        {"metric": "haversine"},
        {"set_aside_outliers": True},
        {"method": "bisecting", "polish": False},
        {"method": "hierarchical", "linkage": "single"},
        {"method": "divisive"},
        {"method": "cure"},
    ],
    ids=str,
)
def test_predict_reproduces_the_labels_of_the_output(save, options):
    rng = np.random.default_rng(0)
    x, y, w = rng.standard_normal(6000) / 10, rng.standard_t(5, 6000) * 9, rng.random(6000)
    x[5], w[6] = np.nan, np.nan
    save({"x": x, "y": y, "w": w})
    cluster_files("in.parquet", k=5, columns="x,y", max_entries=300, output="a.parquet", model="m", **options)
    save({"y": y, "w": w, "x": x}, "reordered.parquet")
    predict_files("m", "reordered.parquet", {"output": "b.parquet"})
    assert pq.read_table("a.parquet")["cluster"] == pq.read_table("b.parquet")["cluster"]


@pytest.fixture
def model(save, three_blobs):
    return run_job(save(three_blobs()[0]), {"k": 3, "max_entries": 40, "model": "m.parquet"})


def test_predict_writes_distances_and_outliers(save, model):
    save({"x": [1.0, None, 1000.0], "y": [0.0, 0.0, 1000.0], "distance": [7, 8, 9]}, "new.parquet")
    prediction = predict_files("m.parquet", "new.parquet", {"output": "out.parquet"})
    written = pq.read_table("out.parquet").to_pydict()
    assert (prediction.rows, prediction.skipped_rows, prediction.outliers) == (2, 1, 1)
    assert (written["cluster_outlier"], written["distance"]) == ([False, None, True], [7, 8, 9])
    assert written["cluster_distance"][0] == pytest.approx(np.hypot(*(model.clustering.centres[0] - [1, 0])))


def test_predict_writes_a_streams_lasting_ids(save, model):
    write_model(dataclasses.replace(read_model("m.parquet"), ids=(7, 0, 3)), "stream.parquet")
    save({"x": [0, 20, 0], "y": [0, 0, 20]}, "new.parquet")
    prediction = predict_files("stream.parquet", "new.parquet", {"output": "out.parquet"})
    assert pq.read_table("out.parquet")["cluster"].to_pylist() == [7, 0, 3]
    assert prediction.sizes == {7: 1, 0: 1, 3: 1}


def test_predict_on_no_rows_writes_no_rows(save, model):
    save(pq.read_table("in.parquet").slice(0, 0), "new.parquet")
    assert predict_files("m.parquet", "new.parquet", {"output": "out.parquet"}).rows == 0
    assert pq.read_table("out.parquet").shape == (0, 5)


def test_any_tool_can_open_a_model(model):
    entries = pl.read_parquet("m.parquet")
    assert entries["weight"].sum() == 3000
    np.testing.assert_array_equal(entries.select("mean_x", "mean_y"), model.clustering.summary.means)
    header = json.loads(pl.read_parquet_metadata("m.parquet")["birchstream"])
    assert (header["version"], header["columns"], header["rows"]) == (1, ["x", "y"], 3000)


def test_a_model_is_read_back_exactly(model):
    stored, again = Path("m.parquet").read_bytes(), io.BytesIO()
    write_model(read_model(stored), again)
    assert again.getvalue() == stored
    with pytest.raises(LimitError):
        read_model(stored, max_bytes=len(stored) - 1)


def test_damage_is_refused_or_changes_nothing(model):
    stored, refused = Path("m.parquet").read_bytes(), 0
    for position in range(0, len(stored), 3):
        damaged = bytearray(stored)
        damaged[position] ^= 1 << position % 8
        again = io.BytesIO()
        try:
            write_model(read_model(bytes(damaged)), again)
        except InputError:
            refused += 1
        else:
            assert again.getvalue() == stored
    assert refused > len(stored) // 6
    for length in (0, 4, len(stored) // 2, len(stored) - 1):
        with pytest.raises(InputError):
            read_model(stored[:length])


def rewritten(header_changes=None, column_changes=None, repeats=1, compression="none"):
    table = pq.read_table("m.parquet")
    header = json.loads(pq.read_metadata("m.parquet").metadata[b"birchstream"]) | (header_changes or {})
    for name, value in (column_changes or {}).items():
        field = table.schema.field(name)
        table = table.set_column(
            table.column_names.index(name), field, [pa.array([value] * len(table), field.type)]
        )
    text = json.dumps(header)
    metadata = {"birchstream": text, "birchstream.crc32": f"{zlib.crc32(text.encode()):08x}"}
    table = table.take(np.tile(np.arange(len(table)), repeats)).replace_schema_metadata(metadata)
    pq.write_table(table, sink := io.BytesIO(), compression=compression)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header_changes": {"version": 2}}, "format version 2"),
        ({"header_changes": {"columns": ["x"]}}, "columns"),
        ({"header_changes": {"multipliers": [0, 1]}}, "multipliers"),
        ({"header_changes": {"ids": [1, 1, 2]}}, "one id"),
        ({"header_changes": {"clustering": {}}}, "settings"),
        ({"column_changes": {"weight": -1}}, "out of range"),
        ({"column_changes": {"mean_x": np.nan}}, "out of range"),
        ({"column_changes": {"squared_deviations_y": np.inf}}, "out of range"),
        ({"column_changes": {"cluster": 3}}, "does not exist"),
        ({"repeats": 10_000}, "claims"),
        ({"compression": "zstd"}, "rewritten"),
    ],
)
def test_a_forged_model_is_refused(model, changes, cause):
    assert read_model(rewritten()).rows == 3000
    with pytest.raises(InputError, match=cause):
        read_model(rewritten(**changes))


def test_recluster_equals_clustering_the_rows_again(save, three_blobs):
    save(three_blobs()[0])
    cluster_files("in.parquet", k=2, max_entries=500, model="m.parquet")
    again = recluster("m.parquet", {"k": 6, "method": "hierarchical", "model": "six.parquet"})
    direct = run_job("in.parquet", {"k": 6, "method": "hierarchical", "max_entries": 500})
    assert (again.result.basis, again.result.rows) == ("summary", 3000)
    np.testing.assert_array_equal(read_model("six.parquet").clustering.labels, direct.clustering.labels)


def test_recluster_merges_models_of_any_column_order_and_scale(save):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 3000)), rng.standard_normal((2, 2000)) * [[1], [500]] + [[3], [0]]
    cluster_files(save({"x": a[0], "y": a[1]}), k=1, model="a.parquet")
    cluster_files(save({"y": b[1], "x": b[0]}), k=1, model="b.parquet")
    result = recluster(["a.parquet", "b.parquet"], {"k": 1}).result
    both = np.hstack([a, b])
    assert (result.rows, result.columns, result.scale) == (5000, ["x", "y"], "standard")
    np.testing.assert_allclose(result.clusters[0].center, both.mean(axis=1))
    np.testing.assert_allclose(result.clusters[0].spread, both.std(axis=1))
    np.testing.assert_allclose(result.scale_divisors, both.std(axis=1), rtol=0.05)
    assert recluster("b.parquet", {"method": "dbscan", "eps": 50}).result.scale == "none"


@pytest.mark.parametrize(
    ("options", "cause"), [({"columns": "x"}, "column 'y'"), ({"metric": "cosine"}, "cosine")]
)
def test_recluster_refuses_models_that_measure_other_things(model, options, cause):
    cluster_files("in.parquet", k=2, model="other.parquet", **options)
    with pytest.raises(InputError, match=cause):
        recluster(["m.parquet", "other.parquet"], {})
