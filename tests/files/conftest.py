import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save():
    """Saves columns as Parquet, and gives the path."""

    def write(columns, path="in.parquet", **options):
        pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), path, **options)
        return path

    return write


@pytest.fixture
def three_blobs():
    """Columns x and y of three clean clusters, and the true labels."""

    def make(count=3000, seed=0):
        rng = np.random.default_rng(seed)
        truth = rng.choice(3, count, p=[0.5, 0.3, 0.2])
        x, y = (np.array([[0, 0], [20, 0], [0, 20]])[truth] + rng.standard_normal((count, 2))).T
        return {"x": x, "y": y}, truth

    return make
