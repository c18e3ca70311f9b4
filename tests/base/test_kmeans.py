import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import sse_of_labels
from benchmarks.lowest_sse import LOWEST_SSE
from birchstream import Birch


def blobs(k, count, width=2, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=count)
    return rng.standard_normal((count, width)) + rng.uniform(0, 40 * k, (k, width))[labels], labels


@given(st.integers(0, 1000), st.integers(1, 40), st.sampled_from([1, 2, 9]))
def test_plain_lloyd_equals_scikit_learn_and_weighted_equals_repeated(seed, k, width):
    rng = np.random.default_rng(seed)
    rows, weights = rng.standard_normal((600, width)), rng.integers(1, 4, 600)
    reference = KMeans(k, init=rows[:k], tol=0, max_iter=1000).fit(rows, sample_weight=weights)
    weighted = Birch(k, init=rows[:k]).fit(rows, sample_weight=weights)
    repeated = Birch(k, init=rows[:k]).fit(np.repeat(rows, weights, axis=0))
    np.testing.assert_array_equal(weighted.labels_, reference.labels_)
    np.testing.assert_allclose(weighted.cluster_centers_, reference.cluster_centers_, atol=1e-12)
    np.testing.assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(reference.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random", "farthest"])
def test_local_search_finds_every_blob_from_any_seeding(init):
    rows, truth = blobs(40, 20_000)
    assert adjusted_rand_score(truth, Birch(40, init=init).fit_predict(rows)) == 1


def test_an_early_stop_leaves_a_little_error():
    rows = np.random.default_rng(0).uniform(size=(2000, 2))
    full, early = (Birch(20, init=rows[:20], stop_share=share).fit(rows).inertia_ for share in (0, 0.03))
    assert full < early < 1.15 * full


@pytest.mark.parametrize("name", LOWEST_SSE)
def test_sse_is_within_half_a_percent_of_the_lowest_known(labelled, name):
    rows, truth = labelled(name)
    for seed in range(5):
        labels = Birch(truth.max(), random_state=seed).fit_predict(rows)
        assert sse_of_labels(rows, labels) <= 1.005 * LOWEST_SSE[name]


@pytest.mark.parametrize(("unit", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9), (1e100, 1e9)])
def test_units_and_origin_leave_the_partition(unit, shift):
    rows, truth = blobs(12, 10_000, width=3)
    assert adjusted_rand_score(truth, Birch(12).fit_predict((rows + shift * rows.std()) * unit)) == 1


def test_three_points_in_many_copies():
    rows = np.random.default_rng(0).permutation(np.repeat([[0.1, 0.2], [0.3, 7.0], [5.0, 5.1]], 5000, axis=0))
    model = Birch(3, branching_factor=3).fit(rows)
    assert np.bincount(model.labels_).tolist() == [5000] * 3
    assert model.inertia_ == 0


def test_a_cluster_that_empties_is_refilled():
    rows = np.random.default_rng(0).standard_normal((300, 1))
    model = Birch(3, init=[[0], [0], [1000]]).fit(rows)
    assert len(set(model.labels_)) == 3
    np.testing.assert_array_equal(model.labels_, np.abs(rows - model.cluster_centers_.T).argmin(axis=1))
    assert model.inertia_ == pytest.approx(sse_of_labels(rows, model.labels_))


def test_ties_fall_the_same_way_on_any_number_of_threads():
    rows = np.indices((400, 400)).reshape(2, -1).T
    one, *others = (Birch(16, threads=threads).fit_predict(rows) for threads in (1, 2, 4))
    for other in others:
        np.testing.assert_array_equal(one, other)
