import json
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream import cluster_files
from birchstream.files.options import JOB_GROUPS, RECLUSTER_GROUPS
from birchstream_api.cli.wording import numbers


def test_the_table_explains_each_cluster(birchstream):
    status, out, err = birchstream("cluster in.parquet --output out.parquet")
    assert status == 0
    assert out.startswith("2 clusters in 600 rows")
    assert re.search(r"Columns +x, y\n", out)
    assert re.search(r"Left out +id \(an id\); side \(text\)", out)
    assert re.search(r"Driven by +x 100%", out)
    assert re.search(r"1 +200 +33\.3% +(29\.9|30\.0|30\.1)", out)
    assert re.search(r"Cluster 1 +x high: .*\n.*side east: 100% against 33% overall\n.*typical row: id=", out)
    assert err.endswith("Wrote out.parquet\n")


def test_json_is_all_that_standard_output_holds(birchstream):
    status, out, _ = birchstream("cluster -k 2 in.parquet --json --columns x,y --model m.parquet")
    assert status == 0
    assert json.loads(out) == cluster_files("in.parquet", k=2, columns=["x", "y"]).to_dict()


@pytest.mark.parametrize(
    "flags",
    [
        "--init [[0,0],[30,0]] --stop-share 0.02 --no-local-search",
        "-k diameter",
        "--method bisecting --max-sse 2000 --no-polish",
        "--method hierarchical --linkage single --distance-threshold 10 --dendrogram tree.npy --force",
        "--method divisive -k 2 --max-entries 100",
        "--method cure -k 2 --representatives 4 --shrink 0.2 --partitions 2",
        "--method dbscan --eps 3 --min-samples 4",
        "--method minibatch -k 2",
        "-k 2 --threshold 0.5 --branching-factor 4 --leaf-capacity 4 --max-bytes 1MB --threads 1 --seed 3",
    ],
)
def test_every_method_runs_through_cluster_and_recluster(birchstream, flags):
    birchstream("cluster in.parquet -k 5 --model m.parquet")
    for command in ("cluster in.parquet", "recluster m.parquet"):
        status, out, err = birchstream(f"{command} --json {flags}")
        assert status == 0, err
        assert [cluster["size"] for cluster in json.loads(out)["clusters"]] == [400, 200]


def test_no_clusters_at_all_can_be_shown(birchstream):
    status, out, _ = birchstream("cluster in.parquet --method dbscan --eps 1e-9 --output out.csv")
    assert status == 0
    assert re.search(r"0 clusters.*Noise +600 rows", out, re.DOTALL)


def test_predict(birchstream):
    birchstream("cluster in.parquet -k 2 --model m.parquet")
    status, out, _ = birchstream("predict m.parquet in.parquet --output out.csv")
    assert (status, out[:18]) == (0, "Labelled 600 rows:")
    assert (
        Path("out.csv")
        .read_text()
        .partition("\n")[0]
        .endswith('"cluster","cluster_distance","cluster_outlier"')
    )
    out = birchstream("predict m.parquet in.parquet --output out.csv --force --json").out
    assert json.loads(out)["sizes"] == {"0": 400, "1": 200}


def test_the_demo_finds_the_kinds_that_it_made(birchstream):
    status, out, _ = birchstream("demo")
    assert (status, out[:26]) == (0, "5 clusters in 500,000 rows")


@pytest.mark.parametrize("flag", ["", "--json"])
def test_text_from_a_file_cannot_command_the_terminal(birchstream, points, flag):
    nasty = "[red]\x1b[2J\x9b\u202e[/x]"
    table = points.set_column(3, "side", [[nasty if row % 3 else ":smile:" for row in range(600)]])
    pq.write_table(table.rename_columns(["id", f"x{nasty}", "y", f"s{nasty}"]), "in.parquet")
    status, out, err = birchstream(f"cluster in.parquet -k 2 {flag}")
    assert status == 0
    assert all(char.isprintable() for char in (out + err).replace("\n", ""))
    assert "[red]\\" in out
    assert ":smile:" in out
    assert "\x1b" not in birchstream("cluster \x1b[2J.parquet").err


def test_wide_tables_and_many_clusters_stay_short(birchstream):
    pq.write_table(pa.table({"v": np.random.default_rng(0).random((300, 200)).tolist()}), "wide.parquet")
    lines = birchstream("cluster wide.parquet -k 60").out.splitlines()
    assert lines[1].split() == ["Columns", "v[0..199]"]
    assert len(lines) < 130
    assert max(map(len, lines)) <= 160
    assert any(line.endswith("more columns and 10 more clusters.") for line in lines)


def test_embeddings_are_explained_by_their_rows(birchstream):
    random, topics = np.random.default_rng(0), np.arange(90) % 2
    vectors = random.normal(random.choice([-1, 1], (2, 64))[topics], 0.3)
    text = [f"Note {row}, which is long. {'So it goes. ' * 5}On {'ab'[row % 2]}" for row in range(90)]
    pq.write_table(pa.table({"id": np.arange(90), "text": text, "v": vectors.tolist()}), "notes.parquet")
    out = birchstream("cluster notes.parquet -k 2 --metric cosine").out
    assert "".join(re.findall(r"typical row: text=Note.*On (.), id=", out)) in ("aaabbb", "bbbaaa")
    assert re.findall(r"v\[.*?\]", out) == ["v[0..63]"]
    np.save("notes.npy", vectors)
    assert re.findall(r"x\d\S*", birchstream("cluster notes.npy -k 2 --metric cosine").out) == ["x0..x63"]


def test_an_element_that_parts_the_clusters_is_still_named(birchstream):
    rows = np.random.default_rng(0).random((90, 64))
    rows[::2, 7] += 9
    np.save("rows.npy", rows)
    assert re.search(r"Driven by +x7 100%.*x7 high", birchstream("cluster rows.npy -k 2").out, re.DOTALL)


def test_dense_places_can_be_found_on_a_map_from_the_table(birchstream):
    places = np.repeat([[48.857, 2.352], [-33.868, 151.209], [0, 0]], [40, 20, 1], axis=0)
    places += np.resize([0.003, -0.003], 61)[:, None]
    pq.write_table(pa.table({"lat": places[:, 0], "lon": places[:, 1], "w": [7] * 60 + [3]}), "map.parquet")
    line = "cluster map.parquet --columns lat,lon --metric haversine --method dbscan --eps 2"
    out = birchstream(line).out
    assert re.search(r"eps 2 km.*Noise +1 row in.* 48\.857 +2\.352\n.* -33\.868 +151\.209\n", out, re.DOTALL)
    assert re.search(r"Noise +a weight of 3 in no cluster", birchstream(f"{line} --weight w").out)


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([1234.56, 20.0, -0.01], ["1,235", "20", "0"]),
        ([40.7128, 40.7306], ["40.7128", "40.7306"]),
        ([1e6, 0.51, 0.72, 0.93], ["1,000,000.00", "0.51", "0.72", "0.93"]),
        ([1e-100, 3e-100], ["1.00e-100", "3.00e-100"]),
        ([0.0, 0.0], ["0", "0"]),
        ([2.5], ["2.50"]),
    ],
)
def test_a_column_of_means_keeps_the_digits_that_differ(values, shown):
    assert numbers(values) == shown


@pytest.mark.parametrize(("command", "groups"), [("cluster", JOB_GROUPS), ("recluster", RECLUSTER_GROUPS)])
def test_help_has_every_option_and_the_common_ones_first(birchstream, command, groups):
    status, out, _ = birchstream(f"{command} --help")
    assert status == 0
    assert all(f"-{name.replace('_', '-')}" in out for group in groups for name in group.options())
    assert out.index("  --report") < out.index("  --linkage")


def test_version(birchstream):
    assert birchstream("--version")[:2] == (0, f"birchstream {version('birchstream')}\n")


def test_report(birchstream):
    assert birchstream("cluster in.parquet --report a.html --model m.parquet").status == 0
    assert birchstream("recluster m.parquet -k 3 --report b.html").status == 0
    assert sorted(path.name for path in Path().iterdir()) == ["a.html", "b.html", "in.parquet", "m.parquet"]
    assert all("</html>" in Path(name).read_text(encoding="utf-8") for name in ("a.html", "b.html"))
