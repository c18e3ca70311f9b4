"""The columns that set each cluster apart, in the data's own units."""

import math

import numpy as np

from birchstream.arrays import Floats
from birchstream.result import Trait
from birchstream.space import Space
from birchstream.summary import Summary

MOST_TRAITS = 3
# A trait lies this many of the column's standard deviations from the mean of the other rows.
_LEAST_GAP = 0.5


def traits(groups: Summary, whole: Summary, space: Space) -> list[list[Trait]]:
    """For each cluster, the strongest first. `whole` is the one feature of all the rows.

    The gap is measured to the other rows, or a cluster that holds most of them could never stand out.
    """
    values, overall = space.centers(groups.means), space.centers(whole.means)[0]
    spreads = space.spreads(whole.means, whole.spreads)[0]
    gaps = values - overall
    if space.metric == "haversine":
        gaps[:, 1] = (gaps[:, 1] + 180) % 360 - 180
    others = 1 - groups.weights / whole.weights[0]
    comparable = ((groups.weights > 0) & (others > 1e-9))[:, None] & (spreads > 0)
    strengths: Floats = np.divide(
        np.abs(gaps), others[:, None] * spreads, out=np.zeros_like(gaps), where=comparable
    )
    strongest = np.argsort(-strengths, axis=1, kind="stable")[:, :MOST_TRAITS].tolist()
    return [
        [
            _trait(
                space.columns[column],
                float(values[cluster, column]),
                float(overall[column]),
                gaps[cluster, column],
            )
            for column in columns
            if strengths[cluster, column] >= _LEAST_GAP
        ]
        for cluster, columns in enumerate(strongest)
    ]


def _trait(column: str, value: float, overall: float, gap: float) -> Trait:
    """Both numbers are rounded at one place: the third digit of the larger, or the second of the gap."""
    largest = max(abs(value), abs(overall), abs(gap))
    decimals = max(2 - math.floor(math.log10(largest)), 1 - math.floor(math.log10(abs(gap))))
    first, second = (
        f"{round(number, max(decimals, 0)) + 0.0:,.{max(decimals, 0)}f}"
        if 1e-4 <= largest < 1e15
        else f"{number:.{decimals + math.floor(math.log10(largest)) + 1}g}"
        for number in (value, overall)
    )
    if gap > 0:
        return Trait(column, "high", value, overall, f"{column} high: {first} against {second} overall")
    return Trait(column, "low", value, overall, f"{column} low: {first} against {second} overall")
