"""Weighted k-means, with breathing (Fritzke, 2020) to escape poor optima.

A breath adds centres to the clusters with the largest error, runs Lloyd's algorithm, then drops the centres
that would be missed least. Departing from the paper, a new centre starts on an entry drawn by its error, and
small problems, where a breath is cheap, get several rounds.
"""

import numpy as np

from birchstream.arrays import Floats, Mask
from birchstream.methods.lloyd import Lloyd
from birchstream.methods.problem import Entries, Partition, Problem
from birchstream.methods.rules import NearestRule
from birchstream.methods.seeding import seed
from birchstream.nearest import Centres

# A breath counts as progress if it lowers the SSE by this share.
_PROGRESS = 2e-4
# Problems under this many multiply-adds a Lloyd step get more rounds, up to the most.
_CHEAP_STEP, _MOST_ROUNDS = 2_000_000, 4


def kmeans(problem: Problem) -> Partition:
    entries, settings = problem.entries, problem.settings
    random = np.random.default_rng(settings.seed)
    start = problem.start
    if start is None:
        how = settings.init if isinstance(settings.init, str) else "k-means++"
        start = entries.points[seed(entries, problem.k, how, random)]
    state = Lloyd(entries, start)
    if isinstance(settings.init, str) if settings.local_search is None else settings.local_search:
        state = breathe(state, random, settings.stop_share)
    state.run(settings.stop_share)
    return by_nearest_centre(state, problem.space.multipliers)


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
    rounds = min(max(1, _CHEAP_STEP // (entries.points.size * k)), _MOST_ROUNDS) if k > 1 else 0
    for _ in range(rounds):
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
    """One entry from each of the clusters with the largest error, drawn in proportion to its own."""
    errors = state.errors()
    by_cluster = np.bincount(state.labels, errors, len(state.centres))
    worst = np.zeros(len(by_cluster), np.bool_)
    worst[np.argsort(-by_cluster, kind="stable")[:count]] = True
    members = np.flatnonzero(worst[state.labels] & (errors > 0))
    members = members[np.argsort(-errors[members] / random.standard_exponential(len(members)))]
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
