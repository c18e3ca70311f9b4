"""`birchstream cluster` on CSV, start-up included, against pyarrow's own streaming read of the same file."""

import argparse
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.common import best_time, print_header, print_row
from benchmarks.processes import BIRCHSTREAM, CENTRES, run, write_blobs


def write_csv(path, rows):
    original = path.with_suffix(".parquet")
    write_blobs(original, rows)
    with pq.ParquetFile(original) as parquet, csv.CSVWriter(path, parquet.schema_arrow) as writer:
        for batch in parquet.iter_batches():
            writer.write(batch)
    original.unlink()


def measure(path, repeats):
    theirs, _ = best_time(lambda: sum(map(len, csv.open_csv(path))), repeats)
    runs = [run(*BIRCHSTREAM, "cluster", path, "-k", len(CENTRES), "--json") for _ in range(repeats)]
    ours = min(one.seconds for one in runs)
    return (
        path.stat().st_size // 10**6,
        theirs,
        ours,
        f"{theirs / ours:.0%}",
        max(one.peak_mb for one in runs),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 8_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_header(
        "Rows", "File, MB", "pyarrow's read, s", "Clustering, s", "Share of its speed", "Peak memory, MB"
    )
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "blobs.csv")
            write_csv(path, rows)
            print_row(f"{rows:,}", *measure(path, options.repeats))


if __name__ == "__main__":
    main()
