import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream.nearest import Centres

KINDS = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "ties": lambda rng, size: rng.integers(0, 4, size).astype(float),
    "shifted": lambda rng, size: rng.standard_normal(size) + 1e9,
    "tiny": lambda rng, size: rng.standard_normal(size) * 1e-100,
    "huge": lambda rng, size: rng.standard_normal(size) * 1e140,
    "two scales": lambda rng, size: rng.standard_normal(size) + 1e7 * rng.integers(2, size=(size[0], 1)),
    "all magnitudes": lambda rng, size: (
        rng.standard_normal(size) * 10.0 ** rng.integers(-60, 60, (size[0], 1))
    ),
}
cases = st.tuples(st.sampled_from(list(KINDS)), st.integers(1, 90), st.integers(1, 70), st.integers(1, 40))


def assert_matches_brute_force(found, distances, kind):
    ordered = np.sort(np.pad(distances, ((0, 0), (0, 1)), constant_values=np.inf), axis=1)
    np.testing.assert_allclose(distances[np.arange(len(distances)), found.labels], ordered[:, 0], rtol=1e-13)
    np.testing.assert_allclose(found.squared_distances, ordered[:, 0], rtol=1e-13)
    assert (found.runner_up <= ordered[:, 1] * (1 + 1e-13)).all()
    if kind == "ties":
        np.testing.assert_array_equal(found.labels, distances.argmin(axis=1))
    if kind == "normal":
        np.testing.assert_allclose(found.runner_up, ordered[:, 1], rtol=1e-3, atol=1e-3)


@settings(max_examples=200)
@given(cases)
def test_nearest_is_exact(case):
    kind, rows, centres, width = case
    rng = np.random.default_rng(rows)
    multipliers = 2.0 ** rng.integers(-1, 2, width)
    rows, centres = KINDS[kind](rng, (rows, width)), KINDS[kind](rng, (centres, width)) * multipliers
    distances = ((rows[:, None] * multipliers - centres) ** 2).sum(axis=2)
    assert_matches_brute_force(Centres(centres, multipliers).nearest(rows), distances, kind)


@settings(max_examples=100)
@given(cases)
def test_nearest_other_is_exact(case):
    kind, count, seed, width = case
    points = KINDS[kind](np.random.default_rng(seed), (count + 1, width))
    distances = ((points[:, None] - points) ** 2).sum(axis=2) + np.diag(np.full(len(points), np.inf))
    assert_matches_brute_force(Centres(points).nearest_other(), distances, kind)


def test_a_row_is_exactly_at_its_own_scaled_point():
    rng = np.random.default_rng(0)
    rows, multipliers = rng.standard_normal((50, 7)), rng.uniform(0.1, 9, 7)
    assert not Centres(rows * multipliers, multipliers).nearest(rows).squared_distances.any()
