"""The passes over rows. Each is a function of one source, which may be all the input or a worker's part."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from birchstream.arrays import Mask
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.files.labellers import Labelled, Labeller
from birchstream.files.overlap import ahead
from birchstream.files.tally import Tally
from birchstream.settings import TreeSettings
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tables.buffers import from_numpy
from birchstream.tables.columns import Selection
from birchstream.tables.source import Source
from birchstream.threads import limit_threads, thread_count
from birchstream.tree.cftree import CFTree

Tick = Callable[[int], None]
"""Told how many more rows are done."""
Write = Callable[[pa.RecordBatch], None]


@dataclass(frozen=True)
class Plan:
    """What is decided before the first pass, and is the same for every part."""

    selection: Selection
    space: Space
    tree: TreeSettings
    label_column: str = "cluster"
    text_columns: tuple[str, ...] = ()
    """Those whose commonest values are counted."""
    shown_columns: tuple[str, ...] = ()
    """Those of a typical row."""


class Summarised(NamedTuple):
    summary: Summary
    rows: int
    skipped_rows: int


def feature_batches(part: Source, plan: Plan, tick: Tick | None = None) -> Iterator[Batch]:
    """The part's rows as features."""
    for records, batch in _read(part, plan, plan.selection.read):
        yield batch
        if tick:
            tick(len(records))


def summarise(part: Source, plan: Plan, tick: Tick | None = None) -> Summarised:
    """BIRCH's first phase. One thread reads the next rows while the others put these in the tree."""
    tree, skipped = _empty_tree(plan.space, plan.tree), 0
    with ahead(feature_batches(part, plan)) as batches, limit_threads(max(1, thread_count() - 1)):
        for batch in batches:
            tree.insert(batch)
            skipped += batch.skipped
            if tick:
                tick(len(batch) + batch.skipped)
    return Summarised(tree.summary(), tree.rows, skipped)


def merge_summaries(summaries: Iterable[Summary], space: Space, settings: TreeSettings) -> Summary:
    """One summary of them all, within the budget. Their order counts."""
    tree = _empty_tree(space, settings)
    for summary in summaries:
        tree.merge(summary)
    return tree.summary()


def label(
    part: Source,
    plan: Plan,
    labeller: Labeller,
    write: Write | None = None,
    tick: Tick | None = None,
    explain: bool = True,
    carry: bool = True,
) -> Tally:
    """BIRCH's last phase: label each row, and add up the clusters. Reading, labelling and writing overlap.

    `write` gets the input's columns and the added ones or, without `carry`, only the added ones.
    """
    text, shown = (plan.text_columns, plan.shown_columns) if explain else ((), ())
    tally = Tally(labeller.centres, plan.space, text, shown)
    columns = None if write and carry else list(dict.fromkeys([*plan.selection.read, *text, *shown]))
    schema = output_schema(part.schema if write and carry else pa.schema([]), plan, labeller.fields)

    def labelled(batches: Iterator[tuple[pa.RecordBatch, Batch]]) -> Iterator[pa.RecordBatch]:
        for records, batch in batches:
            found = labeller(batch, tally.rows + tally.skipped_rows)
            tally.add(records, batch, found)
            carried = records.columns if columns is None else []
            yield pa.RecordBatch.from_arrays(carried + _added_columns(found, batch.kept), schema=schema)

    with ahead(_read(part, plan, columns)) as batches, ahead(labelled(batches), thread_count()) as done:
        for records in done:
            if write:
                write(records)
            if tick:
                tick(len(records))
    return tally


def output_schema(schema: pa.Schema, plan: Plan, fields: Sequence[pa.Field] = ()) -> pa.Schema:
    """The input's columns, the labels, then the labeller's own. An input column is never replaced."""
    for field in (pa.field(plan.label_column, pa.int32()), *fields):
        if field.name in schema.names:
            advice = (
                " Name the labels otherwise with --label-column." if plan.label_column in field.name else ""
            )
            raise InputError(
                f"The input has a column {field.name!r}, which the output would replace.{advice}"
            )
        schema = schema.append(field)
    return schema.with_metadata(_for_more_columns(schema.metadata or {}))


def _for_more_columns(metadata: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """A table's metadata, without what would be untrue of added columns."""
    # Spark, Avro and Iceberg keep their own list of the columns, which would hide the new ones.
    kept = {key: value for key, value in metadata.items() if not re.search(rb"spark|schema", key)}
    # pandas turns the names back into the numbers, dates or tuples that they were, and fails on "cluster".
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        frame = msgspec.json.decode(kept[b"pandas"])
        if [level["pandas_type"] for level in frame["column_indexes"]] != ["unicode"]:
            kept[b"pandas"] = msgspec.json.encode(frame | {"column_indexes": []})
    return kept


def _read(part: Source, plan: Plan, columns: Sequence[str] | None) -> Iterator[tuple[pa.RecordBatch, Batch]]:
    row = part.first_row
    for records in part.batches(columns):
        yield records, plan.space.embed(plan.selection.to_batch(records, row))
        row += len(records)


def _empty_tree(space: Space, settings: TreeSettings) -> CFTree:
    tree = CFTree(space.n_features, **settings.to_dict())
    tree.rescale(space.multipliers)
    return tree


def _added_columns(found: Labelled, kept: Mask | None) -> list[pa.Array]:
    """The labeller's columns, with null for each skipped row."""
    columns = [from_numpy(found.labels if found.ids is None else found.ids), *found.extra]
    if kept is None:
        return columns
    places = from_numpy(np.maximum(np.cumsum(kept) - 1, 0), kept)
    return [column.take(places) for column in columns]
