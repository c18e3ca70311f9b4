"""The failures that users are meant to read. Any other exception is a bug."""


class BirchstreamError(Exception):
    """A failure whose message names the cause, to be shown without a traceback."""


class InputError(BirchstreamError, ValueError):
    """Data or options that cannot be used as given."""


class LimitError(InputError):
    """Input that is larger than a stated limit."""


class CancelledError(BirchstreamError):
    """The caller stopped a job, by raising this from its progress callback."""
