import numpy as np
import pyarrow as pa
import pytest

from birchstream.tables.selection import Selection


@pytest.mark.parametrize("width", [3, 17, 150])
@pytest.mark.parametrize("kinds", [["f4"], ["i4", "f4"], ["i8", "u4", "i1"], ["u8", "i8"], ["f8", "?", "f2"]])
def test_columns_of_any_number_and_types_become_the_same_rows(width, kinds):
    rng = np.random.default_rng(width)
    columns, expected = {}, []
    for place in range(width):
        kind = np.dtype(kinds[place % len(kinds)])
        whole = kind.kind in "iu"
        values = (
            rng.integers(np.iinfo(kind).max, size=90, dtype=kind) if whole else rng.random(90).astype(kind)
        )
        missing = np.arange(90) == place if place < 5 else np.zeros(90, bool)
        columns[f"c{place}"] = pa.array(values, mask=missing)
        expected.append(np.where(missing, np.nan, values.astype(float)))
    records = pa.record_batch(columns).slice(1)
    batch = Selection.named(records.schema, list(columns)[::-1]).to_batch(records)
    assert batch.skipped == min(width, 5) - 1
    assert np.array_equal(batch.rows, np.column_stack(expected[::-1])[min(width, 5) :])
