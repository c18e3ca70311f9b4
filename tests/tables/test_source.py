import gzip
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from birchstream.errors import BirchstreamError, CancelledError, InputError
from birchstream.tables import page_sample, parquet, slabs
from birchstream.tables.options import ReadSettings
from birchstream.tables.source import expand_inputs, open_source
from tests.tables.reading import load

ROWS = np.random.default_rng(0).normal(size=(500, 3))
TABLE = pa.table({f"x{i}": column for i, column in enumerate(ROWS.T)})


def opened(*inputs, **options):
    return open_source([str(name) for name in inputs], ReadSettings(**options))


def write_stream(path):
    with pa.ipc.new_stream(str(path), TABLE.schema) as writer:
        writer.write_table(TABLE, 77)


def write_npy(array):
    def write(path):
        with path.open("wb") as file:
            np.save(file, array)

    return write


WRITERS = {
    "a.parquet": lambda path: pq.write_table(TABLE, path, row_group_size=77),
    "misnamed.csv": lambda path: pq.write_table(TABLE, path),
    "polars.parquet": lambda path: pl.from_arrow(TABLE).write_parquet(path),
    "a.feather": lambda path: feather.write_feather(TABLE, path, chunksize=77),
    "polars.arrow": lambda path: pl.from_arrow(TABLE).write_ipc(path),
    "a.arrows": write_stream,
    "a.csv": lambda path: TABLE.to_pandas().to_csv(path, index=False),
    "a.dat": lambda path: np.savetxt(path, ROWS),
    "a.ndjson": lambda path: path.write_text("\n".join(map(json.dumps, TABLE.to_pylist()))),
    "lists.jsonl.gz": lambda path: path.write_bytes(
        gzip.compress("\n".join(map(str, ROWS.tolist())).encode())
    ),
    "a.json": lambda path: path.write_text(json.dumps(TABLE.to_pylist(), indent=1)),
    "points.json": lambda path: path.write_text(json.dumps({"points": ROWS.tolist()})),
    "a.npy": write_npy(ROWS),
    "fortran.npy": write_npy(np.asfortranarray(ROWS)),
    "big-endian.npy": write_npy(ROWS.astype(">f8")),
    "records.npy": write_npy(np.rec.fromarrays(ROWS.T, names=TABLE.column_names)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_and_sample(tmp_path, small_blocks, monkeypatch, name):
    monkeypatch.setattr("birchstream.tables.npy._CHUNK_BYTES", 1000)
    WRITERS[name](tmp_path / name)
    WRITERS["a.parquet"](tmp_path / "reference")
    np.testing.assert_array_equal(load(tmp_path / name).rows, ROWS)
    np.testing.assert_array_equal(load(tmp_path / name, columns="x2,x0").rows, ROWS[:, [2, 0]])
    with opened(tmp_path / name) as source, opened(tmp_path / "reference") as reference:
        assert source.sample(50).equals(reference.sample(50))


@pytest.mark.parametrize("name", ["a.parquet", "a.arrows", "a.csv", "a.ndjson", "a.npy"])
def test_standard_input_takes_any_format_and_leaves_nothing_behind(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / name).read_bytes())))
    np.testing.assert_array_equal(load("-", temp_dir=tmp_path).rows, ROWS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrows", "a.npy", "a.ndjson"])
def test_a_truncated_or_empty_file_is_named(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match=rf"{name}.*(truncated|Expected to|not valid JSON)"):
        load(path)
    path.write_bytes(b"")
    with pytest.raises(InputError, match=f"{name} is empty"):
        load(path)


def test_a_failure_or_cancellation_removes_the_temporary_copy(save, tmp_path, small_blocks):
    spill = tmp_path / "spill"
    spill.mkdir()
    good, bad = save("a.csv", "x,y\n" + "1,2\n" * 5000), save("b.csv", "x,y\n1,2\n3,4\n5\n")
    with pytest.raises(InputError):
        opened(good, bad, temp_dir=str(spill))

    def cancel(done, total):
        if done > total / 2:
            assert list(spill.iterdir())
            raise CancelledError

    with pytest.raises(CancelledError):
        open_source([str(good)], ReadSettings(temp_dir=str(spill)), progress=cancel)
    assert not list(spill.iterdir())
    with pytest.raises(BirchstreamError, match="--temp-dir"):
        opened(good, temp_dir=str(tmp_path / "absent"))


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, None]], object))
    with pytest.raises(InputError, match="pickled"):
        load(tmp_path / "a.npy")


def test_folders_and_globs_pass_over_what_is_not_data(save, tmp_path):
    data = [str(save(f"d [1]/part-{i}.parquet", TABLE)) for i in (1, 2, 10)]
    for other in ["_SUCCESS", ".part-1.parquet.crc", "_temporary/0/a.parquet", "README.txt", "manifest.json"]:
        save(f"d [1]/{other}", "x")
    assert expand_inputs([str(tmp_path / "d [1]"), data[0]]) == data
    assert expand_inputs([f"{tmp_path}/**/*.parquet"]) == expand_inputs([f"{tmp_path}/d*"]) == data
    for absent, message in [("no.parquet", "No such file"), ("*.csv", "Found no data file")]:
        with pytest.raises(InputError, match=message):
            expand_inputs([str(tmp_path / absent)])


def test_tiny_and_empty_files_keep_input_order_in_batches_and_parts(save, tmp_path):
    values = np.random.default_rng(0).random(10_000)
    for i, piece in enumerate(np.split(values, [0, 1, 3])):
        save(f"{i}.parquet", {"x": piece}, row_group_size=1000)
    np.testing.assert_array_equal(load(tmp_path).rows[:, 0], values)
    with opened(tmp_path) as source:
        parts = pickle.loads(pickle.dumps(source.parts(20_000)))
    assert len(parts) > 2
    assert sum(part.rows for part in parts) == len(values)
    for part in parts:
        found = np.concatenate([batch["x"] for batch in part.batches()])
        np.testing.assert_array_equal(found, values[part.first_row : part.first_row + part.rows])


def test_hive_keys_are_carried_but_not_measured(tmp_path):
    root = tmp_path / "run=1" / "data"
    table = pa.table({"x": [1.5, 2.5, 3.5], "year": [2020, 2021, 2021], "town": ["a/b", "007", None]})
    pq.write_to_dataset(table, root, partition_cols=["year", "town"])
    for loaded in (load(root), load(f"{root}/*/*/*.parquet")):
        assert loaded.table.sort_by("x").equals(table)
        assert loaded.selection.names == ("x",)
    assert load(root, columns="year").rows.tolist() == [[2020], [2021], [2021]]


def test_files_may_differ_in_order_width_and_type(save, tmp_path):
    save(
        "1.parquet", {"x": pa.array([1, 2], pa.int8()), "y": pa.array([0.5, 1], pa.float32()), "z": [1.0, 3]}
    )
    save("2.parquet", {"y": [2**60, 4], "x": [2**40, 6], "note": ["a", "b"]})
    save("3.csv", "x,y\n7.5,8\n")
    loaded = load(tmp_path)
    assert loaded.rows.tolist() == [[1, 0.5], [2, 1], [2**40, 2**60], [6, 4], [7.5, 8]]
    assert loaded.table["note"].to_pylist() == [None, None, "a", "b", None]
    assert "'z' is left out: not in" in loaded.selection.warnings[0]
    save("4.parquet", {"x": [[1.0]], "y": [1]})
    with pytest.raises(InputError, match=r"Column 'x' holds .* in .*4\.parquet"):
        load(tmp_path)


def test_a_pandas_index_is_carried_but_not_measured(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5, 0.5]}, index=pd.Index([7, 7, 1], name="n")).to_parquet(
        tmp_path / "a.parquet"
    )
    assert load(tmp_path / "a.parquet").selection.left_out == {"n": "a pandas index"}


def test_ndjson_types_are_judged_on_all_lines(save, small_blocks):
    lines = ['{"x": 1, "at": "2024-01-31T10:00:00+02:00"}', '{"x": 2}'] * 200
    loaded = load(save("a.ndjson", "\n".join([*lines, '{"x": 1.5}', '{"x": "NA"}', '{"late": true}'])))
    assert (loaded.rows[-1, 0], loaded.skipped) == (1.5, 2)
    assert loaded.table["at"][0].as_py() == "2024-01-31T10:00:00+02:00"
    with pytest.raises(InputError, match="line 401, column 'x': 'lost' is not a number"):
        load(save("a.ndjson", "\n".join([*lines, '{"x": "lost"}'])))
    with pytest.raises(InputError, match=r"line 401.*nests too deeply"):
        load(save("a.ndjson", "\n".join([*lines, '{"x": ' + "[" * 100_000])))


@pytest.mark.parametrize(
    "options", [{}, {"data_page_version": "2.0", "compression": "zstd"}, {"use_dictionary": False}]
)
def test_a_sample_of_a_sorted_giant_row_group_is_true_and_decodes_few_pages(save, monkeypatch, options):
    count = 400_000
    row = np.arange(count)
    columns = {
        "row": row,
        "holes": pa.array(row / 2, mask=row % 3 == 0),
        "word": pa.array(["a", "b", "c"]).take(row % 3),
        "vector": pa.FixedSizeListArray.from_arrays(np.repeat(row, 8).astype(np.float32), 8),
        "ragged": pa.ListArray.from_arrays(np.r_[0, np.cumsum(row % 2 * 2)].astype(np.int32), row),
    }
    path = save("a.parquet", columns, data_page_size=20_000, dictionary_pagesize_limit=20_000, **options)
    by_pages = []
    monkeypatch.setattr(
        parquet,
        "sample_columns",
        lambda *given: by_pages.append(page_sample.sample_columns(*given)) or dict(by_pages[0]),
    )
    with opened(path) as source:
        sample = source.sample(1200)
    assert sample.equals(pq.read_table(path).take(sample["row"]))
    assert np.histogram(sample["row"], 6, (0, count))[0].tolist() == [200] * 6
    assert set(by_pages[0]) == {"row", "holes", "word", "vector"}


def test_a_wide_file_is_read_in_slabs_and_in_batches_sized_by_bytes(save, monkeypatch):
    monkeypatch.setattr(slabs, "_MOST_BYTES_AT_ONCE", 4 << 20)
    monkeypatch.setattr(slabs, "_SLAB_BYTES", 2 << 20)
    rows = np.random.default_rng(0).random((4000, 768))
    path = save("a.parquet", {f"c{i}": column for i, column in enumerate(rows.T)})
    np.testing.assert_array_equal(load(path).rows, rows)
    with opened(path) as source:
        before = pa.total_allocated_bytes()
        held = [pa.total_allocated_bytes() - before for _ in source.batches()]
    assert max(held) < rows.nbytes * 0.75


def test_a_file_that_changes_between_passes_is_refused(save):
    with opened(save("a.parquet", TABLE)) as source:
        save("a.parquet", TABLE.slice(1))
        with pytest.raises(InputError, match="changed while"):
            list(source.batches())


def test_reading_does_not_import_pandas(save):
    paths = [save("a.csv", 'x,y,z\n"1,234.5",NA,é\n2,3,b\n4,5,c\n'), save("k=1/a.parquet", TABLE)]
    paths.append(save("a.ndjson", '{"x": 1, "v": [1, 2]}\n{"x": null, "v": null}'))
    code = "import sys; from tests.tables.reading import load; [load(p) for p in sys.argv[1:]]; print(*sys.modules)"
    root = __file__.removesuffix("tests/tables/test_source.py")
    modules = subprocess.check_output([sys.executable, "-c", code, *paths], text=True, cwd=root).split()
    assert "pyarrow" in modules
    assert "pandas" not in modules


def test_any_damaged_bit_in_a_footer_is_read_or_refused_but_never_aborts(save):
    whole = np.frombuffer(
        save("a.parquet", {"x": [1.5, None, 3], "v": [[1], [2], [3]]}, store_schema=False).read_bytes(),
        np.uint8,
    )
    refused = 0
    for position in range(len(whole) - 8 - whole[-8:-4].view("<u4")[0], len(whole)):
        damaged = whole.copy()
        damaged[position] ^= 2
        try:
            load(save("b.parquet", damaged.tobytes()))
        except InputError:
            refused += 1
    assert refused


def test_views_categories_and_run_ends_are_carried(tmp_path):
    words = ["a long word, not held inline", None, "b"]
    frame = pl.DataFrame({"x": [1.5, 2, 3], "t": words, "l": [words] * 3, "s": [{"w": w} for w in words]})
    frame = frame.with_columns(c=pl.col("t").cast(pl.Categorical), b=pl.col("t").cast(pl.Binary))
    pl.concat([frame, frame], rechunk=False).write_ipc(tmp_path / "a.arrow")
    assert load(tmp_path / "a.arrow").table.to_pylist() == frame.to_dicts() * 2
    feather.write_feather(
        pa.table({"x": pa.RunEndEncodedArray.from_arrays([2, 3], [1.5, 4])}), tmp_path / "b"
    )
    assert load(tmp_path / "b").rows.tolist() == [[1.5], [1.5], [4]]


def test_a_link_to_a_folder_does_not_count_its_rows_twice(save, tmp_path):
    save("trips/2024/a.csv", "x\n1.5\n2\n")
    (tmp_path / "trips/latest").symlink_to("2024")
    assert load(tmp_path / "trips").rows.tolist() == [[1.5], [2]]


def test_a_delta_lake_folder_is_refused_since_it_keeps_deleted_rows(save, tmp_path):
    save("trips/part-0.parquet", {"x": [1.5, 2]})
    save("trips/_delta_log/0.json", "{}")
    for folder in (tmp_path / "trips", (tmp_path / "trips").as_uri()):
        with pytest.raises(InputError, match="Delta Lake"):
            load(folder)
    assert len(load(tmp_path / "trips/*.parquet").rows) == 2
