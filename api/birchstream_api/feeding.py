"""Reading files for a stream. `birchstream send` and jobs choose and read columns alike."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.live.options import STREAM_GROUPS
from birchstream.live.records import StreamInfo
from birchstream.settings import FeatureSettings
from birchstream.tables.columns import Selection, choose_columns
from birchstream.tables.source import Source

BATCH_BYTES = 2 * 2**20


def select_columns(source: Source, options: Mapping[str, Any], stream: StreamInfo | None) -> Selection:
    """The stream's own columns, if it has some and none are asked for. Otherwise as `cluster` chooses."""
    features = FeatureSettings.pick(options)
    weight = features.weight or (stream.settings.get("weight") if stream else None)
    if stream and stream.columns and not features.columns and not features.exclude:
        return Selection.named(source.schema, stream.columns, weight)
    return choose_columns(source, FeatureSettings.pick({**options, "weight": weight}))


def stream_settings(options: Mapping[str, Any], selection: Selection) -> dict[str, Any]:
    """What declares the selection to a stream, with the other settings that were given."""
    names = [name for group in STREAM_GROUPS for name in group.options() if name != "exclude"]
    given = {name: options[name] for name in names if options.get(name) is not None}
    return given | {"columns": list(selection.names), "weight": selection.weight}


def check_rows(source: Source, selection: Selection, progress: Callable[[int], None]) -> None:
    """Reading is far quicker than storing, and a bad row near the end must not leave half a file fed."""
    usable = 0
    for batch, end in read_batches(source, selection):
        usable += len(batch)
        progress(end)
    if not usable:
        raise InputError("No row has a value in every chosen column, so nothing was sent.")


def read_batches(source: Source, selection: Selection, start: int = 0) -> Iterator[tuple[Batch, int]]:
    """The rows from `start` on in small batches, each with the count of rows read up to its end."""
    step = max(1, BATCH_BYTES // (8 * len(selection.names)))
    offset = 0
    for records in source.batches(selection.read):
        for first in range(max(start - offset, 0), records.num_rows, step):
            piece = records.slice(first, step)
            yield selection.to_batch(piece, offset + first), offset + first + piece.num_rows
        offset += records.num_rows
