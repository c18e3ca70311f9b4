"""Compiling ahead of time, so that the first real call is quick."""

import numpy as np

from birchstream.batch import validate
from birchstream.methods.describe import describe
from birchstream.methods.outliers import OutlierTest
from birchstream.methods.table import METHODS, cluster_summary
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tree.cftree import CFTree


def compile_kernels() -> None:
    """Run every kernel of the tree and the methods once. With a warm cache, this only loads them."""
    batch = validate(np.random.default_rng(0).standard_normal((4000, 2)))
    tree = CFTree(2, max_entries=64, set_aside_outliers=True, half_life_rows=2000)
    tree.insert(batch)
    tree.merge(tree.summary())
    summary, space = tree.summary(), Space.unscaled(("x", "y"))
    variants = [MethodSettings(k=3, method=method, polish=False) for method in METHODS]
    for settings in [
        *variants,
        MethodSettings(k=3, method="hierarchical", linkage="single"),
        MethodSettings(),
    ]:
        clustering = cluster_summary(summary, space, settings)
        assignment = clustering.assign(batch.rows)
    groups = Summary.of_groups(batch, assignment.labels, clustering.k)
    describe(clustering, rows=len(batch), skipped_rows=0, groups=groups)
    OutlierTest.of(clustering).judge(batch.rows, assignment)
