import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchstream.errors import InputError, LimitError
from birchstream.tables.bodies import ARROW, CSV, JSON, NDJSON, PARQUET, MediaTypeError, decode_body


def decode(body, kind=JSON, columns=None, **options):
    body = body.encode() if isinstance(body, str) else body
    return decode_body(body, kind, columns, **{"max_bytes": 1 << 20, "max_columns": 50} | options)


def as_arrow(columns, new=pa.ipc.new_stream, compression=None):
    table, sink = pa.table(columns), io.BytesIO()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue()


def as_parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


ENCODERS = {
    "objects": (JSON, lambda columns: json.dumps({"points": pa.table(columns).to_pylist()})),
    "bare objects": (JSON + "; charset=utf-8", lambda columns: json.dumps(pa.table(columns).to_pylist())),
    "ndjson": (NDJSON, lambda columns: "\r\n".join(map(json.dumps, pa.table(columns).to_pylist()))),
    "csv": (CSV, lambda columns: pa.table(columns).to_pandas().to_csv(index=False)),
    "arrow": (ARROW, as_arrow),
    "compressed arrow file": (ARROW, lambda columns: as_arrow(columns, pa.ipc.new_file, "zstd")),
    "parquet": (PARQUET, as_parquet),
}


@pytest.fixture(params=ENCODERS)
def post(request):
    kind, encode = ENCODERS[request.param]
    return lambda table, columns=None, **options: decode(encode(table), kind, columns, **options)


def test_columns_match_by_name_and_nulls_are_skipped(post):
    body = post({"y": [2.5, None, 4], "note": ["a", "b", "c"], "x": [1, 2, 3], "z": [0, 0, 0]}, ["x", "y"])
    assert (body.columns, body.batch.rows.tolist(), body.batch.skipped) == (("x", "y"), [[1, 2.5], [3, 4]], 1)


def test_a_first_post_of_one_row_keeps_every_numeric_column(post):
    body = post({"id": [1], "note": ["a"], "x": [0.5], "w": [3]}, weight="w")
    assert (body.columns, body.batch.rows.tolist(), body.batch.weights.tolist()) == (
        ("id", "x"),
        [[1, 0.5]],
        [3],
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": [1], "heigth": [2]}, "no column 'height'. Did you mean 'heigth'"),
        ({"x": [1, 2], "height": pa.nulls(2, pa.float64())}, "no usable row: column 'height'"),
        ({"x": [1, 2], "height": ["1", "tall"]}, "olumn 'height'"),
        ({"x": [1, 2], "height": [1, 1e308]}, "Row 1, column 'height'.*too large"),
    ],
)
def test_a_body_that_does_not_fit_the_columns_names_the_column(post, table, message):
    with pytest.raises(InputError, match=message):
        post(table, ["x", "height"])


def test_too_many_columns_are_refused(post):
    with pytest.raises(LimitError, match="51 columns"):
        post({f"c{i}": [1.5] for i in range(51)})


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([None, 7, -0.0, 5e-324]))
def test_unnamed_rows_are_exact_in_every_form(count, width, last):
    rows = np.random.default_rng(count).normal(size=(count + 1, width)).tolist()
    rows[-1][-1] = last
    wanted = rows[:-1] if last is None else rows
    for kind, body in [
        (JSON, json.dumps(rows)),
        (NDJSON, json.dumps(rows)),
        (JSON, json.dumps({"points": rows})),
        (NDJSON, "\n".join(map(json.dumps, rows))),
        (ARROW, as_arrow({"points": pa.array(rows, pa.list_(pa.float64(), width))})),
        (CSV, "\n".join(",".join("NA" if v is None else str(v) for v in row) for row in rows)),
    ]:
        found = decode(body, kind)
        assert (found.columns, found.batch.rows.tolist()) == (None, wanted)


@pytest.mark.parametrize(("kind", "encode"), [ENCODERS[name] for name in ("objects", "arrow", "parquet")])
def test_lists_are_embeddings(kind, encode):
    body = encode({"v": [[1.0, 2], None, [3, 4]], "x": [5, 6, 7]})
    first = decode(body, kind)
    assert first.columns == ("v[0]", "v[1]", "x")
    assert decode(body, kind, first.columns).batch.rows.tolist() == [[1, 2, 5], [3, 4, 7]]


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        (JSON, "[[1, 2], [3]]", "Row 1 has 1 values, but there are 2 columns"),
        (JSON, '[[1, 2], [3, "4"]]', "Row 1, column 'y': \"4\" is not a number"),
        (JSON, "[[true, 2]]", "Row 0, column 'x': true is not a number"),
        (JSON, "[[1, [2]]]", r"Row 0, column 'y': \[2\] is not a number"),
        (JSON, "[[1, 2], [NaN, 2]]", "Row 1, column 'x': NaN is not JSON"),
        (JSON, '[{"x": 1, "y": -Infinity}]', "Row 0, column 'y': -Infinity is not JSON"),
        (JSON, "[[1, 1e999]]", "Row 0, column 'y'.*too large"),
        (JSON, '[{"x": 1, "y": 1' + "0" * 400 + "}]", "Row 0, column 'y'.*too large"),
        (JSON, "[[1, 2], [3, 4], [5 6]]", "not valid JSON at row 2"),
        (JSON, '[{"x": 1, "y": 2}, {"x": 1, "y": "a"}]', "Row 1, column 'y'"),
        (JSON, '[{"x": 1, "y": 2}, {"x": 1, "yy": 2}]', "Row 1 has no column 'y', but has 'yy'"),
        (JSON, '[{"x": 1, "y": 2}, [1, 2]]', "Row 1 differs in form"),
        (JSON, "[1, 2]", "Row 0 is 1"),
        (JSON, '{"points": [[1, 2]], "weights": [3]}', "weights"),
        (JSON, '{"x": 1, "y": 2}', "list of rows"),
        (JSON, '{"points": []}', "no rows"),
        (JSON, '[{"x": ' + "[" * 100_000, "nests too deeply"),
        (JSON, b'[{"x": "\xff"}]', "UTF-8"),
        (NDJSON, "[1, 2]\n[3, 4\n", "not valid JSON at row 1"),
        (CSV, "x,y\n1,2\n3,oops\n5,6\n", "Row 1, column 'y': 'oops' is not a number"),
        (CSV, "x,y\n1,2\n3,4\n5\n", "line 4: found 1 cell.*Content-Type"),
        (CSV, "1,2,7\n", "3 values, but there are 2 columns"),
        (CSV, "x,y\n", "no rows"),
        (CSV + "; charset=nope", "x,y\n1,2", "Unknown encoding"),
        (ARROW, "x,y\n1,2", "as Arrow"),
        (PARQUET, "x,y\n1,2", "as Parquet"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_malformed_body_is_refused_with_its_place(kind, body, message):
    with pytest.raises(InputError, match=message):
        decode(body, kind, ["x", "y"])


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (JSON, '[{"x": 1, "y": "2.5"}]'),
        (JSON, '[{"x": 1, "y": "oops"}, {"x": 2, "y": 3}]'),
        (JSON, '[{"x": 1, "y": null}]'),
        (CSV, "x,y\n1,2\n2,oops\n3,4\n"),
        (ARROW, as_arrow({"x": [1], "y": ["2.5"]})),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_first_post_never_loses_a_column_that_may_be_numeric(kind, body):
    with pytest.raises(InputError, match="olumn 'y'"):
        decode(body, kind)


@pytest.mark.parametrize(
    ("body", "columns"),
    [
        ("Report,\n,\n1.5,2\n3,4\n", None),
        ("1.5,2,\n3,4,\n", None),
        ("p,q,\n1.5,2,\n3,4,\n", ("p", "q")),
        (",p,q\n0,1.5,2\n1,3,4\n", ("p", "q")),
        (",q\n1.5,2\n3,4\n", ("Unnamed: 0", "q")),
        ("n,p,\na,1.5,2\nb,3,4\n", ("p", "Unnamed: 2")),
    ],
)
def test_columns_without_names_are_kept_unless_empty_or_an_index(body, columns):
    first = decode(body, CSV)
    assert (first.columns, first.batch.rows.tolist()) == (columns, [[1.5, 2], [3, 4]])
    assert decode(body, CSV, columns or ["x0", "x1"]).batch.rows.tolist() == [[1.5, 2], [3, 4]]


def test_an_empty_last_cell_is_a_missing_value_if_the_stream_has_a_column_there():
    with pytest.raises(InputError, match="'x2' has no value"):
        decode("1.5,2,\n3,4,\n", CSV, ["x0", "x1", "x2"])


def test_csv_takes_its_options_from_the_media_type():
    body = decode(
        "0;1;2\n1.234;5;6\n".encode("utf-16"), 'TEXT/CSV; charset=UTF-16; header=present; decimal=","'
    )
    assert (body.columns, body.batch.rows.tolist()) == (("0", "1", "2"), [[1234, 5, 6]])
    assert len(decode('n,p\n"b,2\n"c,3\n', CSV + "; quotes=false").batch) == 2
    with pytest.raises(MediaTypeError, match="text/csv"):
        decode("<a/>", "text/xml")


ZEROS = np.zeros(2_000_000)
LONG_TEXT = pa.array(["a" * 5_000_000])


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (ARROW, lambda: as_arrow({"x": ZEROS}, compression="zstd")),
        (ARROW, lambda: as_arrow({"x": pa.Array.from_buffers(pa.null(), 10**9, [None])})),
        (ARROW, lambda: as_arrow({"x": [1], "t": LONG_TEXT.dictionary_encode()}, compression="zstd")),
        (ARROW, lambda: as_arrow({"x": pa.RunEndEncodedArray.from_arrays([10**9], [1.5])})),
        (PARQUET, lambda: as_parquet({"x": ZEROS})),
        (PARQUET, lambda: as_parquet({"x": pa.array([ZEROS])})),
        (PARQUET, lambda: as_parquet({"x": ZEROS[:200_000]}, use_dictionary=False)),
    ],
)
def test_declared_sizes_are_refused_before_anything_is_decoded(kind, make):
    body = make()
    pool = pa.proxy_memory_pool(default := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    try:
        with pytest.raises(LimitError, match=r"Decoded|values"):
            decode(body, kind)
    finally:
        pa.set_memory_pool(default)
    assert pool.max_memory() < 1 << 20


@pytest.mark.parametrize("name", ENCODERS)
def test_a_damaged_body_is_read_or_refused_but_never_crashes(name):
    kind, encode = ENCODERS[name]
    columns = {"x": [1.5, None, 3], "t": ["a", "bb", None]} | (
        {} if kind == CSV else {"v": [[1, 2], [3, 4], [5, 6]]}
    )
    whole = encode(columns)
    whole = np.frombuffer(whole.encode() if isinstance(whole, str) else whole, np.uint8)
    random, refused = np.random.default_rng(0), 0
    for _ in range(60 if kind == CSV else 300):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        try:
            assert np.isfinite(decode(damaged.tobytes(), kind).batch.rows).all()
        except InputError:
            refused += 1
    assert refused
