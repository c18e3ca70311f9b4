import numpy as np
import pytest

from birchstream import CFTree


def test_weight_follows_the_half_life_in_one_batch_or_fifty():
    rows = np.random.default_rng(0).standard_normal((5000, 2))
    totals = []
    for batches in (1, 50):
        tree = CFTree(2, max_entries=500, half_life_rows=1000)
        for part in np.split(rows, batches):
            tree.insert(part)
        totals.append(tree.summary().weights.sum())
    assert totals[0] == totals[1] == pytest.approx((0.5 ** (np.arange(5000) / 1000)).sum(), rel=0.01)


def test_weight_follows_the_half_life_in_seconds():
    tree = CFTree(1, half_life_seconds=10)
    for value, now in enumerate([1000, 1005, 1020, 1019]):  # The clock steps back before the last.
        tree.insert([[value]], now=now)
    np.testing.assert_allclose(tree.summary().weights, [0.25, 2**-1.5, 1, 1])


def test_weights_neither_overflow_nor_vanish_over_years():
    tree = CFTree(1, max_entries=50, half_life_seconds=1)
    for day in range(0, 3650, 10):
        tree.insert(np.arange(5.0)[:, None] + day, now=day * 86_400)
    assert tree.summary().weights.tolist() == [1] * 5
    assert tree.summary().means.min() == 3640


@pytest.mark.parametrize("half_life", [1, 3, 100])
def test_a_short_half_life_keeps_the_newest_rows(half_life):
    tree = CFTree(1, half_life_rows=half_life)
    tree.insert(np.arange(20_000.0)[:, None])
    summary = tree.summary()
    assert summary.weights.sum() == pytest.approx(1 / (1 - 0.5 ** (1 / half_life)), rel=1e-3)
    assert summary.means.min() > 20_000 - 15 * half_life


def test_a_drifting_stream_keeps_its_budget_and_its_pace():
    rng = np.random.default_rng(0)
    tree, rebuilds, errors = CFTree(2, max_entries=2000, half_life_rows=20_000), [], []
    for tenth in range(10):
        drift = np.arange(tenth * 100_000, (tenth + 1) * 100_000)[:, None] / 10_000
        tree.insert(rng.standard_normal((100_000, 2)) + drift)
        summary = tree.summary()
        assert 500 < len(summary) <= 2000
        rebuilds.append(tree._tree.rebuilds)
        errors.append(summary.squared_deviations.sum() / summary.weights.sum())
    # Rebuilds are what would slow it down.
    assert rebuilds[9] - rebuilds[8] <= rebuilds[1] - rebuilds[0] + 1
    assert errors[9] < 2 * errors[1]


@pytest.mark.parametrize("width", [2, 16])
def test_resolution_comes_back_after_a_burst_of_noise(width):
    rng = np.random.default_rng(0)
    calm, burst = (CFTree(width, max_entries=500, half_life_rows=2000) for _ in range(2))
    burst.insert(rng.uniform(-1000, 1000, (10_000, width)))
    widest = burst.threshold
    for tree in (calm, burst):
        tree.insert(np.random.default_rng(1).standard_normal((40_000, width)))
    assert burst.threshold < widest / 20
    errors = [tree.summary().squared_deviations.sum() for tree in (calm, burst)]
    assert errors[1] < 2 * errors[0]
