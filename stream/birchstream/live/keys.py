"""The idempotency keys that a stream remembers, at 32 bytes each."""

import hashlib
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from birchstream.arrays import Floats
from birchstream.live.errors import KeyReuseError
from birchstream.live.records import Receipt


class KeyUse(NamedTuple):
    digest: int
    fingerprint: int
    accepted: int
    skipped: int
    version: int

    def receipt_for(self, fingerprint: int) -> Receipt:
        """The first answer again, if the body is the same."""
        if fingerprint != self.fingerprint:
            raise KeyReuseError("This idempotency key was used before, with other rows. Nothing was stored.")
        return Receipt(self.accepted, self.skipped, self.version)


STORED_USE = np.dtype(list(zip(KeyUse._fields, ["<u8", "<u4", "<u8", "<u4", "<u8"], strict=True)))


def digest_of(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest())


def fingerprint_of(skipped: int, *arrays: Floats | None) -> int:
    checksum = skipped
    for array in arrays:
        if array is not None:
            checksum = zlib.crc32(array.data, checksum)
    return checksum


class KeyWindow:
    """The keys up to the last checkpoint, as an array in the order of their digests, and those since."""

    def __init__(self, stored: NDArray[Any] | None = None) -> None:
        self.stored = np.empty(0, STORED_USE) if stored is None else stored
        self._digests = self.stored["digest"].astype(np.uint64)
        self._recent: dict[int, KeyUse] = {}

    def __len__(self) -> int:
        return len(self.stored) + len(self._recent)

    def find(self, digest: int) -> KeyUse | None:
        if len(self._digests):
            place = self._digests.searchsorted(np.uint64(digest))
            if place < len(self._digests) and self._digests.item(place) == digest:
                return KeyUse(*self.stored.item(place))
        return self._recent.get(digest)

    def add(self, uses: list[KeyUse]) -> None:
        self._recent.update((use.digest, use) for use in uses)

    def compacted(self, size: int) -> "KeyWindow":
        """The newest `size` keys, all in `stored`."""
        uses = np.concatenate([self.stored, np.array(list(self._recent.values()), STORED_USE)])
        if len(uses) > size:
            uses = uses[uses["version"] >= np.partition(uses["version"], -size)[-size]]
        return KeyWindow(uses[np.argsort(uses["digest"], kind="stable")])
