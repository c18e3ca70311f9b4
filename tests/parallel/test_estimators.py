from contextlib import nullcontext

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN as Reference
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.common import blobs, sse_of_centres, sse_of_labels
from birchstream import DBSCAN, Birch, MiniBatchKMeans
from birchstream.files.parallel import dbscan as graphs
from birchstream.files.parallel import minibatch
from birchstream.methods.table import cluster_summary
from birchstream.summary import Summary

DATA = blobs(12.0 * np.eye(4), 4000).sorted()
ROWS = DATA.rows


def with_unknown_chunks(rows):
    """The first chunk turns out to be empty."""
    padded = da.from_array(np.vstack([np.full((700, rows.shape[1]), np.nan), rows]), chunks=(700, 3))
    return padded[~da.isnan(padded[:, 0])]


COLLECTIONS = {
    "array": lambda rows: da.from_array(rows, chunks=900),
    "unknown chunks": with_unknown_chunks,
    "frame": lambda rows: dd.from_pandas(pd.DataFrame(rows, columns=list("abcd")), npartitions=5),
}


@pytest.fixture
def client(scheduler, monkeypatch):
    monkeypatch.setattr(graphs, "_SMALL_REGION", 100)
    with distributed.Client(scheduler) if scheduler else nullcontext():
        yield


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [DBSCAN(), MiniBatchKMeans(3)], ids=repr)
def test_scikit_learns_own_checks(estimator):
    check_estimator(estimator)


def test_dbscan_has_scikit_learns_attributes():
    weights = np.arange(4000) % 3
    ours, theirs = (kind(0.7, min_samples=8).fit(ROWS, sample_weight=weights) for kind in (DBSCAN, Reference))
    np.testing.assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    np.testing.assert_array_equal(ours.components_, theirs.components_)
    np.testing.assert_array_equal(*(model.labels_[ours.core_sample_indices_] for model in (ours, theirs)))


@pytest.mark.parametrize("form", COLLECTIONS)
def test_collections_give_what_their_rows_give(form, client):
    collection, weights = COLLECTIONS[form](ROWS), np.arange(4000) % 3
    ours, expected = (DBSCAN(0.7).fit(X, sample_weight=weights) for X in (collection, ROWS))
    assert isinstance(ours.labels_, da.Array)
    np.testing.assert_array_equal(ours.labels_.compute(), expected.labels_)
    np.testing.assert_array_equal(ours.core_sample_indices_.compute(), expected.core_sample_indices_)
    for model in (MiniBatchKMeans(4), Birch(4)):
        assert adjusted_rand_score(DATA.labels, model.fit_predict(collection).compute()) == 1


def test_eps_is_suggested_alike_for_rows_and_collections():
    assert DBSCAN(None).fit(ROWS).eps_ == DBSCAN(None).fit(da.from_array(ROWS, chunks=900)).eps_


@pytest.mark.parametrize("estimator", [DBSCAN(), MiniBatchKMeans(2)], ids=repr)
def test_bad_collections_are_refused(estimator):
    rows = ROWS.copy()
    rows[2500, 1] = np.nan
    with pytest.raises(ValueError, match="2500"):
        estimator.fit(da.from_array(rows, chunks=900))
    with pytest.raises(ValueError, match="one weight for each"):
        estimator.fit(da.from_array(ROWS), sample_weight=[1, 2])
    with pytest.raises(ValueError, match="table"):
        estimator.fit(da.ones(5))
    with pytest.raises(ValueError, match="no rows"):
        estimator.fit(da.ones((0, 2)))
    frame = COLLECTIONS["frame"](rows).astype("Float64")
    with pytest.raises(ValueError, match="Row 2500, column 'b'"):
        estimator.fit(frame)
    with pytest.raises(ValueError, match="Column 'name'"):
        estimator.fit(frame.assign(name="x"))


def test_one_weight_serves_for_every_row_of_a_collection():
    ours, expected = (DBSCAN(0.7).fit(X, sample_weight=0.5) for X in (da.from_array(ROWS, chunks=900), ROWS))
    np.testing.assert_array_equal(ours.labels_.compute(), expected.labels_)


@pytest.mark.parametrize("options", [{"eps": 0}, {"min_samples": 0}, {"metric": "manhattan"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DBSCAN(**options).fit(ROWS)


def test_minibatch_stops_by_its_rule_near_the_true_centres():
    data = blobs(3 * np.random.default_rng(0).standard_normal((20, 8)), 100_000).sorted()
    model = MiniBatchKMeans(20, batch_size=1000).fit(data.rows)
    assert 1 < model.n_steps_ < minibatch.MOST_STEPS
    assert model.inertia_ == pytest.approx(sse_of_centres(data.rows, model.cluster_centers_))
    assert sse_of_labels(data.rows, model.labels_) < 1.01 * sse_of_centres(data.rows, data.centres)


def test_minibatch_leaves_no_cluster_empty():
    rows = np.random.default_rng(0).normal(size=(500, 1))
    assert np.bincount(MiniBatchKMeans(3, init=[[0], [0], [1000]]).fit_predict(rows), minlength=3).all()


def test_a_centre_that_the_steps_leave_without_rows_is_moved(monkeypatch):
    seed_from = lambda summary, **how: cluster_summary(summary, **how).refined(stranded)  # noqa: E731
    stranded = Summary(np.ones(4), np.vstack([np.zeros((1, 4)), np.full((3, 4), 1e3)]), np.zeros((4, 4)))
    monkeypatch.setattr("birchstream.estimators.minibatch.cluster_summary", seed_from)
    assert np.bincount(MiniBatchKMeans(4).fit_predict(ROWS), minlength=4).all()


def test_a_heavy_row_is_never_missed_by_the_pool(monkeypatch):
    monkeypatch.setattr(minibatch, "_POOL_ROWS", 100)
    rows, weights = np.random.default_rng(0).normal(size=(100_000, 1)), np.ones(100_000)
    rows[777], weights[777] = 50, 1e4
    assert MiniBatchKMeans(2).fit(rows, sample_weight=weights).cluster_centers_.max() == pytest.approx(50)


def test_partial_fit_on_sorted_chunks_finds_every_cluster():
    model = MiniBatchKMeans(4)
    for chunk in np.split(ROWS, 8):
        model.partial_fit(chunk)
    assert adjusted_rand_score(DATA.labels, model.predict(ROWS)) == 1
