import csv
import datetime
import gzip
import os
import stat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream import BirchstreamError, InputError, cluster_files
from birchstream.tables.destination import Destination
from birchstream.tables.writers import open_writer


def write(table, name, **options):
    with open_writer(Path(name), table.schema, name, **options) as writer:
        for batch in table.to_batches(10_000):
            writer.write(batch)
    return writer


def cells(path, opener=open, **dialect):
    with opener(path, "rt", newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1;=cmd", "+1 555 0100", "-1\n=1", "="]
HARMLESS = [
    "-1.5",
    "+3",
    "-1,200.50",
    "-1e-5",
    "-5%",
    "-$3",
    "-.5",
    "-inf",
    "-",
    "a=b",
    "007",
    'say "hi",\nbye',
]


def test_an_apostrophe_goes_before_formulas_and_never_before_numbers():
    text = pa.array(FORMULAS + HARMLESS)
    table = pa.table({"=name": text, "coded": text.dictionary_encode(), "n": [-1.5] * len(text)})
    assert write(table, "out.csv").guarded == 2 * len(FORMULAS) + 1
    guarded = ["'" + formula for formula in FORMULAS] + HARMLESS
    assert cells("out.csv") == [["'=name", "coded", "n"]] + [[cell, cell, "-1.5"] for cell in guarded]
    assert write(table, "raw.csv", formula_guard=False).guarded == 0
    assert [row[0] for row in cells("raw.csv")] == ["=name", *FORMULAS, *HARMLESS]


def test_csv_takes_every_type():
    table = pa.table(
        {
            "list": [[1.5, 2], None],
            "record": [{"a": "b"}, None],
            "bytes": [b"a\xff", None],
            "day": [datetime.date(2020, 1, 2), None],
            "flag": [True, None],
            "exact": [0.1 + 0.2, None],
            "nothing": [None, None],
        }
    )
    write(table, "out.tsv.gz")
    assert cells("out.tsv.gz", gzip.open, delimiter="\t")[1:] == [
        ["[1.5,2.0]", '{"a":"b"}', "a\\xff", "2020-01-02", "true", "0.30000000000000004", ""],
        [""] * 7,
    ]


def test_text_that_is_only_carried_comes_out_as_typed():
    Path("in.csv").write_text(
        "x,code,price,note\n1,007,1.10,=2+2\n2,010,2.50,NA\n9,011,-3.00,b\n,012,4.00,c\n"
    )
    result = cluster_files("in.csv", k=2, columns="x", output="out.csv")
    assert cells("out.csv")[1:] == [
        ["1", "007", "1.10", "'=2+2", "0"],
        ["2", "010", "2.50", "NA", "0"],
        ["9", "011", "-3.00", "b", "1"],
        ["", "012", "4.00", "c", ""],
    ]
    assert any("1 cell " in warning and "--no-formula-guard" in warning for warning in result.warnings)


def test_parquet_compresses_only_what_shrinks():
    rng = np.random.default_rng(0)
    count = 100_000
    table = pa.table(
        {
            "noise": rng.random(count),
            "vector": pa.FixedSizeListArray.from_arrays(rng.random(2 * count), 2),
            "kind": rng.choice(["small", "large"], count),
            "key": [f"customer-number-{row}" for row in range(count)],
        }
    )
    write(table, "out.parquet", group_bytes=3 << 20)
    assert pq.read_table("out.parquet") == table
    metadata = pq.read_metadata("out.parquet")
    assert metadata.num_row_groups > 1
    chunks = [metadata.row_group(1).column(column) for column in range(4)]
    assert [chunk.has_dictionary_page for chunk in chunks] == [False, False, True, False]
    assert [chunk.compression == "SNAPPY" for chunk in chunks] == [False, False, True, True]
    assert all(chunk.statistics.has_min_max for chunk in chunks)


def test_sparks_list_of_columns_is_dropped_and_other_metadata_kept(save, three_blobs):
    metadata = {"org.apache.spark.sql.parquet.row.metadata": "{}", "origin": "survey"}
    cluster_files(save(pa.table(three_blobs()[0], metadata=metadata)), k=3, output="out.parquet")
    assert pq.read_schema("out.parquet").metadata == {b"origin": b"survey"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_a_full_disk_is_named(name):
    table = pa.table({"x": np.arange(1000)})
    with (
        pytest.raises(BirchstreamError, match=f"Cannot write {name}: No space left"),
        open_writer(Path("/dev/full"), table.schema, name) as writer,
    ):
        writer.write(table.to_batches()[0])


def test_a_file_that_appears_meanwhile_is_not_replaced():
    with pytest.raises(InputError, match="exists already"), Destination("out").staged() as draft:
        draft.write_text("ours")
        Path("out").write_text("theirs")
    assert [path.read_text() for path in Path().iterdir()] == ["theirs"]


def test_replacing_keeps_permissions_and_links():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    with Destination("link", force=True).staged() as draft:
        draft.write_text("new")
    assert Path("link").is_symlink()
    assert (Path("real").read_text(), stat.S_IMODE(Path("real").stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_never_replaced():
    os.mkfifo("pipe.csv")
    with pytest.raises(InputError, match="not a file"):
        Destination("pipe.csv", force=True).check()
