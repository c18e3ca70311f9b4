"""What a method is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask, frozen
from birchstream.errors import LimitError
from birchstream.methods.rules import NearestRule, Rule
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary

MOST_PAIRED_ENTRIES = 100_000
"""The limit of the methods that compare every entry with every other."""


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

    @property
    def squared_radii(self) -> Floats:
        """The mean squared distance of an entry's rows from its point."""
        return self.scatter / self.weights

    def distinct(self) -> tuple["Entries", Indices]:
        """One entry for each different point, in the order of first appearance, and where each entry went."""
        rows = (self.points + 0.0).view(f"V{self.points.shape[1] * 8}").ravel()  # -0.0 becomes 0.0.
        _, first, sorted_place = np.unique(rows, return_index=True, return_inverse=True)
        if len(first) == len(self):
            return self, np.arange(len(self))
        kept = np.sort(first)
        place = np.searchsorted(kept, first)[sorted_place]
        weights, scatter = np.bincount(place, self.weights), np.bincount(place, self.scatter)
        return Entries(frozen(self.points[kept]), frozen(weights), frozen(scatter)), place

    def clusters(self, labels: Labels) -> "Entries":
        """One entry for each label from 0 up."""
        count = int(labels.max()) + 1
        groups = Summary(self.weights, self.points, np.zeros_like(self.points)).grouped(labels, count)
        scatter = groups.squared_deviations.sum(axis=1) + np.bincount(labels, self.scatter, count)
        return Entries(groups.means, groups.weights, frozen(scatter))

    def refuse_over(self, limit: int, method: str, otherwise: str) -> None:
        if len(self) > limit:
            raise LimitError(
                f"{method} takes at most {limit:,} entries, and the summary has {len(self):,}. "
                f"Lower max_entries, or use {otherwise}."
            )


class Merges(NamedTuple):
    """A dendrogram, bottom up: each merge joins the clusters that hold two entries."""

    first: Indices
    second: Indices
    heights: Floats

    def by_height(self) -> "Merges":
        """From the lowest. Those of one height keep their order, in which a cluster's parts come first."""
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.first[order], self.second[order], self.heights[order])


@dataclass(frozen=True, eq=False)
class Partition:
    labels: Labels
    """By entry: a cluster from 0 up, or -1 for noise."""
    rule: Rule
    warnings: list[str] = field(default_factory=list)
    merges: Merges | None = None
    eps: float | None = None
    core: Mask | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    entries: Entries
    """No two have the same point."""
    space: Space
    settings: MethodSettings
    k: int
    """From 1 to the number of entries."""
    start: Floats | None = None
    """k points to start from, for the methods that can use them."""

    def nearest_entry(self, labels: Labels, reach: float = np.inf) -> NearestRule:
        return NearestRule("entry", self.entries.points, labels, self.space.multipliers, reach)
