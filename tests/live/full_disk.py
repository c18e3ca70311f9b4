"""Run by test_full_disk.py in a process of its own, since it fills a filesystem or sets a file-size limit."""

import contextlib
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

from birchstream.batch import validate
from birchstream.live.catalogue import Catalogue
from birchstream.live.errors import DiskFullError, StorageError

folder, kind = Path(sys.argv[1]), sys.argv[2]
rng = np.random.default_rng(0)


@contextlib.contextmanager
def no_room():
    if kind == "limit":
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
        yield
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        return
    with pytest.raises(OSError, match="No space"):
        (folder / "ballast").write_bytes(bytes(2**24))
    yield
    (folder / "ballast").unlink()


def rows(*places):
    return validate(rng.choice(places, (1000, 1)) + rng.standard_normal((1000, 2)))


def ids(stream):
    return [cluster.id for cluster in stream.clusters().clusters]


def reopened():
    return Catalogue(folder / "data", refresh_interval=None)


with reopened() as catalogue:
    stream, _ = catalogue.put("s", {"max_entries": 200})
    stream.append(rows(0, 30))
    assert ids(stream) == [0, 1]
    stream.append(rows(60))
    refused = rows(0, 30, 60)
    with no_room():
        for _ in range(2):
            with pytest.raises(DiskFullError, match="stream 's': the disk is full"):
                stream.append(refused, key="again")
        with pytest.raises(DiskFullError):
            stream.configure({"k": 2})
        with pytest.raises(StorageError):
            catalogue.put("other", {})
        assert (stream.clusters().rows, ids(stream)) == (2000, [0, 1, 2])
        assert "held back" in stream.clusters().warnings[-1]
        assert stream.predict(validate([[60, 60]])).labels == [2]
        assert len(stream.events().events) == 2
    assert stream.append(refused, key="again").version == 3
    stream.refresh()
    assert [event.clusters for event in stream.events().events] == [[0], [1], [2]]
    assert [path.name for path in (folder / "data/streams").iterdir()] == ["s"]

    stream.append(rows(90))
    with no_room():
        assert ids(stream) == [0, 1, 2, 3]
        catalogue.close()
        with reopened() as again:
            # The last refresh could not be stored, so its cluster is new again, but its id is not given twice.
            assert (again.get("s").clusters().rows, ids(again.get("s"))) == (4000, [0, 1, 2, 4])

with reopened() as catalogue:
    assert catalogue.append("s", refused, key="again").version == 3
    assert catalogue.append("s", refused).version == 5
