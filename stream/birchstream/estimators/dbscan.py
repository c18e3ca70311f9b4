"""`DBSCAN`: exact DBSCAN on rows, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin

from birchstream.density.dbscan import dbscan
from birchstream.density.radius import rounded_up, suggest_eps
from birchstream.estimators.collections import check_collection
from birchstream.estimators.inputs import checked_rows, checked_weights, column_names, is_collection
from birchstream.files.options import RunSettings, ThreadSettings
from birchstream.settings import FeatureSettings, MethodSettings, byte_count
from birchstream.space import Space
from birchstream.threads import limit_threads


class DBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Find clusters of any shape, and noise, by density.

    The core points, their labels and the noise are scikit-learn's. A border point joins the cluster of its
    nearest core point. `eps=None` takes the knee of the k-distance curve; `eps_` is the radius that was used.

    >>> DBSCAN(eps=1.5, min_samples=2).fit_predict([[0, 0], [0, 1], [9, 9]]).tolist()
    [0, 0, -1]

    For a dask array or frame, `labels_` and `core_sample_indices_` are dask arrays, and `memory` caps the
    process, or stands for each worker's limit if there is a `distributed` client.
    """

    def __init__(
        self,
        eps: float | None = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        memory: int | str | None = None,
        threads: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.memory = memory
        self.threads = threads

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """A row counts toward `min_samples` by its weight."""
        settings, metric = MethodSettings.pick(vars(self)), FeatureSettings.pick(vars(self)).metric
        with limit_threads(ThreadSettings.pick(vars(self)).threads):
            if is_collection(X):
                check_collection(self, X, reset=True)
                self._fit_collection(X, sample_weight, Space.unscaled(column_names(self), metric), settings)
            else:
                rows = checked_rows(self, X, reset=True)
                weights = checked_weights(sample_weight, rows)
                self._fit_rows(rows, weights, Space.unscaled(column_names(self), metric), settings)
        return self

    def _fit_rows(
        self, rows: np.ndarray, weights: np.ndarray | None, space: Space, settings: MethodSettings
    ) -> None:
        points = np.concatenate([batch.rows for batch in space.batches(rows, weights)])
        weights = None if weights is None else weights.astype(np.float64)
        self.eps_ = settings.eps or rounded_up(suggest_eps(points, settings.min_samples, weights), space)
        self.labels_, core = dbscan(points, space.to_euclidean(self.eps_), settings.min_samples, weights)
        self.core_sample_indices_ = np.flatnonzero(core)
        self.components_ = rows.compress(core, axis=0)

    def _fit_collection(self, X: Any, weights: Any, space: Space, settings: MethodSettings) -> None:
        from birchstream.files.parallel.arrays import codes_array, current_workers, parts_of
        from birchstream.files.parallel.dbscan import Survey

        memory, parts = RunSettings.pick(vars(self)).memory, parts_of(X, space, weights)
        survey = Survey(
            current_workers(None if memory is None else byte_count(memory, "memory")), parts, space.n_features
        )
        self.eps_ = settings.eps or rounded_up(survey.suggest_eps(settings.min_samples), space)
        found = survey.dbscan(space.to_euclidean(self.eps_), settings.min_samples, heaviest_first=False)
        codes = codes_array(found.answers, parts)
        self.labels_, self.core_sample_indices_ = codes >> 1, np.flatnonzero(codes & 1)
        self.__dict__.pop("components_", None)
