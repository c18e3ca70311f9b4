import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from birchstream.methods.describe import describe
from birchstream.space import EARTH_RADIUS_KM


def assert_same(clustering, expected):
    assert np.array_equal(np.flatnonzero(clustering.core), expected.core_sample_indices_)
    assert np.array_equal(clustering.labels < 0, expected.labels_ < 0)
    assert adjusted_rand_score(expected.labels_, clustering.labels) == 1


@pytest.mark.parametrize(("width", "eps"), [(1, 0.003), (2, 0.045), (3, 0.11), (8, 0.52)])
@pytest.mark.parametrize("weighted", [False, True])
def test_unmerged_entries_equal_scikit_learn(cluster, width, eps, weighted):
    random = np.random.default_rng(width)
    rows = random.random((900, width))[random.integers(900, size=1000)]
    weights = random.uniform(0.1, 2, 1000) if weighted else None
    clustering = cluster(rows, weights, method="dbscan", eps=eps, min_samples=8)
    assert_same(clustering, DBSCAN(eps, min_samples=8).fit(rows, sample_weight=weights))
    assert clustering.k > 1
    result = describe(clustering, rows=1000, skipped_rows=0)
    assert min(result.core, result.border, result.noise) > 0
    assert result.core + result.border + result.noise == pytest.approx(weights.sum() if weighted else 1000)


def test_eps_is_in_the_metric(cluster):
    places = np.random.default_rng(0).uniform([-80, -180], [80, 180], (500, 2))
    expected = DBSCAN(900 / EARTH_RADIUS_KM, metric="haversine").fit(np.radians(places))
    assert_same(cluster(places, metric="haversine", method="dbscan", eps=900), expected)
    assert_same(
        cluster(places, metric="cosine", method="dbscan", eps=3e-4), DBSCAN(3e-4, metric="cosine").fit(places)
    )


@pytest.mark.parametrize("count", [1500, 5000, 200_000])
@pytest.mark.parametrize("shape", ["moons", "rings"])
def test_a_suggested_eps_keeps_shapes_whole(cluster, shape, count):
    rows, truth = (
        make_moons(count, noise=0.04, random_state=0)
        if shape == "moons"
        else make_circles(count, noise=0.04, factor=0.4, random_state=0)
    )
    clustering = cluster(rows, budget=2000, method="dbscan")
    assert adjusted_rand_score(truth, clustering.assign(rows).labels) > 0.93
    assert clustering.warnings == []
    assert clustering.assign(np.array([[9.0, 9.0]])).labels.tolist() == [-1]
    assert np.array_equal(
        cluster(rows, budget=2000, method="dbscan", eps=clustering.eps).labels, clustering.labels
    )


def test_warns_when_entries_are_too_coarse_for_eps(cluster):
    rows = np.random.default_rng(0).random((50_000, 2))
    fine, coarse = (cluster(rows, budget=400, method="dbscan", eps=eps) for eps in (0.1, 0.02))
    assert (fine.k, fine.warnings) == (1, [])
    assert "too coarse for eps=0.02" in coarse.warnings[0]


def test_nothing_but_noise(cluster):
    result = describe(cluster(np.eye(4), method="dbscan", eps=0.1), rows=4, skipped_rows=0)
    assert (result.k, result.noise, result.silhouette) == (0, 4, None)
    assert "Every row is noise" in result.warnings[0]
