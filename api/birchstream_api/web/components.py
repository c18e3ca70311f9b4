"""The plane in which points spread most, by subspace iteration (Halko, Martinsson and Tropp)."""

import numpy as np

from birchstream.arrays import Floats

_SUBSPACE, _ITERATIONS = 16, 5


def principal_components(points: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Two unit axes, each with its largest element positive, and their shares of the variance."""
    shares = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    centred = (points - shares @ points) * np.sqrt(shares)[:, None]
    centred /= np.abs(centred).max() or 1.0
    width = centred.shape[1]
    basis = np.random.default_rng(0).normal(size=(width, min(width, _SUBSPACE)))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    within = centred @ basis
    variances, directions = np.linalg.eigh(within.T @ within)
    axes = (basis @ directions[:, :-3:-1]).T
    signs = np.sign(axes[[0, 1], np.abs(axes).argmax(axis=1)])
    return axes * signs[:, None], np.maximum(variances[:-3:-1], 0) / (np.vdot(centred, centred) or 1.0)
