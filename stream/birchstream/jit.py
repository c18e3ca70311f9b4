"""numba's options and compile cache, set in one place.

Kernels are serial and release the GIL; `threads` runs them side by side. (`parallel=True` aborts when
two threads call it, and kills forked children.)
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
# Everything in fastmath except the flags that remove NaN and infinity checks.
_FASTMATH = {"reassoc", "contract", "nsz"}
_log = logging.getLogger("birchstream")


def kernel(function: Function) -> Function:
    """Compile a function on first use, and cache the result on disk."""
    return _compile(function)


def tight_kernel(function: Function) -> Function:
    """A kernel that allocates no array, and so needs no reference counts.

    Use it for anything called once a row: counting references to a tuple of arrays costs more than the work.
    """
    return _compile(function, _nrt=False)


def inner_kernel(function: Function) -> Function:
    """A tight kernel that only other kernels call, which makes it quicker to compile."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True)


def inline_kernel(function: Function) -> Function:
    """A small inner kernel that is pasted into its callers."""
    return _compile(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def _compile(function: Function, **options: bool) -> Function:
    decorate = numba.njit(
        nogil=True, fastmath=_FASTMATH, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    dispatcher = decorate(function)
    if root := _cache_root():
        # numba reads this global when a cache is made; restoring it leaves the user's own kernels alone.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(root / _source_key(function.__module__))
        try:
            dispatcher._cache = _Cache(function)
        finally:
            numba.config.CACHE_DIR = theirs
    return cast(Function, dispatcher)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first imports the whole compiler, and SciPy with it. Cached code needs neither.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the kernel still runs.
            super().save_overload(signature, compiled)


@functools.cache
def _cache_root() -> Path | None:
    """The user's cache folder, or None if it cannot be written. Kernels then compile in each process."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    root = Path(os.environ.get("BIRCHSTREAM_CACHE") or Path(home, "birchstream"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        _log.warning("Cannot write to %s: set BIRCHSTREAM_CACHE to keep compiled code between runs.", root)
        return None
    return root


@functools.cache
def _source_key(module: str) -> str:
    """A hash of a module and of the kernel modules that it imports. numba alone misses a changed callee."""
    path = _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.is_file() else ""
    if "numba" not in source and "birchstream.jit" not in source:
        return ""
    imported = re.findall(r"^from (birchstream\.[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_source_key, imported)]).encode()).hexdigest()[:16]


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why the first run is slow."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced and compilation.data["dispatcher"].py_func.__module__.startswith("birchstream"):
            self.announced = True
            _log.info(
                "Compiling the inner loops for this machine. It happens once, and takes under a minute."
            )

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
