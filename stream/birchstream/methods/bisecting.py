"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000), choosing splits as Harrington (2012) does.

Every cluster has a 2-means split on offer, and the one that leaves the lowest total SSE is made.
"""

import heapq
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, frozen
from birchstream.jit import inner_kernel, tight_kernel
from birchstream.methods.kmeans import kmeans
from birchstream.methods.problem import Entries, Partition, Problem
from birchstream.methods.rules import SplitRule

_TRIALS, _MOST_STEPS = 4, 100
_ONE_SPLIT = np.array([1, 0, 0], np.int32)


class _Offer(NamedTuple):
    """A cluster's best split. The least offer is the best."""

    change_in_sse: float
    node: int
    centres: Floats
    halves: tuple[Indices, Indices]


def bisecting(problem: Problem) -> Partition:
    entries, settings = problem.entries, problem.settings
    partition = _bisect(problem, np.zeros(len(entries), np.int32))
    while settings.polish:
        centres = entries.clusters(partition.labels).points
        polished = kmeans(replace(problem, k=len(centres), start=centres))
        # Polishing moves entries, and may push a cluster back over the limit.
        partition = _bisect(problem, polished.labels) if settings.max_sse is not None else polished
        if partition.labels.max() == polished.labels.max():
            partition = polished
            break
    if settings.max_sse is None:
        return partition
    worst = entries.clusters(partition.labels).scatter.max()
    if worst <= settings.max_sse:
        return partition
    at_k = partition.labels.max() + 1 == settings.k
    cause = "k was reached first" if at_k else "an entry cannot be split; raise max_entries"
    return replace(partition, warnings=[f"A cluster's SSE is {worst:.4g}, over max_sse, because {cause}."])


def _bisect(problem: Problem, labels: Labels) -> Partition:
    """Split the given clusters further. The rule leads down from the first of them."""
    entries, limit = problem.entries, problem.settings.max_sse
    random = np.random.default_rng(problem.settings.seed)
    leaves = dict(enumerate(_members(labels)))
    points, halves = list(entries.clusters(labels).points), [0] * len(leaves)
    offers: list[_Offer] = []
    fresh = list(leaves)
    while len(leaves) < problem.k:
        for node in fresh:
            if offer := _offer(entries, node, leaves[node], limit, random):
                heapq.heappush(offers, offer)
        if not offers:
            break
        best = heapq.heappop(offers)
        fresh = [len(points), len(points) + 1]
        halves[best.node] = fresh[0]
        points.extend(best.centres)
        halves += [0, 0]
        del leaves[best.node]
        leaves.update(zip(fresh, best.halves, strict=True))
    labels, by_node = labels.copy(), np.full(len(points), -1, np.int32)
    for cluster, (node, members) in enumerate(leaves.items()):
        labels[members] = by_node[node] = cluster
    rule = SplitRule(frozen(points), by_node, np.array(halves, np.int32), problem.space.multipliers)
    return Partition(labels, rule)


def _offer(
    entries: Entries, node: int, members: Indices, limit: float | None, random: np.random.Generator
) -> _Offer | None:
    """None for a cluster that cannot be split, or whose SSE is within the limit."""
    own = entries[members]
    whole = own.clusters(np.zeros(len(members), np.int32))
    if len(members) < 2 or (limit is not None and whole.scatter[0] <= limit):
        return None
    points, weights, origin, total = own.points, own.weights, whole.points[0], whole.weights[0]
    centres = np.zeros((3, points.shape[1]))  # The cluster's own, then its halves'.
    draws, work = random.random((_TRIALS, 2)), np.zeros((5, points.shape[1]))
    gain = _two_means(points - origin, weights / total, draws, work, np.zeros(len(members)), centres[1:])
    centres += origin
    # The rule that will label rows also parts the entries, so that the two agree on ties.
    rule = SplitRule(centres, np.arange(-1, 2, dtype=np.int32), _ONE_SPLIT, np.ones(len(origin)))
    second = rule.assign(points).labels == 1
    if second.all() or not second.any():
        return None
    return _Offer(-gain * total, node, centres[1:], (members[~second], members[second]))


def _members(labels: Labels) -> list[Indices]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


@inner_kernel
def _draw(chances: Floats, uniform: float) -> int:
    """An index, in proportion to its chance."""
    left = 0.0
    for index in range(len(chances)):
        left += uniform * chances[index]
    for index in range(len(chances)):
        left -= chances[index]
        if left < 0:
            return index
    return 0


@tight_kernel
def _two_means(
    points: Floats, shares: Floats, draws: Floats, work: Floats, chances: Floats, best: Floats
) -> float:
    """The best of several runs from k-means++ seeds, on points whose mean is 0. Returns the fall in variance.

    With two centres, a point's side is one dot product: that with the line from one centre to the other.
    """
    count, width = points.shape
    best_gain, line = 0.0, work[4]
    for trial in range(len(draws)):
        first = _draw(shares, draws[trial, 0])
        for point in range(count):
            squared = 0.0
            for column in range(width):
                squared += (points[point, column] - points[first, column]) ** 2
            chances[point] = shares[point] * squared
        second = _draw(chances, draws[trial, 1])
        for column in range(width):
            work[0, column], work[1, column] = points[first, column], points[second, column]
        gain = 0.0
        for _ in range(_MOST_STEPS):
            border = first_share = second_share = 0.0
            for column in range(width):
                line[column] = work[1, column] - work[0, column]
                border += line[column] * (work[0, column] + work[1, column]) / 2
                work[2, column] = work[3, column] = 0.0
            for point in range(count):
                along = 0.0
                for column in range(width):
                    along += line[column] * points[point, column]
                share, sums = shares[point], work[2 + (along > border)]
                first_share += share * (along <= border)
                second_share += share * (along > border)
                for column in range(width):
                    sums[column] += share * points[point, column]
            if first_share == 0 or second_share == 0:
                break
            before, gain = gain, 0.0
            for column in range(width):
                work[0, column] = work[2, column] / first_share
                work[1, column] = work[3, column] / second_share
                gain += first_share * second_share * (work[1, column] - work[0, column]) ** 2
            if gain <= before:
                break
        if gain > best_gain:
            best_gain = gain
            for column in range(width):
                best[0, column], best[1, column] = work[0, column], work[1, column]
    return best_gain
