"""Exact DBSCAN from Parquet to Parquet under a memory cap, at full size and at a tenth of it.

The input is the standard one of 2 columns. eps shrinks as the rows grow, so that a row has as many neighbours
as in the in-memory benchmark.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import blobs, print_header, print_row
from benchmarks.processes import run

CENTRES = 5.0 * np.indices((10, 10)).reshape(2, -1).T
_GROUP_ROWS = 1_000_000


def write(path, rows):
    with pq.ParquetWriter(
        path, pa.schema({"x": pa.float64(), "y": pa.float64()}), use_dictionary=False
    ) as writer:
        for start in range(0, rows, _GROUP_ROWS):
            x, y = blobs(CENTRES, min(_GROUP_ROWS, rows - start), start).rows.T
            writer.write_table(pa.table({"x": x, "y": y}))


def measure(rows, memory):
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        write(source, rows)
        eps = float(f"{0.05 * (2e6 / rows) ** 0.5:.3g}")
        options = ("--method", "dbscan", "--eps", eps, "--min-samples", 10, "--memory", memory)
        done = run(
            Path(sys.executable).with_name("birchstream"), "cluster", source, *options, "--output", output
        )
        return eps, pc.max(pq.read_table(output, columns=["cluster"])["cluster"]).as_py() + 1, done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--memory", default="1GB")
    args = parser.parse_args()
    measure(10_000, args.memory)  # Compiles.
    print_header("Rows", "eps", "Clusters", "Seconds", "ns a row", "Over the first", "Peak MB")
    costs = []
    for rows in (args.rows // 10, args.rows):
        eps, clusters, done = measure(rows, args.memory)
        costs.append(done.seconds / rows * 1e9)
        figures = (done.seconds, round(costs[-1]), costs[-1] / costs[0], round(done.peak_mb))
        print_row(f"{rows:,}", eps, f"{clusters:,}", *figures)


if __name__ == "__main__":
    main()
