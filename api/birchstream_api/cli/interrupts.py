"""Ctrl-C, SIGTERM and a closed terminal all unwind the stack, so that temporary files are removed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """In the block, each signal raises `Interrupted`. One that is ignored, as by nohup, stays so."""
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, _stop)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
        and threading.current_thread() is threading.main_thread()
    }
    try:
        yield
    except (Exception, KeyboardInterrupt):
        raise_if_interrupted()  # A library may have wrapped the exception in one of its own.
        raise
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def raise_if_interrupted() -> None:
    """Python drops an exception that is raised in a callback from C, such as those of numba's compiler."""
    if _received:
        raise Interrupted(_received[0])


def _stop(number: int, frame: object) -> None:
    _received.append(number)
    raise_if_interrupted()
