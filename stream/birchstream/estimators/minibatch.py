"""`MiniBatchKMeans`: mini-batch k-means seeded from a CF summary, as a scikit-learn estimator."""

import functools
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from birchstream.arrays import Floats
from birchstream.errors import InputError
from birchstream.estimators.collections import check_collection
from birchstream.estimators.inputs import (
    checked_rows,
    checked_weights,
    column_names,
    is_collection,
    label_rows,
    seed_of,
)
from birchstream.files.options import ThreadSettings
from birchstream.files.parallel.birch import TreePlan, summarise_parts
from birchstream.files.parallel.minibatch import minibatch_kmeans
from birchstream.files.parallel.parts import Part, RowFeed
from birchstream.files.parallel.workers import Threads, Workers
from birchstream.methods.clustering import Clustering
from birchstream.methods.table import cluster_summary
from birchstream.settings import FeatureSettings, MethodSettings, TreeSettings
from birchstream.space import Space
from birchstream.threads import limit_threads

_PART_VALUES = 2**22


class MiniBatchKMeans(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """k-means from mini-batches that are drawn from across all the rows, so that their order does no harm.

    >>> MiniBatchKMeans(n_clusters=2).fit_predict([[0, 0], [0, 1], [1, 0], [9, 9]]).tolist()
    [0, 0, 0, 1]

    `n_clusters` may also be "auto". For a dask array or frame, `labels_` and `predict` give lazy dask arrays,
    and there is no `inertia_`.
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        init: Any = "k-means++",
        batch_size: int | None = None,
        metric: str = "euclidean",
        threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.batch_size = batch_size
        self.metric = metric
        self.threads = threads
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Start afresh from these rows, and label them."""
        if self.batch_size is not None and not (
            isinstance(self.batch_size, int | np.integer) and self.batch_size > 0
        ):
            raise InputError(f"batch_size must be a whole number from 1, not {self.batch_size!r}.")
        with limit_threads(ThreadSettings.pick(vars(self)).threads):
            workers, parts, space = self._divide(X, sample_weight, reset=True)
            settings, tree = self._plan(space)
            seed_from = functools.partial(cluster_summary, space=space, settings=settings)
            clustering, self.n_steps_ = minibatch_kmeans(
                workers, parts, tree, settings, seed_from, self.batch_size
            )
            self._adopt(clustering)
            if is_collection(X):
                self.labels_ = self.predict(X)
            else:
                self.labels_, self.inertia_ = self._label(X, sample_weight)
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Add rows to the summary, and cluster it again from the current centres."""
        before: Clustering | None = getattr(self, "clustering_", None)
        with limit_threads(ThreadSettings.pick(vars(self)).threads):
            workers, parts, space = self._divide(X, sample_weight, reset=before is None)
            settings, tree = self._plan(space)
            summary = summarise_parts(workers, parts, tree)
            summary = summary if before is None else tree.summarise(before.summary, summary)
            self._adopt(cluster_summary(summary, space, settings, before))
        return self

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre."""
        check_is_fitted(self, "clustering_")
        if is_collection(X):
            from birchstream.files.parallel.arrays import label_collection

            check_collection(self, X, reset=False)
            return label_collection(X, self.clustering_)
        with limit_threads(self.threads):
            return self._label(X, None)[0]

    @property
    def cluster_centers_(self) -> Floats:
        check_is_fitted(self, "clustering_")
        return self.clustering_.space.centers(self.clustering_.centres)

    def _divide(self, X: Any, sample_weight: Any, reset: bool) -> tuple[Workers, list[Part], Space]:
        metric = FeatureSettings.pick(vars(self)).metric
        if is_collection(X):
            from birchstream.files.parallel.arrays import current_workers, parts_of

            check_collection(self, X, reset=reset)
            space = Space.unscaled(column_names(self), metric)
            return current_workers(), parts_of(X, space, sample_weight), space
        rows = checked_rows(self, X, reset=reset)
        weights, space = checked_weights(sample_weight, rows), Space.unscaled(column_names(self), metric)
        parts, step = [], max(1, _PART_VALUES // rows.shape[1])
        for start in range(0, len(rows), step):
            share = slice(start, start + step)
            feed = RowFeed(space, rows[share], None if weights is None else weights[share], start)
            parts.append(Part(feed, start, len(rows[share])))
        return Threads(), parts, space

    def _plan(self, space: Space) -> tuple[MethodSettings, TreePlan]:
        seed = seed_of(self.random_state)
        settings = MethodSettings.parse(
            {"method": "minibatch", "k": self.n_clusters, "init": self.init, "seed": seed}
        )
        return settings, TreePlan(space.multipliers, TreeSettings().sized_for(settings).to_dict())

    def _adopt(self, clustering: Clustering) -> None:
        self.clustering_ = clustering
        for stale in ("labels_", "inertia_"):
            self.__dict__.pop(stale, None)
        for message in clustering.warnings:
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _label(self, X: Any, sample_weight: Any) -> tuple[np.ndarray, float]:
        rows = checked_rows(self, X, reset=False)
        return label_rows(self.clustering_, rows, checked_weights(sample_weight, rows))
