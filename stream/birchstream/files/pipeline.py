"""The file pipeline: choose columns and a scale, summarise, cluster, label, describe."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from birchstream.batch import Batch, validate
from birchstream.errors import InputError
from birchstream.files.explain import shown_columns, text_columns
from birchstream.files.job import Job, Progress, no_progress
from birchstream.files.labellers import RuleLabeller
from birchstream.files.local import cluster_locally, local_labelling
from birchstream.files.memory import share_memory
from birchstream.files.options import JobSettings
from birchstream.files.outputs import Outputs
from birchstream.files.passes import Plan, feature_batches, output_schema
from birchstream.files.tally import Tally
from birchstream.methods.clustering import Clustering
from birchstream.methods.describe import describe
from birchstream.result import Result
from birchstream.scaling import choose_scale
from birchstream.settings import FeatureSettings
from birchstream.space import Space
from birchstream.tables.columns import SAMPLE_ROWS, Selection, choose_columns, only_carried
from birchstream.tables.model_file import Model
from birchstream.tables.source import Source, expand_inputs, open_source
from birchstream.tables.writers import check_types
from birchstream.threads import limit_threads

Location = str | os.PathLike[str]
Inputs = Location | Iterable[Location]


class Outcome(NamedTuple):
    result: Result
    clustering: Clustering


def cluster_files(inputs: Inputs, *, progress: Progress | None = None, **options: Any) -> Result:
    """Cluster files, folders, globs or URLs of any size. The options are those of `birchstream cluster`."""
    return run_job(inputs, options, progress).result


def run_job(
    inputs: Inputs,
    options: Mapping[str, Any],
    progress: Progress | None = None,
) -> Outcome:
    """`cluster_files`, giving the clustering too. If it fails or is cancelled, no file has been written."""
    settings, progress = JobSettings.parse(options), progress or no_progress
    locations = as_locations(inputs)
    if settings.run.scheduler:
        from birchstream.files.parallel.cluster import check_scheduler  # dask is slow to import.

        check_scheduler(settings.run.scheduler)
    with (
        limit_threads(settings.threads),
        Outputs(settings, expand_inputs(locations)) as outputs,
        open_source(
            locations,
            settings.read,
            as_text=only_carried(settings.features) if outputs.is_text else None,
            progress=partial(progress, "Reading"),
        ) as source,
    ):
        job = _prepare(source, settings, outputs, progress)
        clustering, tally = _run(job)
        result = _describe(job, clustering, tally)
        outputs.save(Model(clustering, tally.rows, tally.skipped_rows, job.plan.selection.weight), result)
        progress("Finishing", 0, None)
    return Outcome(result, clustering)


def as_locations(inputs: Inputs) -> list[str]:
    return (
        [os.fspath(inputs)] if isinstance(inputs, str | os.PathLike) else [os.fspath(one) for one in inputs]
    )


def _prepare(source: Source, settings: JobSettings, outputs: Outputs, progress: Progress) -> Job:
    features, label_column = settings.features, settings.outputs.label_column
    progress("Sampling", 0, None)
    selection = _choose_columns(source, features, label_column)
    space = Space.unscaled(tuple(selection.names), features.metric)
    if not isinstance(settings.method.init, str):
        validate(settings.method.init, columns=space.columns, skip_missing=False)
    budget = share_memory(settings)
    sample = _sampled_features(source, Plan(selection, space, budget.tree))
    never_unasked = selection.has_vectors or settings.method.method == "dbscan"
    space = choose_scale(
        space, sample, "none" if never_unasked and features.scale == "auto" else features.scale
    )
    plan = Plan(
        selection,
        space,
        budget.tree,
        label_column,
        text_columns(source.sample(SAMPLE_ROWS)),
        shown_columns(source.schema),
    )
    if settings.outputs.output:
        check_types(output_schema(source.schema, plan), settings.outputs.output)
    return Job(
        source, plan, settings, outputs, progress, sample, budget.group_bytes, list(selection.warnings)
    )


def _choose_columns(source: Source, features: FeatureSettings, label_column: str) -> Selection:
    """What an earlier run added is no default feature, whatever this run calls its labels."""
    added = {"cluster", "cluster_distance", f"{label_column}_distance"} - {label_column, features.weight}
    earlier = [name for name in source.schema.names if name in added and features.columns is None]
    features = msgspec.structs.replace(features, exclude=(*features.exclude, *earlier))
    selection = choose_columns(source, features, label_column)
    return dataclasses.replace(
        selection, left_out=selection.left_out | dict.fromkeys(earlier, "from an earlier run")
    )


def _sampled_features(source: Source, plan: Plan) -> Batch:
    try:
        return plan.space.embed(plan.selection.to_batch(source.sample(SAMPLE_ROWS)))
    except InputError:
        # The message counts rows of the sample. Reading up to the first bad row names it rightly.
        for _ in feature_batches(source, plan):
            pass
        raise


def _run(job: Job) -> tuple[Clustering, Tally]:
    if job.settings.run.scheduler or job.settings.method.method in ("dbscan", "minibatch"):
        from birchstream.files.parallel.jobs import run_parallel  # dask is slow to import.

        return run_parallel(job)
    with local_labelling(job) as label_rows:
        clustering = cluster_locally(job)
        return clustering, label_rows(RuleLabeller(clustering))


def _describe(job: Job, clustering: Clustering, tally: Tally) -> Result:
    result = describe(
        clustering, rows=tally.rows, skipped_rows=tally.skipped_rows, groups=tally.groups, noise=tally.noise
    )
    if tally.core is not None:
        border = float(tally.groups.weights.sum()) - tally.core
        count: Callable[[float], float] = float if job.plan.selection.weight else round
        result = msgspec.structs.replace(result, core=count(tally.core), border=count(border))
    return msgspec.structs.replace(
        tally.explained(result),
        left_out=dict(job.plan.selection.left_out),
        warnings=job.warnings + result.warnings,
    )
