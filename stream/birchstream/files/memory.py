"""Sharing a cap on the job's memory between the program, the rows in flight and the tree."""

import logging
import math
from typing import NamedTuple

import msgspec

from birchstream.files.options import JobSettings
from birchstream.settings import TreeSettings, byte_count
from birchstream.tables.writers import ROW_GROUP_BYTES

# Python, numba and pyarrow, with the batches of a pass.
LEAST_MEMORY = 320_000_000

_SMALL_ROW_GROUP, _LEAST_ROOM = 4 << 20, 32_000_000
# A rebuild, a summary and a method's own arrays each take about as much as the tree.
_TREE_SHARE = 0.25


class Budget(NamedTuple):
    tree: TreeSettings
    group_bytes: int
    """The size of the output's row groups."""


def share_memory(settings: JobSettings) -> Budget:
    tree, cap, method = settings.tree.sized_for(settings.method), settings.memory_bytes, settings.method
    if cap is None:
        return Budget(tree, ROW_GROUP_BYTES)
    if cap < LEAST_MEMORY:
        logging.getLogger("birchstream").warning(
            "The job cannot keep to a memory of %s: it needs about %d MB.",
            settings.run.memory,
            LEAST_MEMORY // 10**6,
        )
    room = max(cap - LEAST_MEMORY, _LEAST_ROOM)
    allowed = int(room * _TREE_SHARE)
    if tree.max_bytes is not None:
        allowed = min(allowed, byte_count(tree.max_bytes, "max_bytes"))
    entries = tree.max_entries
    if method.method == "hierarchical" and method.linkage in ("complete", "average"):
        # These hold a distance for each pair of entries.
        entries = min(entries or cap, math.isqrt(room // 8))
    return Budget(
        msgspec.structs.replace(tree, max_bytes=allowed, max_entries=entries),
        ROW_GROUP_BYTES if room > 6 * ROW_GROUP_BYTES else _SMALL_ROW_GROUP,
    )
