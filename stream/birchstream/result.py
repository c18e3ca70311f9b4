"""The one result object: what `--json`, HTTP, finished jobs and `cluster_files` give."""

from typing import Any, Literal

import msgspec


class Trait(msgspec.Struct, frozen=True):
    """A column that sets a cluster apart."""

    column: str
    direction: Literal["high", "low"]
    value: float
    overall: float
    text: str


class CommonValue(msgspec.Struct, frozen=True):
    """A text value that is common in a cluster, with its share of the cluster's rows and of all rows."""

    column: str
    value: str
    share: float
    overall: float


class Cluster(msgspec.Struct, frozen=True, kw_only=True):
    """One cluster, in the data's own units. `size` is its weight: its row count, unless rows are weighted."""

    id: int
    size: int | float
    share: float
    center: list[float]
    spread: list[float]
    sse: float
    traits: list[Trait] = []
    representatives: list[list[float]] = []
    """CURE's points that stand for the cluster."""
    common_values: list[CommonValue] = []
    typical_rows: list[dict[str, Any]] = []


class CurvePoint(msgspec.Struct, frozen=True):
    """One k that was tried."""

    k: int
    score: float | None
    sse: float
    average_diameter: float


class KChoice(msgspec.Struct, frozen=True):
    """How k was chosen. `first_estimate` is the average-diameter method's first, coarse count."""

    rule: Literal["auto", "diameter"]
    k: int
    curve: list[CurvePoint]
    first_estimate: int | None = None


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """A clustering. Figures are those of the labelled rows, or with basis "summary", of the entries."""

    method: str
    k: int
    basis: Literal["rows", "summary"]
    rows: int
    skipped_rows: int
    noise: int | float = 0
    core: int | float | None = None
    """With DBSCAN, the weight that is core; `border` is the rest of the clusters' weight."""
    border: int | float | None = None
    columns: list[str]
    left_out: dict[str, str] = {}
    """Columns that were not clustered, each with the reason."""
    metric: str = "euclidean"
    scale: str
    scale_divisors: list[float] = []
    sse: float
    silhouette: float | None = None
    davies_bouldin: float | None = None
    calinski_harabasz: float | None = None
    entries: int
    eps: float | None = None
    k_choice: KChoice | None = None
    version: int | None = None
    warnings: list[str]
    clusters: list[Cluster]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain dicts and lists, as in its JSON."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain
