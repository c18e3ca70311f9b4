"""SSE on public sets, over the lowest that breathing k-means (bkmeans 1.3) found. Needs BIRCHSTREAM_DATA."""

import os
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.common import print_header, print_row, read_labelled, sse_of_labels
from birchstream import cluster_files

LOWEST_SSE = {
    "sipu_birch1": 9.277383e13,
    "sipu_birch2": 4.567245e11,
    "sipu_a1": 1.214634e10,
    "sipu_a3": 2.893853e10,
    "sipu_s4": 1.570431e13,
    "sipu_d31": 3.393426e3,
    "uci_statlog": 1.351630e7,
}


def main():
    from betula_cluster import fit_predict

    print_header("Set", "Ours, worst of 5 seeds", "scikit-learn KMeans, median", "betula-cluster, median")
    for name, lowest in LOWEST_SSE.items():
        path = Path(os.environ["BIRCHSTREAM_DATA"], "labelled", f"{name}.parquet")
        rows, truth = read_labelled(path)
        k, seeds = int(truth.max()), range(5)
        ours = max(cluster_files(path, k=k, exclude=["label"], scale="none", seed=seed).sse for seed in seeds)
        sklearn = np.median([KMeans(k, random_state=seed).fit(rows).inertia_ for seed in seeds])
        betula = [fit_predict(rows, k, method="kmeans", feature="spherical", seed=seed) for seed in seeds]
        errors = (ours, sklearn, np.median([sse_of_labels(rows, labels) for labels in betula]))
        print_row(name, *(f"{error / lowest:.4f}" for error in errors))


if __name__ == "__main__":
    main()
