import itertools

import numpy as np
import pytest
from scipy.cluster.hierarchy import dendrogram
from sklearn.decomposition import PCA

from birchstream.batch import validate
from birchstream.errors import InputError
from birchstream.methods.clustering import Clustering
from birchstream.methods.describe import describe
from birchstream.methods.rules import NearestRule
from birchstream.methods.table import cluster_summary
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream_api.web.components import principal_components
from birchstream_api.web.demo import drifting_batches
from birchstream_api.web.report import write_report
from birchstream_api.web.view import view_of
from tests.web.common import blobs


def space_of(rows):
    return Space.unscaled(tuple(f"x{column}" for column in range(rows.shape[1])))


def clustered(rows, **options):
    clustering = cluster_summary(
        Summary.of_rows(validate(rows)), space_of(rows), MethodSettings.parse(options)
    )
    return describe(clustering, rows=len(rows), skipped_rows=0), clustering


def test_components_match_scikit_learn_on_repeated_rows():
    random = np.random.default_rng(0)
    points = random.normal(size=(500, 60)) * 0.9 ** np.arange(60) @ random.normal(size=(60, 60)) + 1e6
    weights = random.integers(1, 5, 500)
    axes, shares = principal_components(points, weights.astype(float))
    reference = PCA(2, svd_solver="full").fit(np.repeat(points, weights, axis=0))
    np.testing.assert_allclose(np.abs(axes @ reference.components_.T), np.eye(2), atol=1e-4)
    np.testing.assert_allclose(shares, reference.explained_variance_ratio_, rtol=1e-6)


def test_the_dendrogram_is_scipys_truncated_one():
    result, clustering = clustered(blobs([[0, 0], [9, 0], [0, 9]]), method="hierarchical", k=3)
    branches = view_of(result, clustering, np.arange(3), [0, 1], 1000).dendrogram
    tips = [branch for branch in branches if not branch.children]
    reference = dendrogram(clustering.linkage_matrix, len(tips), "lastp", no_plot=True)
    joints = sorted((branch.height, branch.position) for branch in branches if branch.children)
    links = zip(reference["icoord"], reference["dcoord"], strict=True)
    np.testing.assert_allclose(joints, sorted((y[1], ((x[1] + x[2]) / 2 - 5) / 10) for x, y in links))
    for cluster in result.clusters:
        assert sum(tip.weight for tip in tips if tip.cluster == cluster.id) == cluster.size


def test_a_sample_of_entries_keeps_a_tiny_cluster():
    result, clustering = clustered(np.vstack([blobs([[0, 0]], rows=3000), [[900, 900]]]), k=2)
    entries = view_of(result, clustering, np.array([7, 4]), [0, 1], 20).entries
    assert (len(entries.clusters), set(entries.clusters)) == (20, {4, 7})


@pytest.mark.parametrize(
    ("entries", "columns", "k", "megabytes"),
    [(40_000, 16, 1000, 7), (2000, 768, 8, 9), (2000, 768, 1000, 14)],
)
def test_the_report_stays_small(tmp_path, entries, columns, k, megabytes):
    rows = np.random.default_rng(0).normal(size=(entries, columns))
    space = space_of(rows)
    rule = NearestRule.of_centres(rows[:k], space.multipliers)
    labels = np.arange(entries, dtype=np.int32) % k
    clustering = Clustering(Summary.of_rows(validate(rows)), space, MethodSettings(k=k), labels, rule)
    write_report(describe(clustering, rows=entries, skipped_rows=0), clustering, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < megabytes * 1e6


def test_the_report_replaces_a_file_only_by_force(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("mine")
    outcome = clustered(blobs([[0, 0], [9, 0]]), k=2)
    with pytest.raises(InputError, match="exists already"):
        write_report(*outcome, path)
    assert path.read_text() == "mine"
    write_report(*outcome, path, force=True)
    assert path.read_text(encoding="utf-8").startswith("<!doctype html>")


def test_the_demo_goes_on_where_it_was_and_its_clusters_come_and_go():
    batches = list(itertools.islice(drifting_batches(), 240))
    np.testing.assert_array_equal(next(drifting_batches(100)), batches[100])
    assert [clustered(batches[step], max_k=12)[0].k for step in (0, 45, 160, 230)] == [4, 5, 3, 4]
