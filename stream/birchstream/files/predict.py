"""Labelling new rows with a saved model."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.files.job import Job, Progress, no_progress
from birchstream.files.labellers import Labelled
from birchstream.files.local import label_locally
from birchstream.files.options import PREDICT_GROUPS, JobSettings
from birchstream.files.outputs import Outputs
from birchstream.files.passes import Plan
from birchstream.files.pipeline import Inputs, Location, as_locations
from birchstream.methods.outliers import OutlierTest
from birchstream.methods.rules import renumber
from birchstream.tables.buffers import from_numpy
from birchstream.tables.columns import Selection, check_hints
from birchstream.tables.model_file import Model, read_model
from birchstream.tables.source import expand_inputs, open_source
from birchstream.threads import limit_threads


class Prediction(NamedTuple):
    """What `predict_files` wrote, in rows."""

    rows: int
    skipped_rows: int
    outliers: int
    noise: int
    sizes: dict[int, int]
    warnings: list[str]


def predict_files(
    model: Location, inputs: Inputs, options: Mapping[str, Any], progress: Progress | None = None
) -> Prediction:
    """Write every input row with its cluster, its distance, and whether it is an outlier."""
    settings, progress = JobSettings.parse(options, PREDICT_GROUPS), progress or no_progress
    if settings.outputs.output is None:
        raise InputError("predict needs --output, the file for the labelled rows.")
    locations = as_locations(inputs)
    with (
        limit_threads(settings.threads),
        Outputs(settings, [*as_locations(model), *expand_inputs(locations)]) as outputs,
    ):
        saved = read_model(model)
        space, label_column = saved.clustering.space, settings.outputs.label_column
        measured = {*space.columns, saved.weight}
        with open_source(
            locations,
            settings.read,
            as_text=(lambda name: name not in measured) if outputs.is_text else None,
            progress=partial(progress, "Reading"),
        ) as source:
            weight = saved.weight if saved.weight in source.schema.names else None
            selection = Selection.named(source.schema, space.columns, weight)
            check_hints(source.hints, selection.read)
            job = Job(
                source, Plan(selection, space, settings.tree, label_column), settings, outputs, progress
            )
            judge = _Judge(saved, label_column)
            tally = label_locally(job, judge)
    noise, *counts = judge.counts.tolist()
    sizes = dict(zip(judge.ids.tolist(), counts, strict=True))
    return Prediction(tally.rows, tally.skipped_rows, judge.outliers, noise, sizes, job.warnings)


class _Judge:
    """A labeller that adds each row's distance and outlier flag, and counts as it goes."""

    def __init__(self, model: Model, label_column: str) -> None:
        clustering = model.clustering
        self.ids = np.array(model.ids or range(clustering.k), np.int32)
        self.centres = clustering.centres
        self.fields = (
            pa.field(f"{label_column}_distance", pa.float64()),
            pa.field(f"{label_column}_outlier", pa.bool_()),
        )
        self.outliers = 0
        self.counts = np.zeros(clustering.k + 1, np.int64)
        """Rows by label, starting with noise."""
        self._clustering, self._test = clustering, OutlierTest.of(clustering)

    def __call__(self, batch: Batch, first_row: int) -> Labelled:
        found = self._clustering.assign(batch.rows)
        distances, flags = self._test.judge(batch.rows, found)
        self.outliers += int(np.count_nonzero(flags))
        self.counts += np.bincount(found.labels + 1, minlength=len(self.counts))
        extra = from_numpy(distances), from_numpy(flags)
        return Labelled(found.labels, extra=extra, ids=renumber(found.labels, self.ids))
