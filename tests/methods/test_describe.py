import numpy as np
import pytest
from sklearn import metrics

from birchstream.batch import validate
from birchstream.methods import scores
from birchstream.methods.clustering import Clustering
from birchstream.methods.describe import describe
from birchstream.methods.rules import NearestRule
from birchstream.space import Space
from birchstream.summary import Summary


def scores_of(clustering):
    result = describe(clustering, rows=0, skipped_rows=0)
    return result.silhouette, result.davies_bouldin, result.calinski_harabasz


def reference(rows, labels):
    functions = (metrics.silhouette_score, metrics.davies_bouldin_score, metrics.calinski_harabasz_score)
    return tuple(function(rows[labels >= 0], labels[labels >= 0]) for function in functions)


@pytest.mark.parametrize(
    "options",
    [{"k": 5}, {"k": 9, "method": "hierarchical", "linkage": "single"}, {"method": "dbscan", "eps": 0.4}],
)
def test_scores_of_unmerged_entries_equal_scikit_learns(cluster, options):
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=(400, 3)), random.integers(1, 4, 400)
    clustering = cluster(rows, weights, **options)
    expected = reference(np.repeat(rows, weights, axis=0), np.repeat(clustering.labels, weights))
    assert scores_of(clustering) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("width", [2, 16])
def test_scores_of_merged_entries_are_near_the_rows(cluster, blobs, width, monkeypatch):
    rows = blobs(4 * np.random.default_rng(0).normal(size=(6, width)), 500)[0]
    clustering = cluster(rows, budget=500, k=6)
    expected = reference(rows, clustering.assign(rows).labels)
    assert scores_of(clustering) == pytest.approx(expected, rel=0.04)
    monkeypatch.setattr(scores, "_MOST_WORK", 1)
    assert scores_of(clustering) == pytest.approx(expected, rel=0.05)


def test_scores_that_are_not_defined_are_none(cluster):
    assert scores_of(cluster(np.eye(3), k=1)) == (None, None, None)
    assert scores_of(cluster(np.tile(np.eye(3), (4, 1)), k=3)) == (1, 0, None)


def traits(cluster, first, second, count=(90, 10), **options):
    space = Space.unscaled(("dep_delay", "year", "distance")[: len(first)], **options)
    result = describe(cluster([first, second], count, space=space, k=2), rows=100, skipped_rows=0)
    return [[trait.text for trait in cluster.traits] for cluster in result.clusters]


@pytest.mark.parametrize(
    ("usual", "rare", "text"),
    [
        (-9.4, 215, "high: 215 against 13"),
        (2400, 1500, "low: 1,500 against 2,310"),
        (0.01, 0.5, "high: 0.500 against 0.059"),
        (40.7128, 40.7138, "high: 40.71380 against 40.71290"),
        (1e-90, 11e-90, "high: 1.1e-89 against 2e-90"),
    ],
)
def test_a_trait_has_the_digits_that_show_the_gap(cluster, usual, rare, text):
    assert traits(cluster, [usual, 2013], [rare, 2013])[1] == [f"dep_delay {text} overall"]


def test_traits_are_the_columns_that_differ_strongest_first(cluster, blobs):
    rows = blobs([[0, 0, 0, 0], [0, 2, 0, -20]], [900, 100])[0]
    result = describe(cluster(rows, k=2), rows=1000, skipped_rows=0)
    found = [[(trait.column, trait.direction) for trait in cluster.traits] for cluster in result.clusters]
    assert found == [[("x3", "high"), ("x1", "low")], [("x3", "low"), ("x1", "high")]]
    assert describe(cluster(rows, k=1), rows=1000, skipped_rows=0).clusters[0].traits == []


def test_rows_can_be_in_more_clusters_than_there_are_entries(cluster):
    rows = np.arange(100_500.0)[:, None]
    labels, small = np.arange(len(rows), dtype=np.int32), cluster(rows[::1000], k=2)
    rule = NearestRule("entry", rows, labels, np.ones(1), 0.5)
    clustering = Clustering(small.summary, small.space, small.settings, labels[::1000], rule)
    result = describe(clustering, rows=len(rows), skipped_rows=0, groups=Summary.of_rows(validate(rows)))
    assert (result.basis, result.k, result.clusters[-1].center) == ("rows", 100_500, [99_999])
    assert "Only the first 100,000 of 100,500" in result.warnings[0]
    restored = Clustering.from_stored(clustering.to_stored(), small.summary, small.space, clustering.labels)
    assert restored.assign(np.array([[7.4], [-1]])).labels.tolist() == [7, -1]
