"""Choosing k on the summary: at the knee of the SSE (`auto`), or of the clusters' average diameter.

A cluster's diameter is BIRCH's: the root mean square distance between two of its rows. The average weighs
clusters by their size.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, frozen
from birchstream.methods.agglomerative import link
from birchstream.methods.dendrogram import labels_at, linkage_matrix
from birchstream.methods.knee import SMALL_K, STRONG, Knee, choose, falls, knee_scores
from birchstream.methods.lloyd import Lloyd
from birchstream.methods.problem import Entries
from birchstream.methods.seeding import farthest_first
from birchstream.methods.tiles import measure, slot_values, tiled
from birchstream.result import CurvePoint, KChoice
from birchstream.settings import MethodSettings
from birchstream.summary import Summary
from birchstream.tree.cftree import CFTree

# The search compares all pairs, so it works on a coarser summary past this many multiply-adds a sweep.
_SEARCH_WORK, _ENTRIES_A_CLUSTER = 2_000_000_000, 8
# Without a strong knee, k-means polishes Ward's clusters from at least this k down.
_POLISHED_K = 32
_POLISH_STOP_SHARE = 0.002
# A new centre starts this far along the way to its farthest point. In many columns, one on it would stay alone.
_FIRST_STEP = 0.1
# Up to this many points, if each is repeated, are clusters of their own unless there is a strong knee.
_FEW_POINTS, _REPEATS, _FEW_POINTS_SCORE = 32, 5, 3.9


class Choice(NamedTuple):
    report: KChoice
    start: Floats
    """k points for k-means to start from."""
    warnings: list[str]


class _Curve(NamedTuple):
    """Both from k = 1 up."""

    sse: Floats
    diameters: Floats


def choose_k(entries: Entries, settings: MethodSettings, previous: int | None = None) -> Choice:
    """`previous`, an earlier choice on the same stream, stays unless another is clearly better."""
    affordable = math.isqrt(_SEARCH_WORK // max(entries.points.shape[1], 32))
    entries = _condensed(entries, max(affordable, _ENTRIES_A_CLUSTER * settings.max_k))
    single = settings.method == "hierarchical" and settings.linkage == "single"
    search = _by_diameter if settings.k == "diameter" else _by_gap if single else _by_sse
    return search(entries, settings.max_k, previous)


def _by_sse(entries: Entries, max_k: int, previous: int | None) -> Choice:
    """Ward's dendrogram gives the SSE at every k at once. k-means sharpens it if clusters overlap."""
    matrix = linkage_matrix(link(entries, "ward"))
    curve = _along_dendrogram(entries, matrix)
    fall = falls(curve.sse)
    scores = _scores(entries, fall, curve.sse)
    polished: list[Entries] = []
    if scores[:max_k].max() < STRONG:
        likeliest = max(choose(scores[:max_k]).k, previous or 0)
        top = min(max(_POLISHED_K, likeliest + likeliest // 8 + 2), len(entries))
        polished = _polish_downward(entries, entries.clusters(labels_at(matrix, top)).points)
        top = len(polished)
        curve.sse[:top], curve.diameters[:top] = _along(polished)
        fall[:top] = falls(curve.sse[:top])
        scores = _scores(entries, fall, curve.sse)
        np.minimum.accumulate(curve.sse, out=curve.sse)
    knee, warnings = _decide(scores, max_k, previous)
    clusters = (
        polished[knee.k - 1] if knee.k <= len(polished) else entries.clusters(labels_at(matrix, knee.k))
    )
    return Choice(KChoice("auto", knee.k, _points(curve, scores[:max_k])), clusters.points, warnings)


def _by_gap(entries: Entries, max_k: int, previous: int | None) -> Choice:
    """Single linkage finds clusters of any shape, so its knee is not in the SSE, but in the gaps it spans."""
    matrix = linkage_matrix(link(entries, "single"))
    gaps = matrix[::-1, 2][: len(entries) // 2] ** 2
    scores = np.append(0.0, gaps[:-1] / np.maximum(gaps[1:], 1e-12 * gaps[:-1] + 1e-300))
    scores = _with_few_points(entries, scores)
    knee, warnings = _decide(scores, max_k, previous)
    steps = [entries.clusters(labels_at(matrix, k)) for k in range(1, min(max_k, len(entries)) + 1)]
    report = KChoice("auto", knee.k, _points(_along(steps), scores))
    return Choice(report, steps[knee.k - 1].points, warnings)


def _by_diameter(entries: Entries, max_k: int, previous: int | None) -> Choice:
    """The average-diameter method: start with the two farthest points, and go on adding the farthest.

    The first estimate counts those that lie beyond the mean distance. Farthest points lie on the rims of their
    clusters, so for the second, k-means runs after each, and the next is the farthest in the widest cluster.
    """
    top = min(max_k + max_k // 4 + 2, len(entries))
    mean_distance, end = _mean_distance_and_far_end(entries)
    seeds, gaps = farthest_first(entries, top, end)
    first_estimate = min(max(1 + int(np.count_nonzero(gaps > mean_distance)), 2), len(seeds))
    state, steps = (
        Lloyd(entries, entries.points[seeds[:2]]),
        [entries.clusters(np.zeros(len(entries), np.int32))],
    )
    while len(steps) < len(seeds):
        state.run(_POLISH_STOP_SHARE)
        steps.append(entries.clusters(state.labels))
        widest = (np.bincount(state.labels, state.errors()) / steps[-1].weights).argmax()
        farthest = (state.found.squared_distances * (state.labels == widest)).argmax()
        centre = steps[-1].points[[widest]]
        state.add(centre + _FIRST_STEP * (entries.points[farthest] - centre))
    curve = _along(steps)
    # An SSE goes by the diameter's square.
    scores = _scores(entries, 2 * falls(curve.diameters), curve.sse)[: min(max_k, len(steps))]
    knee, warnings = _decide(scores, max_k, previous)
    report = KChoice("diameter", knee.k, _points(curve, scores), first_estimate)
    return Choice(report, steps[knee.k - 1].points, warnings)


def _scores(entries: Entries, fall: Floats, sse: Floats) -> Floats:
    """By k, from the falls of an SSE, for as long as clusters have a few rows each."""
    count, width = entries.points.shape
    # Halving a round cluster of average size would give 1/π of the fall of data without clusters, even where the
    # search found less. The SSE within entries is hidden from the search, so expect all of that fall there.
    hidden = np.divide(entries.scatter.sum(), sse, out=np.zeros(len(sse)), where=sse > 0)
    fall = np.maximum(fall, 2 / width * np.maximum(hidden, 1 / np.pi))
    if len(fall) == count and entries.scatter.any():
        fall = np.append(fall, 2 / width)
    # The SSE plunges once most clusters are single rows, and that is no knee.
    heavy = int(np.count_nonzero(entries.weights >= _REPEATS))
    fall = fall[: max(count // 2, 2 * heavy) + 1]
    highest = max(count // 4, min(count // 2, SMALL_K), heavy, 1)
    return _with_few_points(entries, knee_scores(fall, min(highest, len(fall))))


def _with_few_points(entries: Entries, scores: Floats) -> Floats:
    count = len(entries)
    if not 1 < count <= _FEW_POINTS or entries.weights.mean() < _REPEATS or entries.scatter.any():
        return scores
    return np.append(np.append(scores, np.zeros(count))[: count - 1], _FEW_POINTS_SCORE)


def _decide(scores: Floats, max_k: int, previous: int | None) -> tuple[Knee, list[str]]:
    knee, beyond = choose(scores[:max_k], previous), choose(scores).k
    if not knee.is_clear and beyond > max_k and scores[beyond - 1] >= STRONG:
        return Knee(max_k, True), [
            f"k={max_k} is at the limit of the search, and there seem to be {beyond} clusters. Raise max_k."
        ]
    if not knee.is_clear:
        return knee, [f"No number of clusters stands out, so k={knee.k} is only one way to divide the data."]
    if knee.k == max_k:
        return knee, [f"The best k, {max_k}, is at the limit of the search. Raise max_k to look further."]
    return knee, []


def _points(curve: _Curve, scores: Floats) -> list[CurvePoint]:
    values = zip(scores.tolist(), curve.sse.tolist(), curve.diameters.tolist(), strict=False)
    return [CurvePoint(k, score if k > 1 else None, *rest) for k, (score, *rest) in enumerate(values, 1)]


def _along(steps: list[Entries]) -> _Curve:
    """From the clusters at k = 1, 2, …"""
    return _Curve(
        np.array([step.scatter.sum() for step in steps]),
        np.array([_diameter_sums(step.weights, step.scatter).sum() / step.weights.sum() for step in steps]),
    )


def _along_dendrogram(entries: Entries, matrix: Floats) -> _Curve:
    """A Ward merge at height h adds h²/2 to the SSE."""
    parts, costs = matrix[:, :2].astype(np.int64), matrix[:, 2] ** 2 / 2
    weights, errors = entries.weights.tolist(), entries.scatter.tolist()
    for (first, second), cost in zip(parts.tolist(), costs.tolist(), strict=True):
        weights.append(weights[first] + weights[second])
        errors.append(errors[first] + errors[second] + cost)
    sums, count = _diameter_sums(np.array(weights), np.array(errors)), len(entries)
    diameters = np.append(sums[:count].sum(), sums[count:] - sums[parts].sum(axis=1)).cumsum() / weights[-1]
    return _Curve(np.append(entries.scatter.sum(), costs).cumsum()[::-1], diameters[::-1])


def _diameter_sums(weights: Floats, errors: Floats) -> Floats:
    """By cluster: its weight times its diameter."""
    sums: Floats = np.sqrt(2 * weights) * np.sqrt(errors)
    return sums


def _polish_downward(entries: Entries, centres: Floats) -> list[Entries]:
    """The clusters at k = 1, 2, …: run k-means, merge the pair that Ward would, and again."""
    state, steps = Lloyd(entries, centres), []
    while True:
        state.run(_POLISH_STOP_SHARE)
        clusters = entries.clusters(state.labels)
        steps.append(clusters)
        if len(clusters) == 1:
            return steps[::-1]
        merges = link(clusters, "ward")
        pair = np.array([merges.first[0], merges.second[0]])
        state.add(clusters[pair].clusters(np.zeros(2, np.int32)).points)
        state.keep(~np.isin(np.arange(len(state.centres)), pair))


def _mean_distance_and_far_end(entries: Entries) -> tuple[float, Indices]:
    """The mean distance between two rows, and one of the two entries that are farthest apart."""
    tiles, shares = tiled(entries.points), entries.weights / entries.weights.sum()
    squared, total, longest, end = slot_values(tiles), 0.0, 0.0, 0
    for entry in range(1, len(entries)):
        measure(tiles, entry, 0, entry, squared)
        total += 2 * shares[entry] * float(np.sqrt(squared[:entry]) @ shares[:entry])
        if (farthest := squared[:entry].max()) > longest:
            longest, end = farthest, entry
    others = 1 - 1 / max(entries.weights.sum(), len(entries), 2)  # No row is paired with itself.
    return total / others, np.array([end])


def _condensed(entries: Entries, budget: int) -> Entries:
    if len(entries) <= budget:
        return entries
    width = entries.points.shape[1]
    tree = CFTree(width, max_entries=budget)
    tree.merge(Summary(entries.weights, entries.points, np.tile(entries.scatter[:, None] / width, width)))
    summary = tree.summary()
    return Entries(summary.means, summary.weights, frozen(summary.squared_deviations.sum(axis=1))).distinct()[
        0
    ]
