"""BIRCH on 16 files: one tree, and a tree for each file on one and two single-threaded dask workers."""

import argparse
import logging
import tempfile
from pathlib import Path

import distributed
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import best_time, blobs, print_header, print_row
from benchmarks.processes import CENTRES
from birchstream import cluster_files

FILES = 16


def start_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        silence_logs=logging.ERROR,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000, help="from 8,000,000, each file is one part")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            rows = blobs(CENTRES, args.rows // FILES, number).rows
            table = pa.table({f"x{i}": column for i, column in enumerate(rows.T)})
            pq.write_table(table, Path(folder, f"{number}.parquet"), len(rows), use_dictionary=False)
        one_tree, times = cluster_files(folder, k=len(CENTRES)).sse, []
        print_header("Workers", "Seconds", "Speed over one worker", "SSE over one tree's")
        for workers in (1, 2):
            with start_cluster(workers) as cluster:
                options = {"k": len(CENTRES), "scheduler": cluster.scheduler_address}
                cluster_files(Path(folder).glob("[01].parquet"), **options)  # Workers import the package.
                seconds, result = best_time(
                    lambda options=options: cluster_files(folder, **options), args.repeats
                )
            times.append(seconds)
            print_row(workers, seconds, times[0] / seconds, f"{result.sse / one_tree:.4f}")


if __name__ == "__main__":
    main()
