"""`Birch`: the CF-tree and any global method, as a scikit-learn estimator."""

import inspect
import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from birchstream.arrays import Floats, Labels
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.estimators.inputs import (
    checked_rows,
    checked_weights,
    column_names,
    is_collection,
    label_rows,
    seed_of,
)
from birchstream.files.options import RunSettings, ThreadSettings
from birchstream.methods.clustering import Clustering
from birchstream.methods.describe import describe
from birchstream.methods.refinement import refine
from birchstream.methods.table import cluster_summary
from birchstream.result import Result
from birchstream.scaling import choose_scale
from birchstream.settings import DecaySettings, FeatureSettings, MethodSettings, TreeSettings
from birchstream.space import Space
from birchstream.summary import Summary, empty_features
from birchstream.threads import limit_threads
from birchstream.tree.cftree import CFTree

_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 2**21
_DEFAULTS: dict[str, Any] = {
    **{
        option.name: option.default
        for group in (MethodSettings, TreeSettings, DecaySettings)
        for option in group.options().values()
        if option.name not in ("k", "seed")
    },
    "metric": "euclidean",
    "scale": "none",
    "refine": None,
    "threads": None,
    "random_state": None,
}


def _signature() -> inspect.Signature:
    first = inspect.signature(lambda self, n_clusters="auto": None).parameters.values()
    keywords = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
        for name, value in _DEFAULTS.items()
    )
    return inspect.Signature([*first, *keywords])


@dataclass
class _State:
    tree: CFTree
    space: Space
    rows: int = 0
    clustering: Clustering | None = None
    """Made on demand, so that `partial_fit` costs no more than the insertion."""
    groups: Summary | None = None
    """The rows of each cluster, if the centres were refined on them: entries then straddle the clusters."""
    noise: float = 0


class Birch(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Summarise rows in a CF-tree, then cluster its entries.

    `n_clusters` is a number, "auto" or "diameter". The keywords are the command line's options for the method,
    the tree and forgetting, and `metric`, `scale` (default "none"), `refine`, `threads` and `random_state`.

    >>> Birch(n_clusters=2).fit_predict([[0, 0], [0, 1], [1, 0], [9, 9]]).tolist()
    [0, 0, 0, 1]

    After `fit`, `labels_` and `inertia_` describe its rows. The other attributes serve after `partial_fit` too.
    """

    def __init__(self, n_clusters: int | str | None = "auto", **options: Any) -> None:
        if unknown := options.keys() - _DEFAULTS.keys():
            raise TypeError(f"Birch has no option {min(unknown)!r}.")
        self.n_clusters = n_clusters
        self.__dict__.update(_DEFAULTS | options)

    # scikit-learn learns an estimator's parameters from this signature. Deriving it keeps each declared once.
    __init__.__signature__ = _signature()  # type: ignore[attr-defined]

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Start afresh from these rows, and label them."""
        self._forget("_state", "labels_", "inertia_")
        if is_collection(X):
            self.labels_ = self.partial_fit(X, sample_weight=sample_weight).predict(X)
            return self
        with self._limit_threads():
            rows = checked_rows(self, X, reset=True)
            weights = checked_weights(sample_weight, rows)
            state = self._new_state(rows, weights)
            for batch in state.space.batches(rows, weights):
                state.tree.insert(batch)
            state.rows = len(rows)
            rough, passes = self._cluster(state), 0 if self._forgets() else self.refine
            clustering = refine(rough, passes, lambda now, _: _groups(now, rows, weights))
            self.labels_, self.inertia_ = label_rows(clustering, rows, weights)
            if clustering is not rough:
                noise = self.labels_ < 0
                state.groups = _groups(clustering, rows, weights, self.labels_)
                state.noise = float(noise.sum() if weights is None else weights[noise].sum())
            if not clustering.has_centres:
                deviations = _groups(clustering, rows, weights, self.labels_).squared_deviations
                self.inertia_ = float((deviations * state.space.multipliers**2).sum())
            state.clustering, self._state = clustering, state
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Add rows, all or none. They are clustered when a result is next asked for."""
        state: _State | None = getattr(self, "_state", None)
        with self._limit_threads():
            if is_collection(X):
                state = self._merge_collection(state, X, sample_weight)
            else:
                rows = checked_rows(self, X, reset=state is None)
                weights = checked_weights(sample_weight, rows, all_zero=True)
                state = state or self._new_state(rows, weights)
                for batch in state.space.all_or_none(rows, weights):
                    state.tree.insert(batch)
                state.rows += len(rows)
        self._forget("labels_", "inertia_")
        state.clustering, self._state = None, state
        return self

    def predict(self, X: Any) -> Any:
        """Each row's cluster, or -1 for noise. A dask collection gives a dask array."""
        clustering = self.clustering_
        if is_collection(X):
            from birchstream.files.parallel.arrays import label_collection

            return label_collection(X, clustering)
        with self._limit_threads():
            return label_rows(clustering, checked_rows(self, X, reset=False), None)[0]

    @property
    def clustering_(self) -> Clustering:
        """The current clustering. After `set_params`, the same summary is clustered in the new way."""
        check_is_fitted(self)
        with self._limit_threads():
            return self._cluster(self._state)

    @property
    def cluster_centers_(self) -> Floats:
        return self.clustering_.space.centers(self.clustering_.centres)

    @property
    def n_clusters_(self) -> int:
        return self.clustering_.k

    @property
    def summary_(self) -> Summary:
        return self.clustering_.summary

    @property
    def result_(self) -> Result:
        """Sizes, centres, spreads and scores, from the summary or, after refining, from the rows."""
        clustering, state = self.clustering_, self._state
        return describe(clustering, rows=state.rows, skipped_rows=0, groups=state.groups, noise=state.noise)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _limit_threads(self) -> AbstractContextManager[None]:
        return limit_threads(None if self.threads is None else ThreadSettings.pick(vars(self)).threads)

    def _forgets(self) -> bool:
        return DecaySettings.pick(vars(self)) != DecaySettings()

    def _method_settings(self, seed: Any) -> MethodSettings:
        return MethodSettings.pick(vars(self) | {"k": self.n_clusters, "seed": seed})

    def _new_state(self, rows: Any, weights: Any) -> _State:
        """An empty tree, under a scale chosen from a sample of the rows."""
        RunSettings.pick(vars(self)).check_refine(self._method_settings(0))
        if self.refine and self._forgets():
            raise InputError("refine counts old rows in full, so it cannot be used with a half-life.")
        features = FeatureSettings.pick(vars(self))
        space = Space.unscaled(column_names(self), features.metric)
        settings = TreeSettings.pick(vars(self)).sized_for(self._method_settings(0))
        tree = CFTree(space.n_features, **settings.to_dict(), **DecaySettings.pick(vars(self)).to_dict())
        if features.scale != "none":
            space = choose_scale(space, _sample(rows, weights, space), features.scale)
            tree.rescale(space.multipliers)
        return _State(tree, space)

    def _merge_collection(self, state: _State | None, X: Any, weights: Any) -> _State:
        from birchstream.estimators.collections import check_collection
        from birchstream.files.parallel.arrays import summarise_collection

        if self.refine or self._forgets():
            raise InputError("refine and half-lives cannot be used with a dask collection.")
        check_collection(self, X, reset=state is None)
        state = state or self._new_state(X, weights)
        summary = summarise_collection(X, state.tree.settings.to_dict(), weights, space=state.space)
        state.tree.merge(summary)
        state.rows += round(summary.weights.sum()) if weights is None else len(weights)
        return state

    def _cluster(self, state: _State) -> Clustering:
        last = state.clustering
        drawn = last is not None and isinstance(self.random_state, np.random.RandomState)
        settings = self._method_settings(last.settings.seed if last and drawn else seed_of(self.random_state))
        if last is None or last.settings != settings:
            last = state.clustering = cluster_summary(state.tree.summary(), state.space, settings)
            state.groups = None
            for message in last.warnings:
                warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return last


def _sample(rows: Any, weights: Any, space: Space) -> Batch:
    """Rows from across the input, as features."""
    count = min(_SAMPLE_ROWS, _SAMPLE_VALUES // space.n_features)
    if is_collection(rows):
        from birchstream.files.parallel.arrays import sample_collection

        return sample_collection(rows, space, count, weights)
    chosen = np.sort(np.random.default_rng(0).choice(len(rows), min(count, len(rows)), replace=False))
    try:
        return next(space.batches(rows[chosen], None if weights is None else weights[chosen]))
    except InputError:
        list(map(len, space.batches(rows, weights)))  # This numbers the bad row in the input, not the sample.
        raise


def _groups(
    clustering: Clustering, rows: np.ndarray, weights: np.ndarray | None, labels: Labels | None = None
) -> Summary:
    """A feature for the rows of each cluster."""
    labels = label_rows(clustering, rows, weights)[0] if labels is None else labels
    groups = Summary(*empty_features(clustering.k, clustering.space.n_features))
    for batch in clustering.space.batches(rows, weights):
        groups += Summary.of_groups(batch, labels[: len(batch)], clustering.k)
        labels = labels[len(batch) :]
    return groups
