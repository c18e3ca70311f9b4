"""What holds for every tree, whatever the rows and capacities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchstream import CFTree, Summary
from birchstream.tree.nodes import NODES, ROOT

SHAPES = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "sorted": lambda rng, size: np.sort(rng.standard_normal(size), axis=0),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size) ** 3,
    "ties": lambda rng, size: rng.integers(-3, 4, size).astype(float),
    "far apart": lambda rng, size: rng.standard_normal(size) + 1e9 * rng.integers(3, size=(size[0], 1)),
    "all magnitudes": lambda rng, size: 10.0 ** rng.uniform(-120, 120, (size[0], 1)) * np.ones(size),
}


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    size = (draw(st.sampled_from([1, 30, 700, 5000, 20_000])), draw(st.sampled_from([1, 2, 5, 17, 100])))
    rows = SHAPES[draw(st.sampled_from(list(SHAPES)))](rng, size)
    weights = rng.integers(1, 5, len(rows)) / 2 if draw(st.booleans()) else None
    options = {
        "max_entries": draw(st.sampled_from([2, 7, 100, 600])),
        "branching_factor": draw(st.sampled_from([3, 4, 16, 50])),
        "leaf_capacity": draw(st.sampled_from([2, 5, 16, 40])),
        "threshold": draw(st.sampled_from([0, 0, 0.3])),
        "set_aside_outliers": draw(st.booleans()),
    }
    return rows, weights, options


def build(rows, weights=None, cuts=(), **options):
    tree = CFTree(rows.shape[1], **options)
    for part in np.split(np.arange(len(rows)), cuts):
        tree.insert(rows[part], None if weights is None else weights[part])
    return tree


def assert_same(first, second):
    for name in ("weights", "means", "squared_deviations", "set_aside"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def assert_sums_to(weight, mean, deviations, weights, means, parts=0.0):
    size = np.abs(means).max()
    expected = np.average(means, axis=0, weights=weights)
    assert weight == pytest.approx(weights.sum(), rel=1e-12)
    np.testing.assert_allclose(mean, expected, rtol=0, atol=1e-11 * size)
    total = weights @ (means - expected) ** 2 + np.sum(parts, axis=0)
    np.testing.assert_allclose(deviations, total, rtol=1e-5, atol=weight * (1e-13 * size) ** 2)


@given(cases())
def test_tree_is_balanced_within_its_capacities_and_parents_are_sums(case):
    rows, weights, options = case
    tree = build(rows, weights, **options)
    tree.merge(tree.summary()[:0])  # Folds the waiting rows in.
    nodes, entries, visited = tree._tree.nodes, [], []

    def walk(node, level):
        visited.append(node)
        children = nodes.children[node, : nodes.counts[node]]
        assert nodes.levels[node] == level
        assert 1 <= len(children) <= options["branching_factor" if level else "leaf_capacity"]
        own = [array[nodes.capacity + node] for array in nodes.features]
        assert_sums_to(*own, *(array[children] for array in nodes.features))
        for child in children:
            walk(child - nodes.capacity, level - 1) if level else entries.append(child)

    walk(nodes.tally[ROOT], nodes.levels[nodes.tally[ROOT]])
    assert sorted(entries) == list(range(len(tree._tree)))
    assert sorted(visited) == list(range(nodes.tally[NODES]))
    assert nodes.tally[NODES] <= len(nodes.counts)


@given(cases())
def test_weight_mean_and_variance_are_conserved_within_the_budget(case):
    rows, weights, options = case
    summary = build(rows, weights, **options).summary()
    total = summary.total()
    assert len(summary) <= options["max_entries"]
    assert (summary.weights > 0).all()
    weights = np.ones(len(rows)) if weights is None else weights
    assert_sums_to(total.weights[0], total.means[0], total.squared_deviations[0], weights, rows)


@given(cases(), st.lists(st.integers(0, 20_000), max_size=5), st.sampled_from([None, 300, 5000]))
def test_batches_queries_and_saving_change_nothing(case, cuts, half_life):
    rows, weights, options = case
    options["half_life_rows"] = half_life
    tree = CFTree(rows.shape[1], **options)
    for part in np.split(np.arange(len(rows)), sorted(cuts)):
        tree.insert(rows[part], None if weights is None else weights[part])
        tree.summary()
        tree = CFTree.from_bytes(tree.to_bytes())
    assert_same(tree.summary(), build(rows, weights, **options).summary())


@pytest.mark.parametrize("size", [1, 7, 3000])
def test_batches_of_any_size_give_the_same_summary(size):
    rows = np.random.default_rng(0).standard_normal((6000, 3))
    cuts = range(size, len(rows), size)
    assert_same(build(rows, cuts=cuts, max_entries=200).summary(), build(rows, max_entries=200).summary())


@pytest.mark.parametrize("width", [2, 40, 100])
def test_threads_change_nothing(width):
    rows = np.random.default_rng(0).integers(0, 300, (200_000, width)).astype(float)
    one, *others = (build(rows, threads=threads).summary() for threads in (1, 2, 4))
    for other in others:
        assert_same(one, other)


@given(cases())
def test_merged_summaries_conserve_the_rows(case):
    rows, _, options = case
    merged = CFTree(rows.shape[1], **options)
    for scale, part in enumerate(np.array_split(rows, 3), start=1):
        tree = CFTree(rows.shape[1], **options)
        tree.rescale(np.arange(1, rows.shape[1] + 1) ** scale)
        tree.insert(part)
        merged.merge(tree.summary())
    total = merged.summary().total()
    assert len(merged.summary()) <= options["max_entries"]
    assert_sums_to(total.weights[0], total.means[0], total.squared_deviations[0], np.ones(len(rows)), rows)


def test_a_large_tree_goes_on_after_saving_as_if_unbroken():
    rows = np.random.default_rng(1).standard_normal((150_000, 4))
    tree = CFTree.from_bytes(build(rows[:70_001], max_entries=20_000).to_bytes())
    tree.insert(rows[70_001:])
    assert len(tree.summary()) > 14_000
    assert_same(tree.summary(), build(rows, max_entries=20_000).summary())


def test_input_that_fits_is_kept_point_for_point_and_weighted_equals_repeated():
    rng = np.random.default_rng(2)
    points, counts = rng.standard_normal((500, 3)), rng.integers(1, 30, 500)
    repeats = rng.permutation(np.repeat(points, counts - 1, axis=0))
    expected = Summary(counts, points, np.zeros_like(points))
    assert_same(build(np.concatenate([points, repeats]), max_entries=500).summary(), expected)
    assert_same(build(points, counts, max_entries=500).summary(), expected)


@pytest.mark.parametrize("capacity", [5, 16, 40])
def test_wide_rows_find_their_entries_as_narrow_ones_do(capacity):
    """Wide trees lay their signposts out in another way. Columns of zeros must change little."""
    narrow = np.random.default_rng(0).random((30_000, 3))
    wide = np.zeros((len(narrow), 101))
    wide[:, [0, 50, 100]] = narrow
    options = {"max_entries": 500, "branching_factor": capacity, "leaf_capacity": capacity}
    errors = [build(rows, **options).summary().squared_deviations.sum() for rows in (narrow, wide)]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)
