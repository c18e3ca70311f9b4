import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from sklearn.metrics import adjusted_rand_score

from birchstream.batch import validate
from birchstream.errors import InputError, LimitError
from birchstream.live import stream as stream_module
from birchstream.live.errors import BusyError, ConflictError, KeyReuseError, UnknownStreamError
from birchstream.methods.table import METHODS
from birchstream.tables.model_file import read_model, write_model


def total_size(stream):
    result = stream.clusters({"k": 1})
    return result.clusters[0].size + result.noise


@pytest.mark.parametrize(
    "name", ["", ".", "..", "../up", "a/b", "a\\b", ".hidden", "a\n", "a\0", "é", "x" * 65]
)
def test_a_name_cannot_leave_the_folder(catalogue, tmp_path, name):
    for use in (catalogue.get, catalogue.delete, lambda name: catalogue.put(name, {})):
        with pytest.raises(InputError, match="not a stream name"):
            use(name)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "lock", "streams"]


def test_a_new_stream_answers_sensibly(catalogue):
    with pytest.raises(UnknownStreamError, match="'s'"):
        catalogue.get("s")
    stream, created = catalogue.put("s", {"k": 3})
    assert created
    assert (stream.clusters().k, stream.clusters().warnings) == (0, ["The stream has no rows yet."])
    for use in (stream.model, lambda: stream.predict(validate([[1.0]]))):
        with pytest.raises(ConflictError, match="no rows"):
            use()
    stream.append(validate([[1.0, 2.0]], [0.0]))
    assert stream.clusters().k == 0
    stream.append(validate([[1.0, 2.0]]))
    for method in METHODS:
        assert stream.clusters({"method": method, "min_samples": 1}).clusters[0].center == [1, 2]


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([[1, 2, 3]], None, "2 columns, not 3"),
        ([[1, 2]], ["lat", "long"], "lack the stream's column 'lon'"),
        ([[np.nan, 1]], None, "no usable row"),
        ([[1, 2], [91, 0]], None, "no latitude"),
    ],
)
def test_a_bad_post_stores_nothing(catalogue, rows, columns, message):
    stream, _ = catalogue.put("s", {"columns": ["lat", "lon"], "metric": "haversine"})
    with pytest.raises(InputError, match=message):
        stream.append(validate(rows), columns, key="a")
    assert stream.append(validate([[1, 2], [np.nan, 0]]), key="a").version == 1
    assert (stream.info().rows, stream.info().skipped_rows) == (1, 1)


def test_limits(open_catalogue):
    limits = {
        "max_streams": 1,
        "max_columns": 3,
        "k_limit": 50,
        "entry_limit": 500,
        "max_stream_bytes": "9MB",
    }
    catalogue = open_catalogue(limits=limits)
    with pytest.raises(LimitError, match="4 columns"):
        catalogue.append("s", validate(np.ones((1, 4))))
    with pytest.raises(InputError, match="no usable row"):
        catalogue.append("s", validate([[np.nan]]))
    refused = [{"k": 51}, {"max_k": 51}, {"max_entries": 501}, {"max_bytes": "10MB"}, {"columns": "a,b,c,d"}]
    for options in refused:
        with pytest.raises(LimitError, match="limit"):
            catalogue.put("s", options)
    assert catalogue.infos() == []
    stream, _ = catalogue.put("s", {"k": 50})
    assert stream.info().settings["max_entries"] == 500
    for use in (lambda: stream.clusters({"k": "51"}), lambda: catalogue.put("t", {})):
        with pytest.raises(LimitError, match="limit"):
            use()


def test_settings_change_as_asked_or_not_at_all(catalogue, blobs):
    stream, _ = catalogue.put("s", {"k": 5, "metric": "cosine", "half_life_rows": 1e9})
    catalogue.put("s", {"metric": None, "half_life_seconds": 1e9})
    stream.append(validate(blobs(100)), ["a", "b"])
    before = stream.info()
    assert (before.settings["k"], before.settings["half_life_rows"], before.columns) == (5, None, ("a", "b"))
    for options in ({"columns": ["b", "a"]}, {"metric": "cosine", "k": 2}):
        with pytest.raises(ConflictError, match="must stay"):
            catalogue.put("s", options)
    for options in ({"kk": 1}, {"max_bytes": 10}, {"init": [[1, 2, 3]], "k": 1}, {"weight": "a"}):
        with pytest.raises(InputError):
            catalogue.put("s", options)
    assert catalogue.put("s", {"columns": ["a", "b"], "k": 5}) == (stream, False)
    assert stream.info() == before


def test_a_default_budget_grows_with_k_and_a_given_one_holds(catalogue, blobs):
    stream, _ = catalogue.put("s", {"k": 5})
    stream.append(validate(blobs(6000)))
    assert stream.clusters().entries <= 2000
    stream.configure({"k": 100})
    stream.configure({"k": 5})
    stream.append(validate(blobs(6000)))
    assert 2000 < stream.clusters().entries <= stream.info().settings["max_entries"] == 4000
    stream.configure({"max_entries": 50, "branching_factor": 4})
    stream.configure({"k": 10})
    assert stream.clusters().entries <= 50
    assert total_size(stream) == 12_000


def test_a_half_life_can_be_set_changed_and_lifted(open_catalogue, blobs):
    now = [1e9]
    stream, _ = open_catalogue(clock=lambda: now[0]).put("s", {})
    stream.append(validate(blobs(1000)))
    stream.configure({"half_life_seconds": 10})
    now[0] += 20
    stream.append(validate(blobs(100)))
    assert total_size(stream) == pytest.approx(350)
    stream.configure({"half_life_rows": 1})
    stream.append(validate(blobs(1)))
    assert total_size(stream) == pytest.approx(176)
    stream.configure({"half_life_rows": None})
    stream.append(validate(blobs(24)))
    assert total_size(stream) == pytest.approx(200)


@pytest.mark.parametrize("options", [{}, {"half_life_rows": 800}], ids=str)
def test_batching_and_queries_change_nothing(catalogue, blobs, entries, options):
    rows = np.column_stack([blobs(5000), np.linspace(0, 1, 5000) ** 4 * 1e4])
    whole, _ = catalogue.put("whole", {"max_entries": 100, **options})
    whole.append(validate(rows))
    pieces, _ = catalogue.put("pieces", {"max_entries": 100, **options})
    methods = list(METHODS)
    for number, part in enumerate(np.split(rows, [1, 2, 9, 256, 257, *range(400, 5000, 300)])):
        pieces.append(validate(part))
        pieces.clusters({"method": methods[number % len(methods)], "k": number % 4 + 1})
    assert entries(pieces) == entries(whole)
    assert whole.clusters().scale == "standard"


def test_the_scale_is_right_after_a_first_post_of_one_row(catalogue):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=3000)
    rows = np.column_stack([truth + 0.05 * rng.standard_normal(3000), rng.uniform(0, 1e5, 3000)])
    stream, _ = catalogue.put("s", {"k": 2, "max_entries": 100})
    for part in np.split(rows, [1, 60]):
        stream.append(validate(part))
        assert stream.clusters().scale == ("none" if len(part) == 1 else "standard")
    assert adjusted_rand_score(truth, stream.predict(validate(rows)).labels) == 1
    assert stream.clusters({"method": "dbscan", "eps": 1e4}).scale == "none"
    stream.configure({"scale": "none"})
    assert stream.clusters().scale == "none"


@pytest.mark.parametrize("seed", range(3))
def test_the_scale_does_not_flip_back(catalogue, seed):
    rng, scales = np.random.default_rng(seed), []
    stream, _ = catalogue.put("s", {"k": 1, "max_entries": 50})
    for _ in range(25):
        stream.append(validate(rng.standard_normal((300, 2)) * [1, 30]))
        scales.append(stream.clusters().scale)
    assert scales == sorted(scales)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_blobs_in_a_row_and_vectors_stay_unscaled(catalogue, order):
    rng = np.random.default_rng(0)
    places = rng.integers(5, size=3000)
    places = np.sort(places) if order == "sorted" else places
    catalogue.append("row", validate(rng.standard_normal((3000, 2)) + np.outer(places, [50, 0])))
    catalogue.append("vectors", validate(rng.standard_normal((300, 2)) * [1, 1e3]), ["e[0]", "e[1]"])
    assert [catalogue.get(name).clusters({"k": 5}).scale for name in ("row", "vectors")] == ["none", "none"]


def test_cosine_and_haversine(catalogue):
    rng = np.random.default_rng(0)
    directions, _ = catalogue.put("directions", {"metric": "cosine", "k": 2})
    rows = (np.eye(3)[rng.integers(2, size=400)] + 0.02 * rng.standard_normal((400, 3))) * rng.random(
        (400, 1)
    )
    assert directions.append(validate([*rows, [0, 0, 0]])).skipped == 1
    answer = directions.predict(validate([[1e6, 0, 0], [1e-6, 0, 0], [0, 0, 0], [0, 0, 1]]))
    assert answer.labels[0] == answer.labels[1]
    assert answer.outliers == [False, False, None, True]
    assert answer.distances[3] == pytest.approx(1, abs=0.01)

    places, _ = catalogue.put("places", {"metric": "haversine", "k": 1})
    places.append(validate([[0, 179], [0, -179]]))
    assert np.abs(places.clusters().clusters[0].center) == pytest.approx([0, 180])
    assert places.predict(validate([[10, 180]])).distances == pytest.approx([1112], abs=1)


def test_answers_are_cached_by_version_and_max_age(catalogue, blobs):
    stream, _ = catalogue.put("s", {"k": 5})
    stream.append(validate(blobs(200)))
    for options in ({}, {"k": "2"}):
        assert stream.cached(options) is None
        first = stream.clusters(options)
        assert stream.cached(options) is stream.clusters(options) is first
        stream.append(validate(blobs(1)))
        assert stream.cached(options, max_age=1e-9) is None
        assert stream.clusters(options, max_age=600) is first
        assert stream.clusters(options).rows == first.rows + 1
    assert stream.clusters({"k": 5}) is stream.clusters()
    stream.configure({"k": 3})
    assert stream.clusters(max_age=600).k == 3


def test_a_slow_query_blocks_neither_ingest_nor_other_answers(open_catalogue, blobs, monkeypatch):
    stream, _ = open_catalogue(limits={"max_queries": 1}).put("s", {"k": 5})
    stream.append(validate(blobs(200)))
    stream.clusters()
    started, release, cluster = threading.Event(), threading.Event(), stream_module.cluster_summary

    def slowly(*arguments):
        started.set()
        assert release.wait(30)
        return cluster(*arguments)

    monkeypatch.setattr(stream_module, "cluster_summary", slowly)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(stream.clusters, {"k": 2})
        assert started.wait(30)
        assert stream.append(validate(blobs(50))).version == 2
        assert stream.clusters(max_age=600).rows == 200
        with pytest.raises(BusyError):
            stream.clusters()
        release.set()
        assert slow.result().rows == 200


def test_a_model_merges_once_by_column_name(open_catalogue, crashed, blobs):
    catalogue, ours, theirs = open_catalogue(), blobs(500, [0, 1]), blobs(700, [4])
    catalogue.append("ours", validate(ours), ["a", "b"])
    catalogue.append("theirs", validate(theirs[:, ::-1]), ["b", "a"])
    stored = io.BytesIO()
    write_model(catalogue.get("theirs").model(), stored)
    model = read_model(stored.getvalue())
    receipt = catalogue.merge("ours", model, key="m")

    catalogue = open_catalogue(crashed())
    assert catalogue.merge("ours", model, key="m") == receipt
    with pytest.raises(KeyReuseError):
        catalogue.merge("ours", catalogue.get("ours").model(), key="m")
    (whole,), rows = catalogue.get("ours").clusters({"k": 1}).clusters, np.vstack([ours, theirs])
    assert whole.size == catalogue.get("ours").info().rows == 1200
    assert [*whole.center, *whole.spread] == pytest.approx([*rows.mean(axis=0), *rows.std(axis=0)])
    for number, options in enumerate([{"columns": ["a", "c"]}, {"metric": "cosine"}]):
        with pytest.raises(ConflictError, match="The model's"):
            catalogue.put(f"other{number}", options)[0].merge(model)


def test_a_merged_model_is_fresh_and_sets_the_scale(open_catalogue):
    now = [1e9]
    catalogue = open_catalogue(clock=lambda: now[0])
    catalogue.append("source", validate(np.random.default_rng(0).standard_normal((500, 2)) * [1, 1e4]))
    stream, _ = catalogue.put("s", {"half_life_seconds": 10})
    stream.append(validate([[0, 0]]))
    now[0] += 1000
    stream.merge(catalogue.get("source").model())
    stream.append(validate([[0, 0]]))
    assert total_size(stream) == pytest.approx(501)
    assert stream.clusters({"k": 1}).scale == "standard"


def test_hundreds_of_streams_share_threads_and_hold_no_files(open_catalogue, blobs):
    catalogue, process, rows = open_catalogue(), psutil.Process(), validate(blobs(50))
    catalogue.append("first", rows)
    catalogue.get("first").clusters()
    before = np.array([process.num_fds(), threading.active_count(), process.memory_info().rss])
    with ThreadPoolExecutor(8) as clients:
        list(clients.map(lambda number: catalogue.append(f"s{number % 250}", rows), range(500)))
    growth = [process.num_fds(), threading.active_count(), process.memory_info().rss] - before
    assert (growth <= [0, 8, 250 * 2**21]).all()
    catalogue.close()
    assert sorted(info.rows for info in open_catalogue().infos()) == [50] + [100] * 250
