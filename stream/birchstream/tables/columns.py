"""Choosing the columns to cluster on.

A sample raises the suspicion that a column is constant, mostly empty or a row number. The column itself is
then read to settle it, since a rare value that the sample missed may be just what sets a cluster apart.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.arrays import Floats
from birchstream.errors import InputError
from birchstream.settings import FeatureSettings
from birchstream.tables import numerals
from birchstream.tables.buffers import from_numpy, holds, to_numpy, validity
from birchstream.tables.kinds import in_words, is_number, is_text, is_vector, plain_array
from birchstream.tables.locations import shown
from birchstream.tables.matrix import as_floats
from birchstream.tables.selection import (
    ColumnNames,
    Feature,
    Selection,
    column_numbers,
    list_lengths,
    require_numbers,
    weight_column,
)
from birchstream.tables.source import Source
from birchstream.tables.stored import Hint

__all__ = ["SAMPLE_ROWS", "Selection", "choose_columns", "only_carried"]

SAMPLE_ROWS = 16_384

_CONSTANT, _ROW_NUMBER, _ID = "constant", "counts up by one", "an id"
# Fewer rows than this may count up by chance.
_LEAST_COUNTING_ROWS = 10
_EMBEDDING_WIDTH = 16
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|pk|sk|index|idx|no|nr|row|serial)[\W_]*$|^id[\W_]|^unnamed: \d+$"
    r"|(row|record|serial|order|account|customer|user)[\W_]?(number|num|id)$|^__index_level_\d+__$|^#$)"
    r"|[a-z](Id|ID|Key)$"
)
# A name such as "geonameid" is weaker evidence, so it takes many distinct values, and must be no plain word.
_LEAST_DISTINCT_IDS = 1000
_WORD_IN_ID = re.compile(
    r"(?i:paid|(?<!jo|md)bid|grid|valid|solid|liquid|fluid|acid|lipid|hybrid|covid|centroid"
    r"|(^|[\W_])(aid|mid))$|[a-z](Aid|Mid)$"
)


def choose_columns(source: Source, features: FeatureSettings, label_column: str = "cluster") -> Selection:
    """The columns named in `features`, or else the numeric ones that say something about a row."""
    if not source.rows:
        others = " and the other files have" if len(source.paths) > 1 else " has"
        raise InputError(f"{shown(source.paths[0])}{others} no rows.")
    known = ColumnNames(source.schema.names)
    weight = features.weight and weight_column(source.schema, features.weight)
    excluded = {known.find(name) for name in features.exclude}
    left_out = dict.fromkeys(excluded, "excluded") | ({weight: "the weight"} if weight else {})
    warnings: list[str] = []
    if features.columns is None:
        if label_column in known:
            left_out.setdefault(label_column, "the label column")
        names = _default_columns(source, left_out, warnings)
        names = _embeddings_alone(source, names, left_out)
    else:
        names = [name for name in dict.fromkeys(map(known.find, features.columns)) if name not in excluded]
        if not names:
            raise InputError(
                "No column is left to cluster on: the columns option names none that is not excluded."
            )
    check_hints(source.hints, [*names, weight] if weight else names)
    chosen = tuple(_feature(source, name) for name in names)
    unused = set(source.schema.names).difference(names)
    return Selection(
        chosen,
        tuple(name for feature in chosen for name in feature.names),
        weight,
        {name: left_out.get(name, "not asked for") for name in source.schema.names if name in unused},
        warnings,
    )


def check_hints(hints: dict[str, Hint], names: list[str]) -> None:
    """Refuse columns that reading found ambiguous, with the message that names the line."""
    for name in names:
        if name in hints and hints[name].effect == "refuse":
            raise InputError(hints[name].text)


def only_carried(features: FeatureSettings) -> Callable[[str], bool]:
    """Tells, by its name, a column that these settings can never measure."""
    if features.columns is None:
        return set(features.exclude).__contains__
    wanted = {name.casefold() for name in (*features.columns, features.weight or "")}
    return lambda name: name.casefold() not in wanted


def _default_columns(source: Source, left_out: dict[str, str], warnings: list[str]) -> list[str]:
    candidates = [name for name in source.schema.names if name not in left_out]
    check_hints(source.hints, candidates)
    sample = source.sample(SAMPLE_ROWS)
    for name in candidates:
        if hint := source.hints.get(name) or _judge(source, sample, name):
            left_out[name] = hint.text
            if hint.effect == "warn":
                warnings.append(f"Column {name!r} is left out: {hint.text}.")
    # With nothing else to go on, dull columns are better than none.
    for allowed in ([None], [_CONSTANT, _ROW_NUMBER], [_ID]):
        if names := [name for name in candidates if left_out.get(name) in allowed]:
            return names
    reasons = "; ".join(f"{name!r:.60}: {reason}" for name, reason in list(left_out.items())[:20])
    raise InputError(f"The input has no numeric column to cluster on ({reasons}).")


def _embeddings_alone(source: Source, names: list[str], left_out: dict[str, str]) -> list[str]:
    """Lists are not scaled, so a year or a length beside an embedding would decide the clusters."""
    lists = [name for name in names if is_vector(source.schema.field(name).type)]
    if not any((_feature(source, name).width or 0) >= _EMBEDDING_WIDTH for name in lists):
        return names
    left_out |= {name: "beside an embedding" for name in names if name not in lists}
    return lists


def _judge(source: Source, sample: pa.Table, name: str) -> Hint | None:
    """Why a column is not a default feature, if it is not."""
    field = source.schema.field(name)
    if is_vector(field.type):
        lengths = list_lengths(plain_array(sample.column(name)))
        if len(np.unique(lengths[lengths > 0])) > 1:
            return Hint("warn", "lists of differing lengths")
        return Hint("leave out", "mostly empty") if np.mean(lengths > 0) < 0.5 else None
    if is_text(field.type) and numerals.DECIMAL_KEY not in (field.metadata or {}):
        return judge_text(plain_array(sample.column(name)))
    if not is_number(field.type) and not is_text(field.type):
        return Hint("leave out", in_words(field.type))
    column = column_numbers(sample, name)
    values = _finite(column)
    if len(values) < 0.6 * len(column):
        filled = sum(len(_finite(part)) for part in _scan(source, name))
        if filled < 0.5 * source.rows:
            return Hint("leave out", "mostly empty" if filled else "empty")
    if len(values) and values.min() == values.max():
        constant = all((_finite(part) == values[0]).all() for part in _scan(source, name))
        return Hint("leave out", _CONSTANT) if constant else None
    if _is_id_name(name, len(values)) and (values == np.floor(values)).all():
        present = column.drop_null() if pa.types.is_integer(column.type) else None
        distinct = len(np.unique(values if present is None else to_numpy(present)))
        if distinct == len(values):
            return Hint("leave out", _ID)
    if pa.types.is_integer(column.type) and _counts_up(source, name, values):
        return Hint("leave out", _ID if _ID_NAME.search(name) else _ROW_NUMBER)
    return None


def _is_id_name(name: str, sampled: int) -> bool:
    ends_in_id = name.casefold().endswith("id") and not _WORD_IN_ID.search(name)
    return bool(_ID_NAME.search(name)) or (ends_in_id and sampled >= _LEAST_DISTINCT_IDS)


def judge_text(text: pa.Array) -> Hint:
    """Text is left out, with a warning if it looks like a measurement."""
    cells = numerals.cells(text.take(from_numpy(np.arange(0, len(text), len(text) // 200 + 1)))).drop_null()
    if len(cells) and not numerals.has_codes(cells):
        example = f"such as {cells[0].as_py()!r:.40}"
        if numerals.is_number(cells, ".").mean() > 0.9:
            return Hint("warn", f"numbers stored as text, {example}")
        if holds(pc.match_substring_regex(cells, r"^[-+]?\d[\d.,]* ?[\pL°/²³]{1,5}$")).all():
            return Hint("warn", f"text, with a unit beside each number, {example}")
    return Hint("leave out", "text")


def _counts_up(source: Source, name: str, sampled: Floats) -> bool:
    """Whether each row holds one more than the row before. Each file may start its count anew."""
    if source.rows < _LEAST_COUNTING_ROWS or len(sampled) < 2 or np.mean(np.diff(sampled) > 0) < 0.5:
        return False
    for piece in source.pieces:
        previous = np.empty(0, np.int64)
        for part in _scan(Source([piece], source.schema), name):
            values = np.concatenate([previous, to_numpy(part).astype(np.int64)])
            if part.null_count or (np.diff(values) != 1).any():
                return False
            previous = values[-1:]
    return True


def _scan(source: Source, name: str) -> Iterator[pa.Array]:
    return (column_numbers(batch, name) for batch in source.batches([name]))


def _finite(column: pa.Array) -> Floats:
    values = to_numpy(as_floats(column))
    finite: Floats = values[np.isfinite(values) & validity(column)]
    return finite


def _feature(source: Source, name: str) -> Feature:
    kind = source.schema.field(name).type
    require_numbers(name, kind)
    if not is_vector(kind):
        return Feature(name)
    for batch in source.batches([name]):
        lengths = list_lengths(plain_array(batch.column(0)))
        if lengths.any():
            return Feature(name, int(lengths[(lengths > 0).argmax()]))
    raise InputError(f"Column {name!r} holds only empty lists.")
