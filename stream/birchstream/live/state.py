"""What a stream knows, in memory: the same changes always make the same state. No files, and no threads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from birchstream.arrays import Floats, frozen
from birchstream.batch import Batch
from birchstream.live.body import Body, budget_for, unscaled_space
from birchstream.live.errors import ConflictError
from birchstream.live.frames import Part
from birchstream.live.keys import STORED_USE, KeyUse, KeyWindow
from birchstream.live.options import Limits, StreamSettings
from birchstream.live.scaler import Scaler
from birchstream.settings import TreeSettings
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tree.cftree import CFTree

MAX_CURSORS = 1000


class Tally(msgspec.Struct, frozen=True):
    """A stream's settings and counts. It is replaced whole, so any thread may read it."""

    settings: StreamSettings = StreamSettings()
    budget: TreeSettings = TreeSettings()
    """The tree's settings, with the budget filled in."""
    version: int = 0
    rows: int = 0
    skipped_rows: int = 0
    time: float = 0.0
    """Of the newest row."""
    age: float = 0.0
    """The half-lives that have passed, in all."""
    cursors: dict[str, int] = {}


class Note(msgspec.Struct, frozen=True):
    """What a log record says besides its rows. It covers `posts` posts, the last of which made `version`."""

    version: int
    posts: int
    time: float
    width: int
    skipped: int
    cursors: dict[str, int]
    budget: TreeSettings | None = None
    columns: tuple[str, ...] | None = None
    """With the budget, in a stream's first record only."""


class Record(NamedTuple):
    """The posts that were committed together, as features."""

    note: Note
    batch: Batch
    keys: list[KeyUse]

    def to_parts(self) -> list[Part]:
        weights = b"" if self.batch.weights is None else self.batch.weights
        keys = np.array(self.keys, STORED_USE) if self.keys else b""
        return [msgspec.json.encode(self.note), keys, weights, self.batch.rows]

    @classmethod
    def from_parts(cls, parts: Sequence[memoryview]) -> "Record":
        note = msgspec.json.decode(parts[0], type=Note)
        weights = _floats(parts[2]) if len(parts[2]) else None
        keys = [KeyUse(*use) for use in np.frombuffer(parts[1], STORED_USE).tolist()]
        return cls(note, Batch(_floats(parts[3]).reshape(-1, note.width), weights), keys)


class Snapshot(NamedTuple):
    tally: Tally
    summary: Summary
    space: Space


class _Head(msgspec.Struct):
    tally: Tally
    scaler: tuple[int, int, bool] | None


@dataclass
class State:
    tally: Tally = field(default_factory=Tally)
    keys: KeyWindow = field(default_factory=KeyWindow)
    body: Body | None = None
    """None until the first rows."""

    def apply(self, record: Record) -> Callable[[], None]:
        """Count a record in. Returns the slow part, its insertion, to be called before the body is used."""
        note, tally = record.note, self.tally
        if note.columns is not None and note.budget is not None:
            settings = tally.settings.updated({"columns": note.columns})
            tally = msgspec.structs.replace(tally, settings=settings, budget=note.budget)
        self.body = self.body or Body.empty(tally.settings, tally.budget)
        self.keys.add(record.keys)
        self.tally = msgspec.structs.replace(
            tally,
            version=note.version,
            rows=tally.rows + len(record.batch),
            skipped_rows=tally.skipped_rows + note.skipped,
            time=max(note.time, tally.time),
            age=_age(tally, len(record.batch), note.time),
            cursors=_moved(tally.cursors, note.cursors),
        )
        return partial(self.body.insert, record.batch, tally.settings.scale, self.tally.time)

    def configured(self, options: Mapping[str, Any], limits: Limits) -> "State":
        """The state under new settings. This one is left as it was."""
        tally, old = self.tally, self.tally.settings
        if self.body and options.get("columns") is None:
            options = {**options, "columns": old.features.columns}
        new = old.updated(options)
        limits.check_method(options)
        if self.body:
            for name in ("columns", "metric"):
                if getattr(new.features, name) != getattr(old.features, name):
                    raise ConflictError(
                        f"The stream has rows, so its {name} must stay {getattr(old.features, name)!r:.200}. "
                        "Delete it, or use another name."
                    )
        # A smaller k is no reason to lose detail.
        keeps_budget = self.body and new.tree == old.tree
        budget = budget_for(new, limits, at_least=(tally.budget.max_entries or 0) if keeps_budget else 0)
        changed = msgspec.structs.replace(tally, settings=new, budget=budget)
        if changed == tally:
            return self
        body = self.body and self.body.reshaped(new, budget, tally.time)
        if body and body.scaler.last_review and new.scale != old.scale:
            body.rescale(new.scale)
        return State(msgspec.structs.replace(changed, version=tally.version + 1), self.keys, body)

    def merged(self, other: Snapshot, limits: Limits, now: float) -> "State":
        """The state with another summary's entries, as of `now`. This one is left as it was."""
        tally, features, space = self.tally, self.tally.settings.features, other.space
        if space.metric != features.metric:
            raise ConflictError(
                f"The model's metric is {space.metric}, but the stream's is {features.metric}."
            )
        columns = features.columns or space.columns
        # Features on the globe have no columns to put in order.
        if sorted(columns) != sorted(space.columns) or (
            space.metric == "haversine" and columns != space.columns
        ):
            raise ConflictError(
                f"The model's columns are {space.columns!r:.200}, but the stream's are {columns!r:.200}."
            )
        summary = other.summary
        if columns != space.columns:
            order = [space.columns.index(name) for name in columns]
            summary = Summary(summary.weights, summary.means[:, order], summary.squared_deviations[:, order])
        if self.body is None:
            settings = tally.settings.updated({"columns": columns})
            tally = msgspec.structs.replace(tally, settings=settings, budget=budget_for(settings, limits))
        body = self.body.copy() if self.body else Body.empty(tally.settings, tally.budget)
        body.merge(summary, other.tally.rows, tally.settings.scale, max(now, tally.time))
        tally = msgspec.structs.replace(
            tally,
            version=tally.version + 1,
            rows=tally.rows + other.tally.rows,
            skipped_rows=tally.skipped_rows + other.tally.skipped_rows,
            time=max(now, tally.time),
            age=_age(tally, 0, now),
        )
        return State(tally, self.keys.compacted(limits.key_window), body)

    def snapshot(self) -> Snapshot | None:
        """None if there are no rows."""
        return Snapshot(self.tally, *self.body.summary(self.tally.settings.scale)) if self.body else None

    def compacted(self, limits: Limits) -> "State":
        """The same state, ready for `to_parts`."""
        return State(self.tally, self.keys.compacted(limits.key_window), self.body)

    def to_parts(self) -> list[Part]:
        if self.body is None:
            return [msgspec.json.encode(_Head(self.tally, None)), self.keys.stored]
        scaler = self.body.scaler
        head = _Head(self.tally, (scaler.seen, scaler.last_review, scaler.in_doubt))
        return [msgspec.json.encode(head), self.keys.stored, scaler.sample, self.body.tree.to_bytes()]

    @classmethod
    def from_parts(cls, parts: Sequence[memoryview]) -> Self:
        head = msgspec.json.decode(parts[0], type=_Head)
        state = cls(head.tally, KeyWindow(np.frombuffer(parts[1], STORED_USE).copy()))
        if head.scaler is not None:
            tree = CFTree.from_bytes(bytes(parts[3]))
            scaler = Scaler(_floats(parts[2]).reshape(-1, tree.n_features + 1).copy(), *head.scaler)
            space = replace(unscaled_space(head.tally.settings), multipliers=frozen(tree.multipliers))
            state.body = Body(tree, scaler, space)
        return state


def _age(tally: Tally, rows: int, now: float) -> float:
    decay = tally.settings.decay
    if decay.half_life_seconds and tally.rows:
        return tally.age + max(now - tally.time, 0.0) / decay.half_life_seconds
    return tally.age + (rows / decay.half_life_rows if decay.half_life_rows else 0.0)


def _moved(cursors: dict[str, int], moves: dict[str, int]) -> dict[str, int]:
    """The cursors that moved last, up to the most."""
    if not moves:
        return cursors
    still = [item for item in cursors.items() if item[0] not in moves]
    return dict([*still, *moves.items()][-MAX_CURSORS:])


def _floats(part: memoryview) -> Floats:
    return frozen(np.frombuffer(part, "<f8"))
