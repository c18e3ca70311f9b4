"""The checksummed frame that everything a stream stores is wrapped in. See docs/data-folder.md."""

import itertools
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1
MAGIC = b"BRCH"

Part = bytes | memoryview | NDArray[Any]

# Magic, format version, number of parts, the body's length and its CRC-32; then the CRC-32 of these.
_FIELDS, _CHECKSUM = struct.Struct("<4sHHQI"), struct.Struct("<I")
HEADER_SIZE = _FIELDS.size + _CHECKSUM.size


class FrameError(ValueError):
    """Stored bytes are not a frame that this version can read."""


class ShortFrameError(FrameError):
    """The bytes end before the frame does."""


def encode(parts: Sequence[Part]) -> list[memoryview]:
    """The buffers that make up a frame, in order. The parts are not copied."""
    views = [
        np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        if isinstance(part, np.ndarray)
        else memoryview(part)
        for part in parts
    ]
    body = [memoryview(struct.pack(f"<{len(views)}Q", *map(len, views))), *views]
    checksum = 0
    for view in body:
        checksum = zlib.crc32(view, checksum)
    fields = _FIELDS.pack(MAGIC, FORMAT_VERSION, len(views), sum(map(len, body)), checksum)
    return [memoryview(fields + _CHECKSUM.pack(zlib.crc32(fields))), *body]


def decode(stored: bytes, start: int = 0) -> tuple[list[memoryview], int]:
    """The parts of the frame at `start`, and where it ends."""
    view = memoryview(stored)[start:]
    if len(view) < HEADER_SIZE:
        raise ShortFrameError(f"it is cut short at byte {len(stored):,}")
    magic, version, count, length, checksum = _FIELDS.unpack_from(view)
    if magic != MAGIC or _CHECKSUM.unpack_from(view, _FIELDS.size)[0] != zlib.crc32(view[: _FIELDS.size]):
        raise FrameError(f"the header at byte {start:,} is damaged")
    if version != FORMAT_VERSION:
        raise FrameError(f"it has format version {version}; upgrade birchstream to open it")
    body = view[HEADER_SIZE : HEADER_SIZE + length]
    if len(body) < length:
        raise ShortFrameError(f"it is cut short at byte {len(stored):,}")
    if zlib.crc32(body) != checksum:
        raise FrameError(f"the record at byte {start:,} fails its checksum")
    edges = itertools.accumulate(struct.unpack_from(f"<{count}Q", body), initial=8 * count)
    return [body[low:high] for low, high in itertools.pairwise(edges)], start + HEADER_SIZE + length
