from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream import InputError, cluster_files
from birchstream.tables import splice, thrift
from birchstream.tables.options import ReadSettings
from birchstream.tables.source import open_source
from birchstream.tables.writers import open_writer


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(splice, "LEAST_BYTES_A_FOOTER_BYTE", 1)


def varied(count, seed=0):
    rng = np.random.default_rng(seed)
    return pa.table(
        {
            "x": pa.array(rng.random(count), mask=rng.random(count) < 0.1),
            "kind": pa.array(rng.choice(["a", "b", "é"], count)).dictionary_encode(),
            "when": pa.array(rng.integers(10**12, size=count), pa.timestamp("ms", "Europe/Oslo")),
            "nested": [{"tags": ["t"] * ((row + 1) % 3), "n": row} for row in range(count)],
        }
    )


def add_row_numbers(*paths, batch_rows=333):
    """Splices the files, and gives the result; None if they cannot be."""
    with open_source(list(map(str, paths)), ReadSettings()) as source:
        originals = splice.Originals.of(source)
    if originals is None:
        return None
    rows = np.arange(source.rows, dtype=np.int32)
    added = pa.table({"number": pa.array(rows, mask=rows % 7 == 0), "odd": rows % 2 == 1})
    Path("out.parquet").unlink(missing_ok=True)
    schema = pa.schema([*source.schema, *added.schema])
    with open_writer(Path("out.parquet"), schema, "out.parquet", originals=originals) as writer:
        for batch in added.to_batches(batch_rows):
            writer.write(batch)
    written = pq.read_table("out.parquet", page_checksum_verification=True)
    assert written.select(added.column_names).equals(added)
    return written.drop_columns(added.column_names)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "1.0", "write_page_checksum": True},
        {"use_dictionary": False, "write_page_index": True, "data_page_size": 500},
        {"store_schema": False, "write_statistics": False},
    ],
)
def test_two_readers_find_the_old_columns_unchanged(save, any_size, options):
    paths = [save(varied(n, n), f"{n}.parquet", row_group_size=100, **options) for n in (1, 1700, 300)]
    assert add_row_numbers(*paths).to_pylist() == pq.read_table(paths).to_pylist()
    assert pq.read_schema("out.parquet").types[:4] == pq.read_schema(paths[0]).types
    assert pl.read_parquet("out.parquet").drop("number", "odd").rows() == pl.read_parquet(paths).rows()
    assert pq.read_table("out.parquet", filters=[("number", "=", 1500)]).num_rows == 1


def test_files_from_polars(any_size):
    pl.from_arrow(varied(2000)).write_parquet("in.parquet", row_group_size=500)
    assert add_row_numbers("in.parquet").equals(pq.read_table("in.parquet"))


def test_files_from_many_writers(shared_data, any_size):
    spliced = 0
    for path in sorted((shared_data / "parquet").glob("*.parquet")):
        data = path.read_bytes()
        footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
        assert thrift.decode(thrift.encode(thrift.decode(footer))) == thrift.decode(footer)
        if (written := add_row_numbers(path)) is not None:
            assert repr(written.to_pylist()) == repr(pq.read_table(path).to_pylist()), path.name
            spliced += 1
    assert spliced >= 15


def test_files_that_differ_are_encoded_anew(save, any_size):
    table = varied(500)
    save(table, "a.parquet")
    assert add_row_numbers("a.parquet", save(table.select([1, 0, 2, 3]), "order.parquet")) is None
    assert add_row_numbers("a.parquet", save(table, "old.parquet", use_compliant_nested_type=False)) is None
    for key in "12":
        Path(f"hive/key={key}").mkdir(parents=True)
        save(table, f"hive/key={key}/part.parquet")
    assert add_row_numbers("hive") is None


def test_a_large_file_keeps_its_compression_through_a_job(save, three_blobs):
    columns, truth = three_blobs(200_000)
    save(columns | {"note": pa.array(np.arange(200_000)).cast(pa.string())}, compression="zstd")
    cluster_files("in.parquet", k=3, columns="x,y", output="out.parquet")
    assert pq.read_metadata("out.parquet").row_group(0).column(2).compression == "ZSTD"
    assert pq.read_table("out.parquet") == pq.read_table("in.parquet").append_column(
        "cluster", pa.array(truth, pa.int32())
    )


def test_an_input_that_changes_in_mid_job_is_refused(save, three_blobs):
    def progress(stage, done, total):
        if stage == "Clustering":
            save(three_blobs(150_000)[0])

    with pytest.raises(InputError, match="changed while it was being read"):
        cluster_files(save(three_blobs(200_000)[0]), k=3, output="out.parquet", progress=progress)
    assert [path.name for path in Path().iterdir()] == ["in.parquet"]
