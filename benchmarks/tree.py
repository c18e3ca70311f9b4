"""Tree building with 2,000 entries, against betula-cluster at its fastest."""

from functools import partial

import numpy as np
from betula_cluster import Betula

from benchmarks.common import best_times, print_header, print_row, standard_input
from birchstream import CFTree


def ours(rows):
    tree = CFTree(rows.shape[1], max_entries=2000)
    tree.insert(rows)
    return tree.summary()


def rival(rows):
    model = Betula(
        n_clusters=2, method="kmeans", feature="spherical", max_leaves=2000, branching=16, leaf_cap=16
    )
    return model.partial_fit(rows)


def main():
    print_header("Columns", "Order", "Ours, M rows/s", "betula-cluster", "Speed ratio", "Squared error ratio")
    for width in (2, 16, 128):
        data = standard_input(width)
        for order, rows in (("shuffled", data.rows), ("sorted", data.sorted().rows)):
            singles = rows.astype(np.float32)
            (our_time, summary), (their_time, model) = best_times(
                [partial(ours, rows), partial(rival, singles)]
            )
            their_error = (model.microcluster_weights_ * model.microcluster_radii_.astype(float) ** 2).sum()
            speeds = (len(rows) / seconds / 1e6 for seconds in (our_time, their_time))
            print_row(
                width, order, *speeds, their_time / our_time, summary.squared_deviations.sum() / their_error
            )


if __name__ == "__main__":
    main()
