"""Input to the estimators: arrays, pandas, polars and Arrow tables, or dask collections."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, validate_data

from birchstream.batch import Batch, validate
from birchstream.errors import InputError
from birchstream.space import Space

# Input that is not float64 in row order is converted this many values at a time, so that no whole copy is made.
_CHUNK_VALUES = 2**22


def is_collection(X: Any) -> bool:
    """Whether X is a dask array or frame. Asking this way does not import dask."""
    return hasattr(X, "__dask_graph__")


def checked_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> np.ndarray:
    """X as a numeric array, with scikit-learn's checks of shape and names. `batches` checks the values."""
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


def batches(rows: np.ndarray, weights: np.ndarray | None, space: Space) -> Iterator[Batch]:
    """The rows as features, in order. Every row needs a label, so none is skipped: a bad one is an error."""
    step = max(1, _CHUNK_VALUES // rows.shape[1])
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        chunk = (rows[part], None if weights is None else weights[part])
        batch = space.embed(validate(*chunk, columns=space.columns, skip_missing=False, first_row=start))
        if batch.kept is not None:
            raise InputError(f"Row {start + batch.kept.argmin()} is all zeros, so it has no cosine distance.")
        yield batch


def seed_of(random_state: Any) -> Any:
    """The `seed` option for scikit-learn's `random_state`. None means 0: runs repeat unless asked not to."""
    if isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return random_state or 0
