"""The ways in which a call on a stream can fail, besides bad input."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from birchstream.errors import BirchstreamError, InputError


class UnknownStreamError(BirchstreamError):
    """No stream has this name."""

    def __init__(self, name: str) -> None:
        super().__init__(f"There is no stream named {name!r:.80}.")


class ConflictError(BirchstreamError):
    """The stream, as it is now, cannot do what was asked."""


class KeyReuseError(InputError):
    """An idempotency key came again with other rows."""


class BusyError(BirchstreamError):
    """Too much work is queued. Nothing was stored."""

    retry_after = 1
    """In seconds."""


class StorageError(BirchstreamError):
    """The data folder could not be read or written."""


class DiskFullError(StorageError):
    """There is no room to write. Nothing was stored, and the call will work once there is."""


class DamagedStreamError(BirchstreamError):
    """A stream's files cannot be trusted. They are left as they are."""


class ClosedError(BirchstreamError):
    """The catalogue is closing, or closed."""

    def __init__(self) -> None:
        super().__init__("The service is shutting down. Nothing was stored.")


class FolderInUseError(BirchstreamError):
    """Another process holds the data folder."""


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turn the system's errors into ours. `action` completes "Could not ..."."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(f"Could not {action}: the disk is full ({error.strerror}).") from error
        raise StorageError(f"Could not {action}: {error.strerror or error}.") from error


@contextmanager
def reading(name: str, file: str) -> Iterator[None]:
    """Report a failure to read a stream's file as damage."""
    try:
        yield
    except Exception as error:  # Whatever is wrong with one stream, the others must still open.
        why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise DamagedStreamError(
            f"Stream {name!r} is damaged, in streams/{name}/{file}: {why}. Its files are left as they are. "
            "Restore them from a backup and restart, or delete the stream."
        ) from error
