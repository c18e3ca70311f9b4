"""CURE (Guha, Rastogi and Shim, 1998): sample, partition, pre-cluster, drop outliers, cluster, label.

Departing from the paper, a cluster's size is its weight, and a cluster grows slowly if it is light beside the
others. Sparse clusters are spared. A dropped entry is labelled like any other row, unless it lies far from
every representative.
"""

import math

import numpy as np

from birchstream.arrays import NOISE, Floats, Indices, Labels, Mask, frozen
from birchstream.methods.agglomerative import link
from birchstream.methods.dendrogram import labels_at, linkage_matrix
from birchstream.methods.problem import MOST_PAIRED_ENTRIES, Entries, Partition, Problem
from birchstream.methods.representatives import Merged, merge_down
from birchstream.methods.rules import NearestRule
from birchstream.methods.seeding import draw
from birchstream.threads import map_threads

DEFAULT_SAMPLE = 20_000
# Pre-clustering leaves at least this many times k clusters; outliers are dropped again at this many times k.
_PRECLUSTERS, _LAST_DROP = 10, 3
# A cluster is dropped if it weighs less than this share of the mean, at the first and at the second drop.
_SLOW, _SMALL = 0.4, 0.1
# Noise lies this many times the widest cluster's radius from every representative.
_FAR = 4.0


def cure(problem: Problem) -> Partition:
    entries, settings, k = problem.entries, problem.settings, problem.k
    sample = _sample(problem)
    entries[sample].refuse_over(MOST_PAIRED_ENTRIES, "CURE", "a smaller sample_size")
    labels = np.full(len(entries), NOISE, np.int32)

    def merge(members: Indices, target: int) -> Merged:
        merged = merge_down(
            entries[members], labels[members], target, settings.representatives, settings.shrink
        )
        labels[members] = members[merged.labels]  # Names that no other part can use.
        return merged

    def without_light(members: Indices, share: float) -> Indices:
        kept = _heavy_enough(entries.weights[members], labels[members], share, k)
        if kept.all() or not settings.drop_outliers:
            return members
        return members[kept | _sparse_clusters(entries[members], kept, k)]

    def precluster(part: Indices) -> Indices:
        merge(part, max(math.ceil(len(part) / settings.reduction), _PRECLUSTERS * k))
        return without_light(part, _SLOW)

    labels[sample] = sample
    parts = np.array_split(sample, min(settings.partitions, len(sample)))
    kept = np.sort(np.concatenate(map_threads(precluster, [np.sort(part) for part in parts])))
    merge(kept, _LAST_DROP * k)
    kept = without_light(kept, _SMALL)
    return _label(problem, merge(kept, k), kept, np.setdiff1d(sample, kept))


def _sample(problem: Problem) -> Indices:
    """Entries in random order. If not all are wanted, heavy ones are the likelier."""
    size = max(problem.settings.sample_size or max(DEFAULT_SAMPLE, _PRECLUSTERS * problem.k), problem.k)
    random = np.random.default_rng(problem.settings.seed)
    return random.permutation(np.sort(draw(problem.entries.weights, size, random)))


def _heavy_enough(weights: Floats, labels: Labels, share: float, k: int) -> Mask:
    """By entry: whether its cluster stays. The k heaviest always do."""
    cluster = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(cluster, weights)
    enough: Mask = sizes[cluster] >= min(share * sizes.mean(), np.sort(sizes)[-k:][0])
    return enough


def _sparse_clusters(entries: Entries, kept: Mask, k: int) -> Mask:
    """These grow slowly too: groups that lie apart and are not small, but would lose most of their weight."""
    matrix, sparse = linkage_matrix(link(entries, "single")), np.zeros(len(entries), np.bool_)
    for count in (k, _LAST_DROP * k, _PRECLUSTERS * k):
        groups = labels_at(matrix, min(count, len(entries)))
        sizes, left = np.bincount(groups, entries.weights), np.bincount(groups, entries.weights * kept)
        sparse |= ((sizes >= _SMALL * sizes.sum() / k) & (left < sizes / 2))[groups]
    return sparse


def _label(problem: Problem, merged: Merged, kept: Indices, dropped: Indices) -> Partition:
    """Far outliers join the representatives, to stand for noise."""
    entries = problem.entries
    rule = NearestRule(
        "representative", merged.representatives, merged.owners, np.ones(entries.points.shape[1])
    )
    labels, distances = rule.assign(entries.points)
    far = dropped[distances[dropped] > _FAR**2 * entries[kept].clusters(merged.labels).squared_radii.max()]
    points = frozen(np.concatenate([merged.representatives, entries.points[far]]))
    owners = np.concatenate([merged.owners, np.full(len(far), NOISE, np.int32)])
    if len(far):
        labels = NearestRule("representative", points, owners, rule.multipliers).assign(entries.points).labels
    return Partition(labels, NearestRule("representative", points, owners, problem.space.multipliers))
