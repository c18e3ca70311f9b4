import numpy as np
import pytest

from birchstream import CFTree
from birchstream.batch import validate
from birchstream.methods.table import cluster_summary
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary


@pytest.fixture(scope="session")
def cluster():
    """Clusters a summary, or rows: one entry each, unless a `budget` makes a tree merge them."""

    def run(data, weights=None, *, budget=None, metric="euclidean", space=None, previous=None, **options):
        width = data.n_features if isinstance(data, Summary) else np.shape(data)[1]
        space = space or Space.unscaled(tuple(f"x{column}" for column in range(width)), metric)
        if not isinstance(data, Summary):
            batch = space.embed(validate(data, weights))
            data = Summary.of_rows(batch)
            if budget:
                tree = CFTree(space.n_features, max_entries=budget)
                tree.insert(batch)
                data = tree.summary()
        return cluster_summary(data, space, MethodSettings.parse(options), previous)

    return run


@pytest.fixture(scope="session")
def blobs():
    """Unit-variance blobs of equal size around given centres: the rows, and their labels."""

    def make(centres, each=100, seed=0):
        random, centres = np.random.default_rng(seed), np.asarray(centres, float)
        labels = random.permutation(np.repeat(np.arange(len(centres)), each))
        return centres[labels] + random.standard_normal((len(labels), centres.shape[1])), labels

    return make


@pytest.fixture(scope="session")
def blown_up():
    """Labelled rows drawn again and again, with a jitter of 0.5 % of each column's spread."""

    def make(rows, labels, count=2_000_000):
        random = np.random.default_rng(0)
        drawn = random.integers(len(rows), size=count)
        jitter = 0.005 * rows.std(axis=0) * random.standard_normal((count, rows.shape[1]))
        return rows[drawn] + jitter, labels[drawn]

    return make
