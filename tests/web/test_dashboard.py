import os
import re
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from tests.server import Server, wait_until
from tests.web.common import MARKUP, blobs, drawn_centres, markup_elements, overflows


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def server(browser, files, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--files", files) as running:
        yield running


def post(server, stream, rows):
    server.http.post(f"/streams/{stream}/points", json=rows.tolist()).raise_for_status()


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True)).locator("b")


def test_posted_points_change_the_page_and_colours_follow_ids(page, server):
    post(server, "grows", blobs([[0, 0], [40, 0]]))
    page.goto(f"{server.url}/#grows")
    expect(page.locator(".card")).to_have_count(2)
    expect(tile(page, "Rows")).to_have_text("200")
    expect(tile(page, "Ingest rate")).to_have_text("0")
    before = drawn_centres(page)

    # The largest now, so that it would be cluster 0 if ids went by size.
    post(server, "grows", blobs([[20, 40]], rows=300))
    expect(page.locator(".card")).to_have_count(3)
    expect(tile(page, "Rows")).to_have_text("500")
    expect(page.locator("#events li").first).to_contain_text("2 appeared")
    expect(page.locator("#sizes .trace")).to_have_count(3)
    assert max(page.evaluate("document.getElementById('rate').data[0].y")) > 0
    after = drawn_centres(page)
    for cluster, (place, colour) in before.items():
        assert after[cluster] == (pytest.approx(place, abs=1e-3), colour)
    assert after[2][0] == pytest.approx((20, 40), abs=0.5)
    assert len({colour for _, colour in after.values()}) == 3


def test_controls_preview_until_they_are_applied(page, server, console_errors):
    post(server, "tuned", blobs([[0, 0], [40, 0], [0, 40]]))
    page.goto(f"{server.url}/#tuned")
    expect(page.locator(".card")).to_have_count(3)
    before = drawn_centres(page)

    page.locator("[name=k]").fill("5000")
    page.locator("[name=k]").press("Enter")
    expect(page.locator("#failure")).to_contain_text("the limit is 1,000")
    assert ["422" in error for error in console_errors] == [True]
    console_errors.clear()

    page.locator("[name=k]").fill("5")
    page.locator("[name=k]").press("Enter")
    expect(page.locator(".card")).to_have_count(5)
    expect(page.locator("#failure")).to_be_hidden()
    previewed = drawn_centres(page)
    for cluster, (place, colour) in before.items():
        assert previewed[cluster] == (pytest.approx(place, abs=2), colour)
    assert server.http.get("/streams/tuned").json()["settings"]["k"] == "auto"
    page.get_by_role("button", name="Discard").click()
    expect(page.locator(".card")).to_have_count(3)

    page.get_by_label("Method").select_option("hierarchical")
    page.get_by_label("Linkage").select_option("average")
    page.locator("[name=k]").fill("2")
    page.get_by_role("button", name="Apply to the stream").click()
    expect(page.locator("#preview")).to_be_hidden()
    expect(page.locator("#dendrogram-note")).to_contain_text("into 2 clusters")
    settings = server.http.get("/streams/tuned").json()["settings"]
    assert (settings["method"], settings["linkage"], settings["k"]) == ("hierarchical", "average", 2)


def test_a_paused_page_holds_still(page, server):
    post(server, "held", blobs([[0, 0], [40, 0]]))
    page.goto(f"{server.url}/#held")
    expect(page.locator(".card")).to_have_count(2)
    page.get_by_role("button", name="Pause").click()
    post(server, "held", blobs([[0, 40]]))
    expect(page.locator("#streams [aria-current]")).to_contain_text("300 rows")
    with page.expect_response("**/streams"):
        pass
    assert (page.locator(".card").count(), tile(page, "Rows").inner_text()) == (2, "200")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".card")).to_have_count(3)


def test_markup_in_a_column_name_stays_text(page, server):
    server.http.put("/streams/marked", json={"columns": MARKUP, "k": 2}).raise_for_status()
    post(server, "marked", blobs([[0] * 4, [30] * 4]))
    page.goto(f"{server.url}/#marked")
    expect(page.locator(".card")).to_have_count(2)
    for name in MARKUP:
        expect(page.locator("#heat .ytick").get_by_text(name, exact=True)).to_be_visible()
        page.get_by_label("Across").select_option(label=name)
        expect(page.locator("#map .xtitle")).to_have_text(name)
    expect(page.locator("#cards")).to_contain_text(re.compile("|".join(map(re.escape, MARKUP[:2]))))
    assert markup_elements(page).count() == 0


def test_switching_to_a_wide_stream_on_a_narrow_dark_screen(page, server):
    post(server, "slim", blobs([[0, 0], [40, 0]]))
    post(server, "wide", blobs([[0] * 40, range(40), range(40, 0, -1)]))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{server.url}/#slim")
    expect(page.locator(".card")).to_have_count(2)
    page.get_by_role("link", name="wide").click()
    expect(page.locator(".card")).to_have_count(3)
    page.get_by_label("Across").select_option(label="x39")
    expect(page.locator("#map .xtitle")).to_have_text("x39")
    assert sorted(x for (x, _), _ in drawn_centres(page).values()) == pytest.approx([0, 1, 39], abs=0.4)
    assert not overflows(page)

    background = page.locator("#map .main-svg").first
    expect(background).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(background).to_have_css("background-color", "rgb(24, 29, 27)")


def test_jobs_show_their_progress_and_can_be_cancelled(page, server, files):
    rows = blobs([[0, 0], [40, 0]], rows=100_000)
    pq.write_table(pa.table({"a": rows[:, 0], "b": rows[:, 1]}), files / "<b>x.parquet")
    (files / "words.csv").write_text("a\nonly\nwords\n")
    (files / "many").mkdir()
    for part in range(3000):
        os.link(files / "<b>x.parquet", files / "many" / f"{part}.parquet")
    page.goto(server.url)
    expect(page.locator("#jobs-note")).to_contain_text("None yet")

    server.http.post("/jobs", json={"input": "many", "k": 2}).raise_for_status()
    long = page.locator(".job", has_text="many")
    expect(long).to_contain_text(re.compile(r"[\d,]+ of 600,000,000"))
    expect(long.get_by_role("progressbar")).to_be_visible()
    long.get_by_role("button", name="Cancel").click()
    expect(long.locator(".state")).to_have_text("cancelled")

    for name in ("<b>x.parquet", "words.csv"):
        server.http.post("/jobs", json={"input": name, "k": 2}).raise_for_status()
    expect(page.locator(".job", has_text="<b>x.parquet").locator(".state")).to_have_text("done")
    error = wait_until(lambda: server.http.get("/jobs").json()["jobs"][-1]["error"])
    expect(page.locator(".job", has_text="words.csv")).to_contain_text(error)


def test_from_the_token_and_the_curl_line_to_clusters_and_through_an_outage(page, tmp_path, console_errors):
    with Server(tmp_path, token="open sesame") as server:
        page.goto(server.url)
        for wrong in ("guess", "żółw"):
            page.get_by_label("Token").fill(wrong)
            page.get_by_label("Token").press("Enter")
            expect(page.get_by_text("not this server's token")).to_be_visible()
        page.get_by_label("Token").fill("open sesame")
        page.get_by_label("Token").press("Enter")
        expect(page.get_by_role("heading", name="No streams yet")).to_be_visible()
        expect(page.locator("#job-panel")).to_be_hidden()

        command = page.locator("#curl").inner_text()
        assert command.startswith(f"curl {server.url}/") and "sesame" not in command
        subprocess.run(["sh", "-c", command], env=server.env | {"no_proxy": "*"}, check=True)
        expect(page.locator(".card")).to_have_count(2)
        page.reload()
        expect(tile(page, "Rows")).to_have_text("6")
        assert console_errors == []

        server.kill()
        expect(page.locator("#outage")).to_contain_text("does not answer")
        server.start()
        expect(page.locator("#outage")).to_be_hidden()
        server.http.delete("/streams/first").raise_for_status()
        expect(page.get_by_role("heading", name="No streams yet")).to_be_visible()
        page.goto("about:blank")
    assert all("Failed to load resource" in error for error in console_errors)
    console_errors.clear()


def test_the_demo_moves(page, tmp_path):
    with Server(tmp_path, "--demo") as server:
        page.goto(server.url)
        expect(page.locator("#map .xtitle")).to_have_text("latency_ms")
        first = drawn_centres(page)

        def has_moved():
            now = drawn_centres(page)
            return any(abs(now[id][0][1] - y) > 5 for id, ((_, y), _) in first.items() if id in now)

        wait_until(has_moved)
        page.goto("about:blank")
        assert server.stop() == 0


def test_the_reference_loads_and_calls_the_api(page, server):
    page.goto(f"{server.url}/docs")
    page.locator(".opblock-summary-path", has_text="healthz").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ok"')


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_may_load_nothing_from_another_host(server, path):
    answer = server.http.get(path)
    policy = dict(rule.strip().split(" ", 1) for rule in answer.headers["content-security-policy"].split(";"))
    assert (policy["default-src"], policy["script-src"]) == ("'none'", "'self'")
    assert set(" ".join(policy.values()).split()) <= {"'none'", "'self'", "'unsafe-inline'", "data:", "blob:"}
    assert server.http.get(path, headers={"If-None-Match": answer.headers["etag"]}).status_code == 304
    assert server.http.get("/assets/pages.py").status_code == 404
