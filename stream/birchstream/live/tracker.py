"""The stream's own clustering: each refresh follows on from the last, and is stored before anyone sees it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from birchstream.arrays import Labels, frozen
from birchstream.live.answer import Answer
from birchstream.live.errors import StorageError, reading
from birchstream.live.journal import JOURNAL, MAX_EVENTS, NEXT_ID, Journal
from birchstream.live.options import Limits
from birchstream.live.records import Event, HistoryPoint
from birchstream.live.roster import Roster
from birchstream.live.state import Snapshot
from birchstream.live.succession import Succession, succeed
from birchstream.methods.clustering import Clustering
from birchstream.methods.rules import NearestRule
from birchstream.methods.table import cluster_summary
from birchstream.result import KChoice
from birchstream.settings import MethodSettings

_CARRIED_OVER = (
    "These are the last clusters, updated by k-means: method {!r} found others that are no better."
)


class Tracker:
    """One thread at a time may refresh."""

    def __init__(self, journal: Journal, name: str, limits: Limits, clock: Callable[[], float]) -> None:
        self._journal, self._limits, self._clock = journal, limits, clock
        with reading(name, JOURNAL):
            parts, self.event_version = journal.read()
            roster = Roster.from_parts(parts) if parts else Roster.empty()
        with reading(name, NEXT_ID):
            next_id = max(roster.head.next_id, journal.read_next_id())
        self._roster = replace(roster, head=msgspec.structs.replace(roster.head, next_id=next_id))
        self._unstored: tuple[list[Event], HistoryPoint] | None = None

    @property
    def is_stored(self) -> bool:
        return self._unstored is None

    def refresh(self, snapshot: Snapshot, previous: Clustering | None) -> Answer:
        homes = self._roster.homes(snapshot)
        roster = self._roster.aged(snapshot, homes)
        summary, faded = snapshot.summary, roster.faded(homes)
        if not (summary.set_aside | faded).all():
            snapshot = snapshot._replace(summary=replace(summary, set_aside=summary.set_aside | faded))
        previous = previous or _as_remembered(self._roster, snapshot)
        clustering, (roster, ids, changes) = _follow(snapshot, roster, homes, previous, self._limits)
        answer = Answer.of(snapshot.tally, clustering, ids)

        # After a restart a version can be refreshed again, and readers may already have paged past it.
        version, now = max(snapshot.tally.version, self.event_version + 1), self._clock()
        events = [Event(kind, clusters, version, now) for kind, clusters in changes]
        clusters = answer.result.clusters
        sizes, centers = [float(each.size) for each in clusters], [each.center for each in clusters]
        point = HistoryPoint(snapshot.tally.version, now, [each.id for each in clusters], sizes, centers)
        earlier = self._unstored[0] if self._unstored else []
        before, self._roster = self._roster, roster
        self._unstored = ([*earlier, *events][-MAX_EVENTS:], point)
        try:
            self.store()
        except StorageError as error:
            return Answer.of(snapshot.tally, clustering, ids, self._go_on_unstored(error, before, earlier))
        return answer

    def store(self) -> None:
        """Commit the last refresh, if that is still to be done."""
        if self._unstored:
            events, point = self._unstored
            self._journal.record(self._roster.to_parts(), events, point)
            self._unstored = None
            self.event_version = events[-1].version if events else self.event_version

    def _go_on_unstored(self, error: StorageError, before: Roster, earlier: list[Event]) -> str:
        """Queries outlast a full disk. Their events wait for room, and their ids are never given again."""
        if not earlier:
            logging.getLogger("birchstream").warning("%s", error)
        if self._roster.head.next_id > before.head.next_id:
            try:
                self._journal.reserve_ids(self._roster.head.next_id)
            except StorageError:
                return f"{error} The newest ids may name other clusters after a restart."
        return f"{error} Events are held back until it can."


def _as_remembered(roster: Roster, snapshot: Snapshot) -> Clustering | None:
    """After a restart, enough of the last clustering to start from."""
    if roster.head.method is None or roster.vanished.all():
        return None
    clusters, scale = roster.features[~roster.vanished], snapshot.space.multipliers
    method, labels = roster.head.method, np.arange(len(clusters), dtype=np.int32)
    kind: Literal["centre", "entry"] = "centre" if method.uses("init") else "entry"
    rule = NearestRule(kind, frozen(clusters.means * scale), labels, scale)
    return Clustering(clusters, snapshot.space, method, labels, rule, [], KChoice("auto", len(clusters), []))


def _follow(
    snapshot: Snapshot, roster: Roster, homes: Labels, previous: Clustering | None, limits: Limits
) -> tuple[Clustering, Succession]:
    """The method's answer, unless that changes ids for no real gain.

    With more centres than clusters, many answers are about as good, and chance picks among them.
    """
    summary, space, settings = snapshot.summary, snapshot.space, snapshot.tally.settings.method
    previous = previous if previous and previous.settings == settings else None
    best = cluster_summary(summary, space, settings, previous)
    limits.check_found(best.k)
    succession = succeed(roster, homes, best)
    if not (succession.changes and previous and previous.k == best.k and _seeks_least_error(settings)):
        return best, succession
    rule = NearestRule.of_centres(frozen(previous.centres * space.multipliers), space.multipliers)
    still = MethodSettings(k=best.k, local_search=False)
    moved = cluster_summary(summary, space, still, replace(previous, settings=still, rule=rule))
    # Halving a round cluster gains under 1/d of its error. A smaller gain than that is chance.
    worthwhile = max(1 / space.n_features, 0.1) / best.k
    if moved.k < best.k or _error(moved) > _error(best) * (1 + worthwhile):
        return best, succession
    notes = [] if settings.uses("init") else [_CARRIED_OVER.format(settings.method)]
    kept = replace(moved, settings=settings, warnings=best.warnings + notes, k_choice=best.k_choice)
    return kept, succeed(roster, homes, kept)


def _seeks_least_error(settings: MethodSettings) -> bool:
    if settings.method == "hierarchical":
        return settings.linkage == "ward"
    return isinstance(settings.init, str) and settings.method not in ("cure", "dbscan")


def _error(clustering: Clustering) -> float:
    return float(np.sum(clustering.groups.squared_deviations * clustering.space.multipliers**2))
