"""Input to the estimators: arrays, pandas, polars and Arrow tables, or dask collections."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, validate_data

from birchstream.arrays import Labels
from birchstream.batch import unmasked
from birchstream.methods.clustering import Clustering
from birchstream.space import row_ranges
from birchstream.threads import map_threads

# A part stays in the cache from its conversion and check to its labelling.
_PART_VALUES = 2**18


def is_collection(X: Any) -> bool:
    """Whether X is a dask array or frame. Asking this way does not import dask."""
    return hasattr(X, "__dask_graph__")


def checked_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> np.ndarray:
    """X as a numeric array, with scikit-learn's checks of shape and names. `Space.batches` checks the values."""
    rows: np.ndarray = validate_data(
        estimator, unmasked(X), reset=reset, dtype="numeric", ensure_all_finite=False
    )
    return rows


def checked_weights(sample_weight: Any, rows: np.ndarray, *, all_zero: bool = False) -> np.ndarray | None:
    """`all_zero` allows rows that have no weight at all, as one chunk of many may."""
    if sample_weight is None:
        return None
    weights: np.ndarray = _check_sample_weight(unmasked(sample_weight), rows, allow_all_zero_weights=all_zero)
    return weights


def column_names(estimator: BaseEstimator) -> tuple[str, ...]:
    """The names that `checked_rows` saw, or x0, x1, …"""
    names = getattr(estimator, "feature_names_in_", None)
    return (
        tuple(f"x{column}" for column in range(estimator.n_features_in_)) if names is None else tuple(names)
    )


def label_rows(clustering: Clustering, rows: np.ndarray, weights: np.ndarray | None) -> tuple[Labels, float]:
    """The rows' labels, and their squared error around the points that decided them. Noise has none."""
    labels, has_noise = np.empty(len(rows), np.int32), (clustering.labels < 0).any()

    def label(part: slice) -> float:
        batch = clustering.space.batch(rows, weights, part)
        labels[part], distances = clustering.assign(batch.rows)
        if has_noise:
            distances[labels[part] < 0] = 0
        return float((distances if batch.weights is None else distances * batch.weights).sum())

    # Few columns make a row's label and distances outweigh its values.
    parts = row_ranges(rows, _PART_VALUES * rows.shape[1] // (rows.shape[1] + 3))
    return labels, sum(map_threads(label, parts))


def seed_of(random_state: Any) -> Any:
    """The `seed` option for scikit-learn's `random_state`. None means 0: runs repeat unless asked not to."""
    if isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return random_state or 0
