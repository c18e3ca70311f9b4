"""Input to the estimators: arrays, pandas, polars and Arrow tables, or dask collections."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, validate_data

from birchstream.arrays import Labels
from birchstream.methods.clustering import Clustering


def is_collection(X: Any) -> bool:
    """Whether X is a dask array or frame. Asking this way does not import dask."""
    return hasattr(X, "__dask_graph__")


def checked_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> np.ndarray:
    """X as a numeric array, with scikit-learn's checks of shape and names. `Space.batches` checks the values."""
    rows: np.ndarray = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
    return rows


def checked_weights(sample_weight: Any, rows: np.ndarray) -> np.ndarray | None:
    return None if sample_weight is None else _check_sample_weight(sample_weight, rows)


def column_names(estimator: BaseEstimator) -> tuple[str, ...]:
    """The names that `checked_rows` saw, or x0, x1, …"""
    names = getattr(estimator, "feature_names_in_", None)
    return (
        tuple(f"x{column}" for column in range(estimator.n_features_in_)) if names is None else tuple(names)
    )


def label_rows(clustering: Clustering, rows: np.ndarray, weights: np.ndarray | None) -> tuple[Labels, float]:
    """The rows' labels, and their squared error around the points that decided them."""
    labels, error = [], 0.0
    for batch in clustering.space.batches(rows, weights):
        found = clustering.assign(batch.rows)
        labels.append(found.labels)
        error += float(
            (
                found.squared_distances if batch.weights is None else found.squared_distances * batch.weights
            ).sum()
        )
    return np.concatenate(labels), error


def seed_of(random_state: Any) -> Any:
    """The `seed` option for scikit-learn's `random_state`. None means 0: runs repeat unless asked not to."""
    if isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return random_state or 0
