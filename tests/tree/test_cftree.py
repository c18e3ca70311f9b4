import pickle

import numpy as np
import pytest

from birchstream import CFTree, InputError, Summary
from birchstream.tree import cftree


def summarise(rows, **options):
    tree = CFTree(rows.shape[1], **options)
    tree.insert(rows)
    return tree.summary()


def error_per_row(summary):
    return summary.squared_deviations.sum() / summary.weights.sum()


def test_integers_keep_their_weight_and_mean_through_rebuilds():
    summary = summarise(np.arange(10_000)[:, None], max_entries=50)
    assert summary.weights.sum() == 10_000
    assert summary.linear_sums.sum() / 10_000 == pytest.approx(4999.5, rel=1e-14)
    assert summary.squared_sums.sum() == pytest.approx((np.arange(10_000) ** 2).sum(), rel=1e-12)


@pytest.mark.parametrize("width", [1, 2, 16, 100])
def test_rebuilds_keep_most_of_the_budget_in_use(width):
    assert (
        700
        <= len(summarise(np.random.default_rng(0).standard_normal((50_000, width)), max_entries=1000))
        <= 1000
    )


@pytest.mark.parametrize(("unit", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9), (1e-100, 1e9), (1e100, -1e9)])
def test_units_and_origin_do_not_blur_the_summary(unit, shift):
    rows = np.random.default_rng(0).standard_normal((30_000, 3))
    moved = summarise((rows + shift) * unit, max_entries=300)
    assert error_per_row(moved) / unit**2 == pytest.approx(
        error_per_row(summarise(rows, max_entries=300)), rel=0.2
    )


def test_groups_a_billion_spreads_apart_are_each_resolved():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((60_000, 2))
    far, near = (rows + gap * (np.arange(len(rows))[:, None] % 3) for gap in (1e9, 20))
    assert error_per_row(summarise(far, max_entries=600)) < 1.5 * error_per_row(
        summarise(near, max_entries=600)
    )


def test_a_heavy_entry_does_not_swallow_a_far_row():
    rows = np.random.default_rng(0).standard_normal((100_000, 2))
    rows[50_000] = 40
    summary = summarise(rows, max_entries=100)
    assert summary.weights[(summary.means == 40).all(axis=1)].tolist() == [1]


def test_a_threshold_set_by_hand_absorbs_what_lies_within_it():
    summary = summarise(np.array([[0.0], [0.9], [5.0], [6.1]]), threshold=1)
    assert summary.means.ravel().tolist() == [0.45, 5.0, 6.1]


def test_a_budget_in_bytes_holds():
    tree = CFTree(16, max_bytes="2MB")
    tree.insert(np.random.default_rng(0).standard_normal((100_000, 16)))
    nodes, used = tree._tree.nodes, tree._tree.nodes.tally[1]
    held = [*nodes.features, nodes.signposts[:used], nodes.children, tree._rows, tree._tree._offsets]
    assert 1e6 < sum(array.nbytes for array in held) <= 2e6
    with pytest.raises(InputError, match="max_bytes is too small"):
        CFTree(16, max_bytes=100)


def test_scale_weighs_the_distance_but_leaves_the_units():
    rows = np.random.default_rng(0).standard_normal((20_000, 2)) * [1, 1000]
    tree = CFTree(2, max_entries=400)
    tree.rescale([1, 0.001])
    tree.insert(rows)
    errors = tree.summary().squared_deviations.sum(axis=0) / len(rows)
    assert errors[0] < 0.05 and 1000 < errors[1] < 50_000


def test_scattered_rows_are_set_aside_and_no_weight_goes_missing():
    rng = np.random.default_rng(0)
    noise = rng.uniform(-100, 100, (500, 2))
    rows = rng.permutation(np.concatenate([rng.standard_normal((50_000, 2)), noise]))
    summary = summarise(rows, max_entries=400, set_aside_outliers=True)
    far = np.linalg.norm(summary.means, axis=1) > 10
    assert summary.weights.sum() == len(rows)
    assert summary.weights[far & summary.set_aside].sum() > 0.95 * summary.weights[far].sum() > 400
    assert summary.weights[summary.set_aside].sum() < 0.03 * len(rows)
    assert not summarise(rows[:300], max_entries=400, set_aside_outliers=True).set_aside.any()


def test_rows_of_no_weight_leave_no_entry():
    tree = CFTree(1, max_entries=20)
    tree.insert(np.arange(9000.0)[:, None], np.arange(9000) < 3000)
    assert tree.summary().weights.sum() == 3000
    assert tree.summary().means.max() < 3000


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (np.full((50, 2), 1e308), None, "too large"),
        ([[0, 0], [1, np.nan]], None, "Row 1, column 1 is nan"),
        ([[0, 0, 0]], None, "must have 2 columns"),
        ([0, 0], None, "must form a table"),
        ([["a", "b"]], None, "real numbers"),
        ([[0, 0], [1]], None, "real numbers"),
        ([[0, 0]], [-1], "weight of row 0"),
        ([[0, 0]], [1, 1], "one weight for each"),
    ],
)
def test_bad_rows_are_refused_and_nothing_is_stored(rows, weights, message):
    tree = CFTree(2)
    with pytest.raises(InputError, match=message):
        tree.insert(rows, weights)
    assert len(tree.summary()) == tree.rows == 0


def test_bad_options_and_summaries_are_refused():
    with pytest.raises(InputError, match="Did you mean 'threshold'"):
        CFTree(2, treshold=1)
    with pytest.raises(InputError, match="branching_factor must be a whole number from 3"):
        CFTree(2, branching_factor=1)
    with pytest.raises(InputError, match="has 3 columns"):
        CFTree(2).merge(summarise(np.eye(3)))
    with pytest.raises(InputError, match="squared deviations"):
        CFTree(1).merge(Summary([1], [[0]], [[-1]]))


def test_stored_trees_are_checked(monkeypatch):
    tree = CFTree(2)
    tree.insert(np.eye(2))
    stored = tree.to_bytes()
    assert len(pickle.loads(pickle.dumps(tree)).summary()) == 2
    for damaged in (b"", stored[:-30], stored[:300] + b"xxxx" + stored[304:]):
        with pytest.raises(InputError, match="damaged"):
            CFTree.from_bytes(damaged)
    monkeypatch.setattr(cftree, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="format version 1"):
        CFTree.from_bytes(stored)
