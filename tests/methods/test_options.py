import numpy as np
import pytest
from sklearn.cluster import KMeans

from birchstream.errors import InputError

ROWS = np.random.default_rng(0).normal(size=(300, 2))


def test_given_centres_set_k_and_the_numbering_and_run_plain_lloyd(cluster):
    clustering = cluster(ROWS, init=ROWS[:6])
    assert np.array_equal(clustering.labels, KMeans(6, init=ROWS[:6], tol=0).fit_predict(ROWS))
    assert (clustering.k_choice, clustering.warnings) == (None, [])


def test_more_centres_than_points(cluster):
    assert cluster(ROWS[:2], init=ROWS[2:6]).warnings == [
        "Found 2 clusters, not 4: the data has only 2 distinct points."
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 3, "init": [[0, 0], [1, 1]]}, "k is 3, but init gives 2 centres"),
        ({"init": [[0, 0, 0]]}, "must have 2 values"),
        ({"init": [[0, 0], [1]]}, "must have 2 values"),
        ({"init": []}, "at least one centre"),
        ({"init": [[0, np.nan]]}, "init cannot be used.*nan"),
        ({"init": [[0, 0]], "metric": "cosine"}, "all zeros"),
    ],
)
def test_centres_that_cannot_be_used(cluster, options, message):
    with pytest.raises(InputError, match=message):
        cluster(ROWS, **options)


@pytest.mark.parametrize(
    ("options", "warnings"),
    [
        ({"k": 2, "linkage": "single"}, ["linkage has no effect with method 'kmeans'."]),
        ({"k": 2, "method": "dbscan"}, ["k has no effect with method 'dbscan'."]),
        ({"k": 2, "method": "cure", "init": [[1]]}, ["init has no effect with method 'cure'."]),
        ({"k": 2, "max_k": 9}, ["max_k has no effect when k is a number."]),
        (
            {"k": 2, "method": "divisive", "distance_threshold": 1},
            ["k has no effect with distance_threshold."],
        ),
        ({"k": "diameter", "init": [[0, 0]]}, ["k has no effect when centres are given."]),
        (
            {"k": 2, "method": "bisecting", "polish": False, "stop_share": 0.1},
            ["stop_share has no effect without polish."],
        ),
        ({"k": 2, "method": "bisecting", "stop_share": 0.1, "linkage": "ward", "seed": 1}, []),
    ],
)
def test_an_option_without_effect_is_named(cluster, options, warnings):
    assert cluster(ROWS, **options).warnings == warnings


def test_the_diameter_search_has_a_limit(cluster):
    with pytest.raises(InputError, match="at most 500"):
        cluster(ROWS, k="diameter", max_k=501)


def test_entries_without_weight_are_passed_over(cluster):
    assert cluster([[0], [1], [50]], [1, 1, 0], k=2).centres.tolist() == [[0], [1]]
    with pytest.raises(InputError, match="no rows"):
        cluster([[0]], [0])


def test_a_warm_start_keeps_the_clusters_and_still_finds_a_new_one(cluster, blobs):
    first = cluster(ROWS, k=8, local_search=False)
    assert np.array_equal(cluster(ROWS, k=8, local_search=False, seed=5, previous=first).labels, first.labels)
    before = cluster(blobs([[0, 0], [20, 0], [40, 0]])[0], k=3)
    after = cluster(blobs([[0, 0], [40, 0], [40, 20]])[0], k=3, previous=before)
    assert after.groups.weights.tolist() == [100] * 3
