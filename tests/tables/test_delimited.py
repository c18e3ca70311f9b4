import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from birchstream.errors import InputError
from birchstream.settings import FeatureSettings
from birchstream.tables.columns import only_carried
from birchstream.threads import limit_threads
from tests.tables.reading import load

ROWS = (np.random.default_rng(0).normal(size=(200, 2)) * [3, 900] + [0, 2000]).round(2)
NAMES = ["Zoë", "Müller, K", 'The "5" inch', "José €"] * 50


def written(delimiter=",", number=str, header=("name", "x", "y"), **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | options)
    writer.writerows([header] if header else [])
    writer.writerows([name, *map(number, row)] for name, row in zip(NAMES, ROWS.tolist(), strict=True))
    return text.getvalue()


def with_line(text, number, line):
    lines = text.split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", data)
        archive.writestr("__MACOSX/._a.csv", "x")
    return buffer.getvalue()


CLEAN = written()
GERMAN = str.maketrans(",.", ".,")
SAME = {
    "clean": CLEAN,
    "tabs": written("\t"),
    "pipes": written("|"),
    "semicolons": written(";"),
    "decimal commas": written(";", lambda v: str(v).replace(".", ",")),
    "quoted decimal commas": written(",", lambda v: str(v).replace(".", ",")),
    "thousands commas": written(",", "{:,}".format),
    "thousands points": written(";", lambda v: f"{v:,}".translate(GERMAN)),
    "thousands spaces": written(";", lambda v: f"{v:,}".replace(",", "\u00a0").replace(".", ",")),
    "currency": written(",", lambda v: f"${v:,}" if v >= 0 else f"(${-v:,})"),
    "typographic minus": written(",", lambda v: str(v).replace("-", "\u2212")),
    "exponents": written(",", "{:.8E}".format),
    "spaces": written(" ", quoting=csv.QUOTE_NONNUMERIC, number=float).replace("\n", "  \n\t "),
    "padded cells": written(number=" {} ".format, header=(" name", " x ", "y  ")),
    "padded quotes": written("|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "CRLF": written(lineterminator="\r\n"),
    "CR": written(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded titles": "Report,,\nRows:,200,\n,,\n" + CLEAN,
    "group names": ",where,where\n" + CLEAN,
    "comments": "# made today\n" + with_line(CLEAN, 90, "# more"),
    "sep line": "sep=;\n" + written(";"),
    "blank rows": with_line(with_line(with_line(CLEAN, 150, ",,"), 90, "  "), 2, "") + ",,\n\n",
    "joined files": with_line(CLEAN, 120, "name,x,y"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": written("\t", lineterminator="\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("variant", SAME)
@pytest.mark.parametrize("blocks", ["one block", "many blocks"])
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, request, variant, blocks):
    if blocks == "many blocks":
        request.getfixturevalue("small_blocks")
    loaded = load(save("a.csv", SAME[variant]))
    assert loaded.selection.names == ("x", "y")
    assert loaded.table["name"].to_pylist() == NAMES
    np.testing.assert_array_equal(loaded.rows, ROWS)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1.5,2\n3,4\n", ("x0", "x1"), [[1.5, 2], [3, 4]]),
        ("1,5;2,5\n3,5;4,5\n", ("x0", "x1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("1,5 2,5\n3,5 4,5\n", ("x0", "x1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("  1.5   2\n -3\t 4 \n", ("x0", "x1"), [[1.5, 2], [-3, 4]]),
        ("a,1.5,2\nb,3,4\n", ("x1", "x2"), [[1.5, 2], [3, 4]]),
        ("NA,1\n1.5,2\n3,4\n", ("x0", "x1"), [[1.5, 2], [3, 4]]),
        ("# p q\n1.5 2\n3 4\n", ("p", "q"), [[1.5, 2], [3, 4]]),
        ('"p" "q"\n"1" 1.5 2\n"2" 3 4\n', ("p", "q"), [[1.5, 2], [3, 4]]),
        (",p,q\n0,1.5,2\n1,3,4\n", ("p", "q"), [[1.5, 2], [3, 4]]),
        ("p,q\n1.5,2,\n3,4,\n", ("p", "q"), [[1.5, 2], [3, 4]]),
        ("p,p\n1.5,2\n3,4\n", ("p", "p_2"), [[1.5, 2], [3, 4]]),
        ("area,2019,2020\na,1,2\nb,3,4\n", ("2019", "2020"), [[1, 2], [3, 4]]),
        ("0,1\n" + "1.5,2.5\n3.5,4.5\n" * 4, ("0", "1"), [[1.5, 2.5], [3.5, 4.5]] * 4),
        ("0,1\n5,2\n3,4\n", ("x0", "x1"), [[0, 1], [5, 2], [3, 4]]),
        ("my size\n1.5\n3\n", ("my size",), [[1.5], [3]]),
        ("7\n", ("x0",), [[7]]),
        ("#ff0000,1.5,2\n#00ff00,3,4\n", ("x1", "x2"), [[1.5, 2], [3, 4]]),
        ('n,p\n"Big" Al,1.5\n"a ""b""\nc",3\n', ("p",), [[1.5], [3]]),
        ("Report,\n,\n1.5,2\n3,4\n", ("x0", "x1"), [[1.5, 2], [3, 4]]),
        ("1 473,580\t-4,360\n4 392,870\t5,362\n", ("x0", "x1"), [[1473.58, -4.36], [4392.87, 5.362]]),
        ("day,p\n31 Jan 2024,1.5\n12 Feb 2023,3\n", ("p",), [[1.5], [3]]),
        ('p,q\n"1,234",1\n950,2\n', ("p", "q"), [[1234, 1], [950, 2]]),
        ("p;q\n1.234;1,5\n950;2\n", ("p", "q"), [[1234, 1.5], [950, 2]]),
    ],
)
def test_the_header_and_the_delimiter_are_found(save, text, names, rows):
    loaded = load(save("a.txt", text))
    assert (loaded.selection.names, loaded.rows.tolist()) == (names, rows)


@pytest.mark.parametrize(
    ("text", "message", "options", "rows"),
    [
        ("p;q\n1.234;1\n950;2\n", r"line 2, column 'p'.*--decimal", {"decimal": ","}, [[1234, 1], [950, 2]]),
        ("p\tq\n1,234\t1\n2,345\t2\n", r"line 2.*--decimal", {"decimal": "."}, [[1234, 1], [2345, 2]]),
        ("p\n1,5\n2,5\n", r"line 1.*--delimiter", {"delimiter": ";"}, [[1.5], [2.5]]),
        (
            "p,q\n1,5,2,5\n3,5,4,5\n",
            r"line 1: 2 names above rows of 4.*--skip-rows",
            {"skip_rows": 1},
            [[1, 2], [3, 4]],
        ),
        ("0,1,2\n5,3,4\n7,1,9\n", r"line 1.*--header", {"header": True}, [[5, 3, 4], [7, 1, 9]]),
        (
            "oops,1.5\n5,3\n7,1\n",
            r"line 1.*--no-header",
            {"header": False, "missing": "oops"},
            [[5, 3], [7, 1]],
        ),
        (
            "p,q\n1,2\n\nlost,3\n4,5\n",
            r"line 4, column 'p': 'lost'.*--missing",
            {"missing": "lost"},
            [[1, 2], [4, 5]],
        ),
        ('n\tp\na\t1\n"b\t2\n"c\t3\n', r"line 3: a quote.*--no-quotes", {"quotes": False}, [[1], [2], [3]]),
        ("p,q\n1,2\nlost,3\n4,5\n", r"--exclude 'p'", {"exclude": "p"}, [[2], [3], [5]]),
        ("n,q\na,2\nb,3\nTotal,5\n", r"line 4.*--skip-footer 1", {"skip_footer": 1}, [[2], [3]]),
        ("n,q\na,2\nb,3\nTotal,5\n", r"--skip-footer 0", {"skip_footer": 0}, [[2], [3], [5]]),
        ("p,q\n1,2\n3,4\n5", r"line 4: found 1 cell, not 2", {"skip_footer": 1}, [[1, 2], [3, 4]]),
        ("p,q\nkg,m\n1,2\n3,4\n", r"line 2.*units.*--missing 'kg,m'", {"missing": "kg,m"}, [[1, 2], [3, 4]]),
    ],
)
def test_what_is_ambiguous_names_its_line_and_the_option_that_settles_it(save, text, message, options, rows):
    path = save("a.csv", text)
    with pytest.raises(InputError, match=message):
        load(path)
    assert load(path, **options).rows.tolist() == rows


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("delimiter", "late"), [(",", "1.5"), (";", "1,5"), (";", "1.5"), (",", "$1.50")])
def test_a_decimal_far_down_makes_the_column_floats(save, small_blocks, threads, delimiter, late):
    cells = [str(i % 7) for i in range(3000)]
    with limit_threads(threads):
        loaded = load(save("a.csv", "".join(f"{c}{delimiter}a\n" for c in ["p", *cells, late, *cells])))
    assert loaded.rows[:, 0].tolist() == [*map(float, cells), 1.5, *map(float, cells)]


def test_a_stray_word_far_down_is_named_and_an_excluded_column_keeps_its_text(save, small_blocks):
    cells = [f"{i % 7}.50" for i in range(3000)] + ["pending", "NA"]
    path = save("a.csv", "p,q,note\n" + "".join(f'{c},{i % 5},"two\nlines"\n' for i, c in enumerate(cells)))
    with pytest.raises(InputError, match=r"a\.csv, line 6,002, column 'p': 'pending' is not a number"):
        load(path)
    assert load(path, exclude="p").table["p"].to_pylist() == cells


def test_a_column_of_many_words_among_numbers_is_left_out_with_a_warning(save):
    tickets = [f"A/{i}" if i % 4 == 0 else str(1000 + 7 * i) for i in range(40)]
    loaded = load(save("a.csv", "ticket,fare\n" + "".join(f"{t},{i}.5\n" for i, t in enumerate(tickets))))
    assert loaded.selection.names == ("fare",)
    assert "'ticket'" in loaded.selection.warnings[0]


def test_missing_values_skip_their_rows(save):
    words = ["", "NA", " n/a ", "NaN", "null", "#DIV/0!", "inf", "?"]
    loaded = load(save("a.csv", "p,q\n" + "".join(f"{w},1\n{i}.5,2\n{i},3\n" for i, w in enumerate(words))))
    assert (loaded.skipped, len(loaded.rows)) == (len(words), 2 * len(words))


def test_carried_columns_keep_their_values(save, small_blocks):
    columns = {
        "zip": [*map(str, range(100, 1100, 2)), "007"],
        "country": ["NA", "", "DE"] * 167,
        "card": ["12345678901234567890123"] * 501,
        "phone": ["+4915112345678"] * 501,
        "hex": ["0x1F"] * 501,
        "time": ["2024-01-31T10:00:00+02:00"] * 501,
        "price": ["$1,200.50", "$3"] * 250 + [""],
        "user_id": [2**62 + 3 * i for i in range(501)],
        "x": [i / 4 for i in range(501)],
    }
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    loaded = load(save("a.csv", text.getvalue()))
    assert loaded.table.to_pydict() == columns
    assert loaded.selection.names == ("price", "x")
    assert load(save("a.csv", text.getvalue()), columns="zip").rows[-1] == 7


def test_columns_that_cannot_be_measured_can_be_kept_as_typed(save):
    path, features = save("a.csv", "version,x\n1.10,1\n1e3,2\n"), FeatureSettings(columns=("x",))
    assert load(path, as_text=only_carried(features), columns="x").table["version"].to_pylist() == [
        "1.10",
        "1e3",
    ]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Größe €", "cp1252"),
        ("é", "cp1252"),
        *((w, "utf-8") for w in ["Ã©", "㎡№℃±§", "忱醇", "👩‍💻✅", "\x1b[1m¤"]),
    ],
)
def test_the_encoding_is_told_from_a_single_word_far_down(save, small_blocks, word, encoding):
    path = save("a.csv", ("name,x\n" + "a,1\nb,2\n" * 500 + f"{word},3\n").encode(encoding))
    assert load(path).table["name"][-1].as_py() == word


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["°C", "Ã©", "忱醇👩"])
def test_a_character_cut_by_the_end_of_a_block_does_not_change_the_encoding(
    save, small_blocks, word, encoding
):
    for shift in range(12):
        path = save("a.csv", (f"{'n' * shift}ame,x\n" + f"{word * 9},1\n{word},2\n" * 80).encode(encoding))
        assert load(path).table[0].to_pylist() == [word * 9, word] * 80


def test_encoding_can_be_named(save, small_blocks):
    path = save("a.csv", ("name,x\n" + "a,1\nb,2\n" * 500 + "、山田,3\n").encode("shift_jis"))
    with pytest.raises(InputError, match=r"line 1,002.*--encoding"):
        load(path)
    assert load(path, encoding="shift_jis").table["name"][-1].as_py() == "、山田"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("p,q\n", "has no rows"),
        ("p,q\na,b\n", "no numeric column"),
        ('p,q\n1,a\n2,"b\n3,c\n', "line 3: a quote is opened and never closed"),
        (gzip.compress(CLEAN.encode())[:-200], "Cannot read"),
        (lzma.compress(CLEAN.encode())[:-200], "Cannot read"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "Excel workbook"),
        (np.random.default_rng(0).bytes(5000), "text"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_an_unusable_file_is_refused_with_its_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        load(save("a.csv", content))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.text('ab",;\t \n#é', max_size=30), st.floats(-1e9, 1e9)), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_writes_is_read_back(save, small_blocks, rows, delimiter):
    rows = [("plain", 0.25)] * 40 + rows * 10
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("note", "x"), *rows])
    table = load(save("a.csv", text.getvalue())).table
    assert list(zip(*table.to_pydict().values(), strict=True)) == rows
