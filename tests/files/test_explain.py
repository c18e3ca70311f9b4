import datetime
import decimal
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from birchstream import cluster_files
from birchstream.batch import validate
from birchstream.files.explain import ValueCounts


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_common_values_and_typical_rows_are_those_of_brute_force(save, three_blobs, kind):
    columns, truth = three_blobs(5000)
    rng = np.random.default_rng(1)
    towns = np.array(["Ayr", "Ely", "Rye", "Wem", "Usk", None])[(truth + rng.geometric(0.5, 5000)) % 6]
    columns["x"][::9] = np.nan
    columns |= {"row": np.arange(5000), "w": rng.integers(1, 4, 5000)}
    save(columns | {"town": pa.array(towns, pa.string()).cast(kind)}, row_group_size=800)
    result = cluster_files("in.parquet", k=3, weight="w", max_entries=5000)
    frame = pd.DataFrame(columns | {"town": towns, "truth": truth}).dropna(subset="x")
    overall = frame.groupby("town").w.sum() / frame.w.sum()
    for cluster in result.clusters:
        members = frame[frame.truth == cluster.id]
        shares = (members.groupby("town").w.sum() / members.w.sum()).nlargest(3)
        assert [(common.value, common.share, common.overall) for common in cluster.common_values] == [
            (town, pytest.approx(share), pytest.approx(overall[town])) for town, share in shares.items()
        ]
        distances = ((members[["x", "y"]] - cluster.center) ** 2).sum(axis=1)
        assert [row["row"] for row in cluster.typical_rows] == distances.nsmallest(3).index.tolist()


def test_counts_stay_small_and_find_a_late_value_of_a_tiny_cluster():
    counts, sizes = ValueCounts("key", 20), []
    for number in range(12):
        labels = (np.arange(10_000) % 19).astype(np.int32)
        values = [f"{number}-{row}" if row % 2 else "usual" for row in range(10_000)]
        if number == 9:
            labels[-3:], values[-3:] = 19, ["error"] * 3
        counts.add(pa.array(values), validate(np.zeros((10_000, 1))), labels)
        sizes.append(len(pickle.dumps(counts)))
    assert sizes[-1] < 1.1 * sizes[0]
    *large, (rare,) = counts.commonest()
    assert (rare.value, rare.share) == ("error", 1)
    assert all(common.value == "usual" and abs(common.share - 0.5) < 0.01 for (common,) in large)


def test_typical_rows_hold_only_what_json_can(save):
    odd = {
        "nan": [float("nan")] * 2,
        "price": [decimal.Decimal("1.25")] * 2,
        "day": [datetime.date(2020, 1, 2)] * 2,
        "time": pa.array([1, 1], pa.timestamp("ns")),
        "zoned": pa.array([0, 0], pa.timestamp("ms", "Mars/Base")),
        "broken": pa.array([b"\xff"] * 2).view(pa.string()),
        "nothing": [None] * 2,
        "blob": [b"\0"] * 2,
        "lists": [["a"]] * 2,
    }
    result = cluster_files(save({"x": [1.0, 9.0]} | odd), k=2, columns=["x"])
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["clusters"][0]["typical_rows"] == [
        {
            "x": 1.0,
            "nan": None,
            "price": 1.25,
            "day": "2020-01-02",
            "time": "1970-01-01 00:00:00.000000001",
            "zoned": "1970-01-01 00:00:00.000+0000",
            "broken": "\N{REPLACEMENT CHARACTER}",
            "nothing": None,
        }
    ]
