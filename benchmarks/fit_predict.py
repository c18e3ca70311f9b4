"""`Birch(k).fit_predict(X)` on the standard inputs, against the fastest ways that the peers have."""

from functools import partial

import betula_cluster
import faiss
import numpy as np
from sklearn.cluster import MiniBatchKMeans

from benchmarks.common import (
    best_times,
    print_header,
    print_row,
    sse_of_centres,
    sse_of_labels,
    standard_input,
)
from birchstream import Birch


def ours(rows, k):
    return Birch(k).fit_predict(rows)


def betula(rows, k):
    return betula_cluster.fit_predict(rows, k, method="kmeans", feature="spherical", n_shards=2)


def minibatch(rows, k):
    model = MiniBatchKMeans(k, random_state=0)
    for start in range(0, len(rows), 8192):
        model.partial_fit(rows[start : start + 8192])
    return model.predict(rows)


def faiss_kmeans(rows, k):
    singles = np.ascontiguousarray(rows, np.float32)
    model = faiss.Kmeans(rows.shape[1], k, min_points_per_centroid=1)
    model.train(singles)
    return model.index.search(singles, 1)[1].ravel()


def main():
    print("Seconds (SSE over that of the true centres)\n")
    print_header("Columns", "Ours", "betula-cluster", "MiniBatchKMeans", "faiss", "Speed ratio", "To faiss")
    for width in (2, 16, 128):
        data = standard_input(width)
        truth = sse_of_centres(data.rows, data.centres)
        runs = best_times(
            [partial(way, data.rows, data.k) for way in (ours, betula, minibatch, faiss_kmeans)]
        )
        cells = (
            f"{seconds:.2f} ({sse_of_labels(data.rows, labels) / truth:.3f})" for seconds, labels in runs
        )
        times = [seconds for seconds, _ in runs]
        print_row(width, *cells, min(times[1:3]) / times[0], times[3] / times[0])


if __name__ == "__main__":
    main()
