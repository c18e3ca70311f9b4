"""What the tests of input share."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.settings import FeatureSettings
from birchstream.tables.columns import Selection, choose_columns
from birchstream.tables.options import ReadSettings
from birchstream.tables.source import open_source


class Loaded(NamedTuple):
    table: pa.Table
    selection: Selection
    rows: np.ndarray
    skipped: int


def load(*inputs, as_text=None, **options):
    """Inputs as the pipeline sees them."""
    with open_source([str(name) for name in inputs], ReadSettings.pick(options), as_text=as_text) as source:
        selection = choose_columns(source, FeatureSettings.pick(options))
        batches = [selection.to_batch(batch) for batch in source.batches(selection.read)]
        table = pa.Table.from_batches(source.batches(), source.schema)
        assert len(table) == source.rows
    rows = np.concatenate([batch.rows for batch in batches])
    return Loaded(table, selection, rows, sum(batch.skipped for batch in batches))
