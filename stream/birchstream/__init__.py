"""Out-of-core and streaming clustering: rows become a small summary, which answers every question."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from birchstream.errors import BirchstreamError as BirchstreamError
    from birchstream.errors import InputError as InputError
    from birchstream.estimators.birch import Birch as Birch
    from birchstream.estimators.dbscan import DBSCAN as DBSCAN
    from birchstream.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from birchstream.files.pipeline import cluster_files as cluster_files
    from birchstream.result import Result as Result
    from birchstream.summary import Summary as Summary
    from birchstream.tree.cftree import CFTree as CFTree

# Loaded on first use: numba and scikit-learn take longer to import than `--help` may take to print.
_HOMES = {
    "Birch": "estimators.birch",
    "BirchstreamError": "errors",
    "CFTree": "tree.cftree",
    "DBSCAN": "estimators.dbscan",
    "InputError": "errors",
    "MiniBatchKMeans": "estimators.minibatch",
    "Result": "result",
    "Summary": "summary",
    "cluster_files": "files.pipeline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
