"""Weighted k-means, with breathing (Fritzke, 2020) to escape poor optima.

A breath adds centres to the clusters with the largest error, runs Lloyd's algorithm, then drops the centres
that would be missed least. Departing from the paper, a new centre starts on a randomly drawn entry. With few
clusters one poor optimum can cost several per cent, so the search is then repeated from new seeds.
"""

from dataclasses import replace

import numpy as np

from birchstream.arrays import Floats, Mask
from birchstream.methods.lloyd import Lloyd
from birchstream.methods.problem import Entries, Partition, Problem
from birchstream.methods.rules import NearestRule
from birchstream.methods.seeding import seed
from birchstream.nearest import Centres

# A breath counts as progress if it lowers the SSE by this share.
_PROGRESS = 2e-4
# Searches from new seeds: at most this many, with at most this many centres and multiply-adds a step in all.
_MOST_SEARCHES, _SEARCH_CENTRES, _SEARCH_WORK = 10, 80, 4_000_000
# If this many searches all end alike, the optimum is an easy one.
_SEARCHES_TO_AGREE = 3


def kmeans(problem: Problem) -> Partition:
    entries, settings = problem.entries, problem.settings
    random = np.random.default_rng(settings.seed)
    # In an order of their own, the entries meet the same random draws whatever order the rows came in.
    order = np.argsort(
        np.einsum("ij,j->i", entries.points, random.uniform(1, 2, entries.points.shape[1])), kind="stable"
    )
    entries = entries[order]
    searching = settings.searches_locally
    searches = min(
        _MOST_SEARCHES, _SEARCH_CENTRES // problem.k, _SEARCH_WORK // (entries.points.size * problem.k)
    )
    how = settings.init if isinstance(settings.init, str) else "k-means++"
    outcomes: list[tuple[float, Lloyd]] = []
    for _ in range(max(searches, 1) if searching and problem.start is None else 1):
        start = (
            entries.points[seed(entries, problem.k, how, random)] if problem.start is None else problem.start
        )
        state = Lloyd(entries, start)
        if searching and problem.k > 1:
            state = breathe(state, random, settings.stop_share)
        outcomes.append((state.errors().sum() + entries.scatter.sum(), state))
        errors = [error for error, _ in outcomes]
        if len(errors) == _SEARCHES_TO_AGREE and max(errors) <= min(errors) * (1 + 10 * _PROGRESS):
            break
    _, best = min(outcomes, key=lambda outcome: outcome[0])
    best.run(settings.stop_share)
    partition = by_nearest_centre(best, problem.space.multipliers)
    return replace(partition, labels=partition.labels[np.argsort(order)])


def by_nearest_centre(state: Lloyd, multipliers: Floats) -> Partition:
    used = np.bincount(state.labels, minlength=len(state.centres)) > 0
    if not used.all():
        state.keep(used)
    return Partition(state.labels, NearestRule.of_centres(state.centres, multipliers))


def breathe(best: Lloyd, random: np.random.Generator, stop_share: float = 0.0) -> Lloyd:
    """The best centres found, nearly converged."""
    entries, k = best.entries, len(best.centres)
    scatter = entries.scatter.sum()

    def settle(state: Lloyd) -> float:
        state.run(stop_share, least_gain=_PROGRESS / 4 * (state.errors().sum() + scatter))
        return float(state.errors().sum() + scatter)

    error = settle(best)
    depth, state = min(k, max(5, k // 10)), best.copy()
    while depth and error > scatter:
        state.add(_new_centres(state, depth, random))
        settle(state)
        state.keep(_most_useful(entries, state.centres, k))
        trial = settle(state)
        if trial > error * (1 - _PROGRESS):
            depth = depth * 2 // 3
        if trial < error:
            best, error = state.copy(), trial
    return best


def _new_centres(state: Lloyd, count: int, random: np.random.Generator) -> Floats:
    """One entry from each of the clusters with the largest error.

    Drawing by error splits off outliers, and drawing by weight splits dense cores. A coin decides.
    """
    errors = state.errors()
    by_cluster = np.bincount(state.labels, errors, len(state.centres))
    worst = np.zeros(len(by_cluster), np.bool_)
    worst[np.argsort(-by_cluster, kind="stable")[:count]] = True
    members = np.flatnonzero(worst[state.labels] & (errors > 0))
    chances = errors if random.random() < 0.5 else state.entries.weights
    members = members[np.argsort(-chances[members] / random.standard_exponential(len(members)))]
    return state.entries.points[members[np.unique(state.labels[members], return_index=True)[1]]]


def _most_useful(entries: Entries, centres: Floats, k: int) -> Mask:
    """The k centres to keep. One that is dropped spares its neighbour, which takes over its entries."""
    search = Centres(centres)
    found = search.nearest(entries.points)
    utility = np.bincount(
        found.labels, entries.weights * (found.runner_up - found.squared_distances), len(centres)
    )
    neighbours = search.nearest_other().labels
    kept, spared = np.ones(len(centres), np.bool_), set[int]()
    excess = len(centres) - k
    for centre in np.argsort(utility, kind="stable"):
        if excess and centre not in spared:
            kept[centre], excess = False, excess - 1
            if len(spared) < k:
                spared.add(neighbours[centre])
    return kept
