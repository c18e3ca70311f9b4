"""How a clustering labels new rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from birchstream.arrays import NOISE, Floats, Labels
from birchstream.nearest import Centres


class Assignment(NamedTuple):
    labels: Labels
    squared_distances: Floats
    """To the point that decided the label, scaled."""


@dataclass(frozen=True, eq=False)
class NearestRule:
    """A row takes the label of the nearest of some points, or is noise if that lies beyond `reach`."""

    kind: Literal["centre", "representative", "entry"]
    points: Floats
    labels: Labels
    multipliers: Floats
    reach: float = np.inf

    @classmethod
    def of_centres(cls, centres: Floats, multipliers: Floats) -> "NearestRule":
        return cls("centre", centres, np.arange(len(centres), dtype=np.int32), multipliers)

    def assign(self, features: Floats) -> Assignment:
        found = self._centres.nearest(features)
        in_order = np.array_equal(self.labels, np.arange(len(self.labels)))
        labels = found.labels if in_order else self.labels[found.labels]
        if self.reach < np.inf:
            labels[found.squared_distances > self.reach**2] = NOISE
        return Assignment(labels, found.squared_distances)

    def renumbered(self, numbers: Labels) -> "NearestRule":
        """The same rule, with cluster c called `numbers[c]`."""
        labels = renumber(self.labels, numbers)
        order = np.argsort(labels, kind="stable") if self.kind == "centre" else slice(None)
        return replace(self, points=self.points[order], labels=labels[order])

    @cached_property
    def _centres(self) -> Centres:
        return Centres(self.points, self.multipliers)


Rule = NearestRule


def renumber(labels: Labels, numbers: Labels) -> Labels:
    """Call cluster c `numbers[c]`. Noise stays noise."""
    return np.append(numbers, NOISE).astype(np.int32)[labels]
