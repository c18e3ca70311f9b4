import numpy as np
import pytest

from birchstream.batch import validate
from birchstream.scaling import choose_scale
from birchstream.space import Space


def multipliers(rows, scale="auto", weights=None):
    space = Space.unscaled(tuple(f"x{column}" for column in range(rows.shape[1])))
    return choose_scale(space, validate(rows, weights), scale).multipliers


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal((1000, 2))


def test_alike_columns_are_left_alone_and_unlike_ones_standardised(normal):
    assert multipliers(normal * [1, 20]).tolist() == [1, 1]
    np.testing.assert_allclose(multipliers(normal * [1, 50]), 1 / (normal * [1, 50]).std(axis=0))
    np.testing.assert_allclose(multipliers(normal, "standard"), 1 / normal.std(axis=0))
    assert multipliers(normal * [1, 50], "none").tolist() == [1, 1]


def test_weighted_equals_repeated(normal):
    weights = np.arange(len(normal)) % 3 + 1
    repeated = np.repeat(normal, weights, axis=0)
    np.testing.assert_allclose(multipliers(normal, "standard", weights), multipliers(repeated, "standard"))


def test_one_huge_value_does_not_flatten_its_column(normal):
    normal[7, 0] = 1e6
    assert multipliers(normal).tolist() == [1, 1]
    np.testing.assert_allclose(multipliers(normal, "standard"), 1, rtol=0.1)


@pytest.mark.parametrize("sizes", [[200] * 5, [900, 40, 30, 20, 10]])
def test_clean_clusters_in_a_row_are_not_scaled(normal, sizes):
    normal[:, 0] += 50 * np.repeat(np.arange(5), sizes)
    assert multipliers(normal).tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(8))
def test_a_long_tailed_column_is_not_mistaken_for_clean_clusters(normal, seed):
    normal[:, 0] = 1000 * np.random.default_rng(seed).lognormal(0, 1.5, len(normal))
    assert multipliers(normal)[0] < 0.01


def test_a_constant_column_decides_nothing(normal):
    assert multipliers(np.column_stack([normal, np.full(len(normal), 0.1)])).tolist() == [1, 1, 1]
