"""The stream's own clustering: each refresh follows on from the last, and is stored before anyone sees it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from birchstream.arrays import frozen
from birchstream.live.answer import Answer
from birchstream.live.errors import StorageError
from birchstream.live.journal import JOURNAL, MAX_EVENTS, NEXT_ID, Journal
from birchstream.live.ledger import reading
from birchstream.live.records import Event, HistoryPoint
from birchstream.live.roster import Roster
from birchstream.live.state import Snapshot
from birchstream.live.succession import succeed
from birchstream.methods.clustering import Clustering
from birchstream.methods.rules import NearestRule
from birchstream.methods.table import cluster_summary
from birchstream.result import KChoice

# k-means moves a centre to another place only to gain this share of an average cluster's squared error.
_WORTH_A_MOVE = 0.25


class Tracker:
    """One thread at a time may refresh."""

    def __init__(self, journal: Journal, name: str, clock: Callable[[], float]) -> None:
        self._journal, self._clock = journal, clock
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
        clustering = _steady_clustering(snapshot, previous or _as_remembered(self._roster, snapshot))
        roster, ids, changes = succeed(roster, homes, clustering)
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


def _steady_clustering(snapshot: Snapshot, previous: Clustering | None) -> Clustering:
    """With more centres than clusters, many answers are about as good. Of those, keep the last one."""
    summary, space, settings = snapshot.summary, snapshot.space, snapshot.tally.settings.method
    if previous is not None and previous.settings != settings:
        previous = None
    best = cluster_summary(summary, space, settings, previous)
    searches = settings.uses("init") and isinstance(settings.init, str)
    if previous is None or previous.k != best.k or not searches:
        return best
    still = msgspec.structs.replace(settings, k=best.k, local_search=False)
    staying = cluster_summary(summary, space, still, replace(previous, settings=still))
    if staying.k < best.k or _error(staying) > _error(best) * (1 + _WORTH_A_MOVE / best.k):
        return best
    return replace(best, labels=staying.labels, rule=staying.rule)


def _error(clustering: Clustering) -> float:
    return float(np.sum(clustering.groups.squared_deviations * clustering.space.multipliers**2))
