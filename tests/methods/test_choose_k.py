import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist, squareform

from birchstream import CFTree
from birchstream.methods.describe import describe

SIPU = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "d31", "r15", "unbalance", "birch1", "birch2"]


def scattered(k, width, seed=0):
    return 4 * np.random.default_rng(seed).normal(size=(k, width))


@pytest.mark.parametrize("rule", ["auto", "diameter"])
def test_the_true_k_of_the_public_sets_is_found(cluster, labelled, rule):
    sets = {name: labelled(name) for name in [*(f"sipu_{name}" for name in SIPU), "fcps_hepta", "fcps_tetra"]}
    missed = [
        name for name, (rows, truth) in sets.items() if cluster(rows, budget=4000, k=rule).k != truth.max()
    ]
    assert len(missed) <= 1, missed


@pytest.mark.parametrize(
    ("centres", "each"),
    [
        ([[0], [9], [20]], 500),
        ([[0, 0], [10, 10]], 6),
        (50 * np.eye(2)[[0]] * np.arange(5)[:, None], 300),
        ([[0, 0], [12, 0], [1000, 0], [1000, 12]], 300),
        ([[0, 0], [15, 0], [0, 15], [1e6, 0]], [400, 400, 400, 1]),
        (scattered(12, 100), 40),
        (scattered(30, 16), 40),
    ],
)
@pytest.mark.parametrize("rule", ["auto", "diameter"])
def test_clusters_that_lie_apart(cluster, blobs, centres, each, rule):
    clustering = cluster(blobs(centres, each)[0], k=rule, max_k=50)
    assert (clustering.k, clustering.k_choice.rule, clustering.warnings) == (len(centres), rule, [])


def test_a_large_summary_is_searched_up_to_200(cluster, blobs):
    clustering = cluster(blobs(scattered(190, 16), 60)[0])
    assert clustering.k == 190
    assert [point.k for point in clustering.k_choice.curve] == list(range(1, 201))


@pytest.mark.parametrize("k", [2, 3, 9])
def test_a_few_repeated_points_are_the_clusters(cluster, k):
    assert cluster(np.tile(scattered(k, 4), (50, 1))).k == k


@pytest.mark.parametrize(
    "options", [{"k": "auto"}, {"k": "diameter"}, {"method": "hierarchical", "linkage": "single"}]
)
def test_the_curve_holds_the_figures_of_the_clusters(cluster, blobs, options):
    rows, truth = blobs(scattered(5, 8) * 5, [50, 100, 150, 200, 250])
    clustering = cluster(rows, budget=300, max_k=20, **options)
    point = clustering.k_choice.curve[4]
    diameters = [np.sqrt(np.mean(cdist(rows[truth == c], rows[truth == c]) ** 2)) for c in range(5)]
    assert point.sse == pytest.approx(describe(clustering, rows=750, skipped_rows=0).sse)
    assert point.average_diameter == pytest.approx(np.average(diameters, weights=np.bincount(truth)))
    assert point.score == max(point.score or 0 for point in clustering.k_choice.curve)


def test_the_first_estimate_counts_points_beyond_the_mean_distance(cluster, blobs):
    rows = blobs(20 * np.indices((4, 4)).reshape(2, -1).T, 30)[0]
    distances = squareform(pdist(rows))
    chosen = list(np.unravel_index(distances.argmax(), distances.shape))
    while distances[chosen].min(axis=0).max() > pdist(rows).mean():
        chosen.append(distances[chosen].min(axis=0).argmax())
    choice = cluster(rows, k="diameter").k_choice
    assert (choice.first_estimate, choice.k) == (len(chosen), 16)


@pytest.mark.parametrize("width", [1, 2, 16])
@pytest.mark.parametrize("count", [300, 30_000])
def test_no_structure_gives_a_small_k_and_a_warning(cluster, width, count):
    clustering = cluster(np.random.default_rng(0).normal(size=(count, width)), budget=2000)
    assert 2 <= clustering.k <= 10
    assert "No number of clusters stands out" in clustering.warnings[0]


@pytest.mark.parametrize("seed", range(4))
def test_heavy_entries_of_wide_noise_are_not_taken_for_clusters(cluster, seed):
    clustering = cluster(np.random.default_rng(seed).normal(size=(20_000, 256)), budget=1000)
    assert "No number of clusters stands out" in clustering.warnings[0]


@pytest.mark.parametrize(
    "centres", [[[4 * x + y % 3, 4.5 * y] for x in range(7) for y in range(5)], scattered(10, 128) / 7]
)
def test_the_diameter_counts_clusters_that_touch(cluster, blobs, centres):
    assert cluster(blobs(centres, 150)[0], k="diameter", max_k=50).k == len(centres)


def test_evenly_spaced_values_are_not_many_clusters(cluster):
    assert cluster(np.arange(1024)[:, None]).k <= 10


@pytest.mark.parametrize(("max_k", "message"), [(12, "there seem to be 30 clusters"), (30, "at the limit")])
def test_warns_at_the_limit(cluster, blobs, max_k, message):
    clustering = cluster(blobs(scattered(30, 16), 30)[0], max_k=max_k)
    assert clustering.k == max_k
    assert message in clustering.warnings[0]


def follow(cluster, batches, **decay):
    tree, previous, ks = CFTree(batches[0].shape[1], max_entries=600, **decay), None, []
    for batch in batches:
        tree.insert(batch)
        previous = cluster(tree.summary(), previous=previous)
        ks.append(previous.k)
    return ks


@pytest.mark.parametrize("centres", [[[0, 0, 0]], [[0, 0], [3, 0], [0, 3], [3.5, 3.5], [7, 1]]])
def test_k_does_not_flicker_when_the_structure_is_weak(cluster, blobs, centres):
    ks = follow(
        cluster, [blobs(centres, 1000 // len(centres), seed)[0] for seed in range(20)], half_life_rows=3000
    )
    assert np.count_nonzero(np.diff(ks)) <= 1, ks


def test_patches_of_noise_do_not_change_k(cluster, blobs):
    random, centres = np.random.default_rng(0), [[0, 0], [15, 0], [0, 15], [15, 15], [30, 7]]
    batches = [
        np.vstack([blobs(centres, 200, seed)[0], random.uniform(-15, 45, (30, 2))]) for seed in range(20)
    ]
    assert set(follow(cluster, list(map(random.permutation, batches)), half_life_rows=1000)[2:]) == {5}


def test_k_follows_a_cluster_that_comes_and_goes(cluster, blobs):
    centres = scattered(6, 8)
    batches = [blobs(centres[:k], 200, seed)[0] for seed, k in enumerate([5] * 4 + [6] * 4 + [5] * 14)]
    ks = follow(cluster, [batches[0][:1], *batches], half_life_rows=1500)
    assert ks[:9] == [1] + [5] * 4 + [6] * 4
    assert ks[9:] == sorted(ks[9:], reverse=True)
    assert ks[-1] == 5
