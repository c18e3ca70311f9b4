"""What gives the rows of a labelling pass their labels, and any further columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import pyarrow as pa

from birchstream.arrays import Floats, Labels
from birchstream.batch import Batch
from birchstream.methods.clustering import Clustering


class Labelled(NamedTuple):
    """One value for each row of a batch, skipped rows aside."""

    labels: Labels
    squared_distances: Floats | None = None
    """To the cluster's centre, if they come for free."""
    extra: tuple[pa.Array, ...] = ()
    ids: Labels | None = None
    """The labels as they are written, if clusters have other names than their numbers."""


class Labeller(Protocol):
    @property
    def centres(self) -> Floats:
        """As features, one for each cluster."""

    @property
    def fields(self) -> tuple[pa.Field, ...]:
        """The columns of `Labelled.extra`."""

    def __call__(self, batch: Batch, first_row: int) -> Labelled:
        """Batches come in order. `first_row` counts the rows of the part so far, skipped ones too."""


@dataclass(frozen=True)
class RuleLabeller:
    """Labels rows as the clustering labels any new row."""

    clustering: Clustering
    fields: tuple[pa.Field, ...] = ()

    @cached_property
    def centres(self) -> Floats:
        return self.clustering.centres

    def __call__(self, batch: Batch, first_row: int) -> Labelled:
        found = self.clustering.assign(batch.rows)
        return Labelled(found.labels, found.squared_distances if self.clustering.has_centres else None)
