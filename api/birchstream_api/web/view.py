"""What the pages draw: a result and its entries, cut down to a size that a browser can take.

Tables of numbers travel as float32, in standard deviations from each column's mean. That keeps their digits
wherever the data lies.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from birchstream.arrays import NOISE, Floats, Indices
from birchstream.methods.clustering import Clustering
from birchstream.result import Cluster, CommonValue, Result, Trait
from birchstream_api.embeddings import carried_columns, is_embedding
from birchstream_api.web.components import principal_components
from birchstream_api.web.dendrogram import Dendrogram, top_of_dendrogram

_MOST_CLUSTERS, _FULL_CARDS = 1000, 100
_MOST_VALUES, _MOST_CENTRE_VALUES = 600_000, 800_000
_COMMON_VALUES = 5


class Card(msgspec.Struct, frozen=True):
    """A cluster. `typical` has a line for each column: its name, then its text in each typical row.

    A cluster of embeddings has `texts` in place of traits: what its typical rows say, if they have text.
    """

    id: int
    size: float
    share: float
    traits: list[Trait]
    texts: list[str] | None
    common_values: list[CommonValue]
    typical: list[list[str]]
    center: bytes


class Components(msgspec.Struct, frozen=True):
    """The first two principal components. A loading multiplies a column's distance from its mean."""

    loadings: list[list[float]]
    shares: list[float]
    scores: list[bytes]


class Entries(msgspec.Struct, frozen=True):
    """A sample. Of a wide table, `values` (by the column's position) covers only the sample's start."""

    clusters: list[int]
    weights: bytes
    values: dict[int, bytes]
    components: Components | None


class View(msgspec.Struct, frozen=True):
    """`result` lacks its clusters. `clusters` has the largest of them, in order of id."""

    result: Result
    means: list[float]
    spreads: list[float]
    clusters: list[Card]
    entries: Entries
    dendrogram: Dendrogram | None
    embedded: bool


def view_of(
    result: Result, clustering: Clustering, ids: Indices, columns: Sequence[int], most_entries: int
) -> View:
    """`ids` gives each of the clustering's labels its id in the result. `columns` are those to map."""
    summary, space = clustering.summary, clustering.space
    whole = summary.total()
    means, spreads = space.centers(whole.means)[0], space.spreads(whole.means, whole.spreads)[0]
    spreads = np.where(spreads > 0, spreads, 1.0)
    clusters = np.where(clustering.labels < 0, NOISE, np.append(ids, NOISE)[clustering.labels])

    chosen = _sample(summary.weights, clusters, most_entries)
    weights = summary.weights[chosen]
    mapped = space.centers(summary.means[chosen[: _MOST_VALUES // max(len(columns), 1)]])
    values = {column: _packed((mapped[:, column] - means[column]) / spreads[column]) for column in columns}
    components = None
    if len(means) > 2:
        points = (summary.means[chosen] - means) * space.multipliers
        # A sample is already drawn by weight.
        axes, shares = principal_components(points, weights if len(chosen) == len(summary) else None)
        unit = (spreads * space.multipliers).max()
        scores = [_packed(points @ axis / unit) for axis in axes]
        components = Components((axes * space.multipliers / unit).tolist(), shares.tolist(), scores)

    most = min(_MOST_CLUSTERS, _MOST_CENTRE_VALUES // len(means))
    largest = sorted(result.clusters, key=lambda cluster: -cluster.size)[:most]
    embedded = is_embedding(result)
    cards = [
        _card(cluster, _texts(cluster, result) if embedded else None, means, spreads, rank < _FULL_CARDS)
        for rank, cluster in enumerate(largest)
    ]
    return View(
        msgspec.structs.replace(result, clusters=[]),
        means.tolist(),
        spreads.tolist(),
        sorted(cards, key=lambda card: card.id),
        Entries(clusters[chosen].tolist(), _packed(weights), values, components),
        top_of_dendrogram(clustering, clusters),
        embedded,
    )


def _sample(weights: Floats, clusters: Indices, count: int) -> Indices:
    """Entries drawn by weight, with one of each cluster first, so that any start is a sample too."""
    with np.errstate(divide="ignore", over="ignore"):
        order = np.argsort(np.random.default_rng(0).exponential(size=len(weights)) / weights)
    firsts = np.sort(np.unique(clusters[order], return_index=True)[1])
    return np.concatenate([order[firsts], np.delete(order, firsts)])[:count]


def _texts(cluster: Cluster, result: Result) -> list[str]:
    cells = (row[name] for name in carried_columns(cluster, result)[:1] for row in cluster.typical_rows)
    return [cell for cell in cells if cell and isinstance(cell, str)]


def _card(cluster: Cluster, texts: list[str] | None, means: Floats, spreads: Floats, in_full: bool) -> Card:
    rows = cluster.typical_rows if in_full else cluster.typical_rows[:1]
    favoured = sorted(cluster.common_values, key=lambda value: value.overall - value.share)
    return Card(
        cluster.id,
        cluster.size,
        cluster.share,
        cluster.traits if texts is None else [],
        texts if in_full else texts and texts[:1],
        favoured[:_COMMON_VALUES],
        [[name, *(_cell(row[name]) for row in rows)] for name in (rows[0] if rows else ())],
        _packed((np.array(cluster.center) - means) / spreads),
    )


def _cell(value: Any) -> str:
    """As text, since JavaScript would round a long integer."""
    return "" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


def _packed(values: Floats) -> bytes:
    largest = float(np.finfo(np.float32).max)
    return np.clip(values, -largest, largest).astype("<f4").tobytes()
