import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def bad_files(points):
    whole = Path("in.parquet").read_bytes()
    Path("empty.parquet").touch()
    Path("truncated.parquet").write_bytes(whole[: len(whole) // 2])
    Path("damaged.parquet").write_bytes(whole[:4] + bytes(4000) + whole[4004:])
    Path("folder.parquet").mkdir()
    Path("taken.parquet").write_text("old")
    os.link("in.parquet", "alias.parquet")
    tables = {
        "rowless": points.slice(0, 0),
        "text": points.select(["side"]),
        "huge": pa.table({"x": np.linspace(1e307, 1e308, 50), "y": np.arange(50.0)}),
        "late": pa.table({"x": np.append(np.random.default_rng(0).random(100_000), [1e200] * 500)}),
        "holes": pa.table({"x": [1.0, None], "y": [None, 2.0]}),
        "labelled": points.append_column("cluster", points["id"]),
    }
    for name, table in tables.items():
        pq.write_table(table, f"{name}.parquet")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cluster missing.parquet", "No such file or folder: missing.parquet"),
        ("cluster empty.parquet", "empty.parquet is empty"),
        ("cluster rowless.parquet", "rowless.parquet has no rows"),
        ("cluster truncated.parquet", "truncated"),
        ("cluster in.parquet damaged.parquet", "Cannot read damaged.parquet"),
        ("cluster folder.parquet", "no data file"),
        ("cluster in.parquet --columns x,why", "no column 'why'"),
        ("cluster in.parquet --columns side", "'side'"),
        ("cluster text.parquet", "no numeric column"),
        ("cluster huge.parquet", "Row 0, column 'x': 1e+307 is too large"),
        ("cluster late.parquet", "Row 100000, column 'x': 1e+200 is too large"),
        ("cluster holes.parquet --columns x,y", "No row can be clustered"),
        ("cluster labelled.parquet", "--label-column"),
        ("cluster in.parquet --output in.parquet --force", "in.parquet is an input"),
        ("cluster in.parquet --output alias.parquet --force", "alias.parquet is an input"),
        ("cluster in.parquet --output m.parquet", "both the output and the model"),
        ("cluster in.parquet --output taken.parquet", "Use --force"),
        ("cluster in.parquet --output folder.parquet --force", "not a file"),
        ("cluster in.parquet --output nowhere/out.parquet", "there is no folder nowhere"),
        ("cluster in.parquet --output out.xlsx", "must end in .parquet, .csv or .tsv"),
        ("cluster in.parquet -k 0", "k must be"),
        ("cluster in.parquet --method kmean", "'kmeans'"),
        ("cluster in.parquet --colums x", "--colums"),
        ("cluster", "INPUT"),
        ("predict missing.parquet in.parquet", "Cannot read missing.parquet"),
        ("predict in.parquet text.parquet", "in.parquet is not a usable birchstream model"),
        ("recluster truncated.parquet", "truncated.parquet is not a usable birchstream model"),
        ("clutser in.parquet", "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(birchstream, bad_files, line, cause):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}

    before = files()
    output = "" if "--output" in line or line.startswith("recluster") else " --output out.parquet"
    status, out, err = birchstream(
        line + output + ("" if line.startswith("predict") else " --model m.parquet")
    )
    (message,) = [text for text in err.splitlines() if not text.startswith("Compiling")]
    assert (status != 0, out) == (True, "")
    assert message.startswith("error: ")
    assert cause in message
    assert files() == before


def test_predict_names_what_it_lacks(birchstream, bad_files):
    birchstream("cluster in.parquet --model m.parquet")
    assert "needs --output" in birchstream("predict m.parquet in.parquet").err
    assert "no column 'x'" in birchstream("predict m.parquet text.parquet --output out.csv").err
    assert "is an input" in birchstream("predict m.parquet in.parquet --output m.parquet --force").err
