import csv
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchstream import cluster_files
from birchstream.errors import InputError
from birchstream.tables.columns import Selection
from tests.tables.reading import load

RANDOM = np.random.default_rng(0)
COUNT = 200
X = RANDOM.normal(size=COUNT)


def test_ids_text_times_and_constants_stay_out_and_say_why(save):
    unique = RANDOM.permutation(10 * COUNT)[:COUNT]
    columns = {
        "n": np.arange(5, COUNT + 5),
        "customer_id": unique,
        "orderId": unique,
        "note": ["a"] * COUNT,
        "at": pa.array(unique, pa.timestamp("s")),
        "flag": X > 0,
        "year": [2013] * COUNT,
        "rare": pa.array(X, mask=np.arange(COUNT) > 20),
        "cluster": unique % 3,
        "x": X,
        "easting": np.sort(unique),
        "grid": unique,
        "flight": unique % 7,
    }
    selection = load(save("a.parquet", columns)).selection
    assert selection.names == ("x", "easting", "grid", "flight")
    assert selection.left_out == {
        "n": "counts up by one",
        "customer_id": "an id",
        "orderId": "an id",
        "note": "text",
        "at": "dates or times",
        "flag": "true or false",
        "year": "constant",
        "rare": "mostly empty",
        "cluster": "the label column",
    }


def test_a_name_that_only_ends_in_id_takes_many_distinct_values(save):
    unique = np.random.default_rng(0).choice(10**7, 1000, replace=False)
    ids = dict.fromkeys(["geonameid", "OBJECTID", "jobid", "mediaid", "itemid"], unique)
    words = dict.fromkeys(["paid", "amountpaid", "bid", "maxBid", "GRID", "state_aid", "priceMid"], unique)
    columns = ids | words | {"storeid": unique % 900, "ellipsoid": unique / 7}
    assert load(save("many.parquet", columns)).selection.left_out == dict.fromkeys(ids, "an id")
    few = {name: values[:-1] for name, values in columns.items()}
    assert load(save("few.parquet", few)).selection.left_out == {}


def test_a_column_is_not_judged_on_the_sample_alone(save):
    count = 300_000
    once, almost = np.zeros(count), np.arange(count)
    once[123_457], almost[123_457] = 1, 0
    columns = {"once": once, "almost": almost, "x": RANDOM.random(count)}
    assert load(save("a.parquet", columns)).selection.names == tuple(columns)


def test_each_file_may_number_its_rows_anew(save, tmp_path):
    for name in "ab":
        save(f"{name}.parquet", {"n": np.arange(COUNT), "x": X})
    assert load(tmp_path).selection.names == ("x",)


@pytest.mark.parametrize("columns", [{"x": [1.5], "y": [2]}, {"x": [1.0] * 50}, {"x": np.arange(50)}])
def test_dull_columns_are_taken_when_there_are_no_others(save, columns):
    assert load(save("a.parquet", columns)).selection.names == tuple(columns)


def test_null_nan_and_infinity_skip_the_row(save):
    loaded = load(
        save("a.parquet", {"x": [None, np.nan, np.inf, *X], "y": [1, 2, 3, *range(0, 2 * COUNT, 2)]})
    )
    assert loaded.skipped == 3
    np.testing.assert_array_equal(loaded.rows[:, 0], X)


def test_huge_values_are_refused_by_row_and_column(save):
    with pytest.raises(InputError, match=r"Row 0, column 'y'.*too large"):
        load(save("a.parquet", {"x": X[:50], "y": np.linspace(1e308, 1.7e308, 50)}))


def test_named_columns_keep_their_order_and_the_weight_stays_out(save):
    path = save("a.parquet", {"x": X, "Y": 2 * X, "w": X**2, "flag": X > 0})
    assert load(path, weight="w").selection.names == ("x", "Y")
    np.testing.assert_array_equal(load(path, columns="flag,y").rows, np.c_[X > 0, 2 * X])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "sise"}, "no column 'sise'. Did you mean 'size'"),
        ({"exclude": "nope"}, "no column 'nope'"),
        ({"weight": "nope"}, "no column 'nope'"),
        ({"columns": "at"}, "'at' holds date"),
        ({"columns": "note"}, "column 'note': 'a' is not a number"),
        ({"exclude": "size"}, "no numeric column.*'size': excluded.*'note': text"),
    ],
)
def test_a_wrong_choice_names_the_column(save, options, message):
    path = save("a.parquet", {"size": [1.5, 2], "note": ["a", "b"], "at": pa.array([1, 2], pa.date32())})
    with pytest.raises(InputError, match=message):
        load(path, **options)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.int8()), pa.list_(pa.float64(), 2)]
)
def test_lists_are_embeddings_and_a_null_keeps_its_place(save, kind):
    lists = pa.array([[1, 2], None, [3, None], [5, 6], [7, 8]], kind)
    loaded = load(save("a.parquet", {"x": [0.5, 1, 2, 3, 4], "emb": lists}))
    assert (loaded.selection.names, loaded.selection.has_vectors) == (("x", "emb[0]", "emb[1]"), True)
    assert loaded.rows.tolist() == [[0.5, 1, 2], [3, 5, 6], [4, 7, 8]]
    again = Selection.named(loaded.table.schema, loaded.selection.names)
    assert again.to_batch(loaded.table.slice(3)).rows.tolist() == [[3, 5, 6], [4, 7, 8]]


def test_single_numbers_beside_an_embedding_are_taken_only_by_name(save):
    path = save("a.parquet", {"length": 100 * X, "emb": RANDOM.normal(size=(COUNT, 16)).tolist()})
    assert load(path).selection.left_out == {"length": "beside an embedding"}
    assert load(path, columns="length,emb").rows.shape == (COUNT, 17)


def test_a_list_of_another_length_is_named(save):
    with pytest.raises(InputError, match="Row 2, column 'emb': the list has 3 numbers, not 2"):
        load(save("a.parquet", {"emb": [[1.0, 2], [3, 4], [5, 6, 7]]}), columns="emb")


KINDS = [
    "int8",
    "uint8",
    "int16",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "decimal",
    "codes",
]


@given(st.lists(st.sampled_from(KINDS), min_size=1, max_size=11), st.integers(0, 300), st.integers(0, 17))
def test_columns_of_any_numeric_type_become_the_same_rows_as_in_numpy(kinds, count, offset):
    random = np.random.default_rng(count)
    values = random.integers(100, size=(count + offset, len(kinds)))
    nulls = random.random(values.shape) < 0.05

    def column(kind, numbers, null):
        if kind == "decimal":
            return pa.array([Decimal(int(n)) for n in numbers], pa.decimal128(9, 2), mask=null)
        if kind == "codes":
            return pa.array(numbers, mask=null).dictionary_encode()
        return pa.array(numbers.astype(kind), mask=null)

    names = [f"c{i}" for i in range(len(kinds))]
    batch = pa.record_batch(list(map(column, kinds, values.T, nulls.T)), names).slice(offset)
    found = Selection.named(batch.schema, names).to_batch(batch).rows
    np.testing.assert_array_equal(found, values[offset:][~nulls[offset:].any(axis=1)])


REFUSED = {
    "column_chunk_key_value_metadata.parquet": "has no rows",
    "datapage_v2_empty_datapage.snappy.parquet": "'value': empty",
    "list_columns.parquet": "'int64_list': lists of differing lengths",
}


def test_parquet_from_any_writer_is_clustered_or_refused_with_the_true_reason(shared_data):
    folder = shared_data / "parquet"
    index = {
        row["file"]: row
        for row in csv.DictReader((folder / "INDEX.tsv").read_text().splitlines(), delimiter="\t")
    }
    assert set(index) == {path.name for path in folder.glob("*.parquet")}
    for name, facts in index.items():
        if name in REFUSED:
            with pytest.raises(InputError, match=REFUSED[name]):
                cluster_files([str(folder / name)], k=2)
            continue
        result = cluster_files([str(folder / name)], k=2)
        values = pq.read_table(folder / name, columns=list(result.columns)).to_pandas().to_numpy(float)
        assert result.rows == np.isfinite(values).all(axis=1).sum(), name
        assert result.rows + result.skipped_rows == int(facts["rows"]), name
