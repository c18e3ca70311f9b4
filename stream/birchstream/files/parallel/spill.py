"""Where arrays wait between tasks.

On a cluster they are plain results, which dask's workers spill to disk and make again if they are lost. dask's
threaded scheduler does not spill, so there they go to files once a budget is spent. The files have no names:
however the process ends, none is left.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birchstream.tables.destination import writing

Arrays = tuple[NDArray[Any], ...]

# A file's space is freed once nothing in it is needed.
_FILE_BYTES = 256_000_000


class Stored:
    """Arrays in memory."""

    __slots__ = ("_arrays",)

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def load(self) -> Arrays:
        return self._arrays

    def __sizeof__(self) -> int:
        """dask decides by this what to spill, and where to run a task."""
        return sum(array.nbytes for array in self._arrays)

    def __reduce__(self) -> tuple[Callable[..., "Stored"], tuple[Arrays]]:
        return Stored, (self.load(),)


class Store:
    """Keeps arrays in memory until `budget` bytes have been put, and later ones in files under `folder`."""

    def __init__(self, budget: float = np.inf, folder: str | None = None) -> None:
        self._budget, self._folder = budget, folder
        self._file: _File | None = None
        self._lock = threading.Lock()

    def put(self, *arrays: NDArray[Any]) -> Stored:
        size = sum(array.nbytes for array in arrays)
        with self._lock, writing(f"a temporary file in {self._folder or tempfile.gettempdir()}"):
            if size <= self._budget:
                self._budget -= size
                return Stored(arrays)
            if self._file is None or self._file.size > _FILE_BYTES:
                self._file = _File(self._folder)
            return _Spilled(self._file, arrays)

    def __reduce__(self) -> tuple[type["Store"], tuple[()]]:
        return Store, ()


class _File:
    def __init__(self, folder: str | None) -> None:
        self.size = 0
        self._handle = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._handle.close)

    def append(self, arrays: Arrays) -> int:
        with self._lock:
            offset = self._handle.seek(self.size)
            for array in arrays:
                self._handle.write(np.ascontiguousarray(array).data)
            self._handle.flush()
            self.size = self._handle.tell()
        return offset

    def read_into(self, arrays: Arrays, offset: int) -> None:
        with self._lock:
            self._handle.seek(offset)
            for array in arrays:
                self._handle.readinto(array.data)


class _Spilled(Stored):
    __slots__ = ("_file", "_forms", "_offset")

    def __init__(self, file: _File, arrays: Arrays) -> None:
        super().__init__(())
        self._file, self._offset = file, file.append(arrays)
        self._forms = tuple((array.shape, array.dtype) for array in arrays)

    def load(self) -> Arrays:
        arrays = tuple(np.empty(shape, dtype) for shape, dtype in self._forms)
        self._file.read_into(arrays, self._offset)
        return arrays
