"""Array types, and the one form in which arrays reach a kernel."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Labels = NDArray[np.int32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

NOISE = -1

# Casts for kernels. numba compiles a callee once for each integer type, literals included, and an unsigned
# index spares it the test for a negative one.
signed: Callable[[int | np.integer], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[int | np.integer], int] = np.uint64  # type: ignore[assignment]


def frozen(values: ArrayLike) -> Floats:
    """A read-only, C-ordered float64 view, copied only if it must be.

    numba compiles a kernel anew for each layout and for read-only arrays. Any array can be viewed
    as read-only for free, so inputs all take that form.
    """
    array = np.asarray(values, np.float64, order="C")
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view
