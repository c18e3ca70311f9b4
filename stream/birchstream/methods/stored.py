"""The stored form of a `Clustering`, checked in full: it may come from anyone, and kernels trust indices."""

import sys
from typing import Annotated, Any

import msgspec
import numpy as np

from birchstream.arrays import Floats, Labels, frozen
from birchstream.errors import InputError
from birchstream.methods.rules import NearestKind, NearestRule, Rule, SplitRule
from birchstream.result import KChoice

_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Length = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
_Label = Annotated[int, msgspec.Meta(ge=-1, le=2**31 - 1)]
_Index = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class _Part(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Nearest(_Part, tag_field="type", tag="nearest"):
    kind: NearestKind
    points: list[list[_Finite]] | None
    """None, as are the labels, if they are the entries' own."""
    labels: list[_Label] | None
    reach: _Length | None


class _Splits(_Part, tag_field="type", tag="splits"):
    points: list[list[_Finite]]
    labels: list[_Label]
    halves: list[_Index]


class Stored(_Part):
    settings: dict[str, Any]
    rule: _Nearest | _Splits
    warnings: list[str]
    k_choice: KChoice | None
    eps: _Length | None
    core: list[_Index] | None
    linkage_matrix: list[tuple[_Index, _Index, _Length, _Index]] | None


def require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(f"The stored clustering is damaged: {fault}.")


def parse(values: dict[str, Any]) -> Stored:
    try:
        return msgspec.convert(values, Stored)
    except msgspec.ValidationError as error:
        raise InputError(f"The stored clustering is damaged: {error!s:.200}.") from None


def store_rule(rule: Rule, points: Floats, labels: Labels) -> _Nearest | _Splits:
    """`points` and `labels` are the entries'."""
    if isinstance(rule, SplitRule):
        return _Splits(rule.points.tolist(), rule.labels.tolist(), rule.halves.tolist())
    reach = None if rule.reach == np.inf else float(rule.reach)
    if rule.kind == "entry" and np.array_equal(rule.labels, labels) and np.array_equal(rule.points, points):
        return _Nearest(rule.kind, None, None, reach)
    return _Nearest(rule.kind, rule.points.tolist(), rule.labels.tolist(), reach)


def restore_rule(stored: _Nearest | _Splits, points: Floats, labels: Labels, multipliers: Floats) -> Rule:
    require((stored.points is None) == (stored.labels is None), "its rule has points or labels, but not both")
    if stored.points is not None:
        require(all(len(point) == len(multipliers) for point in stored.points), "a point has the wrong width")
        points, labels = frozen(stored.points), np.array(stored.labels, np.int32)
    require(len(points) == len(labels) > 0, "its rule needs points, and a label for each")
    require(np.isfinite(points).all(), "its rule has a point that is not finite")
    if isinstance(stored, _Splits):
        halves, nodes = np.array(stored.halves, np.int32), np.arange(len(points))
        require(len(halves) == len(points), "its splits do not match its points")
        leads_down = (halves > nodes) & (halves < len(points) - 1)
        require(np.where(halves == 0, labels >= 0, leads_down).all(), "its splits do not form a tree")
        return SplitRule(points, labels, halves, multipliers)
    if stored.kind == "centre":
        require(np.array_equal(labels, np.arange(len(labels))), "its centres are out of order")
    return NearestRule(
        stored.kind, points, labels, multipliers, np.inf if stored.reach is None else stored.reach
    )


def restore_linkage(rows: list[tuple[int, int, float, int]], leaves: int) -> Floats:
    matrix = np.array(rows, np.float64).reshape(-1, 4)
    parts = matrix[:, :2].astype(np.int64)
    require(
        len(matrix) == leaves - 1
        and (parts < leaves + np.arange(len(matrix))[:, None]).all()
        and len(np.unique(parts)) == parts.size
        and np.array_equal(np.append(np.ones(leaves), matrix[:, 3])[parts].sum(axis=1), matrix[:, 3]),
        "its dendrogram is not a tree over the entries",
    )
    return matrix
