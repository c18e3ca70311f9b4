"""Keeping a job's paths inside `--files`."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from birchstream.errors import InputError
from birchstream.tables.source import expand_inputs
from birchstream_api.http.problems import HttpError


class Confinement(Protocol):
    def inputs(self, names: Sequence[str]) -> list[str]:
        """Names for the pipeline, once every file that they match is known to be inside."""

    def output(self, name: str) -> str:
        """The full name of a file to write."""


def confinement_to(files: str, data_dir: Path) -> Confinement:
    return Prefix(files) if "://" in files else Folder(Path(files), data_dir)


class Folder:
    """A local folder. Links are followed, so one that leads outside is refused."""

    def __init__(self, root: Path, data_dir: Path) -> None:
        self._root = root.resolve()
        if not self._root.is_dir():
            raise InputError(f"--files must be a folder, and {root} is not.")
        # The data folder may lie inside, as it does with `--files .`.
        self._reserved = [(data_dir / part).resolve() for part in ("lock", "streams", "jobs")]

    def inputs(self, names: Sequence[str]) -> list[str]:
        return [self._input(name) for name in names]

    def output(self, name: str) -> str:
        # A last slash asks dask for a folder of parts.
        return str(self._inside(self._root / name, name)) + ("/" if name.endswith("/") else "")

    def _input(self, name: str) -> str:
        path = self._root / name
        self._inside(path, name)
        pattern = str(path if os.path.lexists(path) else Path(glob.escape(str(self._root)), name))
        for match in expand_inputs([pattern]):
            self._inside(Path(match), name)
        return pattern

    def _inside(self, path: Path, name: str) -> Path:
        # After a wildcard that matches a link, `..` would list folders outside.
        if "://" in name or "\0" in name or ".." in Path(name).parts:
            raise _outside(name)
        resolved = Path(os.path.realpath(path))
        if not resolved.is_relative_to(self._root) or any(map(resolved.is_relative_to, self._reserved)):
            raise _outside(name)
        return resolved


class Prefix:
    """A folder in an object store, such as s3://bucket/shared. It has no links, so names settle it."""

    def __init__(self, root: str) -> None:
        address, mark, query = root.partition("?")
        self._root, self._query = address.rstrip("/") + "/", mark + query
        if root.lower().startswith("file:"):
            raise InputError("Give a local folder to --files as a plain path.")
        # Jobs' errors quote full names, so keys in the URL could reach clients.
        if root.startswith("s3://") and "@" in address:
            raise InputError("Give the keys for --files as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")

    def inputs(self, names: Sequence[str]) -> list[str]:
        return [self.output(name) for name in names]

    def output(self, name: str) -> str:
        key = name.removeprefix(self._root)
        # A URL's query could name another endpoint, and its escapes could hide `..`.
        if "://" in key or key.startswith("/") or ".." in key.split("/") or set(key) & set("?#%\\\0"):
            raise _outside(name)
        return self._root + key + self._query


def _outside(name: str) -> HttpError:
    return HttpError(
        403, f"{name!r:.200} is not inside --files. Give a path within that folder, without '..'."
    )
