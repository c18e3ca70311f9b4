"""From a `Clustering` to the `Result` that users read."""

import numpy as np

from birchstream.methods.clustering import Clustering
from birchstream.methods.problem import Entries
from birchstream.methods.scores import score
from birchstream.methods.traits import traits
from birchstream.result import Cluster, Result
from birchstream.settings import MAX_K
from birchstream.summary import Summary

# DBSCAN can find clusters by the hundred thousand. No one reads the traits of more than these.
_MOST_EXPLAINED = 1000


def describe(
    clustering: Clustering, *, rows: int, skipped_rows: int, groups: Summary | None = None, noise: float = 0
) -> Result:
    """The figures of the entries, or of the labelled rows if their `groups` and `noise` weight are given."""
    space, summary, core = clustering.space, clustering.summary, clustering.core
    exact = groups is not None
    if groups is None:
        groups, noise = clustering.groups, summary.weights[clustering.labels < 0].sum()
    errors = Entries.of(groups, space).scatter
    whole = (summary if noise else groups).total()
    total, warnings = groups.weights.sum() + noise, list(clustering.warnings)
    if clustering.k > MAX_K:
        warnings.append(
            f"Only the first {MAX_K:,} of {clustering.k:,} clusters are listed; the labels have them all."
        )
        groups = groups[:MAX_K]
    means = np.where(groups.weights[:, None] > 0, groups.means, clustering.centres[:MAX_K])
    centers, spreads = space.centers(means).tolist(), space.spreads(means, groups.spreads).tolist()
    apart = traits(groups[:_MOST_EXPLAINED], whole, space) if groups.weights.any() else []
    representatives = _representatives(clustering)
    return Result(
        method=clustering.settings.method,
        k=clustering.k,
        basis="rows" if exact else "summary",
        rows=rows,
        skipped_rows=skipped_rows,
        noise=_count(noise),
        core=None if core is None else _count(summary.weights[core].sum()),
        border=None if core is None else _count(summary.weights[~core & (clustering.labels >= 0)].sum()),
        columns=list(space.columns),
        metric=space.metric,
        scale=space.scale,
        scale_divisors=[] if space.scale == "none" else (1 / space.multipliers).tolist(),
        sse=float(errors.sum()),
        **score(Entries.of(summary, space), clustering.labels)._asdict(),
        entries=len(summary),
        eps=clustering.eps,
        k_choice=clustering.k_choice,
        warnings=warnings,
        clusters=[
            Cluster(
                id=cluster,
                size=_count(groups.weights[cluster]),
                share=float(groups.weights[cluster] / total) if total else 0.0,
                center=centers[cluster],
                spread=spreads[cluster],
                sse=float(errors[cluster]),
                traits=apart[cluster] if cluster < len(apart) else [],
                representatives=representatives.get(cluster, []),
            )
            for cluster in range(len(groups))
        ],
    )


def _representatives(clustering: Clustering) -> dict[int, list[list[float]]]:
    rule, space = clustering.rule, clustering.space
    by_cluster: dict[int, list[list[float]]] = {}
    if rule.kind == "representative":
        points = space.centers(rule.points / space.multipliers)
        for label, point in zip(rule.labels.tolist(), points.tolist(), strict=True):
            by_cluster.setdefault(label, []).append(point)
    return by_cluster


def _count(weight: float) -> int | float:
    return int(weight) if float(weight).is_integer() and weight < 2**53 else float(weight)
