import datetime
import logging
import pickle
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.cluster.hierarchy import linkage
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from birchstream import InputError, cluster_files
from birchstream.errors import CancelledError
from birchstream.files.labellers import RuleLabeller
from birchstream.files.passes import Plan, label
from birchstream.files.pipeline import run_job
from birchstream.methods.describe import describe
from birchstream.settings import FeatureSettings, TreeSettings
from birchstream.tables.columns import choose_columns
from birchstream.tables.options import ReadSettings
from birchstream.tables.source import open_source


def labels_in(path="out.parquet"):
    return pq.read_table(path)["cluster"].to_numpy()


@pytest.mark.parametrize("weighted", [False, True])
def test_figures_are_exactly_those_of_the_written_labels(save, weighted):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((150_000, 2)) * [1, 1000] + [5, 1e6]
    weights = rng.integers(0, 4, len(rows)) if weighted else np.ones(len(rows))
    save({"x": rows[:, 0], "y": rows[:, 1], "w": weights})
    result = cluster_files("in.parquet", k=7, output="out.parquet", weight="w" if weighted else None)
    labels, sse = labels_in(), 0
    assert (result.basis, result.rows, result.scale) == ("rows", len(rows), "standard")
    for cluster in result.clusters:
        members, shares = rows[labels == cluster.id], weights[labels == cluster.id]
        mean = np.average(members, axis=0, weights=shares)
        variance = np.average((members - mean) ** 2, axis=0, weights=shares)
        assert cluster.size == shares.sum()
        np.testing.assert_allclose([cluster.center, cluster.spread], [mean, variance**0.5], rtol=1e-10)
        sse += shares.sum() * (variance / np.square(result.scale_divisors)).sum()
    assert result.sse == pytest.approx(sse, rel=1e-10)


def test_threads_change_nothing(save):
    rng = np.random.default_rng(0)
    grid = rng.integers(0, 30, (2, 200_000))
    save({"x": grid[0], "y": grid[1], "kind": rng.choice(list("abc"), 200_000)})
    results = [
        cluster_files("in.parquet", k=9, threads=n, refine=1, output=f"{n}.parquet") for n in (1, 2, 4)
    ]
    assert results[0] == results[1] == results[2]
    assert Path("1.parquet").read_bytes() == Path("2.parquet").read_bytes() == Path("4.parquet").read_bytes()


def test_each_refining_pass_is_a_lloyd_step_on_the_rows(save):
    rows = np.random.default_rng(0).random((20_000, 2))
    save({"x": rows[:, 0], "y": rows[:, 1]})
    rough, fine = (run_job("in.parquet", {"k": 8, "max_entries": 20, "refine": n}) for n in (0, 3))
    lloyd = KMeans(8, init=rough.clustering.centres, n_init=1, max_iter=3, tol=0).fit(rows)
    np.testing.assert_allclose(fine.clustering.centres, lloyd.cluster_centers_)
    assert fine.result.sse < rough.result.sse


def test_files_of_0_1_2_and_9997_rows_give_labels_in_input_order(save, three_blobs):
    columns, truth = three_blobs(10_000)
    table = pa.table(columns)
    Path("parts").mkdir()
    for number, (start, count) in enumerate([(0, 0), (0, 1), (1, 2), (3, 9997)]):
        save(table.slice(start, count), f"parts/{number}.parquet")
    for name, inputs in enumerate([Path("parts"), "parts/*.parquet", sorted(Path("parts").iterdir())]):
        cluster_files(inputs, k=3, output=f"{name}.parquet")
        written = pq.read_table(f"{name}.parquet")
        assert written.drop_columns("cluster") == table
        assert written["cluster"].type == pa.int32()
        np.testing.assert_array_equal(written["cluster"], truth)


def test_ids_text_times_and_constants_stay_out_of_the_distance_and_in_the_output(save, three_blobs):
    columns, truth = three_blobs()
    count, start = len(truth), datetime.datetime(2020, 1, 1)
    others = {
        "n": np.arange(count),
        "user_id": np.random.default_rng(0).permutation(count) * 7,
        "note": [f"note {row}" for row in range(count)],
        "when": [start + datetime.timedelta(hours=row) for row in range(count)],
        "year": np.full(count, 2020),
    }
    save(others | {name: values.round().astype(int) for name, values in columns.items()})
    result = cluster_files("in.parquet", k=3, output="out.parquet")
    assert (result.columns, list(result.left_out)) == (["x", "y"], list(others))
    assert pq.read_table("out.parquet").drop_columns("cluster") == pq.read_table("in.parquet")
    np.testing.assert_array_equal(labels_in(), truth)


def test_rows_with_null_nan_or_infinity_are_skipped_counted_and_labelled_null(save, three_blobs):
    columns, truth = three_blobs()
    x = columns["x"].tolist()
    x[0], x[7], x[8], x[-1] = None, np.nan, np.inf, -np.inf
    rare = [float(row % 13) if row % 10 == 0 else None for row in range(len(x))]
    result = cluster_files(save(columns | {"x": x, "rare": rare}), k=3, output="out.parquet")
    assert (result.rows, result.skipped_rows, result.columns) == (2996, 4, ["x", "y"])
    assert np.isfinite([cluster.center for cluster in result.clusters]).all()
    expected = [None if row in (0, 7, 8, 2999) else cluster for row, cluster in enumerate(truth)]
    assert pq.read_table("out.parquet")["cluster"].to_pylist() == expected


def test_a_whole_batch_may_be_skipped(save, three_blobs):
    columns, truth = three_blobs()
    columns["x"][:500] = np.nan
    cluster_files(save(columns | {"kind": ["a"] * 3000}, row_group_size=500), k=3, output="out.parquet")
    assert pq.read_table("out.parquet")["cluster"].to_pylist() == [None] * 500 + truth[500:].tolist()


def test_one_huge_value_is_a_cluster_of_one_and_flattens_nothing(save, three_blobs):
    columns, truth = three_blobs(20_000)
    columns["x"][123], truth[123] = 1e6, 3
    result = cluster_files(save(columns), k=4, output="out.parquet")
    assert result.clusters[3].size == 1
    np.testing.assert_array_equal(labels_in(), truth)


def test_five_blobs_in_a_row_survive_the_default_settings(save):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=10_000)
    save({"x": 50 * truth + rng.standard_normal(10_000), "y": rng.standard_normal(10_000)})
    cluster_files("in.parquet", output="out.parquet")
    assert adjusted_rand_score(truth, labels_in()) == 1


def test_a_sorted_file_is_scaled_by_all_its_rows(save):
    rng = np.random.default_rng(0)
    save({"x": np.sort(rng.random(200_000)) * 1000, "y": rng.random(200_000)})
    divisors = cluster_files("in.parquet", k=4).scale_divisors
    np.testing.assert_allclose(divisors, np.array([1000, 1]) / 12**0.5, rtol=0.05)


def test_vectors_are_not_scaled_unasked(save):
    save({"v": (np.random.default_rng(0).random((500, 2)) * [1, 1e4]).tolist()})
    assert cluster_files("in.parquet", k=2).scale == "none"
    assert cluster_files("in.parquet", k=2, scale="standard").scale == "standard"


def test_a_cluster_column_is_no_feature_and_is_kept(save, three_blobs):
    columns, truth = three_blobs()
    old = np.random.default_rng(0).integers(1000, size=len(truth))
    save(columns | {"cluster": old})
    assert cluster_files("in.parquet", k=3).columns == ["x", "y"]
    result = cluster_files("in.parquet", k=3, output="out.parquet", label_column="segment")
    assert result.columns == ["x", "y"]
    np.testing.assert_array_equal(labels_in(), old)
    np.testing.assert_array_equal(pq.read_table("out.parquet")["segment"], truth)


def test_the_dendrogram_is_scipys(save, three_blobs):
    columns, _ = three_blobs(200)
    cluster_files(save(columns), k=3, method="hierarchical", linkage="average", dendrogram="tree.npy")
    np.testing.assert_allclose(np.load("tree.npy"), linkage(np.column_stack([*columns.values()]), "average"))


def test_memory_caps_the_tree_and_says_when_it_cannot_be_kept(save, caplog):
    save({"v": np.random.default_rng(0).random((5000, 256)).tolist()})
    assert cluster_files("in.parquet", k=2, max_entries=5000, memory="2GB").entries == 5000
    with caplog.at_level(logging.WARNING, "birchstream"):
        assert not caplog.records
        assert cluster_files("in.parquet", k=2, max_entries=5000, memory="100MB").entries < 2000
    assert "cannot keep to a memory of 100MB" in caplog.text


@pytest.mark.parametrize("last_stage", ["Sampling", "Summarising", "Clustering", "Labelling", "Finishing"])
def test_cancelling_leaves_the_old_file_and_no_thread(save, three_blobs, last_stage):
    def progress(stage, done, total):
        if stage == last_stage and (done or total is None):
            raise CancelledError

    save(three_blobs()[0], row_group_size=100)
    Path("out.parquet").write_text("old")
    with pytest.raises(CancelledError):
        cluster_files("in.parquet", k=3, output="out.parquet", model="m", force=True, progress=progress)
    assert sorted(path.name for path in Path().iterdir()) == ["in.parquet", "out.parquet"]
    assert Path("out.parquet").read_text() == "old"
    assert not [thread for thread in threading.enumerate() if "ahead" in thread.name]


@pytest.mark.parametrize(
    "options",
    [
        {"output": "taken.parquet"},
        {"model": "nowhere/m.parquet"},
        {"output": "out.parquet", "label_column": "x"},
        {"init": [[1, 2, 3]]},
        {"method": "cure", "refine": 1},
        {"dendrogram": "tree.npy"},
        {"memory": "lots"},
        {"kay": 3},
    ],
)
def test_what_can_be_known_at_the_start_fails_before_any_pass(save, three_blobs, options):
    stages = []
    Path("taken.parquet").touch()
    with pytest.raises(InputError):
        cluster_files(save(three_blobs()[0]), progress=lambda stage, *_: stages.append(stage), **options)
    assert set(stages) <= {"Sampling"}


def test_the_tallies_of_parts_add_up_to_that_of_the_whole(save, three_blobs):
    columns, truth = three_blobs()
    save(columns | {"kind": np.array(list("aab"))[truth]}, row_group_size=700)
    whole, clustering = run_job("in.parquet", {"k": 3})
    with open_source(["in.parquet"], ReadSettings()) as source:
        selection = choose_columns(source, FeatureSettings())
        plan = Plan(selection, clustering.space, TreeSettings(), "cluster", ("kind",), ("x", "y", "kind"))
        tallies = [label(part, plan, RuleLabeller(clustering)) for part in source.parts(size=1)]
    total, *rest = pickle.loads(pickle.dumps(tallies))
    assert len(rest) == 4
    for tally in rest:
        total.merge(tally)
    merged = total.explained(describe(clustering, rows=total.rows, skipped_rows=0, groups=total.groups))
    assert merged.sse == pytest.approx(whole.sse)
    for ours, theirs in zip(merged.clusters, whole.clusters, strict=True):
        assert (ours.size, ours.common_values) == (theirs.size, theirs.common_values)
        assert ours.typical_rows == theirs.typical_rows


def test_over_a_thousand_clusters_are_all_counted(save):
    x = np.repeat(np.arange(1200.0), 2) * 10 + np.tile([0, 1], 1200)
    result = cluster_files(save({"x": x, "kind": ["a"] * len(x)}), k=1200, method="hierarchical")
    assert {cluster.size for cluster in result.clusters} == {2}
    assert [len(result.clusters[number].typical_rows) for number in (999, 1000)] == [2, 0]


@pytest.mark.parametrize("count", [100, 150_000], ids=["encoded", "copied"])
@pytest.mark.parametrize(
    "names",
    [None, pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")]), pd.date_range("2020", periods=2), ["x", "y"]],
    ids=["numbers", "tuples", "dates", "text"],
)
def test_pandas_reads_the_output_whatever_its_columns_were_called(names, count):
    rows = np.random.default_rng(0).random((count, 2))
    frame = pd.DataFrame(rows, columns=names, index=pd.RangeIndex(5, count + 5, name="row"))
    frame.to_parquet("in.parquet")
    cluster_files("in.parquet", k=2, output="out.parquet")
    written = pd.read_parquet("out.parquet")
    assert list(written) == [*pq.read_schema("in.parquet").names, "cluster"]
    pd.testing.assert_index_equal(written.index, frame.index)


@pytest.mark.parametrize("taken", ["out.parquet", "model.parquet"])
def test_a_name_that_is_taken_in_mid_job_stops_all_the_files(save, three_blobs, taken):
    def progress(stage, done, total):
        if stage == "Clustering":
            Path(taken).write_text("another job's")

    with pytest.raises(InputError, match="exists already"):
        cluster_files(save(three_blobs()[0]), output="out.parquet", model="model.parquet", progress=progress)
    assert {path.name for path in Path().iterdir()} == {"in.parquet", taken}
