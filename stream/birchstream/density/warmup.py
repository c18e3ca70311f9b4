"""Compiling the DBSCAN kernels ahead of their first use."""

import numpy as np

from birchstream.density.dbscan import dbscan


def compile_kernels() -> None:
    dbscan(np.zeros((2, 2)), 1.0, 1, np.ones(2))
