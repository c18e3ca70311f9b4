"""From a Parquet file of 16 columns to a labelled one, against tuned scripts of pyarrow and a peer.

Each time is that of a whole process, with the input in the page cache. The files need 260 bytes a row.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import print_header, print_row
from benchmarks.processes import BIRCHSTREAM, CENTRES, run, write_blobs

SCRIPT = Path(__file__).with_name("user_script.py")


def sse_ratio(path):
    """The squared error of a file's labels, over that of the true centres."""
    k, width = CENTRES.shape
    counts, sums, squares, true_error = np.zeros(k), np.zeros((k, width)), 0.0, 0.0
    for batch in pq.ParquetFile(path).iter_batches():
        labels, rows = batch["cluster"].to_numpy(), batch.drop_columns("cluster").to_tensor().to_numpy()
        counts += np.bincount(labels, minlength=k)
        sums += np.column_stack([np.bincount(labels, column, k) for column in rows.T])
        squares += np.vdot(rows, rows)
        true_error += ((CENTRES**2).sum(axis=1) - 2 * rows @ CENTRES.T).min(axis=1).sum()
    return (squares - ((sums**2).sum(axis=1) / np.maximum(counts, 1)).sum()) / (squares + true_error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args, k = parser.parse_args(), len(CENTRES)
    run(*BIRCHSTREAM, "compile")
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        write_blobs(source, args.rows)

        def script(peer):
            return sys.executable, SCRIPT, peer, source, target, k

        contenders = [
            ("birchstream cluster", (*BIRCHSTREAM, "cluster", source, "-k", k, "--output", target), {}),
            ("MiniBatchKMeans", script("minibatch"), {}),
            ("MiniBatchKMeans, one OpenMP thread", script("minibatch"), {"OMP_NUM_THREADS": "1"}),
            ("betula-cluster", script("betula"), {}),
            ("faiss, trained on a sample", script("faiss"), {}),
        ]
        print_header("Program", "Seconds", "CPU seconds", "Time over ours", "SSE over the true", "Peak MB")
        runs, errors = {name: [] for name, *_ in contenders}, {}
        for _ in range(
            args.repeats
        ):  # They take turns, since the cost of writing varies from minute to minute.
            for name, command, env in contenders:
                target.unlink(missing_ok=True)
                runs[name].append(run(*command, env=env))
                errors[name] = errors.get(name) or sse_ratio(target)
        ours = min(runs["birchstream cluster"]).seconds
        for name, error in errors.items():
            best = min(runs[name])
            print_row(
                name, best.seconds, best.cpu_seconds, best.seconds / ours, f"{error:.4f}", round(best.peak_mb)
            )


if __name__ == "__main__":
    main()
