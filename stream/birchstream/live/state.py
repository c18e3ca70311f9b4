"""What a stream knows, in memory: the same changes always make the same state. No files, and no threads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from birchstream.arrays import Floats, frozen
from birchstream.batch import Batch, validate
from birchstream.errors import InputError, LimitError
from birchstream.live.errors import ConflictError
from birchstream.live.frames import Part
from birchstream.live.keys import STORED_USE, KeyUse, KeyWindow
from birchstream.live.options import Limits, StreamSettings
from birchstream.live.scaler import FIRST_REVIEW, Scaler
from birchstream.settings import TreeSettings, byte_count
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tree.cftree import CFTree
from birchstream.tree.nodes import bytes_per_entry

MAX_CURSORS = 1000
_MAX_COLUMN_NAME = 256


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
    body: "Body | None" = None
    """None until the first rows."""

    def apply(self, record: Record) -> Callable[[], None]:
        """Count a record in. Returns the slow part, its insertion, to be called before the body is used."""
        note, tally = record.note, self.tally
        if note.columns is not None and note.budget is not None:
            settings = tally.settings.updated({"columns": note.columns})
            tally = msgspec.structs.replace(tally, settings=settings, budget=note.budget)
        self.body = self.body or Body.empty(tally)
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
        return partial(self.body.insert, record.batch, tally.settings, self.tally.time)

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
        body = self.body and self.body.reshaped(tally, changed)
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
        body = self.body.copy() if self.body else Body.empty(tally)
        body.merge(summary, other.tally.rows, tally.settings, max(now, tally.time))
        tally = msgspec.structs.replace(
            tally,
            version=tally.version + 1,
            rows=tally.rows + other.tally.rows,
            skipped_rows=tally.skipped_rows + other.tally.skipped_rows,
            time=max(now, tally.time),
            age=_age(tally, 0, now),
        )
        return State(tally, self.keys.compacted(limits.key_window), body)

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


@dataclass
class Body:
    """The tree, and the scale that it measures under."""

    tree: CFTree
    scaler: Scaler
    space: Space

    @classmethod
    def empty(cls, tally: Tally) -> Self:
        space = unscaled_space(tally.settings)
        tree = CFTree(space.n_features, **tally.budget.to_dict(), **tally.settings.decay.to_dict())
        return cls(tree, Scaler(np.empty((0, space.n_features + 1))), space)

    def copy(self) -> "Body":
        return Body(self.tree.copy(), self.scaler.copy(), self.space)

    def insert(self, batch: Batch, settings: StreamSettings, now: float, *, into_tree: bool = True) -> None:
        start = 0
        while start < len(batch):
            rows = slice(start, start + self.scaler.rows_to_review)
            part = Batch(batch.rows[rows], None if batch.weights is None else batch.weights[rows])
            if into_tree:
                self.tree.insert(part, now=now)
            self.scaler.observe(part)
            if not self.scaler.rows_to_review:
                self._use(self.scaler.review(self.space, settings.scale))
            start += len(part)

    def merge(self, summary: Summary, rows: int, settings: StreamSettings, now: float) -> None:
        self.insert(_likely_rows(summary, min(rows, 8 * FIRST_REVIEW)), settings, now, into_tree=False)
        self._add_entries(summary, now)

    def reshaped(self, before: Tally, after: Tally) -> "Body":
        body = self.copy()
        if (before.budget, before.settings.decay) != (after.budget, after.settings.decay):
            body = Body(Body.empty(after).tree, body.scaler, self.space)
            body.tree.rescale(self.space.multipliers)
            body._add_entries(self.tree.summary(), before.time)
        if before.settings.scale != after.settings.scale and self.scaler.last_review:
            body._use(self.scaler.choose(self.space, after.settings.scale))
        return body

    def into_snapshot(self, tally: Tally) -> Snapshot:
        """This may rescale the tree, so it is for a copy."""
        if not self.scaler.last_review:
            self._use(self.scaler.choose(self.space, tally.settings.scale))
        return Snapshot(tally, self.tree.summary(), self.space)

    def _use(self, space: Space) -> None:
        if not np.array_equal(space.multipliers, self.space.multipliers):
            self.tree.rescale(space.multipliers)
            self.space = space

    def _add_entries(self, summary: Summary, now: float) -> None:
        if self.tree.decay.half_life_seconds:
            # A row of no weight brings the tree's clock up to date.
            self.tree.insert(np.zeros((1, self.tree.n_features)), [0.0], now=now)
        self.tree.merge(summary)


def unscaled_space(settings: StreamSettings) -> Space:
    return Space.unscaled(settings.features.columns or (), settings.features.metric)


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


def with_columns_of(settings: StreamSettings, batch: Batch, names: Sequence[str] | None) -> StreamSettings:
    """Settings that name the columns: if these do not, then those of the stream's first rows."""
    if settings.features.columns is not None:
        return settings
    return settings.updated({"columns": names or [f"x{place}" for place in range(batch.rows.shape[1])]})


def usable_features(batch: Batch, space: Space) -> Batch:
    features = space.embed(batch)
    if not len(features):
        why = "has a null, NaN or infinity" + (", or is all zeros" if space.metric == "cosine" else "")
        raise InputError("There is no usable row" + (f": each one {why}." if features.skipped else "."))
    return features


def budget_for(settings: StreamSettings, limits: Limits, at_least: int = 0) -> TreeSettings:
    """The tree's settings with a budget. Past the limits, a given one is refused and a default is cut."""
    tree, columns, init = settings.tree, settings.features.columns or (), settings.method.init
    if len(columns) > limits.max_columns:
        raise LimitError(f"There are {len(columns):,} columns, but the limit is {limits.max_columns:,}.")
    if any(len(name) > _MAX_COLUMN_NAME for name in columns):
        raise LimitError(f"A column's name may have at most {_MAX_COLUMN_NAME} characters.")
    width = unscaled_space(settings).n_features if columns else 1
    if columns and not isinstance(init, str):
        unscaled_space(settings).embed(validate(init, columns=columns, skip_missing=False))
    room = byte_count(limits.max_stream_bytes, "max_stream_bytes")
    each = bytes_per_entry(width, tree.branching_factor, tree.leaf_capacity)
    most = max(2, min(limits.entry_limit, int(room / each)))
    if tree.max_bytes is not None and byte_count(tree.max_bytes, "max_bytes") > room:
        raise LimitError(f"max_bytes is {tree.max_bytes}, but the limit is {limits.max_stream_bytes}.")
    if (tree.max_entries or 0) > most:
        raise LimitError(f"max_entries is {tree.max_entries:,}, but this stream's limit is {most:,}.")
    wanted = max(tree.sized_for(settings.method).max_entries or most, at_least)
    budget = msgspec.structs.replace(tree, max_entries=min(wanted, most))
    if tree.max_bytes is not None:
        CFTree(width, **budget.to_dict())  # It may be too small, and that must show before rows are logged.
    return budget


def _likely_rows(summary: Summary, count: int) -> Batch:
    """Rows like those that a summary was made from, to choose a scale by."""
    random, covered = np.random.default_rng(0), np.cumsum(summary.weights)
    drawn = summary[random.permutation(covered.searchsorted((np.arange(count) + 0.5) / count * covered[-1]))]
    return Batch(frozen(drawn.means + drawn.spreads * random.standard_normal(drawn.means.shape)))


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
