import time

import numpy as np
import pytest

from benchmarks.drift import (
    CHILD,
    DOOMED,
    NEWBORN,
    PARENT,
    PLANTED,
    WARM_UP,
    Drift,
    Score,
    commonest,
    delays,
    lasting_ids,
    ours,
)
from birchstream.batch import validate
from birchstream.live import journal
from birchstream.methods.table import METHODS


def changes(stream, after=0):
    return [(event.type, event.clusters) for event in stream.events(after).events]


def ids_at(stream, places):
    return stream.predict(validate(places)).labels


@pytest.mark.parametrize(
    ("width", "seed", "split_batches"), [(2, 0, 4), (2, 1, 1), (2, 2, 8), (16, 3, 4), (16, 4, 1)]
)
def test_a_drifting_stream(width, seed, split_batches):
    drift = Drift(width, seed, 500, split_batches)
    labels, events = ours(drift, max_entries=600)
    truths = [truth for _, truth in drift.batches()]

    def id_of(cluster, batch):
        return commonest(labels[batch][truths[batch] == cluster])

    ids = lasting_ids(drift, labels)
    assert (ids == ids[0]).all()
    assert Score.of(drift, labels).least_ari >= 0.95
    assert all(delay is not None and delay <= 5 for delay in delays(events).values())

    family = {id_of(PARENT, PLANTED["split"] - 1), id_of(PARENT, -1), id_of(CHILD, -1)}
    later = [(event.type, event.clusters) for batch, event in events if batch >= WARM_UP]
    assert next(clusters for kind, clusters in later if kind == "split")[0] == id_of(PARENT, WARM_UP)
    others = [(kind, clusters) for kind, clusters in later if kind == "born" or not family & set(clusters)]
    assert others == [("born", [id_of(NEWBORN, -1)]), ("vanished", [id_of(DOOMED, WARM_UP)])]


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method, "half_life_rows": 1000} for method in METHODS if method != "minibatch"),
        {},
        {"k": 8, "half_life_rows": 1000},
        {"k": 7, "method": "hierarchical"},
    ],
    ids=str,
)
def test_a_stationary_stream_keeps_its_ids_and_gives_no_events(open_catalogue, crashed, blobs, options):
    stream, _ = open_catalogue().put("s", {"max_entries": 500, **options})
    seen = []
    for batch in range(16):
        stream = open_catalogue(crashed()).get("s") if batch == 10 else stream
        stream.append(validate(blobs(500)))
        seen.append([cluster.id for cluster in stream.clusters().clusters])
    assert seen[4:] == [seen[4]] * 12
    assert changes(stream, after=5) == []


@pytest.mark.parametrize("method", ["kmeans", "bisecting", "hierarchical", "cure"])
def test_ids_outlast_changes_of_k_scale_and_method_and_are_not_reused(catalogue, blobs, method):
    stream, _ = catalogue.put("s", {"k": 5, "method": method, "max_entries": 300})
    stream.append(validate(blobs(2000)))
    first = ids_at(stream, blobs.centres)
    assert sorted(first) == [0, 1, 2, 3, 4]
    stream.configure({"k": 4})
    merged = ids_at(stream, blobs.centres)
    (lost,) = np.flatnonzero(np.not_equal(first, merged))
    assert changes(stream, after=1) == [("merged", [merged[lost], first[lost]])]
    stream.configure({"k": 5})
    parted = ids_at(stream, blobs.centres)
    assert sorted(parted) == sorted({*merged, 5})
    assert changes(stream, after=2) == [("split", [merged[lost], 5])]
    stream.configure({"method": "dbscan", "eps": 3, "k": None, "scale": "none"})
    assert ids_at(stream, blobs.centres) == parted
    stream.configure({"method": "kmeans", "eps": None, "scale": "standard"})
    assert ids_at(stream, blobs.centres) == parted
    model = stream.model()
    assert [model.ids[label] for label in model.clustering.assign(blobs.centres).labels] == parted


def test_rings_keep_their_ids(catalogue):
    rng = np.random.default_rng(0)
    stream, _ = catalogue.put("s", {"method": "dbscan", "eps": 1.5, "half_life_rows": 3000})
    seen = []
    for batch in range(8):
        angles, radii = rng.uniform(0, 7, 1000), rng.choice([5, 10] if batch < 4 else [5, 10, 15, 15], 1000)
        rows = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.normal(radii, 0.1)[:, None]
        stream.append(validate(rows))
        seen.append(ids_at(stream, [[5, 0], [0, 10]]))
    assert seen == [seen[0]] * 8
    assert changes(stream, after=1) == [("born", [2])]


def test_clusters_that_meet_merge(catalogue):
    rng = np.random.default_rng(0)
    stream, _ = catalogue.put("s", {"half_life_rows": 1000, "max_entries": 400})
    for gap in np.maximum(np.arange(12, -6, -0.75), 0):
        centres = np.array([[0, 0], [0, 0], [gap, 0], [40, 0], [0, 40]])
        stream.append(validate(rng.permutation(np.repeat(centres, 100, axis=0)) + rng.normal(size=(500, 2))))
        if stream.version == 1:
            heavy, light = ids_at(stream, centres[1:3])
        stream.refresh()
    assert changes(stream, after=1) == [("merged", [heavy, light])]


def test_a_cluster_that_comes_back_is_new(catalogue, blobs):
    stream, _ = catalogue.put("s", {"half_life_rows": 500, "max_entries": 400})
    stream.append(validate(blobs(1000)))
    *_, gone = ids_at(stream, blobs.centres)
    for _ in range(5):
        stream.append(validate(blobs(500, range(4))))
        stream.refresh()
    assert (stream.clusters().k, stream.predict(validate(blobs.centres[4:])).outliers) == (4, [True])
    stream.append(validate(blobs(500)))
    assert ids_at(stream, blobs.centres[4:]) == [5]
    assert changes(stream, after=1) == [("vanished", [gone]), ("born", [5])]


def test_changes_between_two_distant_refreshes_are_found(catalogue, blobs):
    stream, _ = catalogue.put("s", {"half_life_rows": 500, "max_entries": 400})
    stream.append(validate(blobs(2000)))
    before = ids_at(stream, blobs.centres)
    stream.append(validate(blobs(2000)))
    rows = blobs(2500, range(4))
    halving = np.linalg.norm(rows, axis=1) < 8
    rows[halving, 0] += np.resize([-7, 7], halving.sum())
    stream.append(validate(rows))
    assert ids_at(stream, blobs.centres[1:4]) == before[1:4]
    ended = [("vanished", [before[0]]), ("vanished", [before[4]])]
    assert sorted(changes(stream, after=1)) == sorted([("split", [before[0], 5, 6]), *ended])


def test_a_pause_makes_no_cluster_vanish(open_catalogue, blobs):
    now = [1e9]
    stream, _ = open_catalogue(clock=lambda: now[0]).put("s", {"half_life_seconds": 1, "max_entries": 400})
    for pause, count in [(0, 5000), (6, 1), (0.1, 20), (0.1, 1000), (3e8, 1000)]:
        now[0] += pause
        stream.append(validate(blobs(count)))
        assert stream.clusters().k == 5
    assert changes(stream, after=1) == []


def test_the_worker_finds_events_unasked(open_catalogue, blobs):
    stream, _ = open_catalogue(refresh_interval=0.01).put("s", {})
    for version, which in enumerate([[0, 1], [4]], 1):
        stream.append(validate(blobs(200, which)))
        deadline = time.monotonic() + 120
        while stream.event_version < version and time.monotonic() < deadline:
            time.sleep(0.01)
    assert changes(stream) == [("born", [0]), ("born", [1]), ("born", [2])]


def test_events_and_history_are_durable_paged_and_bounded(open_catalogue, crashed, blobs, monkeypatch):
    monkeypatch.setattr(journal, "MAX_EVENTS", 8)
    monkeypatch.setattr(journal, "MAX_HISTORY_POINTS", 3)
    stream, _ = open_catalogue().put("s", {"k": 5})
    stream.append(validate(blobs(300)))
    stream.clusters()
    first = stream.events(limit=2)
    assert (len(first.events), first.version, first.more, first.missed) == (5, 1, False, False)
    for k in (4, 5, 4, 5):
        stream.configure({"k": k})
        result = stream.clusters()

    stream = open_catalogue(crashed()).get("s")
    page = stream.events(limit=3)
    assert ([event.version for event in page.events], page.more, page.missed) == ([2, 3, 4], True, True)
    page = stream.events(page.version)
    assert ([event.type for event in page.events], page.more, page.missed) == (["split"], False, False)
    assert stream.events(page.version).events == []
    assert stream.event_version == 5
    assert [point.version for point in stream.history().points] == [3, 4, 5]
    (point,) = stream.history(after=4).points
    listed = [(cluster.id, cluster.size, cluster.center) for cluster in result.clusters]
    assert list(zip(point.ids, point.sizes, point.centers, strict=True)) == listed
