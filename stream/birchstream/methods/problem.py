"""What a method is given, and what it gives back."""

from dataclasses import dataclass, field

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask, frozen
from birchstream.methods.rules import Rule
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary


@dataclass(frozen=True, eq=False)
class Entries:
    """A summary as methods see it: scaled points with positive weights."""

    points: Floats
    weights: Floats
    scatter: Floats
    """The squared error of an entry's rows around its point."""

    @classmethod
    def of(cls, summary: Summary, space: Space) -> "Entries":
        scatter = np.einsum("ij,j,j->i", summary.squared_deviations, space.multipliers, space.multipliers)
        return cls(frozen(summary.means * space.multipliers), summary.weights, frozen(scatter))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: Mask | Indices) -> "Entries":
        return Entries(
            frozen(self.points[chosen]), frozen(self.weights[chosen]), frozen(self.scatter[chosen])
        )


@dataclass(frozen=True, eq=False)
class Problem:
    entries: Entries
    space: Space
    settings: MethodSettings
    k: int
    """From 1 to the number of distinct points."""
    start: Floats | None = None
    """k points to start from, for the methods that can use them."""


@dataclass(frozen=True, eq=False)
class Partition:
    labels: Labels
    """By entry: a cluster from 0 up, with none empty, or -1 for noise."""
    rule: Rule
    warnings: list[str] = field(default_factory=list)
