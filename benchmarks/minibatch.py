"""Mini-batch k-means from Parquet, against dask-ml's KMeans and a scikit-learn `partial_fit` loop.

Each reads the file, fits, and labels every row. None writes the labels.
"""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask_ml.cluster import KMeans
from sklearn.cluster import MiniBatchKMeans

from benchmarks.common import best_time, blobs, print_header, print_row, sse_of_centres
from benchmarks.processes import CENTRES
from birchstream import cluster_files

K = len(CENTRES)
_GROUP_ROWS, _BATCH_ROWS = 1_000_000, 8192


def write(path, rows, order):
    schema = pa.schema({f"x{i}": pa.float64() for i in range(16)})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, _GROUP_ROWS):
            data = blobs(CENTRES, min(_GROUP_ROWS, rows - start), start)
            values = data.rows
            if order == "sorted":
                values = values - CENTRES[data.labels] + CENTRES[(start + np.arange(len(values))) * K // rows]
            writer.write_table(pa.table(list(values.T), schema=schema))


def arrays(path):
    for batch in pq.ParquetFile(path).iter_batches(_BATCH_ROWS * 8):
        yield np.asarray(batch.to_tensor())


def ours(path):
    return np.array([cluster.center for cluster in cluster_files(path, method="minibatch", k=K).clusters])


def partial_fit_loop(path):
    model = MiniBatchKMeans(K, random_state=0, compute_labels=False)
    for rows in arrays(path):
        for start in range(0, len(rows), _BATCH_ROWS):
            model.partial_fit(rows[start : start + _BATCH_ROWS])
    for rows in arrays(path):
        model.predict(rows)
    return model.cluster_centers_


def dask_ml(path):
    rows = dd.read_parquet(path, split_row_groups=True).to_dask_array(lengths=True).persist()
    model = KMeans(K, random_state=0, oversampling_factor=2 * K, init_max_iter=5, max_iter=20).fit(rows)
    model.labels_.compute()
    return model.cluster_centers_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--no-dask-ml", action="store_true", help="leave out the slowest peer")
    args = parser.parse_args()
    print_header("Order", "Tool", "Seconds", "Over ours", "SSE over the true centres'")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in.parquet")
        write(path, 10_000, "shuffled")
        ours(path)  # Compiles.
        for order in ("shuffled", "sorted"):
            write(path, args.rows, order)
            runs = {
                tool.__name__: best_time(lambda tool=tool: tool(path), args.repeats)
                for tool in (ours, partial_fit_loop)
            }
            if not args.no_dask_ml:
                runs["dask_ml"] = best_time(lambda: dask_ml(path), 1)
            answers = [CENTRES, *(centres for _, centres in runs.values())]
            errors = sum(
                np.array([sse_of_centres(rows, centres) for centres in answers]) for rows in arrays(path)
            )
            for (name, (seconds, _)), error in zip(runs.items(), errors[1:], strict=True):
                print_row(order, name, seconds, seconds / runs["ours"][0], f"{error / errors[0]:.4f}")


if __name__ == "__main__":
    main()
