import itertools

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from birchstream.errors import LimitError
from birchstream.space import EARTH_RADIUS_KM

LINKAGES = ["ward", "single", "complete", "average"]


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("shape", [(2, 1), (16, 2), (17, 3), (400, 1), (700, 2), (300, 40)])
def test_linkage_equals_scipy(cluster, linkage, shape):
    rows = np.random.default_rng(shape).normal(size=shape)
    clustering, expected = (
        cluster(rows, method="hierarchical", linkage=linkage, k=5),
        hierarchy.linkage(rows, linkage),
    )
    np.testing.assert_allclose(clustering.linkage_matrix, expected, rtol=1e-9)
    assert adjusted_rand_score(hierarchy.fcluster(expected, 5, "maxclust"), clustering.labels) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_weights_equal_repeats_in_scipy(cluster, linkage):
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=(120, 3)), random.integers(1, 6, 120)
    repeated = np.repeat(rows, weights, axis=0)
    expected, options = (
        hierarchy.linkage(repeated, linkage),
        {"method": "hierarchical", "linkage": linkage, "k": 3},
    )
    np.testing.assert_allclose(cluster(rows, weights, **options).linkage_matrix[:, 2], expected[-119:, 2])
    matrix = cluster(repeated, **options).linkage_matrix
    np.testing.assert_allclose(hierarchy.cophenet(matrix), hierarchy.cophenet(expected))


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize(
    "rows", [0.1 * np.indices((15, 15)).reshape(2, -1).T, np.eye(70), 1.1 ** -np.arange(300.0)[:, None]]
)
def test_ties_and_long_chains_give_a_valid_dendrogram(cluster, linkage, rows):
    clustering = cluster(rows, method="hierarchical", linkage=linkage, k=4)
    assert hierarchy.is_valid_linkage(clustering.linkage_matrix)
    assert hierarchy.is_monotonic(clustering.linkage_matrix)
    assert clustering.k == 4


@pytest.mark.parametrize(
    "options", [{"method": "divisive"}, *({"method": "hierarchical", "linkage": n} for n in LINKAGES)]
)
@pytest.mark.parametrize("merges", [0, 150, 198])
def test_a_cut_by_distance_includes_merges_at_that_height(cluster, options, merges):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    matrix = cluster(rows, k=1, **options).linkage_matrix
    clustering = cluster(rows, distance_threshold=matrix[merges, 2], **options)
    assert (clustering.k, clustering.k_choice, clustering.warnings) == (199 - merges, None, [])
    assert (
        adjusted_rand_score(hierarchy.fcluster(matrix, matrix[merges, 2], "distance"), clustering.labels) == 1
    )


def test_heights_are_in_the_metric(cluster):
    places = np.random.default_rng(0).uniform([-80, -180], [80, 180], (60, 2))
    kilometres = squareform(EARTH_RADIUS_KM * haversine_distances(np.radians(places)), checks=False)
    for metric, distances, height in [
        ("haversine", kilometres, 9000),
        ("cosine", pdist(places, "cosine"), 0.3),
    ]:
        expected = hierarchy.linkage(distances, "complete")
        found = cluster(
            places, metric=metric, method="hierarchical", linkage="complete", distance_threshold=height
        )
        np.testing.assert_allclose(found.linkage_matrix, expected, rtol=1e-5, atol=1e-12)
        assert found.k == hierarchy.fcluster(expected, height, "distance").max()


def textbook_diana(distances, members):
    """Each split, as its diameter and its two halves."""
    if len(members) < 2:
        return []
    rest, splinter = list(members), []
    while len(rest) > 1:
        gains = distances[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
        gains -= distances[np.ix_(rest, splinter)].mean(axis=1) if splinter else 0
        if splinter and gains.max() <= 0:
            break
        splinter.append(rest.pop(gains.argmax()))
    split = (distances[np.ix_(members, members)].max(), rest, splinter)
    return [split, *textbook_diana(distances, rest), *textbook_diana(distances, splinter)]


@pytest.mark.parametrize(("width", "tail"), list(itertools.product([2, 9], [0.1, 1, 12])))
def test_divisive_equals_the_textbook(cluster, width, tail):
    random = np.random.default_rng(width)
    rows = random.normal(size=(150, width)) * np.exp(tail * random.normal(size=(150, 1)))
    expected = np.zeros((150, 150))
    for diameter, rest, splinter in textbook_diana(squareform(pdist(rows)), range(150)):
        expected[np.ix_(rest, splinter)] = expected[np.ix_(splinter, rest)] = diameter
    matrix = cluster(rows, method="divisive", k=2).linkage_matrix
    np.testing.assert_allclose(hierarchy.cophenet(matrix), squareform(expected))


def test_single_linkage_parts_the_chain_links_of_two_million_rows(cluster, labelled, blown_up):
    rows, truth = blown_up(*labelled("fcps_chainlink"))
    for k in (2, "auto"):
        clustering = cluster(rows, budget=2000, method="hierarchical", linkage="single", k=k)
        assert adjusted_rand_score(truth[::20], clustering.assign(rows[::20]).labels) == 1


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (20_001, {"method": "hierarchical", "linkage": "average"}),
        (100_001, {"method": "hierarchical"}),
        (100_001, {"method": "divisive"}),
        (100_001, {"method": "cure", "sample_size": 10**6}),
    ],
)
def test_too_many_entries_are_refused_with_a_way_out(cluster, count, options):
    with pytest.raises(LimitError, match=f"at most {count - 1:,} entries.*Lower max_entries"):
        cluster(np.arange(count)[:, None], k=2, **options)
