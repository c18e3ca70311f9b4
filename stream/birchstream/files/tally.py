"""What a labelling pass adds up, in memory that does not grow with the rows."""

import msgspec
import numpy as np
import pyarrow as pa

from birchstream.arrays import NOISE, Floats, Indices, Labels
from birchstream.batch import Batch
from birchstream.files.explain import TypicalRows, ValueCounts
from birchstream.files.labellers import Labelled
from birchstream.result import Result
from birchstream.space import Space
from birchstream.summary import Summary, empty_features

# Clusters are numbered from the heaviest, and DBSCAN can find any number.
_MOST_EXPLAINED = 1000


class Tally:
    """The exact figures of labelled rows."""

    def __init__(
        self, centres: Floats, space: Space, text_columns: tuple[str, ...], shown_columns: tuple[str, ...]
    ) -> None:
        self.rows = self.skipped_rows = 0
        self.noise = 0.0
        """The weight of the rows labelled as noise."""
        self.core: float | None = None
        """The weight of the core rows, which DBSCAN fills in."""
        self._features = empty_features(len(centres), space.n_features)
        self._centres, self._multipliers, self._shown = centres, space.multipliers, list(shown_columns)
        self._explained = min(len(centres), _MOST_EXPLAINED)
        self._counts = [ValueCounts(column, self._explained) for column in text_columns]
        self._typical = TypicalRows(self._explained)

    @property
    def groups(self) -> Summary:
        """One feature for each cluster."""
        return Summary(*self._features)

    def add(self, records: pa.RecordBatch, batch: Batch, found: Labelled) -> None:
        """Count one batch: `records` as read, and `batch` as its features."""
        self.rows, self.skipped_rows = self.rows + len(batch), self.skipped_rows + batch.skipped
        labels, noise = found.labels, found.labels < 0
        self.noise += float(np.count_nonzero(noise) if batch.weights is None else batch.weights[noise].sum())
        if not len(batch) or not len(self._centres):
            return
        self._add_to_groups(batch, labels)
        if self._explained < len(self._centres):
            labels = np.where(labels < self._explained, labels, np.int32(NOISE))
        for counts in self._counts:
            counts.add(records.column(counts.column), batch, labels)
        if self._shown:
            distances = self._distances(batch, found)
            self._typical.add(
                records.select(self._shown),
                batch.per_offered_row(labels, -1),
                batch.per_offered_row(distances, 0),
            )

    def merge(self, later: "Tally") -> "Tally":
        """Add the tally of the rows that follow these. Returns this tally."""
        self.rows, self.skipped_rows = self.rows + later.rows, self.skipped_rows + later.skipped_rows
        self.noise += later.noise
        self._put(np.arange(len(self._centres)), later.groups)
        for ours, theirs in zip(self._counts, later._counts, strict=True):
            ours.merge(theirs)
        self._typical.merge(later._typical)
        return self

    def explained(self, result: Result) -> Result:
        """The result, with each cluster's commonest text values and typical rows."""
        commonest = [counts.commonest() for counts in self._counts]
        clusters = [
            msgspec.structs.replace(
                cluster,
                common_values=[value for column in commonest for value in column[cluster.id]],
                typical_rows=rows,
            )
            for cluster, rows in zip(result.clusters, self._typical.by_cluster(), strict=False)
        ]
        return msgspec.structs.replace(result, clusters=clusters + result.clusters[len(clusters) :])

    def _add_to_groups(self, batch: Batch, labels: Labels) -> None:
        """In time that grows with the batch, however many clusters there are."""
        if len(self._centres) <= len(batch) // 8:
            present = np.arange(len(self._centres))
        else:
            present = np.unique(labels[labels >= 0])
            labels = np.where(labels < 0, NOISE, np.searchsorted(present, labels)).astype(np.int32)
        self._put(present, Summary.of_groups(batch, labels, len(present)))

    def _put(self, clusters: Indices, more: Summary) -> None:
        total = self.groups[clusters] + more
        for name, array in self._features._asdict().items():
            array[clusters] = getattr(total, name)

    def _distances(self, batch: Batch, found: Labelled) -> Floats:
        """Squared, from each row to its cluster's centre. A row without weight is never typical."""
        distances = found.squared_distances
        if distances is None:
            gaps = batch.rows - self._centres.take(found.labels, axis=0)
            gaps *= self._multipliers
            distances = np.einsum("ij,ij->i", gaps, gaps)
        return distances if batch.weights is None else np.where(batch.weights > 0, distances, np.inf)
