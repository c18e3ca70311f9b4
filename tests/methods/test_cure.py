import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from birchstream.methods.describe import describe

SHAPES = [("cure_t0", 3), ("cure_t1", 5), ("sipu_aggregation", 7), ("fcps_lsun", 3)]


def textbook_cure(rows, weights, k, most, shrink):
    def represent(members):
        points, mean = rows[members], np.average(rows[members], axis=0, weights=weights[members])
        chosen = []
        while len(chosen) < min(most, len(members)):
            chosen.append(points[cdist(points, chosen or [mean]).min(axis=1).argmax()])
        return np.array(chosen) + shrink * (mean - chosen)

    clusters = [([row], rows[[row]]) for row in range(len(rows))]
    while len(clusters) > k:
        owners = np.repeat(np.arange(len(clusters)), [len(points) for _, points in clusters])
        points = np.vstack([points for _, points in clusters])
        gaps = np.where(owners[:, None] < owners, cdist(points, points), np.inf)
        first, second = owners[list(np.unravel_index(gaps.argmin(), gaps.shape))]
        members = clusters.pop(second)[0] + clusters.pop(first)[0]
        clusters.append((members, represent(members)))
    return np.vstack([points for _, points in clusters])


@pytest.mark.parametrize(("width", "most", "shrink"), [(2, 4, 0.3), (2, 1, 1), (5, 10, 0.6), (3, 3, 0)])
def test_representatives_equal_the_textbooks(cluster, width, most, shrink):
    random = np.random.default_rng(most)
    rows, weights = random.normal(size=(160, width)), random.uniform(1, 3, 160)
    found = cluster(
        rows, weights, method="cure", k=4, representatives=most, shrink=shrink, drop_outliers=False
    )
    expected = textbook_cure(rows, weights, 4, most, shrink)
    np.testing.assert_allclose(sorted(found.rule.points.tolist()), sorted(expected.tolist()))


def test_every_point_unshrunk_is_single_linkage(cluster):
    rows = np.random.default_rng(0).random((200, 2))
    found = cluster(rows, method="cure", k=6, representatives=200, shrink=0, drop_outliers=False)
    assert adjusted_rand_score(fcluster(linkage(rows, "single"), 6, "maxclust"), found.labels) == 1


@pytest.mark.parametrize(("name", "k"), SHAPES)
def test_shapes_at_the_defaults(cluster, labelled, blown_up, name, k):
    rows, truth = labelled(name)
    assert adjusted_rand_score(truth, cluster(rows, method="cure", k=k).labels) >= 0.95
    rows, truth = blown_up(rows, truth)
    labels = cluster(rows, budget=2000, method="cure", k=k).assign(rows[::10]).labels
    assert adjusted_rand_score(truth[::10], labels) >= 0.95


@pytest.mark.parametrize(
    "options", [{"partitions": 3}, {"sample_size": 900}, {"partitions": 2, "reduction": 6}]
)
def test_samples_and_partitions(cluster, labelled, options):
    rows, truth = labelled("cure_t0")
    found = cluster(rows, method="cure", k=3, **options)
    assert adjusted_rand_score(truth, found.labels) >= 0.95
    assert not np.array_equal(found.rule.points, cluster(rows, method="cure", k=3).rule.points)


def test_representatives_on_a_circle(cluster):
    angles = np.radians(np.arange(360))
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    clustering = cluster(rows, method="cure", k=1, representatives=8, shrink=0.25, drop_outliers=False)
    points = describe(clustering, rows=360, skipped_rows=0).clusters[0].representatives
    assert len(np.unique(points, axis=0)) == 8
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 0.75)


@pytest.mark.parametrize("centres", [[[0, 0], [19, 0], [29, 0]], [[0, 0], [18.33, 5], [18.33, -5]]])
def test_one_large_disc_and_two_small_ones(cluster, centres):
    random = np.random.default_rng(0)
    truth = random.choice(3, 2_000_000, p=[0.9, 0.05, 0.05])
    offsets = np.array([10, 1, 1])[truth] * np.sqrt(random.random(len(truth)))
    offsets = offsets * np.exp(2j * np.pi * random.random(len(truth)))
    rows = np.array(centres)[truth] + np.column_stack([offsets.real, offsets.imag])
    assert adjusted_rand_score(truth, cluster(rows, budget=2000, method="cure", k=3).assign(rows).labels) == 1


def test_far_outliers_are_noise_and_take_no_cluster(cluster, blobs):
    rows, truth = blobs([[0, 0], [12, 0]], 300)
    rows = np.vstack([rows, [[1e6, 0], [0, 90], [-70, -70]]])
    assert adjusted_rand_score([*truth, -1, -1, -1], cluster(rows, method="cure", k=2).labels) == 1
    assert cluster(rows, method="cure", k=2, drop_outliers=False).groups.weights.tolist() == [602, 1]


@pytest.mark.parametrize(("width", "sparse_rows"), [(2, 200), (16, 200), (16, 40)])
def test_a_sparse_cluster_is_not_taken_for_outliers(cluster, width, sparse_rows):
    truth = np.repeat(np.arange(4), [200, 200, 200, sparse_rows])
    rows = np.random.default_rng(0).normal(size=(len(truth), width)) * np.array([0.5, 1, 2, 12])[truth, None]
    rows[:, 0] += 300 * truth
    assert adjusted_rand_score(truth, cluster(rows, method="cure", k=4).labels) == 1
