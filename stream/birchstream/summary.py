"""Clustering features and their algebra.

A feature is (weight, mean, squared deviations from the mean, by column), as in BETULA (Lang and Schubert).
It says what BIRCH's (N, LS, SS) says, and keeps its digits on data far from the origin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices, Labels, Mask, frozen, signed, unsigned
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.jit import inline_kernel, tight_kernel
from birchstream.simd import LANES, aligned_zeros, load, splat, store

NO_WEIGHTS = frozen(np.empty(0))
"""What a kernel gets in place of weights when each row counts once."""


class Features(NamedTuple):
    """Clustering features as kernels change them."""

    weights: Floats
    means: Floats
    squared_deviations: Floats


def empty_features(count: int, width: int) -> Features:
    return Features(
        np.zeros(count), aligned_zeros((count, width), np.float64), aligned_zeros((count, width), np.float64)
    )


@dataclass(frozen=True, eq=False)
class Summary:
    """An immutable table of clustering features, in the data's own units: one for each entry or cluster."""

    weights: Floats
    means: Floats
    squared_deviations: Floats
    set_aside: Mask = field(default_factory=lambda: np.zeros(0, np.bool_))
    """The entries that BIRCH's outlier handling reports as noise."""

    def __post_init__(self) -> None:
        for name in Features._fields:
            object.__setattr__(self, name, frozen(getattr(self, name)))
        if len(self.set_aside) != len(self.weights):
            object.__setattr__(self, "set_aside", np.zeros(len(self.weights), np.bool_))

    @classmethod
    def of_rows(cls, batch: Batch) -> "Summary":
        """One entry for each row."""
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        return cls(weights, batch.rows, np.zeros_like(batch.rows))

    @classmethod
    def of_groups(cls, batch: Batch, labels: Labels, count: int) -> "Summary":
        """One feature for each label from 0 to `count` - 1. Rows with a negative label are left out."""
        groups = empty_features(count, batch.rows.shape[1])
        weights = NO_WEIGHTS if batch.weights is None else batch.weights
        _summarise_groups(
            batch.rows, weights, np.require(labels, np.int32, ["C", "W"]), groups, np.zeros_like(groups.means)
        )
        return cls(*groups)

    @classmethod
    def concatenate(cls, summaries: Sequence["Summary"]) -> "Summary":
        """All the entries of several summaries. `CFTree.merge` does the same within a budget."""
        if len({summary.n_features for summary in summaries}) > 1:
            raise InputError("Summaries with different numbers of columns cannot be merged.")
        parts = [(s.weights, s.means, s.squared_deviations, s.set_aside) for s in summaries]
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, chosen: Mask | Indices | slice) -> "Summary":
        return Summary(
            self.weights[chosen], self.means[chosen], self.squared_deviations[chosen], self.set_aside[chosen]
        )

    def __add__(self, other: "Summary") -> "Summary":
        """Feature by feature: the same clusters, over the rows of both."""
        return Summary.concatenate([self, other]).grouped(
            np.tile(np.arange(len(self), dtype=np.int32), 2), len(self)
        )

    def grouped(self, labels: Labels, count: int) -> "Summary":
        """One feature for each label from 0 to `count` - 1. Entries with a negative label are left out."""
        groups = empty_features(count, self.n_features)
        _merge_groups(
            self.weights,
            self.means,
            self.squared_deviations,
            np.require(labels, np.int32, ["C", "W"]),
            groups,
        )
        return Summary(*groups)

    def total(self) -> "Summary":
        """The one feature of all the rows."""
        return self.grouped(np.zeros(len(self), np.int32), 1)

    @property
    def n_features(self) -> int:
        return int(self.means.shape[1])

    @property
    def spreads(self) -> Floats:
        """Standard deviations, by entry and column."""
        weights = np.where(self.weights > 0, self.weights, 1.0)
        return np.sqrt(self.squared_deviations / weights[:, None])

    @property
    def linear_sums(self) -> Floats:
        """BIRCH's LS, by entry and column."""
        return self.means * self.weights[:, None]

    @property
    def squared_sums(self) -> Floats:
        """BIRCH's SS, by entry and column."""
        return self.squared_deviations + self.means * self.linear_sums


@inline_kernel
def add_point(features: Features, target: int, points: Floats, source: int, weight: float) -> None:
    """Add a point of positive weight to a feature, by Chan's formula."""
    before = features.weights[target]
    share = weight / (before + weight)
    features.weights[target] = before + weight
    for column in range(points.shape[1]):
        gap = points[source, column] - features.means[target, column]
        features.means[target, column] += share * gap
        features.squared_deviations[target, column] += before * share * gap * gap


@inline_kernel
def add_deviations(features: Features, target: int, squared_deviations: Floats, source: int) -> None:
    """With `add_point` on its mean, this adds a whole feature."""
    for column in range(squared_deviations.shape[1]):
        features.squared_deviations[target, column] += squared_deviations[source, column]


@inline_kernel
def gather_row(
    features: Features, offsets: Floats, target: int, rows: Floats, row: int, weight: float
) -> None:
    """Add a row without moving the feature's mean, which saves a division. `settle` must follow."""
    features.weights[target] += weight
    width, weights = rows.shape[1], splat(weight)
    for column in range(0, width - LANES + 1, LANES):
        place = signed(target) * width + column
        gaps = load(rows, signed(row) * width + column) - load(features.means, place)
        store(offsets, place, load(offsets, place) + weights * gaps)
        store(
            features.squared_deviations,
            place,
            load(features.squared_deviations, place) + weights * gaps * gaps,
        )
    for column in range(unsigned(width - width % LANES), unsigned(width)):
        gap = rows[row, column] - features.means[target, column]
        offsets[target, column] += weight * gap
        features.squared_deviations[target, column] += weight * gap * gap


@inline_kernel
def settle(features: Features, offsets: Floats, target: int) -> None:
    """Move a feature's mean to where its gathered rows put it, and clear their offsets."""
    inverse = 1.0 / features.weights[target]
    for column in range(offsets.shape[1]):
        shift = offsets[target, column] * inverse
        features.means[target, column] += shift
        remaining = features.squared_deviations[target, column] - shift * offsets[target, column]
        features.squared_deviations[target, column] = max(remaining, 0.0)
        offsets[target, column] = 0.0


@tight_kernel
def _summarise_groups(
    rows: Floats, weights: Floats, labels: Labels, groups: Features, offsets: Floats
) -> None:
    for row in range(len(rows)):
        group = labels[row]
        weight = weights[row] if len(weights) else 1.0
        if group < 0 or weight == 0:
            continue
        # Offsets are taken from the mean of the rows so far, renewed when a row outweighs them all.
        if weight > groups.weights[group]:
            if groups.weights[group] > 0:
                settle(groups, offsets, group)
            add_point(groups, group, rows, row, weight)
        else:
            gather_row(groups, offsets, group, rows, row, weight)
    for group in range(len(groups.weights)):
        if groups.weights[group] > 0:
            settle(groups, offsets, group)


@tight_kernel
def _merge_groups(
    weights: Floats, means: Floats, deviations: Floats, labels: Labels, groups: Features
) -> None:
    for entry in range(len(weights)):
        if labels[entry] >= 0 and weights[entry] > 0:
            add_point(groups, labels[entry], means, entry, weights[entry])
            add_deviations(groups, labels[entry], deviations, entry)
