"""What is remembered of a stream's clusters from one refresh to the next, and which of them have faded away.

Entries come and go at every rebuild, so a cluster is remembered by *landmarks*: a few weighted points drawn
from its entries. They are in the data's units, and so outlast a change of scale, method or k.

Under decay, a cluster that gets no more rows would linger for many half-lives at a tiny weight. So once its
weight has done nothing but decay for three half-lives, it is declared vanished, and its entries count as
noise until they are evicted or new rows outweigh them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from birchstream.arrays import NOISE, Floats, Indices, Labels, Mask, frozen
from birchstream.live.frames import Part
from birchstream.live.state import Snapshot
from birchstream.methods.clustering import Clustering
from birchstream.nearest import Centres
from birchstream.settings import MethodSettings
from birchstream.summary import Summary

IDLE_HALF_LIVES = 3.0

_LANDMARKS, _LANDMARK_VALUES = 32, 2**16
# A cluster has had new rows once it is this many times as heavy as decay alone would have left it.
_FED, _REVIVED = 1.25, 2.0
# An entry lies in a cluster if it is within this many of the cluster's radii of a landmark.
_REACH = 2.0


class Member(msgspec.Struct, frozen=True):
    """A cluster as of the last refresh."""

    id: int
    weight: float
    mean: list[float]
    spread: list[float]
    unfed_weight: float
    """What it would weigh by now if it had had no rows for the last `idle` half-lives."""
    idle: float = 0.0
    vanished: bool = False
    is_speck: bool = False
    """Whether it has always been too small for events to speak of."""


class Head(msgspec.Struct, frozen=True):
    members: list[Member] = []
    next_id: int = 0
    age: float = 0.0
    total_weight: float = 0.0
    method: MethodSettings | None = None


class Landmarks(NamedTuple):
    points: Floats
    shares: Floats
    """Of the owner's weight."""
    owners: Indices
    """Places among the members."""

    @classmethod
    def of(cls, clustering: Clustering, eligible: Mask) -> "Landmarks":
        """Draw each cluster's entries at even steps of its weight."""
        summary, labels = clustering.summary, clustering.labels
        eligible = eligible & (labels >= 0)
        lacking = np.bincount(labels[eligible], minlength=clustering.k) == 0
        entries = np.flatnonzero((eligible | np.append(lacking, False)[labels]) & (summary.weights > 0))
        entries = entries[np.argsort(labels[entries], kind="stable")]
        totals = np.bincount(labels[entries], summary.weights[entries])
        covered = np.cumsum(summary.weights[entries] / totals[labels[entries]])
        each = min(max(_LANDMARK_VALUES // max(clustering.k * summary.n_features, 1), 4), _LANDMARKS)
        steps = (np.arange(each * np.count_nonzero(totals)) + 0.5) / each
        drawn, counts = np.unique(entries[covered.searchsorted(steps)], return_counts=True)
        return cls(summary.means[drawn], counts / each, labels[drawn].astype(np.int64))


@dataclass(frozen=True, eq=False)
class Roster:
    head: Head
    landmarks: Landmarks

    @classmethod
    def empty(cls) -> "Roster":
        return cls(Head(), Landmarks(np.empty((0, 0)), np.empty(0), np.empty(0, np.int64)))

    def to_parts(self) -> list[Part]:
        return [msgspec.msgpack.encode(self.head), *self.landmarks]

    @classmethod
    def from_parts(cls, parts: Sequence[memoryview]) -> "Roster":
        head = msgspec.msgpack.decode(parts[0], type=Head)
        points, shares = (frozen(np.frombuffer(part, "<f8")) for part in parts[1:3])
        points = points.reshape(len(shares), len(points) // max(len(shares), 1))
        return cls(head, Landmarks(points, shares, np.frombuffer(parts[3], "<i8").copy()))

    @property
    def features(self) -> Summary:
        """One for each member."""
        weights = np.array([member.weight for member in self.head.members])
        means = np.array([member.mean for member in self.head.members])
        spreads = np.array([member.spread for member in self.head.members])
        return Summary(weights, means, spreads**2 * weights[:, None])

    @property
    def vanished(self) -> Mask:
        return np.array([member.vanished for member in self.head.members], np.bool_)

    def homes(self, snapshot: Snapshot) -> Labels:
        """By entry: the member that it lies in, or -1."""
        summary, scale = snapshot.summary, snapshot.space.multipliers
        if not len(self.landmarks.points):
            return np.full(len(summary), NOISE, np.int32)
        found = Centres(self.landmarks.points * scale, scale).nearest(summary.means)
        owners = self.landmarks.owners[found.labels]
        reach = _REACH * radii(self.features, scale)[owners]
        return np.where(np.sqrt(found.squared_distances) <= reach, owners, NOISE).astype(np.int32)

    def aged(self, snapshot: Snapshot, homes: Labels) -> "Roster":
        """The roster as of the snapshot: weights have decayed, and each member has had rows or not."""
        head, weights = self.head, snapshot.summary.weights
        elapsed, total = snapshot.tally.age - head.age, float(weights.sum())
        fade = 2.0 ** -min(elapsed, 200.0)
        # A pause in the whole stream says nothing against any one cluster. Only rows that went elsewhere do.
        waited = min(elapsed, max(math.log2(total / max(head.total_weight * fade, total * 2.0**-60)), 0.0))
        held = np.bincount(homes[homes >= 0], weights[homes >= 0], len(head.members)).tolist()
        members = []
        for member, weight in zip(head.members, held, strict=True):
            unfed = member.unfed_weight * fade
            if member.vanished:
                # With no weight left, it is forgotten: its place is empty, or belongs to new rows.
                changes = {"weight": weight if weight <= _REVIVED * unfed else 0.0, "unfed_weight": unfed}
            elif weight > _FED * unfed:
                # Its rows may have stopped early in a long interval. Then it is far lighter than it was.
                shrinkage = member.weight / weight * min(total / head.total_weight, 1.0)
                idle = min(waited, math.log2(max(shrinkage, 1.0)))
                changes = {"weight": member.weight * fade, "unfed_weight": weight, "idle": idle}
            else:
                idle = member.idle + waited
                changes = {"weight": member.weight * fade, "unfed_weight": min(unfed, weight), "idle": idle}
            members.append(msgspec.structs.replace(member, **changes))
        aged = msgspec.structs.replace(head, members=members, age=snapshot.tally.age, total_weight=total)
        return replace(self, head=aged)

    def faded(self, homes: Labels) -> Mask:
        """By entry: whether it is what is left of a cluster that has vanished, or does so now."""
        gone = [m.weight > 0 if m.vanished else m.idle >= IDLE_HALF_LIVES for m in self.head.members]
        faded: Mask = np.array([*gone, False])[homes]
        return faded


def radii(features: Summary, scale: Floats) -> Floats:
    """Root mean square distances from the mean."""
    lengths: Floats = np.linalg.norm(features.spreads * scale, axis=1)
    return lengths
