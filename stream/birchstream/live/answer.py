"""A clustering of one snapshot, with the ids that callers see."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from birchstream.arrays import NOISE, Indices, Mask
from birchstream.batch import Batch
from birchstream.live.admission import in_order, usable_features
from birchstream.live.errors import ConflictError
from birchstream.live.records import Prediction
from birchstream.live.state import Tally
from birchstream.methods.clustering import Clustering
from birchstream.methods.describe import describe
from birchstream.methods.outliers import OutlierTest
from birchstream.result import Result
from birchstream.settings import MethodSettings
from birchstream.tables.model_file import Model


@dataclass(frozen=True, eq=False)
class Answer:
    tally: Tally
    result: Result
    clustering: Clustering | None
    """None if the stream has no rows."""
    ids: Indices
    """Each label's id."""

    @classmethod
    def of(
        cls, tally: Tally, clustering: Clustering, ids: Indices | None = None, warning: str | None = None
    ) -> "Answer":
        ids = np.arange(clustering.k) if ids is None else ids
        result = describe(clustering, rows=tally.rows, skipped_rows=tally.skipped_rows)
        clusters = [msgspec.structs.replace(cluster, id=int(ids[cluster.id])) for cluster in result.clusters]
        result = msgspec.structs.replace(
            result,
            version=tally.version,
            clusters=sorted(clusters, key=lambda cluster: cluster.id),
            warnings=[*result.warnings, warning] if warning else result.warnings,
        )
        return cls(tally, result, clustering, ids)

    @classmethod
    def empty(cls, tally: Tally, method: MethodSettings) -> "Answer":
        result = Result(
            method=method.method,
            k=0,
            basis="summary",
            rows=tally.rows,
            skipped_rows=tally.skipped_rows,
            columns=list(tally.settings.features.columns or ()),
            metric=tally.settings.features.metric,
            scale="none",
            sse=0.0,
            entries=0,
            version=tally.version,
            warnings=[
                "The stream has no rows of any weight." if tally.rows else "The stream has no rows yet."
            ],
            clusters=[],
        )
        return cls(tally, result, None, np.empty(0, np.int64))

    def predict(self, batch: Batch, columns: tuple[str, ...] | None) -> Prediction:
        clustering = self._required("predict")
        space = clustering.space
        features = usable_features(in_order(batch, columns, space.columns), space)
        assignment = clustering.assign(features.rows)
        distances, flags = self._outlier_test.judge(features.rows, assignment)
        labels = np.append(self.ids, NOISE)[assignment.labels]
        return Prediction(
            _offered(labels, features.kept),
            _offered(distances, features.kept),
            _offered(flags, features.kept),
            self.tally.version,
        )

    def model(self) -> Model:
        tally, clustering = self.tally, self._required("make a model")
        ids = tuple(self.ids.tolist())
        return Model(clustering, tally.rows, tally.skipped_rows, tally.settings.features.weight, ids)

    @cached_property
    def _outlier_test(self) -> OutlierTest:
        return OutlierTest.of(self._required("predict"))

    def _required(self, purpose: str) -> Clustering:
        if self.clustering is None:
            raise ConflictError(f"The stream has no rows to {purpose} from. Post some first.")
        return self.clustering


def _offered(values: np.ndarray, kept: Mask | None) -> list[Any]:
    if kept is None:
        return list(values.tolist())
    spread = np.full(len(kept), None)
    spread[kept] = values.tolist()
    return list(spread)
