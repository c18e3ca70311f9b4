"""DIANA, the divisive analysis of Kaufman and Rousseeuw (1990), on weighted entries.

A cluster is split at the height of its diameter. The entry that lies farthest from the others on average
starts a splinter group. Entries then follow, one at a time, while any lies nearer on average to the splinter
than to the rest.

No matrix is kept. Each entry carries the sum of its distances within its cluster, and its farthest partner.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream.arrays import Floats, Indices
from birchstream.jit import tight_kernel
from birchstream.methods.dendrogram import cut
from birchstream.methods.problem import MOST_PAIRED_ENTRIES, Entries, Merges, Partition, Problem
from birchstream.methods.tiles import argmin, measure, slot_values, swap, tiled

# The lines of `_Slots.values`.
_WEIGHT, _TO_REST, _TO_SPLINTER, _MINUS_FARTHEST = range(4)


class _Slots(NamedTuple):
    """Entries, arranged so that each cluster is a range of slots."""

    tiles: Floats
    values: Floats
    """By slot: its weight, its weighted sums of distances, and minus the distance to its farthest partner."""
    numbers: Indices
    """By slot: the entry."""
    slot_of: Indices
    partners: Indices
    """By entry: the farthest entry in its cluster when it was last surveyed."""
    scratch: Floats


def divisive(problem: Problem) -> Partition:
    entries = problem.entries
    entries.refuse_over(MOST_PAIRED_ENTRIES, "The divisive method", "bisecting")
    slots, splits, waiting = _arrange(entries), [], [(0, len(entries))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start > 1:
            diameter = _diameter(slots, start, stop)
            middle = _splinter(slots, start, stop)
            splits.append((slots.numbers[start], slots.numbers[middle], diameter))
            waiting += [(start, middle), (middle, stop)]
    first, second, heights = np.array(splits[::-1]).reshape(-1, 3).T
    heights = problem.space.from_euclidean(heights)
    return cut(problem, Merges(first.astype(np.int64), second.astype(np.int64), heights).by_height())


def _arrange(entries: Entries) -> _Slots:
    tiles, numbers = tiled(entries.points), np.arange(len(entries))
    values = np.zeros((4, len(entries)))
    values[_WEIGHT], values[_MINUS_FARTHEST] = entries.weights, -np.inf
    return _Slots(tiles, values, numbers, numbers.copy(), np.full(len(entries), -1), slot_values(tiles))


@tight_kernel
def _diameter(slots: _Slots, start: int, stop: int) -> float:
    """Survey the entries that may be an end of the diameter, until one's partner is still in the cluster.

    That also renews every sum that lost a distance much larger than the diameter, and its digits with it.
    """
    values, scratch = slots.values, slots.scratch[start:stop]
    weights = values[_WEIGHT][start:stop]
    while True:
        slot = argmin(values[_MINUS_FARTHEST], start, stop)
        partner = slots.partners[slots.numbers[slot]]
        if partner >= 0 and start <= slots.slot_of[partner] < stop:
            return float(-values[_MINUS_FARTHEST, slot])
        measure(slots.tiles, slot, start, stop, slots.scratch)
        total = 0.0
        for other in range(len(scratch)):
            scratch[other] = -math.sqrt(scratch[other])
            total -= weights[other] * scratch[other]
        farthest = argmin(slots.scratch, start, stop)
        values[_TO_REST, slot], values[_MINUS_FARTHEST, slot] = total, slots.scratch[farthest]
        slots.partners[slots.numbers[slot]] = slots.numbers[farthest]


@tight_kernel
def _splinter(slots: _Slots, start: int, stop: int) -> int:
    """Move the splinter group to the end of the range. Returns its first slot."""
    values, scratch = slots.values, slots.scratch[start:stop]
    weights, to_rest = values[_WEIGHT][start:stop], values[_TO_REST][start:stop]
    to_splinter = values[_TO_SPLINTER][start:stop]
    for member in range(len(weights)):
        to_splinter[member] = 0.0
    staying, splinter_weight = stop - start, 0.0
    while staying > 1:
        rest_weight, inverse = 0.0, 1 / splinter_weight if splinter_weight else 0.0
        for member in range(staying):
            rest_weight += weights[member]
        for member in range(staying):
            # One row of the entry is compared with all the other rows.
            others = max(rest_weight - min(weights[member], 1.0), rest_weight * 1e-15)
            scratch[member] = to_splinter[member] * inverse - to_rest[member] / others
        slot = argmin(slots.scratch, start, start + staying)
        if splinter_weight and slots.scratch[slot] >= 0:
            break
        staying -= 1
        last = start + staying
        swap(slots.tiles, slot, last)
        for line in range(len(values)):
            values[line, slot], values[line, last] = values[line, last], values[line, slot]
        slots.numbers[slot], slots.numbers[last] = slots.numbers[last], slots.numbers[slot]
        slots.slot_of[slots.numbers[slot]], slots.slot_of[slots.numbers[last]] = slot, last
        weight = weights[staying]
        splinter_weight += weight
        measure(slots.tiles, last, start, stop, slots.scratch)
        for member in range(len(weights)):
            distance = weight * math.sqrt(scratch[member])
            to_rest[member] -= distance
            to_splinter[member] += distance
    for member in range(staying, len(weights)):
        to_rest[member] = to_splinter[member]
    return start + staying
