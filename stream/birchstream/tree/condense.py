"""Making room: choosing a larger threshold, and merging entries under it.

The paper reinserts the entries under the new threshold, which can merge far more than is needed. Here the
threshold comes from the entries' own spacing, and of the neighbours within it, only the pairs that add the
least squared error are merged, and only as many as are needed.
"""

from collections.abc import Iterator

import numpy as np

from birchstream.arrays import Floats, Indices, frozen
from birchstream.jit import tight_kernel
from birchstream.nearest import Centres
from birchstream.summary import Features, Summary, add_deviations, add_point
from birchstream.tree.nodes import separation

# For each merge that is needed, this many entries get a neighbour within the threshold.
_CANDIDATES_PER_MERGE = 3
# Neighbours are sought within parts of this size, so that a rebuild's time grows with the budget, not its square.
_PART_SIZE = 2048
# An entry is sparse below this share of the average weight (the paper's value).
_SPARSE_SHARE = 0.25


def condense(entries: Summary, multipliers: Floats, threshold: float, target: int) -> tuple[Summary, float]:
    """At most `target` entries, and the threshold, no lower than before, that allowed the merges."""
    while len(entries) > target:
        needed = len(entries) - target
        neighbours, spacing = _neighbours(entries.means * multipliers)
        rank = min(_CANDIDATES_PER_MERGE * needed, len(entries) * 3 // 4)
        reach = max(threshold**2, np.partition(spacing, rank)[rank])
        threshold = max(threshold, float(np.sqrt(reach)))
        own, theirs = entries.weights, entries.weights[neighbours]
        close = np.flatnonzero(spacing <= reach)
        added_error = (spacing * (own / (own + theirs) * theirs))[close]
        merged = Features(own.copy(), entries.means.copy(), entries.squared_deviations.copy())
        homes = np.arange(len(entries))
        order = close[np.argsort(added_error, kind="stable")]
        _merge_neighbours(merged, frozen(multipliers), order, neighbours, reach, needed, homes)
        entries = Summary(*merged)[homes == np.arange(len(entries))]
    return entries, threshold


def separate_outliers(entries: Summary, multipliers: Floats, threshold: float) -> tuple[Summary, Summary]:
    """BIRCH's outlier handling: the dense entries, and the sparse ones that none of them can absorb."""
    radii = np.linalg.norm(entries.spreads * multipliers, axis=1)
    # Outliers that were merged to save room may be heavy, yet are no denser.
    sparse = (entries.weights < _SPARSE_SHARE * entries.weights.mean()) | (
        entries.set_aside & (radii > threshold)
    )
    if sparse.all():
        return entries, entries[:0]
    count = int((~sparse).sum())
    labels = np.cumsum(~sparse, dtype=np.int32) - 1
    retry = Centres(entries.means[~sparse] * multipliers, multipliers).nearest(entries.means[sparse])
    fits = np.sqrt(retry.squared_distances) <= threshold
    labels[sparse] = np.where(fits & (radii[sparse] <= threshold), retry.labels, -1)
    return entries.grouped(labels, count), entries[labels < 0]


def _neighbours(points: Floats) -> tuple[Indices, Floats]:
    """Each point's nearest neighbour in its part, and the squared distance to it."""
    neighbours, spacing = np.empty(len(points), np.int64), np.empty(len(points))
    for part in _parts(points, np.arange(len(points))):
        found = Centres(points[part]).nearest_other()
        neighbours[part], spacing[part] = part[found.labels], found.squared_distances
    return neighbours, spacing


def _parts(points: Floats, members: Indices) -> Iterator[Indices]:
    """Halve the members, across their longest direction, until the parts are small."""
    if len(members) <= _PART_SIZE:
        yield members
        return
    centred = points[members] - points[members[0]]
    centred /= max(np.abs(centred).max(), 1e-300)
    centred -= centred.mean(axis=0)
    direction = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(2):  # Power iteration; einsum, because BLAS sums in an order that depends on its threads.
        direction = np.einsum("i,ij->j", np.einsum("ij,j->i", centred, direction), centred)
    order = np.argsort(np.einsum("ij,j->i", centred, direction), kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _parts(points, half)


@tight_kernel
def _merge_neighbours(
    features: Features,
    multipliers: Floats,
    order: Indices,
    neighbours: Indices,
    reach: float,
    needed: int,
    homes: Indices,
) -> None:
    """Merge entries with their neighbours, in order. `homes` leads from each to the one that took it in."""
    for entry in order:
        first, second = entry, neighbours[entry]
        while homes[first] != first:
            first = homes[first]
        while homes[second] != second:
            second = homes[second]
        # The first pair always merges, so that rounding cannot stop all progress.
        if first == second or (
            entry != order[0]
            and separation(features.means, first, features.means, second, multipliers) > reach * 1.000001
        ):
            continue
        older, newer = min(first, second), max(first, second)
        add_point(features, older, features.means, newer, features.weights[newer])
        add_deviations(features, older, features.squared_deviations, newer)
        homes[newer] = older
        needed -= 1
        if not needed:
            return
