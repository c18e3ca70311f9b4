"""File jobs, on threads and on a cluster of two worker processes."""

import logging

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import DBSCAN as Reference
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import blobs, sse_of_centres
from birchstream import InputError, cluster_files
from birchstream.density.dbscan import dbscan
from birchstream.files.parallel import dbscan as graphs
from birchstream.files.predict import predict_files
from birchstream.space import EARTH_RADIUS_KM
from tests.http.calls import answer, finished
from tests.server import Server

DATA = blobs(8.0 * np.indices((3, 3)).reshape(2, -1).T, 6000)
DBSCAN = {"method": "dbscan", "eps": 0.3, "min_samples": 6}


@pytest.fixture(autouse=True)
def small_regions(monkeypatch):
    monkeypatch.setattr(graphs, "_SMALL_REGION", 100)


def labels_in(path):
    return pq.read_table(path)["cluster"].fill_null(-2).to_numpy()


def assert_as_scikit_learn(path, rows, **options):
    expected, table = Reference(**options).fit(rows), pq.read_table(path)
    kinds, labels, core = (
        table["point_type"].to_numpy(),
        table["cluster"].to_numpy(),
        expected.core_sample_indices_,
    )
    np.testing.assert_array_equal(np.flatnonzero(kinds == "core"), core)
    np.testing.assert_array_equal(kinds == "noise", expected.labels_ < 0)
    np.testing.assert_array_equal(labels < 0, expected.labels_ < 0)
    assert adjusted_rand_score(labels[core], expected.labels_[core]) == 1
    return labels


def test_dbscan_writes_clusters_and_point_types_in_input_order(save, scheduler, folder):
    result = cluster_files(save(DATA.rows), output="out.parquet", scheduler=scheduler, **DBSCAN)
    labels = assert_as_scikit_learn("out.parquet", DATA.rows, eps=0.3, min_samples=6)
    table = pq.read_table("out.parquet")
    np.testing.assert_array_equal(table["x0"], DATA.rows[:, 0])
    kinds = table["point_type"].to_pylist()
    assert (result.core, result.border, result.noise) == tuple(map(kinds.count, ["core", "border", "noise"]))
    sizes = np.bincount(labels[labels >= 0]).tolist()
    assert [cluster.size for cluster in result.clusters] == sizes == sorted(sizes, reverse=True)
    assert sorted(path.name for path in folder.iterdir()) == ["in.parquet", "out.parquet"]


@pytest.mark.parametrize(
    "options", [DBSCAN, {"method": "dbscan"}, {"method": "minibatch", "k": 9, "refine": 1}]
)
def test_threads_and_workers_give_the_same_result(save, cluster, options):
    ways = [{"threads": 1}, {"threads": 3}, {"scheduler": cluster.scheduler_address}]
    results = [
        cluster_files(save(DATA.rows), output=f"{i}.parquet", **way, **options) for i, way in enumerate(ways)
    ]
    assert pq.read_table("0.parquet") == pq.read_table("1.parquet") == pq.read_table("2.parquet")
    assert results[0] == results[1]
    assert results[2].sse == pytest.approx(results[0].sse)


@pytest.mark.parametrize("options", [DBSCAN, {"method": "minibatch", "k": 9}, {"k": 9}])
def test_files_of_0_1_2_and_9997_rows(save, scheduler, options):
    data = blobs(DATA.centres, 10_000)
    names = [save(rows, f"{i}.parquet") for i, rows in enumerate(np.split(data.rows, [0, 1, 3]))]
    cluster_files(names, output="out.parquet", scheduler=scheduler, **options)
    np.testing.assert_array_equal(pq.read_table("out.parquet")["x1"], data.rows[:, 1])
    expected = dbscan(data.rows, 0.3, 6).labels if options is DBSCAN else data.labels
    assert adjusted_rand_score(expected, labels_in("out.parquet")) > 0.999


def test_ten_dense_discs_with_eps_as_wide_as_one_and_little_memory(save):
    rng = np.random.default_rng(0)
    angles, radii, discs = rng.uniform(0, 7, 200_000), np.sqrt(rng.random(200_000)), np.arange(200_000) % 10
    rows = np.column_stack([radii * np.cos(angles) + 10 * discs, radii * np.sin(angles)])
    cluster_files(save(rows), method="dbscan", eps=2, memory="350MB", output="out.parquet")
    np.testing.assert_array_equal(labels_in("out.parquet"), discs)


def test_skipped_rows_get_nulls_and_weights_count(save, scheduler):
    rows, weights = DATA.rows.copy(), np.random.default_rng(0).integers(4, size=6000)
    rows[:1600] = rows[::7] = np.nan
    kept = ~np.isnan(rows[:, 0])
    name = save(rows, w=weights)
    result = cluster_files(
        name, columns="x0,x1", weight="w", output="out.parquet", scheduler=scheduler, **DBSCAN
    )
    expected = dbscan(rows[kept], 0.3, 6, weights[kept].astype(float))
    assert adjusted_rand_score(expected.labels, labels_in("out.parquet")[kept]) == 1
    np.testing.assert_array_equal(pq.read_table("out.parquet")["point_type"].is_valid(), kept)
    assert (result.skipped_rows, result.core) == ((~kept).sum(), weights[kept][expected.core].sum())


@pytest.mark.parametrize("method", ["dbscan", "minibatch"])
def test_input_without_a_usable_row_is_refused(save, method):
    with pytest.raises(InputError, match="No row can be clustered"):
        cluster_files(save(np.array([[1, np.nan], [np.nan, 2]])), columns="x0,x1", method=method)


@pytest.mark.parametrize("method", ["dbscan", "minibatch"])
def test_one_row(save, method):
    assert (
        cluster_files(save(np.array([[1.5, 2.5]])), columns="x0,x1", method=method, model="model").rows == 1
    )


def test_eps_is_in_scaled_units_if_scaling_is_asked_for(save):
    rows = DATA.rows * [1, 1000]
    result = cluster_files(save(rows), method="dbscan", eps=0.05, scale="standard", output="out.parquet")
    assert_as_scikit_learn("out.parquet", rows / result.scale_divisors, eps=0.05)


def test_haversine_is_right_at_the_date_line_and_the_poles(save):
    rng = np.random.default_rng(0)
    line = np.column_stack([rng.normal(10, 0.1, 500), rng.normal(0, 0.1, 500) % 360 - 180])
    poles = np.column_stack(
        [np.repeat([1, -1], 500) * (90 - rng.rayleigh(0.1, 1000)), rng.uniform(-180, 180, 1000)]
    )
    rows = np.vstack([line, poles])
    result = cluster_files(save(rows), method="dbscan", metric="haversine", eps=4, output="out.parquet")
    labels = assert_as_scikit_learn(
        "out.parquet", np.radians(rows), eps=4 / EARTH_RADIUS_KM, metric="haversine"
    )
    assert all(np.bincount(place + 1).max() > 400 for place in np.split(labels, 3))
    assert abs(result.clusters[np.bincount(labels[:500] + 1).argmax() - 1].center[1]) > 179.9


def test_cosine_ignores_length(save):
    rng = np.random.default_rng(0)
    rows = blobs(2 * rng.standard_normal((5, 24)), 1500).rows * rng.lognormal(0, 3, (1500, 1))
    assert cluster_files(save(rows), method="dbscan", metric="cosine", eps=0.08, output="out.parquet").k >= 4
    assert_as_scikit_learn("out.parquet", rows, eps=0.08, metric="cosine")


def test_the_suggested_eps_is_printed_and_gives_the_same_clusters_again(save, caplog):
    with caplog.at_level(logging.INFO, "birchstream"):
        result = cluster_files(save(DATA.rows), method="dbscan")
    assert f"--eps {result.eps}," in caplog.text
    assert cluster_files("in.parquet", method="dbscan", eps=result.eps).clusters == result.clusters


def test_a_suggested_eps_on_the_globe_is_printed_in_km(save, caplog):
    with caplog.at_level(logging.INFO, "birchstream"):
        result = cluster_files(save(DATA.rows), method="dbscan", metric="haversine")
    assert f"--eps {result.eps:g} (km)," in caplog.text


def test_a_suggested_eps_that_parts_nothing_gets_a_warning(save):
    cloud = np.random.default_rng(0).normal(size=(500, 50))
    result = cluster_files(save(cloud), method="dbscan")
    assert result.k == 1 and f"suggested eps of {result.eps:g} gives one cluster" in result.warnings[0]
    assert not cluster_files("in.parquet", method="dbscan", eps=result.eps).warnings
    assert not cluster_files(save(np.vstack([cloud, cloud + 9]), "two.parquet"), method="dbscan").warnings


@pytest.mark.parametrize("eps", [0.1, 0.2, 1e-9])
def test_predict_reproduces_dbscan_on_a_small_input(save, eps):
    rows = np.unique(DATA.rows.round(1), axis=0)
    cluster_files(save(rows), method="dbscan", eps=eps, output="out.parquet", model="model")
    predict_files("model", "in.parquet", {"output": "again.parquet"})
    np.testing.assert_array_equal(labels_in("again.parquet"), labels_in("out.parquet"))


def test_predict_approximates_dbscan_on_a_large_input_and_the_job_says_so(save):
    name = save(blobs(DATA.centres * 1.5, 100_000).rows)
    result = cluster_files(
        name, method="dbscan", eps=0.2, min_samples=10, output="out.parquet", model="model"
    )
    predict_files("model", name, {"output": "again.parquet"})
    assert "approximate" in result.warnings[0]
    assert (labels_in("again.parquet") == labels_in("out.parquet")).mean() > 0.98


def test_an_input_column_called_point_type_is_not_replaced(save):
    with pytest.raises(InputError, match="point_type"):
        cluster_files(save(DATA.rows, point_type=["a"] * 6000), output="out.parquet", **DBSCAN)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_minibatch_comes_within_a_hundredth_of_the_true_centres(save, order):
    data = blobs(3 * np.random.default_rng(0).standard_normal((30, 4)), 700_000)
    result = cluster_files(
        save((data.sorted() if order == "sorted" else data).rows), method="minibatch", k=30
    )
    assert result.sse < 1.01 * sse_of_centres(data.rows, data.centres)
    assert min(cluster.size for cluster in result.clusters) > 0


def test_sixteen_trees_on_a_cluster_are_as_good_as_one(save, cluster):
    name = save(blobs(3 * np.random.default_rng(0).standard_normal((20, 8)), 80_000).sorted().rows, parts=16)
    one = cluster_files(name, k=20)
    assert cluster_files(name, k=20, scheduler=cluster.scheduler_address).sse < 1.01 * one.sse


def test_csv_in_and_out_on_a_cluster_keeps_text_as_text(folder, cluster):
    (folder / "in.csv").write_text("x,y,note\n0.5,0,=1+1\n0,1.5,007\n9.5,9,\n")
    result = cluster_files("in.csv", k=2, output="out.csv", scheduler=cluster.scheduler_address)
    written = pyarrow.csv.read_csv("out.csv")
    assert (written["note"].to_pylist()[:2], written["cluster"].to_pylist()) == (["'=1+1", "007"], [0, 0, 1])
    assert "apostrophe" in result.warnings[0]


def test_a_folder_of_parts_replaces_only_an_earlier_one(save, folder, cluster):
    options = {"k": 9, "output": "out/", "scheduler": cluster.scheduler_address}
    cluster_files(save(DATA.rows), **options)
    with pytest.raises(InputError, match="--force"):
        cluster_files("in.parquet", **options)
    with pytest.raises(InputError, match="holds an input"):
        cluster_files("out", force=True, label_column="again", **options)
    cluster_files(save(DATA.rows, parts=2), force=True, **options)
    assert {path.name for path in folder.rglob("*")} == {
        *("in.parquet", "out", "_SUCCESS", "part-00000.parquet", "part-00001.parquet")
    }
    np.testing.assert_array_equal(pq.read_table("out")["x0"], DATA.rows[:, 0])
    (folder / "out" / "notes.txt").touch()
    with pytest.raises(InputError, match="other files"):
        cluster_files("in.parquet", force=True, **options)


def test_a_service_job_runs_on_the_services_cluster(save, folder, cluster, tmp_path_factory):
    cluster_files(save(DATA.rows), output="direct.parquet", **DBSCAN)
    flags = ("--files", folder, "--scheduler", cluster.scheduler_address)
    before = cluster.scheduler.n_tasks
    with Server(tmp_path_factory.mktemp("service"), *flags) as server:
        posted = server.http.post("/jobs", json={"input": "in.parquet", "output": "out.parquet", **DBSCAN})
        job = finished(server.http, answer(posted, 202))
    assert job["state"] == "done", job
    assert cluster.scheduler.n_tasks > before
    assert pq.read_table("out.parquet") == pq.read_table("direct.parquet")
