"""The server's own options. This module imports no numpy, so that `--help` stays quick."""

import os
from typing import Annotated, Literal

import msgspec

from birchstream.errors import InputError
from birchstream.settings import Count, Doc, Names, Settings, Size, byte_count

TOKEN_VARIABLE = "BIRCHSTREAM_TOKEN"


class ServerSettings(Settings, frozen=True, kw_only=True):
    """Where the server listens, what it may touch, and how much it takes on."""

    host: Annotated[str, Doc(f"the address to listen on; any but loopback needs {TOKEN_VARIABLE}")] = (
        "127.0.0.1"
    )
    port: Annotated[
        Annotated[int, msgspec.Meta(ge=0, le=65535)], Doc("the port to listen on; 0 picks a free one")
    ] = 8000
    data_dir: Annotated[str, Doc("the folder that keeps streams and jobs")] = "birchstream-data"
    files: Annotated[str | None, Doc("the folder that jobs read and write in; without it, jobs are off")] = (
        None
    )
    scheduler: Annotated[str | None, Doc("run jobs on dask: local, or a scheduler's address")] = None
    demo: Annotated[bool, Doc("feed a drifting stream named demo")] = False
    allowed_hosts: Annotated[Names, Doc("host names that clients use, such as a proxy's", "access")] = ()
    max_body: Annotated[Size, Doc("the largest request body, also once decompressed", "limits")] = "64MiB"
    max_buffered: Annotated[Size, Doc("bytes of all the bodies being handled at once", "limits")] = "256MiB"
    max_jobs: Annotated[Count, Doc("jobs that run or wait at once", "limits")] = 100
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Doc("how much to log", "logs")] = (
        "info"
    )
    access_log: Annotated[bool, Doc("log every request", "logs")] = False

    def __post_init__(self) -> None:
        if byte_count(self.max_body, "max_body") > byte_count(self.max_buffered, "max_buffered"):
            raise InputError(f"max_body ({self.max_body}) is more than max_buffered ({self.max_buffered}).")


def environment_options(*groups: type[Settings]) -> dict[str, str]:
    """The options that are set as variables: `--data-dir` is BIRCHSTREAM_DATA_DIR."""
    values = {name: os.environ.get(f"BIRCHSTREAM_{name.upper()}") for g in groups for name in g.options()}
    return {name: value for name, value in values.items() if value}


def environment_token() -> str | None:
    """The bearer token. It has no flag, since other users can read a command line."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} must be printable ASCII, so that it fits in a header.")
    return token or None
