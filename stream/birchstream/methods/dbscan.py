"""DBSCAN on a summary: each entry is one point, which counts as often as its weight says."""

import numpy as np

from birchstream.arrays import Floats, Labels, Mask
from birchstream.density.dbscan import dbscan
from birchstream.density.radius import doubt_about, rounded_up, suggest_eps
from birchstream.methods.problem import Entries, Partition, Problem
from birchstream.methods.tiles import measure, slot_values, tiled
from birchstream.nearest import Centres

# In gaps between merged entries: an eps under the first is too small, and the second is suggested.
_FEWEST_GAPS, _GAPS = 1.4, 2.1


def dbscan_on_entries(problem: Problem) -> Partition:
    entries, settings, space = problem.entries, problem.settings, problem.space
    gap = _entry_gap(entries)
    eps = settings.eps or rounded_up(_suggested_radius(entries, settings.min_samples, gap), space)
    radius = space.to_euclidean(eps)
    labels, core = dbscan(entries.points, radius, settings.min_samples, entries.weights)
    warnings = []
    if radius < _FEWEST_GAPS * gap:
        warnings.append(
            f"The summary is too coarse for eps={eps:.4g}: its entries are about "
            f"{space.from_euclidean(np.array(gap)):.4g} apart, so clusters may break up. "
            "Raise eps or max_entries."
        )
    if not core.any():
        warnings.append(
            "Every row is noise: none has min_samples rows within eps. Raise eps or lower min_samples."
        )
    labels = _borders_to_first_cluster(entries.points, labels, core, radius)
    noise, *sizes = np.bincount(labels + 1, entries.weights)
    if not settings.eps and (doubt := doubt_about(eps, np.array(sizes), noise)):
        warnings.append(doubt)
    reach = radius + 2 * float(np.sqrt(entries.squared_radii.max()))
    return Partition(labels, problem.nearest_entry(labels, reach), warnings, eps=eps, core=core)


def _suggested_radius(entries: Entries, min_samples: int, gap: float) -> float:
    # Where most entries are core by their own weight, the k-distance curve shows only the fringe.
    if gap and np.median(entries.weights) >= min_samples:
        return _GAPS * gap
    return max(suggest_eps(entries.points, min_samples, entries.weights), _GAPS * gap)


def _entry_gap(entries: Entries) -> float:
    """How far apart the means of entries that touch lie.

    It is taken from the entries' width, for nine tenths of the weight. An entry that merged nothing has none.
    """
    if len(entries) < 2 or not entries.scatter.any():
        return 0.0
    gaps = Centres(entries.points).nearest_other().squared_distances
    # Evenly filled cells in a line lie √12 standard deviations apart.
    widths = np.sqrt(np.minimum(gaps, 12 * entries.squared_radii))
    return float(np.quantile(widths, 0.9, weights=entries.weights, method="inverted_cdf"))


def _borders_to_first_cluster(points: Floats, labels: Labels, core: Mask, radius: float) -> Labels:
    """A border entry within reach of several clusters joins the first, as in the original algorithm."""
    labels, tiles = labels.copy(), tiled(points)
    squared = slot_values(tiles)
    for entry in np.flatnonzero(~core & (labels > 0)).tolist():
        measure(tiles, entry, 0, len(points), squared)
        labels[entry] = labels[core & (squared[: len(points)] <= radius * radius)].min(initial=labels[entry])
    return labels
