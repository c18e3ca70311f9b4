"""`Clustering`: a method's answer on a summary, able to label new rows."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from birchstream.arrays import NOISE, Floats, Labels, Mask, frozen
from birchstream.methods.rules import Assignment, NearestRule, Rule
from birchstream.methods.stored import Stored, parse, require, restore_linkage, restore_rule, store_rule
from birchstream.nearest import Centres
from birchstream.result import KChoice
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary


def taking_part(summary: Summary) -> Mask:
    """The entries that a method sees: those not set aside, unless that leaves none."""
    return summary.set_aside if summary.set_aside.all() else ~summary.set_aside


@dataclass(frozen=True, eq=False)
class Clustering:
    summary: Summary
    space: Space
    settings: MethodSettings
    labels: Labels
    """By entry: a cluster from 0 to k − 1, or -1 for noise."""
    rule: Rule
    warnings: list[str] = field(default_factory=list)
    k_choice: KChoice | None = None
    eps: float | None = None
    """DBSCAN's radius, given or suggested, in the metric's units."""
    linkage_matrix: Floats | None = None
    """The dendrogram in SciPy's form, for the methods that have one. Leaves are the entries not set aside."""
    core: Mask | None = None
    """By entry, for DBSCAN: whether it is core. The other entries of a cluster are its border."""

    @cached_property
    def k(self) -> int:
        return int(max(self.labels.max(initial=-1), self.rule.labels.max(initial=-1))) + 1

    @cached_property
    def groups(self) -> Summary:
        """One feature for each cluster, from its entries."""
        return self.summary.grouped(self.labels, self.k)

    @property
    def has_centres(self) -> bool:
        """Whether rows go to the nearest centre, so that passes over the rows can refine it."""
        return self.rule.kind == "centre"

    @property
    def centres(self) -> Floats:
        """As features: the centres that assign rows if there are such, or else the clusters' means."""
        return self.rule.points / self.space.multipliers if self.has_centres else self.groups.means

    def assign(self, features: Floats) -> Assignment:
        """Label rows that went through `Space.embed`. A row's label does not depend on its batch."""
        found = self.rule.assign(features)
        if self._outliers.any() and self.rule.kind != "entry":
            found.labels[self._outliers[self._entries.nearest(features).labels]] = NOISE
        return found

    def refined(self, groups: Summary) -> "Clustering":
        """BIRCH's last phase: move each centre to the mean of the rows that it was given."""
        means = np.where(groups.weights[:, None] > 0, groups.means, self.centres)
        rule = NearestRule.of_centres(frozen(means * self.space.multipliers), self.space.multipliers)
        labels = rule.assign(self.summary.means).labels
        labels[self._outliers] = NOISE
        return replace(self, rule=rule, labels=labels)

    def to_stored(self) -> dict[str, Any]:
        """All but the summary, the space and the entries' labels, as values that JSON holds exactly."""
        matrix = self.linkage_matrix
        stored = Stored(
            self.settings.to_dict(),
            store_rule(self.rule, self.summary.means * self.space.multipliers, self.labels),
            self.warnings,
            self.k_choice,
            None if self.eps is None else float(self.eps),
            None if self.core is None else np.flatnonzero(self.core).tolist(),
            None
            if matrix is None
            else [(int(a), int(b), height, int(n)) for a, b, height, n in matrix.tolist()],
        )
        values: dict[str, Any] = msgspec.to_builtins(stored)
        return values

    @classmethod
    def from_stored(
        cls, stored: dict[str, Any], summary: Summary, space: Space, labels: Labels
    ) -> "Clustering":
        """The inverse of `to_stored`. Raises `InputError` on anything that it could not have written."""
        parts, count = parse(stored), len(summary)
        require(
            labels.shape == (count,) and summary.n_features == space.n_features, "it does not fit its entries"
        )
        rule = restore_rule(parts.rule, frozen(summary.means * space.multipliers), labels, space.multipliers)
        highest = rule.labels.max()
        require(highest < len(rule.labels), "it has more clusters than points")
        require(
            ((labels >= NOISE) & (labels <= highest)).all(), "an entry is in a cluster that does not exist"
        )
        require(all(entry < count for entry in parts.core or ()), "a core entry does not exist")
        curve = parts.k_choice.curve if parts.k_choice else []
        numbers = [
            number for point in curve for number in (point.score or 0, point.sse, point.average_diameter)
        ]
        require(all(map(math.isfinite, numbers)), "its curve of k is not finite")
        leaves = int(np.count_nonzero(taking_part(summary)))
        matrix = None if parts.linkage_matrix is None else restore_linkage(parts.linkage_matrix, leaves)
        core = None if parts.core is None else np.isin(np.arange(count), parts.core)
        settings = MethodSettings.parse(parts.settings)
        return cls(
            summary, space, settings, labels, rule, parts.warnings, parts.k_choice, parts.eps, matrix, core
        )

    @cached_property
    def _outliers(self) -> Mask:
        return ~taking_part(self.summary)

    @cached_property
    def _entries(self) -> Centres:
        return Centres(self.summary.means * self.space.multipliers, self.space.multipliers)
