"""Telling embeddings from ordinary columns, for the terminal and the pages alike."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from birchstream.arrays import Floats
from birchstream.result import Cluster, Result

# From this many numbered columns, of which none has this share of the separation, rows are embeddings.
_EMBEDDING_COLUMNS, _LEADING_SHARE = 32, 0.1
_MOST_UNNAMED = 16


def is_embedding(result: Result) -> bool:
    """Whether the columns mean nothing one by one, so that only rows can tell what a cluster is."""
    return (
        len(result.columns) >= _EMBEDDING_COLUMNS
        and len(whole_lists(result.columns)) == 1
        and (not result.clusters or bool(separation(result).max() < _LEADING_SHARE))
    )


def carried_columns(cluster: Cluster, result: Result) -> list[str]:
    """The typical rows' unmeasured columns, led by the longest text: that is likely what was embedded."""
    rows = cluster.typical_rows
    names = [name for row in rows[:1] for name in row if name not in result.columns]
    return sorted(names, key=lambda name: -sum(len(row[name]) for row in rows if isinstance(row[name], str)))


def whole_lists(names: Sequence[str]) -> list[str]:
    """The names v[0], v[1] and v[2] become v[0..2], and many such as x0, x1 and x2 become x0..x2."""
    if len(names) > _MOST_UNNAMED and all(name == f"x{place}" for place, name in enumerate(names)):
        return [f"{names[0]}..{names[-1]}"]
    runs = (list(run) for _, run in itertools.groupby(names, lambda name: re.sub(r"\[\d+\]$", "[]", name)))
    return [run[0] if len(run) == 1 else f"{run[0][:-1]}..{run[-1].rpartition('[')[2]}" for run in runs]


def separation(result: Result) -> Floats:
    """By column: its share of the variance between the clusters, as they were measured."""
    shares = np.array([cluster.share for cluster in result.clusters])
    points = np.array([cluster.center for cluster in result.clusters]) / (result.scale_divisors or 1.0)
    between = shares @ (points - shares @ points / (shares.sum() or 1.0)) ** 2
    return np.asarray(between / (between.sum() or 1.0))
