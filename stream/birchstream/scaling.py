"""Choosing the columns' scale from a sample of rows.

`auto` leaves the columns alone when their spreads are alike, or when the rows already fall into clean clusters
as they are. Otherwise it standardises them.
"""

from dataclasses import replace

import numpy as np

from birchstream.arrays import Floats, Mask, frozen
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.methods.lloyd import Lloyd
from birchstream.methods.problem import Entries
from birchstream.methods.seeding import farthest_first
from birchstream.settings import Scale
from birchstream.space import Space

# Spreads are alike if the largest is at most this many times the smallest.
ALIKE_RATIO = 30.0
_CLEAN_SILHOUETTE = 0.85
_EXTREME_SHARE = 0.001
_SILHOUETTE_ROWS, _MOST_CLEAN_CLUSTERS = 600, 32


def choose_scale(space: Space, sample: Batch, scale: Scale) -> Space:
    """`space` with multipliers for the features in `sample`.

    Callers turn "auto" into "none" for vector columns and DBSCAN, which are never scaled unasked.
    """
    if space.metric != "euclidean" and scale == "standard":
        raise InputError(f"The {space.metric} metric cannot be used with scale 'standard'.")
    unscaled = Space.unscaled(space.columns, space.metric)
    if scale == "none" or space.metric != "euclidean" or len(sample) < 2:
        return unscaled
    ordinary = _ordinary(sample.rows)
    spreads = _spreads(sample, ordinary)
    varying = spreads[spreads > 0]
    if not len(varying):
        return unscaled
    alike = varying.max() <= ALIKE_RATIO * varying.min()
    if scale == "auto" and (alike or _separates_cleanly(sample.rows[ordinary.all(axis=1)])):
        return unscaled
    # A column that is constant here may vary elsewhere; the widest scale keeps it from taking over.
    return replace(space, multipliers=frozen(1 / np.where(spreads > 0, spreads, varying.max())))


def _ordinary(rows: Floats) -> Mask:
    """By value: false for a stray, which lies farther outside the middle 99.8 % than that range is wide."""
    extreme = int(np.ceil(_EXTREME_SHARE * len(rows))) if len(rows) >= 20 else 0
    columns = np.sort(np.ascontiguousarray(rows.T))
    low, high = columns[:, extreme], columns[:, -1 - extreme]
    ordinary: Mask = (rows >= low - (high - low)) & (rows <= high + (high - low)) | (low == high)
    return ordinary


def _spreads(sample: Batch, ordinary: Mask) -> Floats:
    """Standard deviations without the strays."""
    weights = ordinary.astype(np.float64) if sample.weights is None else ordinary * sample.weights[:, None]
    weights /= np.maximum(weights.sum(axis=0), 1e-300)
    gaps = sample.rows - sample.rows[weights.argmax(axis=0), np.arange(weights.shape[1])]
    gaps -= np.einsum("ij,ij->j", weights, gaps)
    spreads: Floats = np.sqrt(np.einsum("ij,ij,ij->j", weights, gaps, gaps))
    return spreads


def _separates_cleanly(rows: Floats) -> bool:
    """Whether k-means finds, for some small k, clusters with a high silhouette that are not just a tail."""
    if len(rows) < 10:
        return False
    rows = np.random.default_rng(0).permutation(rows)[:_SILHOUETTE_ROWS]
    rows = rows - rows.mean(axis=0)
    norms = np.einsum("ij,ij->i", rows, rows)
    distances = np.sqrt(np.maximum(norms[:, None] + norms - 2 * rows @ rows.T, 0))
    entries = Entries(frozen(rows), frozen(np.ones(len(rows))), frozen(np.zeros(len(rows))))
    seeds, _ = farthest_first(entries, min(_MOST_CLEAN_CLUSTERS, len(rows) // 5), np.array([norms.argmax()]))
    for k in range(2, len(seeds) + 1):
        state = Lloyd(entries, rows[seeds[:k]])
        state.run(stop_share=0.01)
        members = np.eye(k)[state.labels]
        sizes, sums = members.sum(axis=0), distances @ members
        inside = (sums * members).sum(axis=1) / np.maximum(sizes[state.labels] - 1, 1)
        outside = np.where(members > 0, np.inf, sums / np.maximum(sizes, 1)).min(axis=1)
        widths = (outside - inside) / np.maximum(np.maximum(outside, inside), 1e-300)
        # A long-tailed column scores well by parting its tail from the rest, so each cluster must be clean too.
        by_cluster = (widths * (sizes[state.labels] > 1)) @ members / np.maximum(sizes, 1)
        if min(widths.mean(), by_cluster.mean()) >= _CLEAN_SILHOUETTE and sizes.max() <= 0.95 * len(rows):
            return True
    return False
