"""Clustering saved summaries again, without their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from birchstream.arrays import frozen
from birchstream.batch import Batch
from birchstream.errors import InputError
from birchstream.files.job import Progress, no_progress
from birchstream.files.options import RECLUSTER_GROUPS, JobSettings, RescaleSettings
from birchstream.files.outputs import Outputs
from birchstream.files.passes import merge_summaries
from birchstream.files.pipeline import Inputs, Outcome, as_locations
from birchstream.methods.describe import describe
from birchstream.methods.table import cluster_summary
from birchstream.scaling import choose_scale
from birchstream.settings import Scale, TreeSettings
from birchstream.space import Space
from birchstream.summary import Summary
from birchstream.tables.locations import expand_inputs, shown
from birchstream.tables.model_file import Model, read_model
from birchstream.threads import limit_threads

_SAMPLE_VALUES = 1_000_000


def recluster(model_files: Inputs, options: Mapping[str, Any], progress: Progress = no_progress) -> Outcome:
    """Merge the summaries of model files, and cluster them with other options."""
    settings, paths = JobSettings.parse(options, RECLUSTER_GROUPS), expand_inputs(as_locations(model_files))
    with limit_threads(settings.threads), Outputs(settings, paths) as outputs:
        models = [read_model(path) for path in paths]
        first = models[0].clustering.space
        summaries = [
            _aligned(model, path, first, paths[0]) for model, path in zip(models, paths, strict=True)
        ]
        scale = RescaleSettings.pick(options).scale or (
            "none" if settings.method.method == "dbscan" else None
        )
        space = _common_space(models, summaries, scale)
        summary = summaries[0]
        if len(summaries) > 1 or settings.tree != TreeSettings():
            summary = merge_summaries(summaries, space, _budget(settings, summaries))
        progress("Clustering", 0, None)
        clustering = cluster_summary(summary, space, settings.method)
        rows, skipped = sum(model.rows for model in models), sum(model.skipped_rows for model in models)
        result = describe(clustering, rows=rows, skipped_rows=skipped)
        outputs.save(Model(clustering, rows, skipped, models[0].weight), result)
        progress("Finishing", 0, None)
    return Outcome(result, clustering)


def _aligned(model: Model, path: str, space: Space, first_path: str) -> Summary:
    """A model's summary, with its columns in the order of `space`."""
    summary, own = model.clustering.summary, model.clustering.space
    if (own.columns, own.metric) == (space.columns, space.metric):
        return summary
    both = f"{shown(first_path)} and {shown(path)} cannot be merged"
    if own.metric != space.metric:
        raise InputError(f"{both}: one uses the {space.metric} metric, and the other {own.metric}.")
    if unshared := sorted(set(own.columns) ^ set(space.columns)):
        raise InputError(f"{both}: only one of them has the column {unshared[0]!r:.60}.")
    if own.metric == "haversine":
        raise InputError(f"{both}: they disagree on which column is the latitude.")
    order = [own.columns.index(name) for name in space.columns]
    return Summary(
        summary.weights, summary.means[:, order], summary.squared_deviations[:, order], summary.set_aside
    )


def _common_space(models: Sequence[Model], summaries: Sequence[Summary], scale: Scale | None) -> Space:
    """The models' own space, unless they differ in scale or another is asked for."""
    spaces = [model.clustering.space for model in models]
    scales = [dict(zip(space.columns, space.multipliers, strict=False)) for space in spaces]
    if scale is None and all(other == scales[0] for other in scales):
        return spaces[0]
    return choose_scale(spaces[0], _stand_in_rows(Summary.concatenate(summaries)), scale or "auto")


def _stand_in_rows(summary: Summary) -> Batch:
    """Rows drawn from the entries, with the entries' own spread."""
    random = np.random.default_rng(0)
    count = min(max(_SAMPLE_VALUES // summary.n_features, 256), 16_384)
    drawn = summary[random.choice(len(summary), count, p=summary.weights / summary.weights.sum())]
    return Batch(frozen(random.normal(drawn.means, drawn.spreads)))


def _budget(settings: JobSettings, summaries: Sequence[Summary]) -> TreeSettings:
    """Unless one is given, a budget that keeps the detail of the largest summary."""
    budget = settings.tree.sized_for(settings.method)
    if budget == settings.tree:
        return budget
    return msgspec.structs.replace(budget, max_entries=max(budget.max_entries or 0, *map(len, summaries)))
