"""Inputs, timing and tables that the benchmarks share."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq


class Blobs(NamedTuple):
    rows: np.ndarray
    centres: np.ndarray
    labels: np.ndarray

    @property
    def k(self):
        return len(self.centres)

    def sorted(self):
        order = np.argsort(self.labels, kind="stable")
        return Blobs(self.rows[order], self.centres, self.labels[order])


def blobs(centres, count, seed=0):
    """Shuffled unit-variance Gaussian blobs."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(centres), size=count)
    rows = rng.standard_normal((count, centres.shape[1]))
    rows += centres[labels]
    return Blobs(rows, centres, labels)


def standard_input(width, seed=0):
    """The standard input of 2, 16 or 128 columns."""
    rng = np.random.default_rng([seed, width])
    if width == 2:
        return blobs(5.0 * np.indices((10, 10)).reshape(2, -1).T, 2_000_000, seed)
    if width == 16:
        return blobs(3 * rng.standard_normal((50, 16)), 2_000_000, seed)
    return blobs(rng.standard_normal((100, 128)), 400_000, seed)


def read_labelled(path):
    """A labelled set's rows and true labels (from 1; -1 is noise)."""
    table = pq.read_table(path)
    rows = np.column_stack([table[column].to_numpy() for column in table.column_names if column != "label"])
    return rows.astype(float), table["label"].to_numpy()


def best_time(function, repeats=3):
    """The least of several times, in seconds, and the last outcome."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        outcome = function()
        times.append(time.perf_counter() - start)
    return min(times), outcome


def best_times(functions, rounds=5):
    """`best_time` of each. They take turns, so that a noisy moment does not fall on one alone."""
    turns = [[best_time(function, 1) for function in functions] for _ in range(rounds)]
    return [min(runs, key=lambda run: run[0]) for runs in zip(*turns, strict=True)]


def sse_of_labels(rows, labels):
    """The squared error of rows around the means of their clusters."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return sum(
        float(((c - (np.bincount(labels, c) / sizes)[labels]) ** 2).sum()) for c in rows.T.astype(float)
    )


def sse_of_centres(rows, centres):
    """The squared error of rows around the nearest of the centres."""
    from sklearn.metrics import pairwise_distances_argmin_min

    return float((pairwise_distances_argmin_min(rows, centres)[1] ** 2).sum())


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    """A row of a Markdown table."""
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)
