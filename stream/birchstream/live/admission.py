"""Checking posts against a stream, and gathering those that pass into one record."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from birchstream.arrays import frozen
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.live.body import budget_for, unscaled_space
from birchstream.live.keys import KeyUse, digest_of, fingerprint_of
from birchstream.live.options import Limits
from birchstream.live.records import Receipt
from birchstream.live.state import Note, Record, State
from birchstream.space import Space


class Post(NamedTuple):
    batch: Batch
    columns: Sequence[str] | None
    key: str | None = None
    cursor: tuple[str, int] | None = None


class Group:
    """Posts on their way into one record."""

    def __init__(self, state: State, limits: Limits) -> None:
        self.batches: list[Batch] = []
        self._state, self._limits = state, limits
        self._space: Space | None = state.body.space if state.body else None
        self._first: dict[str, Any] = {}
        self._keys: dict[int, KeyUse] = {}
        self._cursors: dict[str, int] = {}
        self._skipped = 0

    def admit(self, post: Post) -> Receipt:
        space, first = self._space, self._first
        if space is None:
            settings = self._state.tally.settings
            if settings.features.columns is None:
                unnamed = [f"x{place}" for place in range(post.batch.rows.shape[1])]
                settings = settings.updated({"columns": post.columns or unnamed})
            space = unscaled_space(settings)
            first = {"columns": space.columns, "budget": budget_for(settings, self._limits)}
        batch = in_order(post.batch, post.columns, space.columns)
        if post.key is not None:
            digest = digest_of(post.key)
            fingerprint = fingerprint_of(batch.skipped, batch.rows, batch.weights)
            if earlier := self._keys.get(digest) or self._state.keys.find(digest):
                return earlier.receipt_for(fingerprint)
        # A file may hold a long run of unusable rows, and its cursor must still get past them.
        features = usable_features(batch, space) if post.cursor is None else space.embed(batch)
        self._space, self._first = space, first
        self.batches.append(features)
        receipt = Receipt(len(features), features.skipped, self._state.tally.version + len(self.batches))
        self._skipped += receipt.skipped
        if post.key is not None:
            self._keys[digest] = KeyUse(
                digest, fingerprint, receipt.accepted, receipt.skipped, receipt.version
            )
        if post.cursor is not None:
            self._cursors[post.cursor[0]] = post.cursor[1]
        return receipt

    def record(self, now: float) -> Record:
        """Its rows are a copy, since callers may reuse their arrays as soon as they have a receipt."""
        batches, weights = self.batches, None
        if any(each.weights is not None for each in batches):
            parts = [np.ones(len(each)) if each.weights is None else each.weights for each in batches]
            weights = frozen(np.concatenate(parts))
        batch = Batch(frozen(np.concatenate([each.rows for each in batches])), weights)
        version, width = self._state.tally.version + len(batches), batch.rows.shape[1]
        note = Note(version, len(batches), now, width, self._skipped, self._cursors, **self._first)
        return Record(note, batch, list(self._keys.values()))


def in_order(batch: Batch, names: Sequence[str] | None, columns: tuple[str, ...]) -> Batch:
    """A batch whose columns are `names`, or unnamed, with the stream's `columns`."""
    if names is None or tuple(names) == columns:
        if batch.rows.shape[1] != len(columns):
            raise InputError(f"Rows must have {len(columns)} columns, not {batch.rows.shape[1]}.")
        return batch
    places = {name: place for place, name in enumerate(names)}
    for name in columns:
        if name not in places:
            raise InputError(f"The rows lack the stream's column {name!r:.80}.")
    return replace(batch, rows=frozen(batch.rows[:, [places[name] for name in columns]]))


def usable_features(batch: Batch, space: Space) -> Batch:
    features = space.embed(batch)
    if not len(features):
        why = "has a null, NaN or infinity" + (", or is all zeros" if space.metric == "cosine" else "")
        raise InputError("There is no usable row" + (f": each one {why}." if features.skipped else "."))
    return features
