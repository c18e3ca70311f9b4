import os
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.common import read_labelled

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which are not part of the project."""
    if not os.environ.get("BIRCHSTREAM_DATA"):
        pytest.skip("BIRCHSTREAM_DATA does not name the folder of public data sets")
    return Path(os.environ["BIRCHSTREAM_DATA"])


@pytest.fixture(scope="session")
def labelled(shared_data):
    """Loads a labelled set by name, as rows and true labels (from 1; -1 is noise)."""
    return lambda name: read_labelled(shared_data / "labelled" / f"{name}.parquet")
