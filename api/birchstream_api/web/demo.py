"""The stream behind `serve --demo`: made-up requests whose groups drift, meet, part, come and go."""

import itertools
import logging
import threading
from collections.abc import Iterator

import numpy as np

from birchstream.arrays import Floats
from birchstream.batch import validate
from birchstream.errors import BirchstreamError
from birchstream.live.catalogue import Catalogue
from birchstream.live.errors import BusyError

NAME = "demo"
COLUMNS = ("latency_ms", "payload_kb", "cpu_ms")

_GROUP_ROWS, _BATCH_SECONDS, _CYCLE_SECONDS = 60, 0.25, 60
_SETTINGS = {"columns": COLUMNS, "half_life_rows": 1500, "max_entries": 1500, "max_k": 12}
_SPREAD = np.array([13.0, 10.0, 6.0])
_log = logging.getLogger("birchstream")


def drifting_batches(first: int = 0) -> Iterator[Floats]:
    """Batches without end, from number `first` on. Each depends on its number alone."""
    for step in itertools.count(first):
        random = np.random.default_rng(step)
        centres, rates = _groups(2 * np.pi * step * _BATCH_SECONDS / _CYCLE_SECONDS)
        rows = np.repeat(centres, random.poisson(_GROUP_ROWS * rates), axis=0)
        yield random.normal(random.permutation(rows), _SPREAD)


def _groups(angle: float) -> tuple[Floats, Floats]:
    """Each group's centre and its rate of rows, at this point of the cycle."""
    sine, cosine = np.sin(angle), np.cos(angle)
    apart = np.clip(0.6 + cosine, 0, 1)
    groups = [
        ((85 + 30 * cosine, 75 + 25 * sine, 40), 1.3),
        ((350 - 25 * sine, 215 + 25 * cosine, 110), 1 + 0.4 * np.sin(2 * angle)),
        # Twins that merge, then split again.
        ((150 - 65 * apart, 215 + 15 * sine - 10 * apart, 70), 0.7),
        ((150 + 60 * apart, 215 + 15 * sine + 20 * apart, 70), 0.7),
        # A burst that is born, and vanishes.
        ((290 + 45 * cosine, 70 + 25 * sine, 125), np.clip(3 * np.sin(angle - 0.5), 0, 1.1)),
    ]
    return np.array([centre for centre, _ in groups]), np.array([rate for _, rate in groups])


def feed_demo(catalogue: Catalogue, stopping: threading.Event) -> None:
    """Feed the stream until `stopping` is set, or until it is deleted. A restart goes on where it was."""
    try:
        stream, _ = catalogue.put(NAME, _SETTINGS)
        for rows in drifting_batches(stream.version):
            try:
                stream.append(validate(rows), COLUMNS)
            except BusyError:
                _log.debug("The server is busy, so the demo drops a batch.")
            if stopping.wait(_BATCH_SECONDS):
                return
    except BirchstreamError as error:
        if not stopping.is_set():
            _log.warning("The demo stream has stopped: %s", error)
