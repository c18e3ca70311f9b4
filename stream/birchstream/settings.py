"""Every option, declared once. The command line, HTTP and Python all read these classes.

This module imports no numpy, so that `--help` stays quick.
"""

import contextlib
import difflib
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import msgspec

from birchstream.errors import InputError

MAX_K = 100_000
MAX_ENTRIES = 10_000_000
_MOST_DIAMETER_K = 500  # It runs k-means for every k.

Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e300)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
ClusterCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_K)]
Size = Annotated[int, msgspec.Meta(ge=1)] | str
Names = tuple[str, ...]

MethodName = Literal["kmeans", "bisecting", "hierarchical", "divisive", "cure", "dbscan", "minibatch"]
Linkage = Literal["ward", "single", "complete", "average"]
Seeding = Literal["k-means++", "random", "farthest"]
Metric = Literal["euclidean", "cosine", "haversine"]
Scale = Literal["auto", "standard", "none"]

_METHODS_OF_GROUP: dict[str, tuple[MethodName, ...]] = {
    "k-means": ("kmeans", "minibatch"),
    "bisecting": ("bisecting",),
    "hierarchical": ("hierarchical",),
    "CURE": ("cure",),
    "DBSCAN": ("dbscan",),
}


class Doc(NamedTuple):
    """An option's help, and its group in `--help`."""

    text: str
    group: str = "common"


class Option(NamedTuple):
    name: str
    type: Any
    default: Any
    doc: Doc


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A group of options. Build one with `parse`, which checks the values; the constructor does not."""

    @classmethod
    def options(cls) -> dict[str, Option]:
        return _options(cls)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Settings from Python values, or from text as typed in a flag or a query. None means the default."""
        refuse_unknown(values, cls)
        return cls.pick(values)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Like `parse`, but passes over the options of other groups."""
        given = [option for option in cls.options().values() if values.get(option.name) is not None]
        return cls(**{option.name: _convert(option, values[option.name]) for option in given})

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class MethodSettings(Settings, frozen=True, kw_only=True):
    """How a summary is clustered."""

    k: Annotated[
        ClusterCount | Literal["auto", "diameter"],
        Doc("number of clusters; auto finds the knee of the SSE, diameter that of the average diameter"),
    ] = "auto"
    method: Annotated[MethodName, Doc("the clustering method")] = "kmeans"
    seed: Annotated[Whole, Doc("random seed")] = 0
    max_k: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=2000)],
        Doc("the largest k that auto and diameter try", "choosing k"),
    ] = 200
    init: Annotated[
        Seeding | tuple[tuple[float, ...], ...],
        Doc("how to seed, or the starting centres in the data's units, as [[1, 2], [3, 4]]", "k-means"),
    ] = "k-means++"
    local_search: Annotated[
        bool | None, Doc("move centres out of poor optima; on unless centres are given", "k-means")
    ] = None
    stop_share: Annotated[
        Share, Doc("stop once less than this share of the weight changes cluster, such as 0.02", "k-means")
    ] = 0.0
    polish: Annotated[
        bool, Doc("finish with k-means; without it, labels go down the splits", "bisecting")
    ] = True
    max_sse: Annotated[NonNegative | None, Doc("split until no cluster's SSE passes this", "bisecting")] = (
        None
    )
    linkage: Annotated[Linkage, Doc("the distance between two clusters", "hierarchical")] = "ward"
    distance_threshold: Annotated[
        NonNegative | None,
        Doc("cut the dendrogram at this height, not at k; also for divisive", "hierarchical"),
    ] = None
    representatives: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=256)],
        Doc("scattered points that stand for each cluster", "CURE"),
    ] = 10
    shrink: Annotated[Share, Doc("how far representatives move toward the mean", "CURE")] = 0.3
    sample_size: Annotated[Count | None, Doc("entries in the random sample", "CURE")] = None
    partitions: Annotated[Count, Doc("parts of the sample that are pre-clustered apart", "CURE")] = 1
    reduction: Annotated[Count, Doc("pre-cluster each part to 1/N of its size", "CURE")] = 3
    drop_outliers: Annotated[bool, Doc("drop slow-growing clusters on the way", "CURE")] = True
    eps: Annotated[
        Positive | None,
        Doc(
            "neighbourhood radius in the data's units, km for haversine, or 1 - cosine; suggested if left out",
            "DBSCAN",
        ),
    ] = None
    min_samples: Annotated[
        Count, Doc("points within eps, itself included, that make a point core", "DBSCAN")
    ] = 5

    def __post_init__(self) -> None:
        if self.k == "diameter" and self.max_k > _MOST_DIAMETER_K:
            raise InputError(f"With k='diameter', max_k can be at most {_MOST_DIAMETER_K}. Use k='auto'.")
        if isinstance(self.init, str) or not self.uses("init"):
            return
        if not self.init:
            raise InputError("init must hold at least one centre.")
        if isinstance(self.k, int) and self.k != len(self.init):
            raise InputError(f"k is {self.k}, but init gives {len(self.init)} centres.")

    @property
    def searches_locally(self) -> bool:
        """Whether k-means may move centres out of poor optima. Given centres are trusted."""
        return isinstance(self.init, str) if self.local_search is None else self.local_search

    def uses(self, name: str) -> bool:
        return self._why_unused(name) is None

    def unused(self) -> list[str]:
        """A warning for each option that is set, but has no effect.

        They are not errors, since a query may try another method on a stream that has options of its own.
        """
        given = [name for name, option in self.options().items() if getattr(self, name) != option.default]
        return [f"{name} has no effect {why}." for name in given if (why := self._why_unused(name))]

    def _why_unused(self, name: str) -> str | None:
        methods = _METHODS_OF_GROUP.get(self.options()[name].doc.group)
        if name in ("k", "max_k"):
            return self._why_k_unused(name)
        if name in ("local_search", "stop_share") and self.method == "bisecting":
            return None if self.polish else "without polish"
        if name == "distance_threshold" and self.method == "divisive":
            return None
        return None if methods is None or self.method in methods else f"with method {self.method!r}"

    def _why_k_unused(self, name: str) -> str | None:
        if self.method == "dbscan":
            return "with method 'dbscan'"
        if self.distance_threshold is not None and self.uses("distance_threshold"):
            return "with distance_threshold"
        if isinstance(self.k, int):
            return "when k is a number" if name == "max_k" else None
        if self.max_sse is not None and self.uses("max_sse"):
            return "with max_sse"
        return "when centres are given" if not isinstance(self.init, str) and self.uses("init") else None


class TreeSettings(Settings, frozen=True, kw_only=True):
    """How rows are summarised."""

    max_entries: Annotated[
        Annotated[int, msgspec.Meta(ge=2, le=MAX_ENTRIES)] | None,
        Doc("the summary's budget in entries; by default it grows with k", "tree"),
    ] = None
    max_bytes: Annotated[Size | None, Doc("the tree's budget in bytes, such as 64MB", "tree")] = None
    threshold: Annotated[
        NonNegative, Doc("an entry absorbs rows this near its mean; grows when the budget is full", "tree")
    ] = 0.0
    branching_factor: Annotated[
        Annotated[int, msgspec.Meta(ge=3, le=1024)], Doc("most children of an inner node", "tree")
    ] = 16
    leaf_capacity: Annotated[
        Annotated[int, msgspec.Meta(ge=2, le=1024)], Doc("most entries in a leaf", "tree")
    ] = 16
    set_aside_outliers: Annotated[
        bool, Doc("set sparse entries aside at each rebuild, and report those that stay so as noise", "tree")
    ] = False

    def __post_init__(self) -> None:
        if self.max_bytes is not None:
            byte_count(self.max_bytes, "max_bytes")

    def sized_for(self, method: MethodSettings) -> Self:
        """These settings with a budget filled in, if none was given: 40 entries for each cluster."""
        if self.max_entries is not None or self.max_bytes is not None:
            return self
        wanted = 40 * method.k if isinstance(method.k, int) else 20 * method.max_k
        return msgspec.structs.replace(self, max_entries=max(2000, wanted))


class DecaySettings(Settings, frozen=True, kw_only=True):
    """How fast old rows are forgotten."""

    half_life_rows: Annotated[
        Annotated[float, msgspec.Meta(ge=1, le=1e18)] | None,
        Doc("a row's weight halves after this many more rows", "forgetting"),
    ] = None
    half_life_seconds: Annotated[
        Annotated[float, msgspec.Meta(ge=1e-3, le=1e18)] | None,
        Doc("a row's weight halves after this many seconds", "forgetting"),
    ] = None

    def __post_init__(self) -> None:
        if self.half_life_rows and self.half_life_seconds:
            raise InputError("Give half_life_rows or half_life_seconds, not both.")


class FeatureSettings(Settings, frozen=True, kw_only=True):
    """What is measured, and how."""

    columns: Annotated[Names | None, Doc("columns to cluster on; by default the numeric ones")] = None
    exclude: Annotated[Names, Doc("columns to leave out")] = ()
    weight: Annotated[str | None, Doc("a column that says how much each row counts")] = None
    scale: Annotated[Scale, Doc("auto standardises columns only if their spreads differ widely")] = "auto"
    metric: Annotated[Metric, Doc("cosine suits embeddings; haversine takes latitude, longitude")] = (
        "euclidean"
    )


def refuse_unknown(values: Mapping[str, Any], *groups: type[Settings]) -> None:
    """Fail on a name that is an option of none of the groups."""
    known = [name for group in groups for name in group.options()]
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise InputError(
                f"Unknown option {name!r:.60}." + (f" Did you mean {close[0]!r}?" if close else "")
            )


def byte_count(size: Size, name: str) -> int:
    """Bytes from a number, or from text such as 512MB or 1.5GiB."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{name} must be a size such as 512MB, not {size!r:.60}.")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return math.ceil(float(match[1]) * math.pow(1024 if match[3] else 1000, power))


def describe(kind: Any) -> str:
    """The values that an option's type allows, in words."""
    return " or ".join(_alternatives(msgspec.inspect.type_info(kind)))


def _alternatives(info: msgspec.inspect.Type) -> Iterator[str]:
    match info:
        case msgspec.inspect.UnionType(types=members):
            for member in members:
                yield from _alternatives(member)
        case msgspec.inspect.LiteralType(values=values):
            yield from map(repr, values)
        case msgspec.inspect.IntType() | msgspec.inspect.FloatType():
            noun = "a whole number" if isinstance(info, msgspec.inspect.IntType) else "a number"
            lowest = f" above {info.gt:g}" if info.gt is not None else ""
            lowest += f" from {info.ge:g}" if info.ge is not None else ""
            yield noun + lowest + (f" to {info.le:,.0f}" if info.le is not None and info.le < 1e15 else "")
        case msgspec.inspect.BoolType():
            yield "true or false"
        case msgspec.inspect.StrType():
            yield "text"
        case msgspec.inspect.VarTupleType():
            yield "a list"


@functools.cache
def _options(group: type[Settings]) -> dict[str, Option]:
    options = {}
    for field in msgspec.structs.fields(group):
        *_, doc = get_args(field.type)
        options[field.name] = Option(field.name, field.type, field.default, doc)
    return options


def _convert(option: Option, value: Any) -> Any:
    for reading in _readings(value):
        with contextlib.suppress(msgspec.ValidationError, UnicodeError):
            return msgspec.convert(reading, option.type)
    raise InputError(f"{option.name} must be {describe(option.type)}, not {value!r:.60}.")


def _readings(value: Any) -> Iterator[Any]:
    """A value as plain Python, then what it could mean if it is text."""
    yield _plain(value)
    if isinstance(value, str):
        for read in (int, float, lambda text: msgspec.json.decode(text.lower())):
            with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
                yield read(value)
        yield [name.strip() for name in value.split(",")]


def _plain(value: Any, depth: int = 2) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and depth:
        return [_plain(item, depth - 1) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
