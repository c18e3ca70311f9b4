"""The table of methods, and the one way from a summary to a `Clustering`."""

from collections.abc import Callable

import numpy as np

from birchstream.arrays import Floats
from birchstream.batch import validate
from birchstream.errors import InputError
from birchstream.methods.clustering import Clustering
from birchstream.methods.kmeans import kmeans
from birchstream.methods.problem import Entries, Partition, Problem
from birchstream.methods.rules import renumber
from birchstream.settings import MethodName, MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary

METHODS: dict[MethodName, Callable[[Problem], Partition]] = {
    "kmeans": kmeans,
    "minibatch": kmeans,
}


def cluster_summary(
    summary: Summary, space: Space, settings: MethodSettings, previous: Clustering | None = None
) -> Clustering:
    """Cluster a summary's entries. Clusters are numbered from the heaviest, or in the order of given centres.

    `previous`, an earlier answer to the same question on the same stream, is a warm start.
    """
    if not len(summary):
        raise InputError("There are no rows to cluster.")
    entries = Entries.of(summary, space)
    start = _given_centres(space, settings)
    k = len(start) if start is not None else settings.k if isinstance(settings.k, int) else 8
    if start is None and previous is not None and previous.has_centres and previous.k == k:
        start = previous.centres * space.multipliers
    partition = METHODS[settings.method](Problem(entries, space, settings, min(k, len(entries)), start))
    labels, rule = partition.labels, partition.rule
    if isinstance(settings.init, str):
        sizes = np.bincount(labels[labels >= 0], entries.weights[labels >= 0])
        numbers = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)
        labels, rule = renumber(labels, numbers), rule.renumbered(numbers)
    return Clustering(summary, space, settings, labels, rule, partition.warnings)


def _given_centres(space: Space, settings: MethodSettings) -> Floats | None:
    if isinstance(settings.init, str):
        return None
    centres = space.embed(validate(settings.init, columns=space.columns, skip_missing=False))
    return centres.rows * space.multipliers
