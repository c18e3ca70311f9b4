from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream_api.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def points(tmp_path, monkeypatch):
    """Works in a folder with in.parquet: two clusters, of 400 and 200 rows."""
    monkeypatch.chdir(tmp_path)
    far = np.arange(600) % 3 == 0
    x, y = np.random.default_rng(0).standard_normal((2, 600))
    table = pa.table({"id": np.arange(600), "x": x + 30 * far, "y": y, "side": np.where(far, "east", "west")})
    pq.write_table(table, "in.parquet")
    return table


@pytest.fixture
def birchstream(capsys):
    """Runs a command line in this process."""

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run
