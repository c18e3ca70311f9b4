import asyncio
import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from birchstream.batch import validate
from birchstream.errors import InputError
from birchstream.live import disk, writer
from birchstream.live.errors import (
    BusyError,
    ClosedError,
    DamagedStreamError,
    FolderInUseError,
    KeyReuseError,
    StorageError,
    UnknownStreamError,
)
from birchstream.tree.cftree import CFTree


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def held_sync(monkeypatch):
    """Makes syncs wait for `release`, and counts them."""

    class Hold:
        reached, release, count = threading.Event(), threading.Event(), 0

        def start(self):
            sync = disk.sync

            def held(descriptor):
                self.count += 1
                self.reached.set()
                assert self.release.wait(30)
                sync(descriptor)

            monkeypatch.setattr(disk, "sync", held)

    yield Hold()
    Hold.release.set()


@pytest.mark.parametrize(
    "options",
    [{}, {"half_life_rows": 3000}, {"half_life_seconds": 4}, {"metric": "cosine"}, {"metric": "haversine"}],
    ids=str,
)
def test_a_replay_gives_the_same_tree_and_goes_on_alike(open_catalogue, crashed, blobs, entries, options):
    now = [1e9]
    stream, _ = open_catalogue(clock=lambda: now[0]).put("s", {"max_entries": 200, **options})
    for count in (1, 700, 30_000, 5, 2500):
        now[0] += 3
        stream.append(validate(blobs(count) * [1, 0.01], np.full(count, 2.0) if count == 700 else None))
        if count == 30_000:
            stream.configure({"k": 4})  # A checkpoint, with a log after it.
    recovered = open_catalogue(crashed(), clock=lambda: now[0]).get("s")
    assert recovered.info() == stream.info()
    assert entries(recovered) == entries(stream)
    more = validate(blobs(30_000))
    assert recovered.append(more) == stream.append(more)
    assert entries(recovered) == entries(stream)


def test_the_stream_holds_the_tree_that_the_library_builds(catalogue, entries):
    rows = np.random.default_rng(0).standard_normal((40_000, 8))
    stream, _ = catalogue.put("s", {"max_entries": 300})
    buffer = np.empty((10_000, 8))
    for part in np.split(rows, 4):
        buffer[:] = part
        stream.append(validate(buffer))
        buffer[:] = 0  # A caller may reuse its array at once.
    tree = CFTree(8, max_entries=300)
    tree.insert(rows)
    assert entries(stream)[1] == tree.summary().means.tolist()


def test_a_key_counts_once_across_a_crash_and_a_checkpoint(open_catalogue, crashed, blobs):
    catalogue, rows = open_catalogue(), blobs(10)
    first = catalogue.append("s", validate(rows), key="a")
    assert catalogue.append("s", validate(rows), key="a") == first
    crash = crashed()
    catalogue.close()
    for reopened in (open_catalogue(crash), open_catalogue()):
        stream = reopened.get("s")
        assert stream.append(validate(rows), key="a") == first
        assert stream.append(validate(rows[:, ::-1]), ["x1", "x0"], key="a") == first
        with pytest.raises(KeyReuseError):
            stream.append(validate(rows + 1), key="a")
        assert stream.info().rows == 10


def test_the_newest_keys_are_kept_and_cursors_outlast_them(open_catalogue):
    catalogue, row = open_catalogue(limits={"key_window": 5}), validate([[1.0]])
    stream, _ = catalogue.put("s", {})
    assert stream.append(validate([[np.nan]]), cursor=("job", 1)).skipped == 1
    stream.append(row, cursor=("job", 2))
    receipts = [stream.append(row, key=str(key)) for key in range(20)]
    catalogue.close()
    stream = open_catalogue().get("s")
    assert [stream.append(row, key=str(key)) for key in range(15, 20)] == receipts[15:]
    assert stream.append(row, key="14").version == 23
    assert (stream.cursor("job"), stream.cursor("other"), stream.info().skipped_rows) == (2, 0, 1)


def test_posts_share_a_sync_and_are_refused_one_by_one(catalogue, held_sync):
    stream, _ = catalogue.put("s", {"columns": ["a"]})
    held_sync.start()

    async def post():
        first = stream.append_async(validate([[0.0]]))
        assert held_sync.reached.wait(30)
        rest = [stream.append_async(validate([[float(i % 20)]]), key=str(i % 20)) for i in range(40)]
        rest.append(stream.append_async(validate([[1.0, 2.0]])))
        stream.append_async(validate([[7.0]])).cancel()
        await asyncio.sleep(0.01)
        assert not first.done()
        assert stream.info().rows == 0
        held_sync.release.set()
        return await asyncio.gather(first, *rest, return_exceptions=True)

    *receipts, refusal = asyncio.run(post())
    assert [receipt.version for receipt in receipts] == [1, *range(2, 22), *range(2, 22)]
    assert isinstance(refusal, InputError)
    assert (held_sync.count, stream.info().rows) == (2, 22)


def test_a_full_queue_refuses_at_once_and_closing_drains_it(open_catalogue, held_sync, tmp_path):
    catalogue, batch = open_catalogue(limits={"max_queued_bytes": "100kB"}), validate(np.ones((1000, 1)))
    stream, _ = catalogue.put("s", {})
    held_sync.start()

    async def post():
        queued = [stream.append_async(batch) for _ in range(9)]
        with pytest.raises(BusyError):
            stream.append_async(batch)
        closing = stream.close()
        with pytest.raises(ClosedError):
            stream.append_async(batch)
        held_sync.release.set()
        closing.result()
        await asyncio.gather(*queued)

    asyncio.run(post())
    catalogue.close()
    assert catalogue.queued_bytes == (tmp_path / "data/streams/s/log").stat().st_size == 0
    assert open_catalogue().get("s").info().rows == 9000


def test_concurrent_posts_and_queries_lose_nothing(open_catalogue, crashed, entries, monkeypatch):
    monkeypatch.setattr(writer, "_LOG_BYTES", 2**20)
    catalogue = open_catalogue(refresh_interval=0.01)

    def post(client):
        rng = np.random.default_rng(client)
        for number, count in enumerate([1, 9000, 30, 7000, 2]):
            rows = validate(rng.standard_normal((count, 8)))
            receipt = catalogue.append("s", rows, key=f"{client}-{number}")
            result = catalogue.get("s").clusters()
            assert result.version >= receipt.version
            assert sum(cluster.size for cluster in result.clusters) == result.rows

    stream, _ = catalogue.put("s", {"k": 2, "max_entries": 100})
    with ThreadPoolExecutor(6) as clients:
        list(clients.map(post, range(6)))
    before = entries(stream)
    catalogue.close()
    assert sum(before[0]) == 6 * 16_033
    assert entries(open_catalogue(crashed()).get("s")) == before


def test_disk_use_is_bounded(catalogue, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_LOG_BYTES", 2**20)
    stream, _ = catalogue.put("s", {"max_entries": 100})
    rng, sizes = np.random.default_rng(0), []
    for _ in range(150):
        stream.append(validate(rng.standard_normal((2000, 16))))
        sizes.append(stream.info().disk_bytes)
    catalogue.close()
    assert max(sizes) < 11e6 < 150 * 2000 * 16 * 8 / 3
    assert sum(map(len, files_of(tmp_path / "data/streams/s").values())) < 6e6


@pytest.mark.parametrize("lost", ["all but the magic", "the last byte", "a sector"])
def test_an_unfinished_write_is_passed_over(open_catalogue, crashed, blobs, tmp_path, lost):
    catalogue = open_catalogue()
    catalogue.append("s", validate(blobs(100)))
    whole = (tmp_path / "data/streams/s/log").stat().st_size
    catalogue.append("s", validate(blobs(200)))
    folder = crashed()
    log = (folder / "streams/s/log").read_bytes()
    torn = {
        "all but the magic": log[: whole + 4],
        "the last byte": log[:-1],
        "a sector": log[:3072] + bytes(512) + log[3584:],
    }
    (folder / "streams/s/log").write_bytes(torn[lost])
    stream = open_catalogue(folder).get("s")
    assert stream.info().rows == 100
    stream.append(validate(blobs(3)))
    assert open_catalogue(shutil.copytree(folder, tmp_path / "again")).get("s").info().rows == 103


def test_records_that_the_checkpoint_includes_are_not_applied_twice(open_catalogue, blobs, tmp_path):
    catalogue, log = open_catalogue(), tmp_path / "data/streams/s/log"
    catalogue.append("s", validate(blobs(100)))
    before = log.read_bytes()
    catalogue.close()
    log.write_bytes(before)
    assert open_catalogue().get("s").clusters().rows == 100


def flip(position):
    def damage(stored):
        changed = bytearray(stored)
        changed[int(position * (len(stored) - 1))] ^= 0x10
        return changed

    return damage


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("checkpoint", flip(0.5)),
        ("checkpoint", flip(0)),
        ("checkpoint", lambda stored: stored[:-1]),
        ("checkpoint", lambda stored: b""),
        ("checkpoint", None),
        ("log", flip(0.002)),
        ("log", flip(0.2)),
        ("log", flip(1)),
        ("log", lambda stored: stored[:512] + bytes(512) + stored[1024:]),
        ("log", lambda stored: stored[stored.index(b"BRCH", 1) :]),
        ("log", None),
        ("tracking.sqlite", flip(0)),
        ("tracking.sqlite", lambda stored: stored.replace(b"members", b"membres")),
        ("tracking.sqlite", lambda stored: b""),
        ("tracking.sqlite", None),
        ("next-id", flip(1)),
    ],
)
def test_a_damaged_stream_is_named_and_left_alone(open_catalogue, crashed, blobs, file, damage):
    catalogue = open_catalogue()
    for name in ("bad", "bad", "bad", "good"):
        catalogue.append(name, validate(blobs(100)))
    catalogue.put("good", {"k": 5})
    catalogue.get("bad").clusters()
    folder = crashed()
    path = folder / "streams/bad" / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    before = files_of(path.parent)

    reopened = open_catalogue(folder)
    for use in (
        reopened.get,
        lambda n: reopened.put(n, {}),
        lambda n: reopened.append(n, validate(blobs(1))),
    ):
        with pytest.raises(DamagedStreamError, match=f"'bad' is damaged, in streams/bad/{file}"):
            use("bad")
    assert [(info.name, info.damage is None) for info in reopened.infos()] == [("bad", False), ("good", True)]
    assert reopened.get("good").clusters().k == 5
    reopened.close()
    assert files_of(path.parent) == before

    reopened = open_catalogue(folder)
    reopened.delete("bad")
    assert reopened.append("bad", validate(blobs(1))).version == 1


def test_a_newer_format_is_not_touched(open_catalogue, monkeypatch):
    with monkeypatch.context() as patch, open_catalogue() as catalogue:
        stream, _ = catalogue.put("s", {})
        patch.setattr("birchstream.live.frames.FORMAT_VERSION", 2)
        stream.configure({"k": 2})
    with pytest.raises(DamagedStreamError, match="format version 2; upgrade"):
        open_catalogue().get("s")


def test_a_post_whose_sync_failed_is_taken_back(open_catalogue, crashed, blobs, monkeypatch):
    stream, _ = open_catalogue().put("s", {})
    stream.append(validate(blobs(10)))

    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    batch = validate(blobs(5))
    with monkeypatch.context() as patch:
        patch.setattr(disk, "sync", fail)
        with pytest.raises(StorageError, match="Input/output error"):
            stream.append(batch, key="a")
        with pytest.raises(StorageError):
            stream.configure({"k": 2})
    assert (stream.info().rows, stream.info().settings["k"]) == (10, "auto")
    assert stream.append(batch, key="a").version == 2
    assert open_catalogue(crashed()).get("s").info() == stream.info()


def test_a_stream_that_cannot_apply_its_log_stops_and_recovers(open_catalogue, blobs, monkeypatch):
    catalogue = open_catalogue()
    stream, _ = catalogue.put("s", {})

    def fail(*_, **__):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(CFTree, "insert", fail)
        stream.append(validate(blobs(30_000)))
        with pytest.raises(DamagedStreamError, match="Restart"):
            stream.clusters()
    catalogue.close()
    assert sum(cluster.size for cluster in open_catalogue().get("s").clusters({"k": 1}).clusters) == 30_000


def test_a_folder_has_one_owner(open_catalogue):
    first = open_catalogue()
    with pytest.raises(FolderInUseError, match="in use"):
        open_catalogue()
    first.close()
    with pytest.raises(ClosedError):
        first.put("s", {})
    assert open_catalogue().infos() == []


def test_a_deleted_stream_cannot_reach_its_namesake(catalogue, blobs, tmp_path):
    catalogue.append("s", validate(blobs(50)))
    old = catalogue.get("s")
    catalogue.delete("s")
    assert list((tmp_path / "data/streams").iterdir()) == []
    new, _ = catalogue.put("s", {})
    for use in (old.clusters, old.events, old.refresh, lambda: old.append(validate(blobs(1)))):
        with pytest.raises(UnknownStreamError):
            use()
    assert (new.version, new.events().events) == (0, [])
