import shutil

import numpy as np
import pytest

from birchstream.live.catalogue import Catalogue
from birchstream.live.options import Limits

CENTRES = np.array([[0.0, 0.0], [20.0, 0.0], [0.0, 20.0], [20.0, 20.0], [45.0, 10.0]])


@pytest.fixture
def open_catalogue(tmp_path):
    """Opens catalogues, with no refresh worker unless asked, and closes them after the test."""
    opened = []

    def open_one(folder=tmp_path / "data", *, limits=None, **options):
        options.setdefault("refresh_interval", None)
        opened.append(Catalogue(folder, Limits.parse(limits or {}), **options))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


@pytest.fixture
def catalogue(open_catalogue):
    return open_catalogue()


@pytest.fixture
def crashed(tmp_path):
    """Copies the data folder as it is now, which is what a kill would leave."""
    copies = []

    def copy():
        copies.append(shutil.copytree(tmp_path / "data", tmp_path / f"crash-{len(copies)}"))
        return copies[-1]

    return copy


@pytest.fixture
def blobs():
    """Draws rows from five round clusters, or from some of them."""
    rng = np.random.default_rng(0)

    def draw(count, which=range(5)):
        return CENTRES[rng.choice(list(which), count)] + rng.standard_normal((count, 2))

    draw.centres = CENTRES
    return draw


@pytest.fixture
def entries():
    """A stream's summary and scale, as lists that compare exactly."""

    def of(stream):
        clustering = stream.answer({"k": 1, "method": "kmeans"}).clustering
        summary = clustering.summary
        arrays = (summary.weights, summary.means, summary.squared_deviations, clustering.space.multipliers)
        return [array.tolist() for array in arrays]

    return of
