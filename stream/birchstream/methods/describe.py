"""From a `Clustering` to the `Result` that users read."""

import numpy as np

from birchstream.methods.clustering import Clustering
from birchstream.result import Cluster, Result
from birchstream.summary import Summary


def describe(
    clustering: Clustering, *, rows: int, skipped_rows: int, groups: Summary | None = None, noise: float = 0
) -> Result:
    """The figures of the entries, or of the labelled rows if their `groups` and `noise` weight are given."""
    space, summary = clustering.space, clustering.summary
    exact = groups is not None
    if groups is None:
        groups, noise = clustering.groups, summary.weights[clustering.labels < 0].sum()
    errors = (groups.squared_deviations * space.multipliers**2).sum(axis=1)
    means = np.where(groups.weights[:, None] > 0, groups.means, clustering.centres)
    centers, spreads = space.centers(means), space.spreads(means, groups.spreads)
    total = groups.weights.sum() + noise
    return Result(
        method=clustering.settings.method,
        k=clustering.k,
        basis="rows" if exact else "summary",
        rows=rows,
        skipped_rows=skipped_rows,
        noise=_count(noise),
        columns=list(space.columns),
        metric=space.metric,
        scale=space.scale,
        scale_divisors=[] if space.scale == "none" else (1 / space.multipliers).tolist(),
        sse=float(errors.sum()),
        entries=len(summary),
        eps=clustering.eps,
        k_choice=clustering.k_choice,
        warnings=list(clustering.warnings),
        clusters=[
            Cluster(
                id=cluster,
                size=_count(groups.weights[cluster]),
                share=float(groups.weights[cluster] / total),
                center=centers[cluster].tolist(),
                spread=spreads[cluster].tolist(),
                sse=float(errors[cluster]),
            )
            for cluster in range(clustering.k)
        ],
    )


def _count(weight: float) -> int | float:
    return int(weight) if float(weight).is_integer() and weight < 2**53 else float(weight)
