"""Exact DBSCAN in memory, against the `dbscan` package (Wang, Gu and Shun), both on all cores."""

import argparse

import numpy as np
from dbscan import DBSCAN as rival

from benchmarks.common import best_time, blobs, print_header, print_row, standard_input
from birchstream.density.dbscan import dbscan

MIN_SAMPLES = 10


def inputs(share):
    """Rows and eps. The 3- and 8-column blobs are made like the standard input of 16."""
    yield standard_input(2).rows[: int(2_000_000 * share)], 0.05
    for count, width, eps in ((1_000_000, 3, 0.15), (200_000, 8, 1.5)):
        centres = 3 * np.random.default_rng([0, width]).standard_normal((50, width))
        yield blobs(centres, int(count * share)).rows, eps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="the share of each input's rows to use")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    dbscan(np.zeros((20, 2)), 1, 1)
    print_header("Input", "eps", "Clusters", "Ours, s", "dbscan, s", "Speed ratio", "Core points that differ")
    for rows, eps in inputs(args.share):
        ours, found = best_time(lambda rows=rows, eps=eps: dbscan(rows, eps, MIN_SAMPLES), args.repeats)
        theirs, (_, core) = best_time(lambda rows=rows, eps=eps: rival(rows, eps, MIN_SAMPLES), args.repeats)
        shape, differ = f"{len(rows):,} × {rows.shape[1]}", np.count_nonzero(core != found.core)
        print_row(shape, eps, found.labels.max() + 1, ours, theirs, theirs / ours, differ)


if __name__ == "__main__":
    main()
