"""The one worker that refreshes changed streams, so that events are found whether or not anyone asks."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

from birchstream.errors import BirchstreamError
from birchstream.live.stream import Stream
from birchstream.threads import limit_threads

# A stream rests this many times as long as its refresh took, to leave the processor to ingest and queries.
_REST = 4.0
_LOOKS_AN_INTERVAL = 5


class Refresher:
    def __init__(self, streams: Callable[[], Iterable[Stream]], interval: float) -> None:
        self._streams, self._interval = streams, interval
        self._due: WeakKeyDictionary[Stream, float] = WeakKeyDictionary()
        self._failed: WeakKeyDictionary[Stream, int] = WeakKeyDictionary()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="birchstream-refresher", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Waits a moment only: a slow refresh can be abandoned, since a closed stream stores nothing."""
        self._stopping.set()
        self._thread.join(timeout=2.0)

    def _run(self) -> None:
        with limit_threads(1):
            while not self._stopping.wait(self._interval / _LOOKS_AN_INTERVAL):
                for stream in self._streams():
                    if self._stopping.is_set():
                        return
                    is_due = time.monotonic() >= self._due.get(stream, 0.0)
                    if is_due and stream.needs_refresh and self._failed.get(stream) != stream.version:
                        self._refresh(stream)

    def _refresh(self, stream: Stream) -> None:
        start, version = time.monotonic(), stream.version
        try:
            stream.refresh()
        except Exception as error:
            if not stream.closed and stream not in self._failed:
                is_bug = not isinstance(error, BirchstreamError)
                message = "Stream %r could not be refreshed: %s"
                logging.getLogger("birchstream").warning(message, stream.name, error, exc_info=is_bug)
            self._failed[stream] = version
        else:
            self._failed.pop(stream, None)
        end = time.monotonic()
        self._due[stream] = max(start + self._interval, end + _REST * (end - start))
