"""One set of checks that every method passes."""

import json
import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from birchstream import CFTree
from birchstream.arrays import frozen
from birchstream.batch import validate
from birchstream.methods.clustering import Clustering
from birchstream.methods.describe import describe
from birchstream.methods.table import METHODS
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.threads import limit_threads

VARIANTS = {
    **{method: {"method": method} for method in METHODS},
    **{name: {"method": "hierarchical", "linkage": name} for name in ("single", "complete", "average")},
    "unpolished": {"method": "bisecting", "polish": False},
    "random": {"init": "random"},
    "farthest": {"init": "farthest"},
}
CENTRES = [[0, 0, 0], [20, 0, 3], [3, 24, 0], [25, 22, 14]]


@pytest.fixture(params=VARIANTS, scope="module")
def method(request):
    return VARIANTS[request.param]


@pytest.fixture(scope="module")
def run(cluster, method):
    def run(data, weights=None, *, k=4, eps=3.5, **options):
        size = {"eps": eps} if method.get("method") == "dbscan" else {"k": k}
        return cluster(data, weights, **size, **method, **options)

    return run


@pytest.fixture(scope="module")
def takes_k(method):
    if method.get("method") == "dbscan":
        pytest.skip("DBSCAN takes no k")


@pytest.mark.parametrize("budget", [None, 150])
def test_finds_blobs_and_labels_new_rows(run, blobs, budget):
    clustering = run(blobs(CENTRES, [200, 150, 100, 50])[0], budget=budget)
    rows, truth = blobs(CENTRES, seed=1)
    assert clustering.warnings == []
    assert clustering.groups.weights.tolist() == [200, 150, 100, 50]
    assert np.array_equal(clustering.assign(rows).labels, truth)


def test_the_rule_gives_each_entry_its_label_in_any_batch(run):
    rows = np.random.default_rng(0).integers(12, size=(400, 2)).astype(float)
    clustering = run(rows, k=7, eps=0.5)
    assert np.array_equal(clustering.assign(rows).labels, clustering.labels)
    assert [clustering.assign(row[None]).labels[0] for row in rows[:40]] == clustering.labels[:40].tolist()


def test_weighted_equals_repeated(run):
    random = np.random.default_rng(1)
    rows, weights = random.normal(size=(150, 2)), random.integers(1, 5, 150)
    weighted, repeated = run(rows, weights, eps=0.2), run(np.repeat(rows, weights, axis=0), eps=0.2)
    assert np.array_equal(np.repeat(weighted.labels, weights), repeated.labels)


@pytest.mark.parametrize(
    ("unit", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9), (1e100, -1e109), (1e-100, 1e-91)]
)
@pytest.mark.parametrize("k", [6, "auto"])
def test_units_and_origin_do_not_matter(run, blobs, unit, shift, k):
    rows = blobs(np.array(CENTRES) / 3, 40)[0]
    plain = run(rows, k=k, eps=1.0)
    moved = run(rows * unit + shift, k=k, eps=unit)
    assert np.array_equal(moved.labels, plain.labels)
    first, second = (describe(clustering, rows=160, skipped_rows=0) for clustering in (plain, moved))
    for name in ("silhouette", "davies_bouldin", "calinski_harabasz"):
        assert getattr(second, name) == pytest.approx(getattr(first, name), rel=1e-5)


def test_columns_are_scaled_by_the_space(run, blobs):
    rows, units = blobs(CENTRES)[0], np.array([2.0**-20, 1, 2.0**20])
    clustering = run(rows * units, space=Space(("a", "b", "c"), "euclidean", frozen(1 / units)))
    assert np.array_equal(clustering.assign(rows * units).labels, run(rows).labels)


def test_threads_change_nothing(run):
    grid = np.indices((40, 40)).reshape(2, -1).T
    with limit_threads(1):
        alone = run(grid, k=9, eps=1)
    with limit_threads(4):
        assert np.array_equal(run(grid, k=9, eps=1).labels, alone.labels)


@pytest.mark.usefixtures("takes_k")
@pytest.mark.parametrize(
    ("points", "copies"), [([[1.5, 2]], 1), ([[0.1, 0.7]], 500), ([[0.1], [0.3], [-0.0], [0.0]], 7)]
)
def test_k_above_the_distinct_points(run, points, copies):
    clustering, distinct = run(np.tile(points, (copies, 1)), k=5), len(np.unique(points, axis=0))
    result = describe(clustering, rows=copies * len(points), skipped_rows=0)
    assert (result.k, result.sse) == (distinct, 0)
    assert len(result.warnings) == 1
    assert f"not 5: the data has only {distinct} distinct point" in result.warnings[0]


@pytest.mark.usefixtures("takes_k")
def test_a_threshold_that_leaves_one_entry(run, blobs):
    tree = CFTree(3, threshold=1000)
    tree.insert(blobs(CENTRES)[0])
    clustering = run(tree.summary())
    assert clustering.k == 1
    assert "only 1 entry. Lower threshold" in clustering.warnings[0]


def test_one_column(run, blobs):
    rows, truth = blobs([[0], [20], [45], [80]])
    assert adjusted_rand_score(truth, run(rows).labels) == 1


def test_a_query_leaves_the_tree_alone(run, blobs):
    tree = CFTree(3, max_entries=100)
    tree.insert(blobs(CENTRES, 400)[0])
    before = tree.summary()
    for k in (2, "auto"):
        describe(run(tree.summary(), k=k), rows=1600, skipped_rows=0)
    for name in ("weights", "means", "squared_deviations"):
        assert np.array_equal(getattr(tree.summary(), name), getattr(before, name))


def test_entries_set_aside_are_noise(run, blobs):
    rows = np.vstack([[[500, 0, 0]], blobs(CENTRES)[0], [[0, -900, 0]]])
    aside = np.abs(rows).max(axis=1) > 100
    clustering = run(replace(Summary.of_rows(validate(rows)), set_aside=aside))
    result = describe(clustering, rows=402, skipped_rows=0)
    assert np.array_equal(clustering.labels < 0, aside)
    assert ([cluster.size for cluster in result.clusters], result.noise) == ([100] * 4, 2)
    assert (clustering.assign(np.array([[480.0, 0, 0], [0, 0, 0]])).labels < 0).tolist() == [True, False]
    if clustering.has_centres:
        assert np.array_equal(clustering.refined(clustering.groups).labels, clustering.labels)
    if clustering.linkage_matrix is not None:
        assert len(clustering.linkage_matrix) == 399


def test_stored_and_restored_exactly(run, blobs):
    rows = blobs(CENTRES, 300)[0]
    clustering = run(rows, k="auto", budget=200)
    stored = json.loads(json.dumps(clustering.to_stored(), allow_nan=False))
    restored = Clustering.from_stored(stored, clustering.summary, clustering.space, clustering.labels)
    assert describe(restored, rows=1, skipped_rows=0) == describe(clustering, rows=1, skipped_rows=0)
    assert restored.settings == clustering.settings
    assert np.array_equal(restored.linkage_matrix, clustering.linkage_matrix)
    new = 30 * np.random.default_rng(0).random((500, 3))
    for twin in (restored, pickle.loads(pickle.dumps(clustering))):
        assert all(map(np.array_equal, twin.assign(new), clustering.assign(new)))
    assert clustering.rule.kind != "entry" or stored["rule"]["points"] is None


@settings(max_examples=25)
@given(
    rows=st.lists(
        st.tuples(*[st.sampled_from([0, 1, 2, 0.1, 1e-170, -3e7, 1e100])] * 2), min_size=1, max_size=30
    ),
    k=st.sampled_from([1, 2, 3, 50, "auto", "diameter"]),
    weights=st.lists(st.sampled_from([1, 1, 7, 1e-9, 1e30]), min_size=30, max_size=30),
)
def test_odd_small_inputs_lose_no_weight(run, rows, k, weights):
    clustering = run(np.array(rows), weights[: len(rows)], k=k)
    result = describe(clustering, rows=len(rows), skipped_rows=0)
    assert sum(cluster.size for cluster in result.clusters) + result.noise == pytest.approx(
        sum(weights[: len(rows)])
    )
    assert all(cluster.size > 0 for cluster in result.clusters)
    json.dumps(msgspec.to_builtins(result), allow_nan=False)
    Clustering.from_stored(clustering.to_stored(), clustering.summary, clustering.space, clustering.labels)
