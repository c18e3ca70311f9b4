import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.common import blobs, sse_of_labels
from birchstream import Birch, CFTree, InputError, cluster_files

ROWS, TRUTH = make_blobs(6000, centers=[[0, 0], [20, 0], [0, 20], [20, 25]], random_state=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [Birch(), Birch(3), Birch(3, method="hierarchical")], ids=repr)
def test_scikit_learns_own_checks(estimator):
    check_estimator(estimator)


def test_it_works_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Birch(4))
    assert adjusted_rand_score(TRUTH, pipeline.fit_predict(ROWS * [1, 1000])) == 1


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_it_takes_tables_and_minds_their_names(table):
    model = Birch(4).fit(table({"a": ROWS[:, 0], "b": ROWS[:, 1]}))
    np.testing.assert_array_equal(model.labels_, Birch(4).fit_predict(ROWS))
    assert model.result_.columns == ["a", "b"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table({"b": ROWS[:, 1], "a": ROWS[:, 0]}))


def test_chunks_give_the_same_model_as_one_fit_whatever_is_asked_between():
    model = Birch(4)
    for chunk in np.array_split(ROWS, 7):
        model.partial_fit(chunk)
        model.set_params(n_clusters=2, method="hierarchical").predict(chunk)
        assert model.n_clusters_ == 2
        model = pickle.loads(pickle.dumps(model.set_params(n_clusters=4, method="kmeans")))
    np.testing.assert_array_equal(model.cluster_centers_, Birch(4).fit(ROWS).cluster_centers_)
    assert model.result_.rows == len(ROWS)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e308, "too large")])
def test_a_bad_value_is_refused_and_its_chunk_left_out(value, message):
    model = Birch(4).partial_fit(ROWS)
    with pytest.raises(ValueError, match=message):
        model.partial_fit([[0, 0], [value, 0]])
    assert model.summary_.weights.sum() == len(ROWS)


@pytest.mark.parametrize("options", [{"n_clusters": 9}, {"n_clusters": 2, "threshold": 1000}])
def test_too_few_entries_give_the_clusters_that_exist_and_a_warning(options):
    with pytest.warns(ConvergenceWarning, match="distinct|threshold"):
        model = Birch(**options).fit(np.tile(np.eye(3), (10, 1)))
    assert model.n_clusters_ == len(set(model.labels_)) == (1 if "threshold" in options else 3)


def test_refining_lowers_the_error_of_a_coarse_summary():
    rows = np.random.default_rng(0).uniform(size=(20_000, 2))
    coarse, refined = (Birch(10, max_entries=20, refine=passes).fit(rows).inertia_ for passes in (0, 5))
    assert refined < 0.97 * coarse


def test_inertia_of_a_method_without_centres_is_around_the_means():
    model = Birch(4, method="hierarchical", linkage="single").fit(ROWS)
    assert model.inertia_ == pytest.approx(sse_of_labels(ROWS, model.labels_))


def test_columns_are_scaled_only_when_asked():
    rows = ROWS * [1, 1000]
    assert adjusted_rand_score(TRUTH, Birch(4).fit_predict(rows)) < 0.7
    model = Birch(4, scale="standard").fit(rows)
    assert adjusted_rand_score(TRUTH, model.labels_) == 1
    assert model.cluster_centers_[:, 1].max() == pytest.approx(25_000, rel=0.01)


def test_old_rows_are_forgotten():
    model = Birch(4, half_life_rows=500).partial_fit(ROWS).partial_fit(ROWS + 100).partial_fit(ROWS + 100)
    assert model.cluster_centers_.min() > 99


def test_labelling_against_many_entries_takes_flat_memory():
    rows = np.random.default_rng(0).standard_normal((1_000_000, 2))
    model = Birch(5, method="hierarchical", linkage="single", max_entries=10_000).fit(rows[:10_000])
    tracemalloc.start()
    labels = model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.summary_) == 10_000
    assert peak < 50 * len(labels)


def test_faint_clusters_in_many_columns_are_refined_unasked(tmp_path):
    data = blobs(0.3 * np.random.default_rng(0).standard_normal((30, 256)), 30_000)
    rough, default = (
        Birch(30, max_entries=500, refine=passes).fit_predict(data.rows) for passes in (0, None)
    )
    assert adjusted_rand_score(data.labels, rough) < 0.9 < adjusted_rand_score(data.labels, default)
    np.save(tmp_path / "rows.npy", data.rows)
    assert cluster_files(tmp_path / "rows.npy", k=30, max_entries=500).sse == pytest.approx(
        sse_of_labels(data.rows, default)
    )


def test_a_masked_value_is_missing():
    rows = np.ma.array(ROWS.copy())
    np.testing.assert_array_equal(Birch(4).fit_predict(rows), Birch(4).fit_predict(ROWS))
    rows[7, 1] = np.ma.masked
    for take in (Birch(4).fit, CFTree(2).insert):
        with pytest.raises(InputError, match=r"Row 7, column .* is nan"):
            take(rows)


def test_a_large_chunk_is_not_copied_whole_and_is_still_all_or_none(monkeypatch):
    monkeypatch.setattr("birchstream.space._BATCH_VALUES", 20_000)
    rows, model = np.tile(ROWS.astype(np.float32), (200, 1)), Birch(4).partial_fit(ROWS)
    tracemalloc.start()
    model.partial_fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes
    rows[-1] = np.nan
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit(rows)
    assert model.summary_.weights.sum() == len(ROWS) + len(rows)


def test_a_chunk_without_weight_counts_as_it_does_in_one_fit():
    weights, model = (np.arange(len(ROWS)) >= 1000).astype(float), Birch(4)
    for part in (slice(1000), slice(1000, None)):
        model.partial_fit(ROWS[part], sample_weight=weights[part])
    whole = Birch(4).fit(ROWS, sample_weight=weights)
    np.testing.assert_array_equal(model.cluster_centers_, whole.cluster_centers_)


def test_a_bad_row_in_the_scales_sample_is_named_by_its_place_in_the_input():
    rows = np.tile(ROWS, (10, 1))
    rows[30_000:] = np.nan
    with pytest.raises(InputError, match="Row 30000,"):
        Birch(4, scale="auto").fit(rows)


def test_the_result_of_a_refined_fit_is_that_of_its_labels():
    rows = blobs(0.35 * np.random.default_rng(0).standard_normal((20, 300)), 10_000).rows
    model = Birch(20, max_entries=300).fit(rows)
    assert [cluster.size for cluster in model.result_.clusters] == np.bincount(model.labels_).tolist()
    assert model.result_.sse == pytest.approx(sse_of_labels(rows, model.labels_))
    assert model.set_params(n_clusters=3).result_.basis == "summary"


def test_refining_does_not_bring_back_forgotten_rows():
    rows = np.random.default_rng(0).standard_normal((10_000, 300))
    rows[5000:] += 0.3
    model = Birch(2, max_entries=100, half_life_rows=500).fit(rows)
    assert model.cluster_centers_.mean(axis=1) == pytest.approx([0.3, 0.3], abs=0.05)


def test_noise_adds_nothing_to_the_inertia():
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.vstack([ROWS, rng.uniform(-300, 300, (50, 2))]))
    model = Birch(4, set_aside_outliers=True, max_entries=400).fit(rows)
    kept = model.labels_ >= 0
    assert not kept.all()
    assert model.inertia_ == pytest.approx(((rows - model.cluster_centers_[model.labels_])[kept] ** 2).sum())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threads": -1}, "threads must be"),
        ({"threads": 2.5}, "threads must be"),
        ({"refine": -1}, "refine must be"),
        ({"refine": 2, "method": "hierarchical"}, "needs kmeans"),
        ({"refine": 2, "half_life_rows": 100}, "half-life"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Birch(4, **options).fit(ROWS)


def test_refining_frees_centres_that_sit_on_ordinary_rows_but_not_on_an_outlier():
    data = blobs(0.3 * np.random.default_rng(0).standard_normal((30, 256)), 12_000)
    rows = np.vstack([data.rows, np.full(256, 5.0)])
    plain, default = (Birch(31, max_entries=200, refine=passes).fit(rows) for passes in (10, None))
    assert np.count_nonzero(np.bincount(plain.labels_) < 5) > 5
    assert np.flatnonzero(np.bincount(default.labels_) < 5).tolist() == [default.labels_[-1]]
    assert default.inertia_ < plain.inertia_
    before, after = (adjusted_rand_score(data.labels, model.labels_[:-1]) for model in (plain, default))
    assert after > before + 0.2


def test_an_error_that_overflows_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        Birch(2).fit(ROWS[:50] * 1e145, sample_weight=np.full(50, 1e30))
