"""numba's options and compile cache, set in one place.

Kernels are serial and release the GIL; `threads` runs them side by side. (`parallel=True` aborts when
two threads call it, and kills forked children.)
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
# Everything in fastmath except the flags that remove NaN and infinity checks.
_FASTMATH = {"reassoc", "contract", "nsz"}
# numba does not sync its files, so a power cut can leave part of one.
_CUT_SHORT = (EOFError, pickle.UnpicklingError)
_log = logging.getLogger("birchstream")


def tight_kernel(function: Function) -> Function:
    """Compile a function on first use, and cache the result on disk.

    It may allocate no array: counting references to a tuple of arrays would cost more than a row's work.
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
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Locator(caching._SourceFileBackedLocatorMixin, caching._CacheLocator):  # type: ignore[misc]
    """A kernel's folder. numba's own locators refuse a folder that can only be read."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file, self._lineno = file, function.__code__.co_firstlineno
        self._folder = (
            _cache_root() / _source_key(function.__module__) / self.get_suitable_cache_subpath(file)
        )

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self:
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(self._folder)


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A kernel that cannot be loaded is compiled, and one that cannot be saved still runs."""

    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first imports the whole compiler, and SciPy with it. Cached code needs neither.
        rtsys.initialize(context)
        with contextlib.suppress(OSError):
            try:
                return self._load_overload(signature, context)
            except _CUT_SHORT:
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except (OSError, *_CUT_SHORT):
            _warn_unsaved()


@functools.cache
def _cache_root() -> Path:
    try:
        home = Path.home()
    except RuntimeError:
        home = Path("/")  # As Docker gives a user that has none.
    caches = os.environ.get("XDG_CACHE_HOME") or home / ".cache"
    return Path(os.environ.get("BIRCHSTREAM_CACHE") or Path(caches, "birchstream")).absolute()


@functools.cache
def _warn_unsaved() -> None:
    _log.warning(
        "Cannot write to %s: set BIRCHSTREAM_CACHE to keep compiled code between runs.", _cache_root()
    )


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
            _log.info("Compiling the inner loops that this needs, in under a minute. Later runs reuse them.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
