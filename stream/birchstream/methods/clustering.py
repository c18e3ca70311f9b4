"""`Clustering`: a method's answer on a summary, able to label new rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from birchstream.arrays import Floats, Labels, frozen
from birchstream.methods.rules import Assignment, NearestRule, Rule
from birchstream.result import KChoice
from birchstream.settings import MethodSettings
from birchstream.space import Space
from birchstream.summary import Summary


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
    """The dendrogram over the entries, in SciPy's form, for the methods that have one."""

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
        if self.has_centres:
            return self.rule.points[self.rule.labels >= 0] / self.space.multipliers
        return self.groups.means

    def assign(self, features: Floats) -> Assignment:
        """Label rows that went through `Space.embed`. A row's label does not depend on its batch."""
        return self.rule.assign(features)

    def refined(self, groups: Summary) -> "Clustering":
        """BIRCH's last phase: move each centre to the mean of the rows that it was given."""
        means = np.where(groups.weights[:, None] > 0, groups.means, self.centres)
        rule = NearestRule.of_centres(frozen(means * self.space.multipliers), self.space.multipliers)
        return replace(self, rule=rule, labels=rule.assign(self.summary.means).labels)

    def to_stored(self) -> dict[str, Any]:
        """Everything but the summary, the space and the entries' labels, as values that JSON holds exactly."""
        rule = self.rule
        return {
            "settings": self.settings.to_dict(),
            "rule": {"kind": rule.kind, "points": rule.points.tolist(), "labels": rule.labels.tolist()},
        }

    @classmethod
    def from_stored(
        cls, stored: dict[str, Any], summary: Summary, space: Space, labels: Labels
    ) -> "Clustering":
        rule = stored["rule"]
        labelled = np.array(rule["labels"], np.int32)
        restored = NearestRule(rule["kind"], frozen(rule["points"]), labelled, space.multipliers)
        return cls(summary, space, MethodSettings.parse(stored["settings"]), labels, restored)
