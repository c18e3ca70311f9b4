import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN as Reference
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from birchstream.density.dbscan import dbscan
from birchstream.density.radius import Surroundings, rounded_up, suggest_eps
from birchstream.density.unions import connect
from birchstream.space import Space
from birchstream.threads import limit_threads


def assert_as_scikit_learn(points, eps, min_samples, weights=None):
    labels, core = dbscan(points, eps, min_samples, weights)
    expected = Reference(eps, min_samples=min_samples, algorithm="kd_tree").fit(points, sample_weight=weights)
    np.testing.assert_array_equal(np.flatnonzero(core), expected.core_sample_indices_)
    np.testing.assert_array_equal(labels[core], expected.labels_[core])
    np.testing.assert_array_equal(labels < 0, expected.labels_ < 0)
    return labels, core


@settings(max_examples=80)
@given(
    seed=st.integers(0, 2**32),
    width=st.integers(1, 16) | st.sampled_from([1, 2, 3, 40]),
    count=st.sampled_from([1, 2, 17, 300, 1200]),
    steps=st.integers(1, 3),
    unit=st.sampled_from([1, 0.1]),
    min_samples=st.sampled_from([1, 2, 5, 20, 100]),
    weighted=st.booleans(),
)
def test_on_lattices_full_of_ties_it_is_scikit_learns(seed, width, count, steps, unit, min_samples, weighted):
    rng = np.random.default_rng(seed)
    points = rng.integers(max(2, count ** (1 / width) * rng.uniform(0.3, 3)), size=(count, width)) * float(
        unit
    )
    weights = (rng.permutation(count) + 1) % 4 / 2 if weighted else None
    assert_as_scikit_learn(points, steps * unit, min_samples, weights)


def test_a_border_point_joins_its_nearest_core_point_and_a_tie_goes_to_the_first():
    points = np.random.default_rng(0).integers(60, size=(2000, 2)).astype(float)
    labels, core = assert_as_scikit_learn(points, 2, 9)
    border = ~core & (labels >= 0)
    np.testing.assert_array_equal(
        labels[border], labels[core][cdist(points[border], points[core]).argmin(axis=1)]
    )


@pytest.mark.parametrize("width", [2, 5])
def test_threads_change_no_label(width):
    points = np.random.default_rng(0).normal(size=(150_000, width))
    outcomes = []
    for threads in (1, 2, 4):
        with limit_threads(threads):
            outcomes.append(dbscan(points, {2: 0.012, 5: 0.25}[width], 6).labels)
    assert outcomes[0].max() > 100
    assert (outcomes[0] == outcomes[1]).all() and (outcomes[0] == outcomes[2]).all()


@pytest.mark.parametrize(("shift", "unit"), [(2.0**30, 1), (0, 2.0**-330), (0, 2.0**330)])
def test_shifts_and_units_change_no_label(shift, unit):
    points = np.random.default_rng(0).integers(80, size=(3000, 2)).astype(float)
    np.testing.assert_array_equal(
        dbscan((points + shift) * unit, 2 * unit, 7).labels, dbscan(points, 2, 7).labels
    )


@pytest.mark.parametrize("width", [2, 5])
def test_values_of_every_magnitude(width):
    assert_as_scikit_learn(np.exp(20 * np.random.default_rng(0).normal(size=(3000, width))), 0.01, 4)


def test_dense_discs_take_no_more_memory_than_sparse_points():
    rng = np.random.default_rng(0)
    angles, radii, discs = rng.uniform(0, 7, 200_000), np.sqrt(rng.random(200_000)), np.arange(200_000) % 10
    points = np.column_stack([radii * np.cos(angles) + 10 * discs, radii * np.sin(angles)])
    dbscan(points[:50], 2, 10)
    peaks = []
    for eps in (0.001, 2):
        tracemalloc.start()
        labels = dbscan(points, eps, 10).labels
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    np.testing.assert_array_equal(labels, discs)
    assert peaks[1] < 1.2 * peaks[0]


def test_masses_of_duplicates_just_within_and_just_beyond_eps():
    values = np.arange(5) * 0.1  # The third gap rounds to more than 0.1.
    places = np.arange(500_000) % 5
    np.testing.assert_array_equal(dbscan(values[places, None], 0.1, 10).labels, places >= 3)


def test_no_points():
    assert len(dbscan(np.zeros((0, 2)), 1, 1).labels) == 0


def test_union_find_gives_each_components_lowest_member():
    pairs = np.random.default_rng(0).integers(1000, size=(700, 2))
    _, components = connected_components(coo_array((np.ones(700), pairs.T), (1000, 1000)), directed=False)
    np.testing.assert_array_equal(
        connect(1000, pairs), np.unique(components, return_index=True)[1][components]
    )


@pytest.mark.parametrize(
    "shapes",
    [
        make_moons(1500, noise=0.04, random_state=0),
        make_circles(1500, noise=0.04, factor=0.4, random_state=0),
    ],
)
def test_the_suggested_eps_keeps_thin_shapes_whole(shapes):
    points, truth = shapes
    assert adjusted_rand_score(truth, dbscan(points, suggest_eps(points, 5), 5).labels) > 0.95


@pytest.mark.parametrize("name", ["other_chameleon_t4_8k", "other_chameleon_t7_10k"])
def test_the_suggested_eps_does_not_bridge_noise(labelled, name):
    points, truth = labelled(name)
    assert adjusted_rand_score(truth, dbscan(points, suggest_eps(points, 5), 5).labels) > 0.85


def test_the_suggested_eps_does_not_join_clusters_of_many_columns():
    rng, truth = np.random.default_rng(0), np.arange(600) % 3
    points = rng.normal(size=(600, 200)) + 0.8 * rng.normal(size=(3, 200))[truth]
    assert adjusted_rand_score(truth, dbscan(points, suggest_eps(points, 5), 5).labels) > 0.99


def test_the_suggested_eps_keeps_duplicates_apart():
    assert suggest_eps(np.repeat([[0.0], [3.0]], 50, axis=0), 5) == 1.5
    assert suggest_eps(np.zeros((1, 2)), 5) > 0


@pytest.mark.parametrize("width", [2, 30])
def test_k_distances_of_parts_merge_to_those_of_the_whole(width):
    points = np.random.default_rng(0).normal(size=(400, width))
    first, second = (Surroundings.of(points[:20], part, None, 6) for part in (points[:3], points[3:]))
    np.testing.assert_allclose(first.merge(second).distances, np.sort(cdist(points[:20], points))[:, :6])


def test_a_suggestion_is_rounded_up_in_the_metrics_units():
    assert rounded_up(0.12301, Space.unscaled(("x",))) == 0.124
    assert rounded_up(0.3001, Space.unscaled(("x",), "cosine")) == 0.0451
