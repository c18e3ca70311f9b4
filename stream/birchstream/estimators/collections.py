"""dask arrays and frames as input to the estimators."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from birchstream.errors import InputError
from birchstream.estimators.inputs import checked_rows


def check_collection(estimator: BaseEstimator, X: Any, *, reset: bool) -> None:
    """scikit-learn's checks of width, type and names, on a made-up row: nothing is computed."""
    from birchstream.files.parallel.arrays import as_table

    if hasattr(X, "columns"):
        row = X._meta_nonempty
        if others := list(row.select_dtypes(exclude=["number", "bool"])):
            raise InputError(f"Column {others[0]!r} holds {row[others[0]].dtype}, not numbers.")
    else:
        table = as_table(X)
        row = np.zeros((1, table.shape[1]), table.dtype)
    checked_rows(estimator, row, reset=reset)
