"""What streams answer with. Each encodes to JSON as it is."""

from typing import Any, Literal

import msgspec

EventType = Literal["born", "vanished", "split", "merged"]


class Receipt(msgspec.Struct, frozen=True):
    """The rows are on disk, and every query from now on reflects them."""

    accepted: int
    skipped: int
    version: int


class StreamInfo(msgspec.Struct, frozen=True):
    """A stream's settings and counts. If `damage` is set, the rest is not known."""

    name: str
    settings: dict[str, Any] = {}
    columns: tuple[str, ...] | None = None
    rows: int = 0
    skipped_rows: int = 0
    version: int = 0
    disk_bytes: int = 0
    damage: str | None = None


class Prediction(msgspec.Struct, frozen=True):
    """One value for each row offered; null for a row that was skipped. The label -1 is noise."""

    labels: list[int | None]
    distances: list[float | None]
    outliers: list[bool | None]
    version: int


class Event(msgspec.Struct, frozen=True):
    """A change. A split lists the parent first, and a merge the id that lives on. `time` is Unix time."""

    type: EventType
    clusters: list[int]
    version: int
    time: float


class EventPage(msgspec.Struct, frozen=True):
    """Events, oldest first. Ask for the next page after `version`."""

    events: list[Event]
    version: int
    more: bool = False
    missed: bool = False
    """Whether some of the events asked for are no longer kept."""


class HistoryPoint(msgspec.Struct, frozen=True):
    """The clusters at one refresh."""

    version: int
    time: float
    ids: list[int]
    sizes: list[float]
    centers: list[list[float]]


class History(msgspec.Struct, frozen=True):
    """The latest refreshes, oldest first."""

    points: list[HistoryPoint]
