"""Where input lies: files, folders and globs, on this machine or in an object store."""

import errno
import fnmatch
import functools
import glob
import mmap
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from birchstream.errors import InputError
from birchstream.tables.options import Format

STANDARD_INPUT = "-"

FORMATS: dict[str, Format] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    ".npy": "npy",
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".ndjson", ".jsonl"], "ndjson"),
}
# In a folder, these are data only if nothing better lies there: they may be a README or a manifest.
_DOUBTFUL_SUFFIXES = (".txt", ".dat", ".json", "")
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|zst|zstd|lz4|xz|zip)$")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_url(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", location) is not None


def shown(location: str) -> str:
    """A location for messages, without the keys that a URL may hold."""
    if is_url(location):
        return re.sub(r"://[^/]*@", "://", location).partition("?")[0]
    return "standard input" if location == STANDARD_INPUT else location


def suffix(location: str) -> str:
    """The extension that names the format: ".csv" for "A.CSV.GZ"."""
    return PurePath(_COMPRESSED_SUFFIX.sub("", shown(location).lower())).suffix


def locate(location: str) -> tuple[Any, str]:
    """The pyarrow file system of a path or URL, and the path within it."""
    from pyarrow import fs

    if not is_url(location):
        return fs.LocalFileSystem(), str(Path(location).absolute())
    root, path, query = _split_url(location)
    with reading(location):
        system, top = _file_system(root + "/" + query)
    return system, posixpath.join(top, path).rstrip("/")


def open_file(location: str) -> Any:
    """A pyarrow file that can seek."""
    if not is_url(location):
        return pa.OSFile(os.fsencode(location))
    system, path = locate(location)
    return system.open_input_file(path)


def mapped(path: str, offset: int, size: int) -> pa.Buffer:
    """Part of a local file, not copied. Having its own mapping, it leaves memory when it is dropped."""
    start = offset - offset % mmap.ALLOCATIONGRANULARITY
    with Path(path).open("rb") as file:
        window = mmap.mmap(file.fileno(), offset + size - start, offset=start, access=mmap.ACCESS_READ)
    return pa.py_buffer(window)[offset - start :]


@contextmanager
def reading(location: str, kind: str = "") -> Iterator[None]:
    """Turn a failure to read into one message that names the file."""
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, EOFError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number in errno.errorcode else str(error).strip().partition("\n")[0]
        cause = cause.replace(location, shown(location)).rstrip(".")[:300]
        how = f" as {kind}" if kind and not number else ""
        raise InputError(f"Cannot read {shown(location)}{how}: {cause}.") from None


def expand_inputs(inputs: Sequence[str]) -> list[str]:
    """The files that paths, folders, globs and URLs name, each once, in order. No file is opened."""
    if not inputs:
        raise InputError("No input was given.")
    found: dict[tuple[str, str], str] = {}
    for given in map(os.fspath, inputs):
        with reading(given):
            for location in _expand_url(given) if is_url(given) else _expand_path(given):
                # A link to a folder, such as `latest`, must not count its files twice.
                folder, name = os.path.split(location)
                found.setdefault((folder if is_url(location) else os.path.realpath(folder), name), location)
    return list(found.values())


def partition_keys(inputs: Sequence[str], locations: Sequence[str]) -> list[dict[str, str | None]]:
    """For each file, the key=value folders that lie below what all the inputs share."""

    def folders(location: str) -> list[str]:
        return list(PurePath(shown(location) if is_url(location) else Path(location).absolute()).parts)

    levels = zip(*(folders(os.fspath(name)) for name in (*inputs, *locations)), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    keys = []
    for location in locations:
        path = unquote(location) if is_url(location) else location
        pairs = (folder.split("=", 1) for folder in folders(path)[shared:-1] if "=" in folder)
        keys.append({unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs})
    return keys


def _expand_path(given: str) -> list[str]:
    if given == STANDARD_INPUT:
        return [given]
    given = given if Path(given).exists() else os.path.expanduser(given)  # noqa: PTH111 (never raises)
    if given and Path(given).exists():
        matches = [given]
    elif re.search(r"[*?[]", given):
        fixed = re.split(r"[^/]*[*?[]", given)[0]
        matches = [m for m in glob.glob(given, recursive=True) if is_visible(m[len(fixed) :])]  # noqa: PTH207
    else:
        raise InputError(f"No such file or folder: {given}")
    files = [match for match in matches if not Path(match).is_dir()]
    if "**" not in given:
        files += _data_files(file for match in matches if Path(match).is_dir() for file in _walk(match))
    return _in_order(files, given)


def _walk(folder: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        _refuse_delta(parent, folders)
        folders[:] = filter(is_visible, folders)
        yield from (str(Path(parent, name)) for name in names if is_visible(name))


def _expand_url(url: str) -> list[str]:
    from pyarrow import fs

    root, pattern, query = _split_url(url)
    folder = re.split(r"[^/]*[*[]", pattern)[0]
    system, top = locate(f"{root}/{quote(folder)}{query}")
    if folder == pattern and system.get_file_info(top).type == fs.FileType.File:
        return [url]
    listed = system.get_file_info(fs.FileSelector(top, allow_not_found=True, recursive=True))
    below = [info.path[len(top) :].lstrip("/") for info in listed if info.is_file]
    if folder == pattern:
        _refuse_delta(url, (name for path in below for name in path.split("/")))
    paths = [posixpath.join(folder, path) for path in below if is_visible(path)]
    paths = _data_files(paths) if folder == pattern else [path for path in paths if _matches(path, pattern)]
    return [f"{root}/{quote(path, safe='/=')}{query}" for path in _in_order(paths, url)]


def _refuse_delta(folder: str, names: Iterable[str]) -> None:
    if "_delta_log" in names:
        raise InputError(
            f"{shown(folder)} holds a Delta Lake table, whose files may include deleted and replaced rows. "
            "Export it as Parquet, or name its files with a glob."
        )


def _matches(path: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatch.fnmatchcase(path, pattern.replace("**/", "*"))
    return path.count("/") == pattern.count("/") and fnmatch.fnmatchcase(path, pattern)


def is_visible(path: str) -> bool:
    """False for what writers leave beside their data, such as _SUCCESS, _temporary/ and .crc files."""
    return not any(
        part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part) for part in path.split("/")
    )


def _data_files(paths: Iterable[str]) -> list[str]:
    suffixes = {path: suffix(path) for path in paths}
    certain = [path for path, ending in suffixes.items() if ending in FORMATS]
    return certain or [
        path
        for path, ending in suffixes.items()
        if ending in _DOUBTFUL_SUFFIXES and PurePath(path).stem.lower() not in ("readme", "license")
    ]


def _in_order(paths: list[str], given: str) -> list[str]:
    """Sorted as people count: part-2 comes before part-10."""
    if not paths:
        raise InputError(f"Found no data file at {shown(given)}")
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda run: run[0].zfill(20), path), path))


def _split_url(url: str) -> tuple[str, str, str]:
    address, mark, query = url.partition("?")
    scheme, _, rest = address.partition("://")
    bucket, _, path = rest.partition("/")
    if scheme in ("http", "https", "ftp"):
        raise InputError(f"Cannot read {shown(url)}: download it first, or pipe it to standard input.")
    return f"{scheme}://{bucket}", unquote(path), mark + query


@functools.lru_cache(16)
def _file_system(root: str) -> tuple[Any, str]:
    from pyarrow import fs

    system, top = fs.FileSystem.from_uri(root)
    return system, top
