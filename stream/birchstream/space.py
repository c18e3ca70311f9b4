"""The space in which rows are compared: their columns, a metric and a scale.

Rows pass through three forms:

- *data*, as the user has it;
- *features*, after the metric's transform. Summaries hold these. For the Euclidean metric they are the data;
- *points*, features times the scale's multipliers. Methods measure plain Euclidean distance between these.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from birchstream.arrays import Floats, frozen
from birchstream.batch import Batch, is_ready, validate
from birchstream.errors import InputError
from birchstream.settings import Metric

EARTH_RADIUS_KM = 6371.0088
# Arrays are converted to float64 this many values at a time: under 32 MiB, which the allocator reuses.
_BATCH_VALUES = 3_500_000


def row_ranges(rows: np.ndarray, values: int) -> list[slice]:
    """Slices that cover an array, each of about this many values."""
    step = max(1, values // rows.shape[1])
    return [slice(start, start + step) for start in range(0, len(rows), step)]


@dataclass(frozen=True, eq=False)
class Space:
    columns: tuple[str, ...]
    metric: Metric
    multipliers: Floats
    """One for each feature: 1 over its spread if standardised, or else 1."""

    @classmethod
    def unscaled(cls, columns: tuple[str, ...], metric: Metric = "euclidean") -> "Space":
        if metric == "haversine" and len(columns) != 2:
            raise InputError(
                f"The haversine metric takes two columns, latitude then longitude, not {len(columns)}. "
                "Name them with the columns option."
            )
        return cls(columns, metric, frozen(np.ones(3 if metric == "haversine" else len(columns))))

    @property
    def n_features(self) -> int:
        return len(self.multipliers)

    @property
    def scale(self) -> Literal["none", "standard"]:
        return "none" if (self.multipliers == 1).all() else "standard"

    def embed(self, batch: Batch) -> Batch:
        """Data to features. Cosine skips rows of zeros, which have no direction."""
        if self.metric == "cosine":
            # Dividing by the largest value first keeps tiny rows from underflowing.
            largest = np.maximum(batch.rows.max(axis=1), -batch.rows.min(axis=1))
            batch = batch.keeping(largest > 0)
            rows = batch.rows / largest[largest > 0, None]
            rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
            return replace(batch, rows=frozen(rows))
        if self.metric == "haversine":
            return replace(batch, rows=frozen(self._on_globe(batch.rows)))
        return batch

    def batches(
        self, rows: np.ndarray, weights: np.ndarray | None = None, first_row: int = 0
    ) -> Iterator[Batch]:
        """An array's rows as features, a few at a time if they must be converted."""
        return (self.batch(rows, weights, part, first_row) for part in self._parts(rows))

    def all_or_none(self, rows: np.ndarray, weights: np.ndarray | None) -> Iterator[Batch]:
        """`batches`, but a bad row anywhere is refused before the first. Keeping them all would copy the array."""
        if len(self._parts(rows)) > 1:
            for _ in self.batches(rows, weights):
                pass
        return self.batches(rows, weights)

    def batch(self, rows: np.ndarray, weights: np.ndarray | None, part: slice, first_row: int = 0) -> Batch:
        """Part of an array as features. Each row needs a label, so a bad one is an error, not skipped."""
        share, row = None if weights is None else weights[part], first_row + part.start
        batch = self.embed(
            validate(rows[part], share, columns=self.columns, skip_missing=False, first_row=row)
        )
        if batch.kept is not None:
            raise InputError(f"Row {row + batch.kept.argmin()} is all zeros, so it has no cosine distance.")
        return batch

    def centers(self, means: Floats) -> Floats:
        """Mean features in the data's units."""
        if self.metric != "haversine":
            return means
        x, y, z = means.T
        return np.column_stack([np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))])

    def spreads(self, means: Floats, spreads: Floats) -> Floats:
        """Features' standard deviations in the data's units. On the globe, a cluster is taken to be round."""
        if self.metric != "haversine":
            return spreads
        degrees = np.degrees(np.linalg.norm(spreads, axis=1) / math.sqrt(2) / EARTH_RADIUS_KM)
        widening = np.cos(np.radians(self.centers(means)[:, 0]))
        return np.column_stack([degrees, np.minimum(degrees / widening, 180.0)])

    def to_euclidean(self, distance: float) -> float:
        """A distance in the metric (km, or 1 − cosine) as a straight line between points."""
        if self.metric == "cosine":
            return math.sqrt(2 * distance)
        if self.metric == "haversine":
            return 2 * EARTH_RADIUS_KM * math.sin(min(distance / EARTH_RADIUS_KM, math.pi) / 2)
        return distance

    def from_euclidean(self, distances: Floats) -> Floats:
        """The inverse of `to_euclidean`."""
        if self.metric == "cosine":
            return distances**2 / 2
        if self.metric == "haversine":
            return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(distances / (2 * EARTH_RADIUS_KM), 1.0))
        return distances

    def _parts(self, rows: np.ndarray) -> list[slice]:
        return row_ranges(rows, rows.size if is_ready(rows) and self.metric == "euclidean" else _BATCH_VALUES)

    def _on_globe(self, rows: Floats) -> Floats:
        for column, (name, limit) in enumerate([("latitude", 90), ("longitude", 360)]):
            beyond = np.abs(rows[:, column]) > limit
            if beyond.any():
                raise InputError(
                    f"Column {self.columns[column]!r} holds {rows[beyond.argmax(), column]:g}, which is no {name} "
                    "in degrees. The haversine metric takes latitude, then longitude."
                )
        latitude, longitude = np.radians(rows).T
        ring = EARTH_RADIUS_KM * np.cos(latitude)
        return np.column_stack(
            [ring * np.cos(longitude), ring * np.sin(longitude), EARTH_RADIUS_KM * np.sin(latitude)]
        )
