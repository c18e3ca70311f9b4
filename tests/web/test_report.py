import json
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from birchstream import cluster_files
from tests.server import BIRCHSTREAM
from tests.web.common import MARKUP, blobs, drawn_centres, markup_elements, overflows

CENTRES = [[0, 0, 0, 0], [20, 0, 20, 0], [0, 20, 0, 20]]


@pytest.fixture
def report(page, tmp_path):
    """Clusters a table, opens its report, and gives the result."""

    def open_report(columns, /, **options):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet")
        result = cluster_files(str(tmp_path / "in.parquet"), report=tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("#map-note")).to_contain_text("entr")
        return result

    return open_report


def named(rows, names="abcd"):
    return dict(zip(names, rows.T, strict=False))


def test_the_command_writes_a_report_that_explains_its_result(page, tmp_path):
    rows = blobs(CENTRES)
    lines = [f"{a},{b},{c},{d},{'red' if a > 10 else 'blue'},7" for a, b, c, d in rows]
    (tmp_path / "in.csv").write_text("\n".join(["a,b,c,d,paint,same", *lines, ",1,1,1,red,7"]))
    command = [BIRCHSTREAM, "cluster", "in.csv", "--method", "hierarchical", "--report", "r.html", "--json"]
    result = json.loads(subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout)
    page.goto((tmp_path / "r.html").as_uri())

    expect(page.locator("h1")).to_have_text("3 clusters in 300 rows")
    for cluster in result["clusters"]:
        card = page.locator(".card").nth(cluster["id"])
        expect(card).to_contain_text("100 rows33.3%")
        for trait in cluster["traits"]:
            expect(card).to_contain_text(trait["text"].replace(":", "").removesuffix(" overall"))
    red = page.locator(".card", has_text="paint red 100% against 33%")
    red.get_by_text("Typical rows").click()
    expect(red.get_by_role("row", name="paint red red red")).to_be_visible()
    expect(page.locator("#inputs")).to_contain_text("sameconstant")
    expect(page.locator("#inputs")).to_contain_text("1 row, for a missing")
    expect(page.locator("#curve")).to_contain_text("k = 3")
    expect(page.locator("#dendrogram-note")).to_contain_text("cuts it into 3 clusters")
    expect(page.locator("#heat .heatmap-label")).to_have_count(12)


def test_clusters_of_embeddings_are_told_by_their_text(page, report):
    vectors = blobs(3 * np.random.default_rng(1).choice([-1, 1], size=(3, 64)))
    texts = np.repeat(MARKUP[:3], 100)
    result = report({"tag": ["a"] * 300, "text": texts, "emb": vectors.tolist()}, k=3)
    for cluster in result.clusters:
        text = cluster.typical_rows[0]["text"]
        expect(page.locator(".summary").nth(cluster.id)).to_have_text(text)
        expect(page.locator(".card").nth(cluster.id).locator(".text")).to_have_text([text] * 3)
    for part in ("#cards", "#map .xtitle"):
        expect(page.locator(part)).not_to_contain_text("emb[")
    assert markup_elements(page).count() == 0

    report({"emb": vectors.tolist()}, k=3, force=True)
    expect(page.locator(".summary")).to_have_text(["Cluster 0", "Cluster 1", "Cluster 2"])


def test_clusters_on_the_globe_are_told_by_their_place(page, report):
    rows = np.repeat([[-33.869, 151.209], [40.713, -74.006]], [20, 10], axis=0)
    report(named(rows), method="dbscan", metric="haversine", eps=2.5)
    places = ["33.869° S, 151.209° E", "40.713° N, 74.006° W"]
    expect(page.locator(".summary")).to_have_text([f"Around {place}" for place in places])
    expect(page.locator(".card")).to_contain_text(places)
    expect(page.locator("body")).to_contain_text("eps 2.5 km")


def test_a_few_far_rows_do_not_squeeze_the_map(page, report):
    report(named(np.vstack([blobs([[0, 0], [300, 0]], rows=500), [[0, 90]]])), k=2, scale="none")
    top = "document.getElementById('map').layout.yaxis.range[1]"
    expect(page.locator("#map-note")).to_contain_text("Double-click for")
    assert page.evaluate(top) < 5
    page.locator("#map").dblclick(force=True)
    expect(page.locator("#map-note")).not_to_contain_text("Double-click")
    assert page.evaluate(top) > 90


def test_the_map_shows_any_two_columns_with_all_their_digits(page, report):
    rows = blobs(CENTRES) + 1e9
    result = report(named(rows), k=3)
    expect(page.locator("#map .xtitle")).to_contain_text("Component 1")
    expect(page.locator(".curve-panel")).to_be_hidden()
    expect(page.locator(".dendrogram-panel")).to_be_hidden()
    page.get_by_label("Across").select_option(label="d")
    page.locator("#up").select_option(label="a")
    expect(page.locator("#map .ytitle")).to_have_text("a")

    centres = drawn_centres(page)
    for cluster in result.clusters:
        assert centres[cluster.id][0] == pytest.approx(
            (cluster.center[3], cluster.center[0]), abs=1e-4, rel=0
        )
    across = page.evaluate(
        "document.getElementById('map').data.filter(t => t.mode == 'markers').flatMap(t => t.x)"
    )
    np.testing.assert_allclose(np.sort(across), np.sort(rows[:, 3]), atol=1e-4, rtol=0)


def test_picking_a_cluster_dims_the_others_and_keeps_the_zoom(page, report):
    report(named(blobs(CENTRES)), k=3)
    ranges = "document.getElementById('map').layout.xaxis.range"
    whole, box = page.evaluate(ranges), page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 300, steps=3)
    page.mouse.up()
    zoomed = page.evaluate(ranges)
    assert whole[0] < zoomed[0] < zoomed[1] < whole[1]

    page.locator("[data-cluster='1']").click()
    centres = page.evaluate("document.getElementById('map').data.at(-1)")
    opacities = dict(zip(centres["customdata"], centres["marker"]["opacity"], strict=True))
    assert opacities[1] > opacities[0] == opacities[2]
    assert page.evaluate(ranges) == zoomed


def test_markup_stays_text_and_no_other_script_may_run(page, report, console_errors):
    columns = named(blobs(CENTRES), MARKUP) | {"<i>words</i>": np.repeat(MARKUP[:3], 100)}
    report(columns | {"key": 2**60 + np.arange(300)}, k=3, columns=MARKUP)
    for name in MARKUP:
        expect(page.locator("#inputs").get_by_text(name, exact=True)).to_be_visible()
        expect(page.locator("#heat .ytick").get_by_text(name, exact=True)).to_be_visible()
        page.get_by_label("Across").select_option(label=name)
        expect(page.locator("#map .xtitle")).to_have_text(name)
    for value in MARKUP[:3]:
        expect(page.locator("#cards")).to_contain_text(f"<i>words</i> {value} 100%")
    expect(page.locator("#cards")).to_contain_text(str(2**60)[:15])
    page.get_by_label("Across").select_option(label=MARKUP[0])
    page.evaluate("Plotly.Fx.hover('map', [{curveNumber: map.data.length - 1, pointNumber: 0}])")
    expect(page.locator("#map .hovertext")).to_contain_text(MARKUP[0])
    assert markup_elements(page).count() == 0

    add = "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))"
    with page.expect_console_message():
        page.evaluate(add)
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in console_errors.pop()


@pytest.mark.parametrize(
    ("columns", "options", "shown"),
    [
        ({"a": blobs([[0], [30]])[:, 0]}, {"k": 2}, "Rows in the entry"),
        ({"a": [1.5], "b": [2.5], "c": [0.5]}, {"columns": "a,b,c"}, "1 cluster in 1 row"),
        (named(blobs(CENTRES)), {"method": "dbscan", "eps": 1e-6}, "Noise, in no cluster100.0%"),
        (named(blobs([[50, 8], [-30, 150]])), {"k": 2, "metric": "haversine"}, "haversine metric"),
    ],
    ids=["one column", "one row", "all noise", "globe"],
)
def test_unusual_results_are_drawn_on_a_narrow_dark_screen(page, report, columns, options, shown):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    report(columns, **options)
    expect(page.locator("main")).to_contain_text(shown)
    assert page.locator("#map .point").count() >= len(columns["a"])
    assert "NaN" not in page.locator("main").inner_text()
    assert not overflows(page)
