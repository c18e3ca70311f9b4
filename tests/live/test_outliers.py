import io

import numpy as np
import pytest

from birchstream.batch import validate
from birchstream.methods.outliers import OutlierTest
from birchstream.methods.table import METHODS, cluster_summary
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.tables.model_file import Model, read_model, write_model
from birchstream.tree.cftree import CFTree


def flagger(rows, weights=None, **options):
    """Flags rows by a model of `rows` that has been through a file."""
    tree = CFTree(rows.shape[1], max_entries=1000)
    tree.insert(rows, weights)
    space = Space.unscaled(tuple(f"x{column}" for column in range(rows.shape[1])))
    stored = io.BytesIO()
    write_model(Model(cluster_summary(tree.summary(), space, MethodSettings.parse(options)), 1, 0), stored)
    clustering = read_model(stored.getvalue()).clustering
    test = OutlierTest.of(clustering)
    return lambda new: test.judge(validate(new).rows, clustering.assign(validate(new).rows))[1]


class Blobs:
    """Four clusters, each with its own standard deviation."""

    def __init__(self, width, seed):
        self.rng, self.width = np.random.default_rng(seed), width
        self.centres = np.pad([[0, 0], [0, 200], [200, 0], [200, 200]], [(0, 0), (0, width - 2)])
        self.deviations = np.array([[0.5], [1], [2], [3]])

    def ordinary(self, count):
        return self._around(self.rng.standard_normal((count, self.width)))

    def at(self, deviations, count):
        steps = self.rng.standard_normal((count, self.width))
        return self._around(steps * deviations / np.linalg.norm(steps, axis=1, keepdims=True))

    def _around(self, steps):
        which = self.rng.integers(4, size=len(steps))
        return self.centres[which] + steps * self.deviations[which]


@pytest.mark.parametrize("width", [2, 16])
@pytest.mark.parametrize("count", [800, 30_000])
@pytest.mark.parametrize("method", ["kmeans", "bisecting", "hierarchical", "cure"])
def test_ordinary_rows_pass_and_those_8_deviations_out_do_not(width, count, method):
    data = Blobs(width, count)
    flags = flagger(data.ordinary(count), k=4, method=method, polish=False, drop_outliers=False)
    assert flags(data.ordinary(5000)).mean() <= 0.01
    assert flags(data.at(8, 5000)).mean() >= 0.99


@pytest.mark.parametrize("width", [2, 16])
@pytest.mark.parametrize("seed", range(3))
def test_the_same_on_a_stream_that_forgets(catalogue, width, seed):
    data = Blobs(width, seed)
    stream, _ = catalogue.put("s", {"half_life_rows": 2000, "max_entries": 1000})
    stream.append(validate(data.ordinary(20_000)))
    assert np.mean(stream.predict(validate(data.ordinary(5000))).outliers) <= 0.01
    assert np.mean(stream.predict(validate(data.at(8, 5000))).outliers) >= 0.99


@pytest.mark.parametrize("width", [2, 16])
def test_outliers_in_the_data_do_not_hide_others(width):
    data = Blobs(width, 0)
    rows = np.vstack([data.ordinary(9700), data.at(data.rng.uniform(8, 25, (300, 1)), 300)])
    flags = flagger(data.rng.permutation(rows), k=4)
    assert flags(data.ordinary(5000)).mean() <= 0.01
    assert flags(data.at(10, 5000)).mean() >= 0.99


@pytest.mark.parametrize(
    "options",
    [{"k": 1}, {"method": "hierarchical", "linkage": "single", "k": 2}, {"method": "dbscan", "eps": 3}],
)
def test_rings(options):
    rng = np.random.default_rng(0)

    def ring(radii):
        angles = rng.uniform(0, 2 * np.pi, len(radii))
        return np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]

    def ordinary(count):
        return ring(rng.normal(rng.choice([8, 16], count), 0.3))

    flags = flagger(ordinary(20_000), **options)
    assert flags(ordinary(5000)).mean() <= 0.01
    assert flags(ring(rng.choice([0, 5.6, 10.4, 13.6, 18.4], 5000))).mean() >= 0.99


@pytest.mark.parametrize("shape", ["lognormal", "tilted", "small distant part", "counts"])
def test_other_shapes_are_not_flagged(shape):
    rng = np.random.default_rng(0)
    draw = {
        "lognormal": lambda n: rng.lognormal(size=(n, 2)),
        "tilted": lambda n: rng.standard_normal((n, 2)) @ [[10, 10], [0.1, -0.1]],
        "small distant part": lambda n: rng.standard_normal((n, 2)) + 30 * (rng.random((n, 1)) < 0.04),
        "counts": lambda n: rng.poisson(1, (n, 2)).astype(float),
    }[shape]
    flags = flagger(draw(20_000), k=1)
    assert flags(draw(5000)).mean() <= 0.01
    assert flags([[15, -15]]).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_far_point_is_flagged_by_every_method(method):
    flags = flagger(np.random.default_rng(0).standard_normal((500, 2)), method=method)
    assert flags([[0, 0], [1000, 1000], [1e150, -1e150]]).tolist() == [False, True, True]


@pytest.mark.parametrize("count", [1, 3, 5000])
def test_identical_rows(count):
    assert flagger(np.full((count, 2), 0.1), k=1)([[0.1, 0.1], [0.1, 0.2]]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("unit", "shift", "weight"), [(1e-100, 0, 1), (1e100, 0, 1), (1, 1e9, 1), (1, 0, 1e-6)]
)
def test_units_and_weights_do_not_matter(unit, shift, weight):
    data = Blobs(2, 0)
    flags = flagger(data.ordinary(5000) * unit + shift, np.full(5000, weight), k=4)
    assert flags(data.ordinary(5000) * unit + shift).mean() <= 0.01
    assert flags(data.at(8, 5000) * unit + shift).mean() >= 0.99
