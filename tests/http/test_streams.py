import json
from typing import get_args

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from birchstream.settings import MethodName
from birchstream.tables.model_file import read_model
from tests.http.calls import CORNERS, answer, post, problem, three_blobs

METHODS = get_args(MethodName)


def test_create_update_list_and_delete(http, stream, name):
    answer(http.put(stream, json={"columns": ["x", "y"], "k": 2, "max_entries": 100}))
    post(http, stream, three_blobs())
    info = answer(http.put(stream, json={"k": 3}))
    assert (info["settings"]["k"], info["settings"]["max_entries"], info["rows"]) == (3, 100, 600)
    assert name in [listed["name"] for listed in answer(http.get("/streams"))["streams"]]
    problem(http.put(stream, json={"columns": ["a", "b"]}), 409)
    problem(http.put(stream, json={"metric": "cosine"}), 409)
    assert "'method'" in problem(http.put(stream, json={"methd": "cure"}), 422)
    assert "object" in problem(http.put(stream, json=[1]), 422)
    assert http.delete(stream).status_code == 204
    assert name in problem(http.get(f"{stream}/clusters"), 404)


def test_a_new_stream_answers_sensibly(http, stream):
    answer(http.put(stream))
    result = answer(http.get(f"{stream}/clusters"))
    assert (result["k"], result["rows"], result["clusters"]) == (0, 0, []) and result["warnings"]
    problem(http.post(f"{stream}/predict", json=[[1, 2]]), 409)
    assert answer(http.get(f"{stream}/events"))["events"] == []


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_a_query(http, stream, method):
    post(http, stream, three_blobs())
    options = {"eps": 2} if method == "dbscan" else {"k": 3}
    result = answer(http.get(f"{stream}/clusters", params={"method": method, **options}))
    centres = np.round([cluster["center"] for cluster in result["clusters"]])
    assert sorted(centres.tolist()) == sorted(CORNERS.tolist())
    assert (result["method"], result["basis"], result["rows"]) == (method, "summary", 600)


@pytest.mark.parametrize("method", [method for method in METHODS if method != "dbscan"])
def test_k_above_the_distinct_points_gives_a_warning(http, stream, method):
    """Hard case 7."""
    post(http, stream, [[0, 0], [5, 5]] * 20)
    result = answer(http.get(f"{stream}/clusters", params={"method": method, "k": 9}))
    assert result["k"] == 2 and "distinct" in " ".join(result["warnings"])


def test_a_threshold_that_leaves_one_entry_gives_a_warning(http, stream):
    """Hard case 7."""
    answer(http.put(stream, json={"threshold": 1000, "k": 3}))
    post(http, stream, three_blobs())
    result = answer(http.get(f"{stream}/clusters"))
    assert result["k"] == 1 and "threshold" in " ".join(result["warnings"])


def test_queries_leave_the_tree_unchanged(http, stream):
    """Hard case 13."""
    asked, quiet = f"{stream}-asked", f"{stream}-quiet"
    for path in (asked, quiet):
        answer(http.put(path, json={"max_entries": 100, "k": 3}))
    for seed, method in enumerate(METHODS):
        for path in (asked, quiet):
            post(http, path, three_blobs(1500, seed))
        answer(http.get(f"{asked}/clusters", params={"method": method, "k": seed + 2}))
        answer(http.put(asked, json={"k": seed + 2}))
    one, other = (read_model(http.get(f"{path}/model").content).clustering.summary for path in (asked, quiet))
    assert np.array_equal(one.weights, other.weights) and np.array_equal(one.means, other.means)


def test_a_query_is_fresh_unless_it_accepts_an_age(http, stream):
    post(http, stream, three_blobs())
    first = answer(http.get(f"{stream}/clusters?k=2"))
    receipt = post(http, stream, three_blobs())
    assert answer(http.get(f"{stream}/clusters?k=2&max_age=3600")) == first
    fresh = answer(http.get(f"{stream}/clusters?k=2"))
    assert (fresh["rows"], fresh["version"]) == (1200, receipt["version"])


@pytest.mark.parametrize(
    "query", ["k=0", "k=many", "k=2&k=3", "method=magic", "kk=2", "max_age=-1", "k=99999"]
)
def test_bad_queries(http, stream, query):
    post(http, stream, [[1, 2]])
    problem(http.get(f"{stream}/clusters?{query}"), 422)


def test_a_model_merges_into_another_stream_once(http, stream):
    rows = three_blobs()
    post(http, f"{stream}-a", rows[:200])
    post(http, f"{stream}-b", rows[200:])
    model = http.get(f"{stream}-a/model").content
    for _ in range(2):
        answer(http.post(f"{stream}-b/merge", content=model, headers={"Idempotency-Key": "a"}))
    (everything,) = answer(http.get(f"{stream}-b/clusters?k=1"))["clusters"]
    assert everything["size"] == 600 and everything["center"] == pytest.approx(rows.mean(axis=0))
    post(http, f"{stream}-c", [[1, 2, 3]])
    problem(http.post(f"{stream}-c/merge", content=model), 409)
    problem(http.post(f"{stream}-b/merge", content=model[:-20]), 422)


def grow_a_cluster(http, stream, number):
    answer(http.put(stream, json={"k": number + 1, "scale": "none"}))
    post(http, stream, np.random.default_rng(number).normal(100 * number, 1, (300, 2)))
    return answer(http.get(f"{stream}/clusters"))


def test_events_are_paged_by_version(http, stream):
    results = [grow_a_cluster(http, stream, number) for number in range(4)]
    events = answer(http.get(f"{stream}/events"))["events"]
    assert len({event["version"] for event in events}) >= 3
    paged, page = [], {"version": 0, "more": True}
    while page["more"]:
        page = answer(http.get(f"{stream}/events", params={"after": page["version"], "limit": 1}))
        paged += page["events"]
    assert paged == events
    latest = answer(http.get(f"{stream}/history"))["points"][-1]
    assert sorted(latest["ids"]) == sorted(cluster["id"] for cluster in results[-1]["clusters"])


def test_server_sent_events_resume_and_end_with_the_stream(http, stream):
    for number in range(2):
        grow_a_cluster(http, stream, number)
    seen = answer(http.get(f"{stream}/events"))["version"]
    headers = {"Accept": "text/event-stream", "Last-Event-ID": str(seen)}
    with http.stream("GET", f"{stream}/events", headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        grow_a_cluster(http, stream, 2)
        expected = answer(http.get(f"{stream}/events", params={"after": seen}))["events"]
        assert expected
        lines = response.iter_lines()
        data = (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))
        assert [next(data) for _ in expected] == expected
        http.delete(stream)
        assert list(data) == []


def test_metrics_count_rows_and_requests_by_route(http, stream, name):
    def scrape():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    posts = ("birchstream_http_requests_total", "POST", "/streams/{name}/points", "200")
    before = scrape().get(posts, 0)
    post(http, stream, three_blobs())
    answer(http.get(stream))
    problem(http.get(f"/{name}"), 404)
    after = scrape()
    assert after[posts] == before + 1
    assert after["birchstream_http_requests_total", "GET", "/streams/{name}", "200"]
    assert after["birchstream_stream_rows_total", name] == 600
    assert after["birchstream_buffered_bytes",] == 0
    assert not any(f"/{name}" in part for key in after for part in key)
