"""What only the rows can tell of a cluster: its commonest text values, and a few typical rows."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.arrays import Floats, Indices, Labels
from birchstream.batch import Batch
from birchstream.result import CommonValue
from birchstream.tables.buffers import from_numpy, to_numpy
from birchstream.tables.writers import as_text

TYPICAL_ROWS = 3

_MOST_TEXT_COLUMNS, _MOST_SHOWN_COLUMNS, _LONGEST_TEXT = 16, 64, 200
# Each text column gets a table of about this many counts.
_COUNTS = 1 << 16
_LEAST_COMMON_SHARE, _VALUES_A_COLUMN = 0.05, 3


def shown_columns(schema: pa.Schema) -> tuple[str, ...]:
    """The columns of a typical row: those whose values are short enough to read."""
    bulky = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
    plain = [field.name for field in schema if not any(test(_value_type(field.type)) for test in bulky)]
    return tuple(plain[:_MOST_SHOWN_COLUMNS])


def text_columns(sample: pa.Table) -> tuple[str, ...]:
    """The columns of text or flags that are worth counting: not keys or prose, whose values do not repeat."""
    textual = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view, pa.types.is_boolean)
    chosen = []
    for field, column in zip(sample.schema, sample.columns, strict=True):
        if any(test(_value_type(field.type)) for test in textual):
            text = as_text(column.combine_chunks()).drop_null()
            if len(text.unique()) <= 0.9 * len(text) and text.nbytes <= _LONGEST_TEXT * len(text):
                chosen.append(field.name)
    return tuple(chosen[:_MOST_TEXT_COLUMNS])


def _value_type(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


class ValueCounts:
    """The weight of each value of one column in each cluster, and in the noise, which comes last.

    Counts are exact until the column shows more values than there is room for. Then those with the least
    share of any cluster are forgotten, so a count may fall short, but is never too high.
    """

    def __init__(self, column: str, k: int) -> None:
        self.column = column
        self._room = max(_COUNTS // (k + 1), 32)
        self._values = pa.nulls(0, pa.string())
        self._counts = np.zeros((0, k + 1))
        self._sizes = np.zeros(k + 1)

    def add(self, column: pa.Array, batch: Batch, labels: Labels) -> None:
        """`column` has a value for each offered row of the batch, and `labels` one for each kept row."""
        width, weights = len(self._sizes), batch.weights
        coded = as_text(column).dictionary_encode(null_encoding="encode")
        values, codes, groups = coded.dictionary, to_numpy(coded.indices), labels % width
        codes = codes if batch.kept is None else codes[batch.kept]
        sizes = np.bincount(groups, weights, width)
        if len(values) > self._room:
            shares = (1 if weights is None else weights) / np.maximum(sizes, 1e-300)[groups]
            best = self._best(np.bincount(codes, shares, len(values)))
            places = np.full(len(values), len(best))
            places[best] = np.arange(len(best))
            values, codes = values.take(from_numpy(best)), places[codes]
        counts = np.bincount(codes * np.int64(width) + groups, weights, (len(values) + 1) * width)
        self._absorb(values, counts.reshape(-1, width)[:-1], sizes)

    def merge(self, other: "ValueCounts") -> None:
        self._absorb(other._values, other._counts, other._sizes)

    def commonest(self) -> list[list[CommonValue]]:
        """By cluster."""
        values = _strings(self._values)
        shares = self._counts / np.maximum(self._sizes, 1e-300)
        overall = self._counts.sum(axis=1) / max(self._sizes.sum(), 1e-300)
        shares[[not value for value in values]] = 0
        return [
            [
                CommonValue(self.column, values[index] or "", float(share[index]), float(overall[index]))
                for index in np.argsort(-share, kind="stable")[:_VALUES_A_COLUMN]
                if share[index] >= _LEAST_COMMON_SHARE
            ]
            for share in shares.T[:-1]
        ]

    def _absorb(self, values: pa.Array, counts: np.ndarray, sizes: np.ndarray) -> None:
        coded = pa.concat_arrays([self._values, values]).dictionary_encode(null_encoding="encode")
        total = np.zeros((len(coded.dictionary), len(sizes)))
        total[: len(self._values)] = self._counts
        total[to_numpy(coded.indices)[len(self._values) :]] += counts
        self._values, self._counts, self._sizes = coded.dictionary, total, self._sizes + sizes
        if len(total) > self._room:
            best = self._best((total / np.maximum(self._sizes, 1e-300)).max(axis=1))
            self._values, self._counts = self._values.take(from_numpy(best)), total[best]

    def _best(self, scores: np.ndarray) -> Indices:
        return np.sort(np.argsort(-scores, kind="stable")[: self._room])


class _Found(NamedTuple):
    labels: Labels
    distances: Floats
    rows: pa.RecordBatch


class TypicalRows:
    """The rows nearest to each cluster's centre. Of equally near ones, the first are kept."""

    def __init__(self, k: int) -> None:
        self._found: _Found | None = None
        # A row must be nearer than this to count. The last limit is for noise, which none passes.
        self._limits = np.append(np.full(k, np.inf), -1.0)

    def add(self, rows: pa.RecordBatch, labels: Labels, distances: Floats) -> None:
        near = np.flatnonzero(distances < self._limits[labels])
        if len(near):
            near = near[_nearest_few(labels[near], distances[near])]
            self._absorb(_Found(labels[near], distances[near], _picked(rows, near)))

    def merge(self, later: "TypicalRows") -> None:
        if later._found is not None:
            self._absorb(later._found)

    def by_cluster(self) -> list[list[dict[str, Any]]]:
        """As values that JSON holds."""
        clusters: list[list[dict[str, Any]]] = [[] for _ in self._limits[:-1]]
        if self._found is not None and self._found.rows.num_columns:
            rows = self._found.rows
            columns = [_plain_values(column) for column in rows.columns]
            for label, *values in zip(self._found.labels, *columns, strict=True):
                clusters[label].append(dict(zip(rows.schema.names, values, strict=True)))
        return clusters

    def _absorb(self, new: _Found) -> None:
        both = [new] if self._found is None else [self._found, new]
        labels = np.concatenate([found.labels for found in both])
        distances = np.concatenate([found.distances for found in both])
        kept = _nearest_few(labels, distances)
        rows = pa.concat_batches([found.rows for found in both]).take(from_numpy(kept))
        self._found = _Found(labels[kept], distances[kept], rows)
        counts = np.bincount(self._found.labels)
        full = np.flatnonzero(counts == TYPICAL_ROWS)
        self._limits[full] = self._found.distances[np.cumsum(counts)[full] - 1]


def _nearest_few(labels: Labels, distances: Floats) -> Indices:
    """The positions of each cluster's nearest rows, by cluster and then by distance."""
    order = np.lexsort((distances, labels))
    ordered = labels[order]
    return order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < TYPICAL_ROWS]


def _picked(rows: pa.RecordBatch, positions: Indices) -> pa.RecordBatch:
    """Some rows, as numbers, flags and plain text that share no memory with their batch."""
    indices = from_numpy(positions)
    if all(kind == pa.float64() or pa.types.is_integer(kind) for kind in rows.schema.types):
        return rows.take(indices)
    columns = []
    for column in rows.columns:
        column = (as_text(column) if pa.types.is_string_view(column.type) else column).take(indices)
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif not (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            column = as_text(column)
        columns.append(column)
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)


def _plain_values(column: pa.Array) -> list[Any]:
    if pa.types.is_string(column.type):
        return _strings(column)
    return [value if value is None or math.isfinite(value) else None for value in column.to_pylist()]


def _strings(text: pa.Array) -> list[str | None]:
    """Parquet does not check that text is UTF-8."""
    values = text.cast(pa.binary()).to_pylist()
    return [None if value is None else value.decode(errors="replace")[:_LONGEST_TEXT] for value in values]
