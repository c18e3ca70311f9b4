"""The table of methods, and the one way from a summary to a `Clustering`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from birchstream.arrays import NOISE, Floats, Labels
from birchstream.batch import validate
from birchstream.errors import InputError
from birchstream.methods.agglomerative import agglomerative
from birchstream.methods.bisecting import bisecting
from birchstream.methods.choose_k import choose_k
from birchstream.methods.clustering import Clustering, taking_part
from birchstream.methods.cure import cure
from birchstream.methods.dbscan import dbscan_on_entries
from birchstream.methods.dendrogram import linkage_matrix, with_repeats
from birchstream.methods.divisive import divisive
from birchstream.methods.kmeans import kmeans
from birchstream.methods.problem import Entries, Partition, Problem
from birchstream.methods.rules import Rule, renumber
from birchstream.result import KChoice
from birchstream.settings import MAX_K, MethodName, MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary

Value = TypeVar("Value", bound=np.generic)

METHODS: dict[MethodName, Callable[[Problem], Partition]] = {
    "kmeans": kmeans,
    "minibatch": kmeans,
    "bisecting": bisecting,
    "hierarchical": agglomerative,
    "divisive": divisive,
    "cure": cure,
    "dbscan": dbscan_on_entries,
}


def cluster_summary(
    summary: Summary, space: Space, settings: MethodSettings, previous: Clustering | None = None
) -> Clustering:
    """Cluster a summary's entries. Clusters are numbered from the heaviest, or in the order of given centres.

    `previous`, an earlier answer to the same question on the same stream, is a warm start.
    """
    if not summary.weights.all():
        summary = summary[summary.weights > 0]
    if not len(summary):
        raise InputError("There are no rows to cluster.")
    if not np.isfinite(summary.total().squared_deviations).all():
        raise InputError("The rows' weighted squared error overflows. Scale the values or the weights down.")
    everything, seen = Entries.of(summary, space), taking_part(summary)
    entries, place = everything[seen].distinct()
    given = _given_centres(space, settings)
    problem, k_choice, warnings = _pose(Problem(entries, space, settings, 1, given), previous)
    partition = METHODS[settings.method](problem)

    def by_entry(values: NDArray[Value], fill: int) -> NDArray[Value]:
        spread = np.full(len(summary), fill, values.dtype)
        spread[seen] = values[place]
        return spread

    labels, rule = by_entry(partition.labels, NOISE), partition.rule
    if rule.kind == "entry":
        rule = replace(rule, points=everything.points, labels=labels)
    if given is None:
        labels, rule = _heaviest_first(labels, rule, summary)
    clustering = Clustering(
        summary,
        space,
        settings,
        labels,
        rule,
        settings.unused() + warnings + partition.warnings,
        k_choice,
        partition.eps,
        None if partition.merges is None else linkage_matrix(with_repeats(partition.merges, place)),
        None if partition.core is None else by_entry(partition.core, False),
    )
    clustering.warnings.extend(_shortfall(problem, clustering.k))
    return clustering


def _pose(problem: Problem, previous: Clustering | None) -> tuple[Problem, KChoice | None, list[str]]:
    """Settle k, and where k-means starts."""
    entries, settings = problem.entries, problem.settings
    if problem.start is not None:
        return replace(problem, k=min(len(problem.start), len(entries))), None, []
    if not settings.uses("k"):
        return replace(problem, k=min(MAX_K, len(entries))), None, []
    warnings: list[str] = []
    if isinstance(settings.k, int):
        k, start, k_choice = min(settings.k, len(entries)), None, None
    else:
        earlier = previous.k_choice.k if previous is not None and previous.k_choice else None
        k_choice, centres, warnings = choose_k(entries, settings, earlier)
        k, start = k_choice.k, centres if settings.init == "k-means++" else None
    if previous is not None and previous.has_centres and previous.k == k:
        start = previous.centres * problem.space.multipliers
    return replace(problem, k=k, start=start), k_choice, warnings


def _given_centres(space: Space, settings: MethodSettings) -> Floats | None:
    if isinstance(settings.init, str) or not settings.uses("init"):
        return None
    if any(len(centre) != len(space.columns) for centre in settings.init):
        raise InputError(f"Each centre in init must have {len(space.columns)} values, one for each column.")
    try:
        centres = space.embed(validate(settings.init, columns=space.columns, skip_missing=False))
    except InputError as error:
        raise InputError(f"The centres in init cannot be used. {error}") from None
    if centres.skipped:
        raise InputError("A centre in init is all zeros, which has no direction under the cosine metric.")
    return centres.rows * space.multipliers


def _heaviest_first(labels: Labels, rule: Rule, summary: Summary) -> tuple[Labels, Rule]:
    """Clusters of one weight go by their means, so that the order of the rows does not matter."""
    groups = summary.grouped(labels, rule.labels.max() + 1)
    numbers = np.argsort(np.lexsort((*groups.means.T[::-1], -groups.weights))).astype(np.int32)
    return renumber(labels, numbers), rule.renumbered(numbers)


def _shortfall(problem: Problem, found: int) -> list[str]:
    """A warning if there are fewer clusters than were asked for, with the cause."""
    entries, settings = problem.entries, problem.settings
    asked = settings.k if isinstance(settings.k, int) else 0 if problem.start is None else len(problem.start)
    has_limit = settings.max_sse is not None and settings.uses("max_sse")
    if found >= asked or has_limit or (problem.start is None and not settings.uses("k")):
        return []
    count = len(entries)
    if count >= asked:
        cause = "the method could not tell more apart"
    elif entries.scatter.any():
        left = "1 entry" if count == 1 else f"{count} entries"
        cause = f"the summary has only {left}. Lower threshold, or raise max_entries"
    else:
        cause = f"the data has only {count} distinct point{'s' * (count > 1)}"
    return [f"Found {found} cluster{'s' * (found > 1)}, not {asked}: {cause}."]
