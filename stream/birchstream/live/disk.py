"""Writes that survive a power cut."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync_path(path: Path) -> None:
    """For a folder, this makes the names in it durable."""
    with opened(path) as descriptor:
        sync(descriptor)


def write(path: Path, buffers: Sequence[memoryview], flags: int = os.O_CREAT | os.O_TRUNC) -> int:
    """Write and sync all the buffers. Returns their size."""
    with opened(path, os.O_WRONLY | flags) as descriptor:
        written = os.writev(descriptor, buffers)
        # A short write reports no error. Going on either finishes it or raises the cause.
        for buffer in buffers:
            while written < len(buffer):
                written += os.write(descriptor, buffer[written:])
            written -= len(buffer)
        sync(descriptor)
    return sum(map(len, buffers))
