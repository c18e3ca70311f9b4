import numpy as np
import pytest
from sklearn.cluster import BisectingKMeans
from sklearn.metrics import adjusted_rand_score

from birchstream.methods.describe import describe


def errors(clustering):
    return [cluster.sse for cluster in describe(clustering, rows=0, skipped_rows=0).clusters]


@pytest.mark.parametrize("seed", range(5))
def test_the_books_centres(cluster, shared_data, seed):
    centres = cluster(np.loadtxt(shared_data / "testSet2.txt"), method="bisecting", k=3, seed=seed).centres
    book = [(-2.94737575, 3.3263781), (-0.45965615, -2.7782156), (2.93386365, 3.12782785)]
    np.testing.assert_allclose(sorted(centres.tolist()), book, atol=1e-8)


def test_the_split_that_gains_most_is_made_not_that_of_the_worst_cluster(cluster):
    random = np.random.default_rng(0)
    wide, pair = random.normal(size=(400, 30)), random.normal(size=(100, 30)) / 10 + 100
    pair[:50, 0] += 8
    clustering = cluster(np.vstack([wide, pair]), method="bisecting", k=3, polish=False)
    assert clustering.groups.weights.tolist() == [400, 50, 50]


def test_without_polish_each_k_divides_one_cluster_of_the_last(cluster):
    rows, new = np.random.default_rng(0).random((2, 600, 2))
    coarse, fine = (cluster(rows, method="bisecting", k=k, polish=False) for k in (6, 7))
    assert len(set(zip(coarse.assign(new).labels, fine.assign(new).labels, strict=True))) == 7
    assert not fine.has_centres


def test_sse_is_below_scikit_learns(cluster, blobs):
    rows = blobs(5 * np.indices((5, 5)).reshape(2, -1).T, 60)[0]
    polished, plain = (sum(errors(cluster(rows, method="bisecting", k=25, polish=p))) for p in (True, False))
    assert (
        polished
        < plain
        <= np.median([BisectingKMeans(25, random_state=s).fit(rows).inertia_ for s in range(3)])
    )


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("limit", [3, 20, 150])
def test_no_cluster_passes_max_sse(cluster, polish, limit):
    rows = np.random.default_rng(0).standard_t(5, size=(800, 2))
    clustering = cluster(rows, method="bisecting", max_sse=limit, polish=polish)
    assert limit / 4 < max(errors(clustering)) <= limit
    assert clustering.warnings == []


def test_max_sse_stops_before_k_or_says_why_not(cluster, blobs):
    rows, truth = blobs([[0, 0], [30, 0], [0, 50]])
    early = cluster(rows, method="bisecting", max_sse=400, k=10)
    assert (adjusted_rand_score(truth, early.labels), early.warnings) == (1, [])
    assert "k was reached first" in cluster(rows, method="bisecting", max_sse=400, k=2).warnings[0]
    assert "raise max_entries" in cluster(rows, budget=10, method="bisecting", max_sse=1).warnings[0]
