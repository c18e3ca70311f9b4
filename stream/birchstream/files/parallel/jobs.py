"""File jobs that go through dask: DBSCAN, mini-batch k-means, and any method with a scheduler."""

import functools
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from birchstream.arrays import frozen
from birchstream.batch import Batch
from birchstream.density.radius import doubt_about, rounded_up
from birchstream.errors import InputError
from birchstream.files.job import Job
from birchstream.files.labellers import RuleLabeller
from birchstream.files.local import cluster_rows_summary, label_locally, refine_on_rows
from birchstream.files.parallel.birch import TreePlan, summarise_parts
from birchstream.files.parallel.dbscan import Survey
from birchstream.files.parallel.dbscan_model import FIELDS, AnswerLabeller, rule_for
from birchstream.files.parallel.graph import task
from birchstream.files.parallel.minibatch import minibatch_kmeans
from birchstream.files.parallel.output import Drafts, finish_output, label_on, prepare_output
from birchstream.files.parallel.parts import Part
from birchstream.files.parallel.workers import Threads, Workers
from birchstream.files.passes import Plan, feature_batches, output_schema
from birchstream.files.tally import Tally
from birchstream.methods.clustering import Clustering
from birchstream.tables.source import Source


def run_parallel(job: Job) -> tuple[Clustering, Tally]:
    """Cluster the rows, label them, and write the output."""
    settings = job.settings
    if settings.method.method == "dbscan" and settings.outputs.output:
        output_schema(job.source.schema, job.plan, FIELDS)
    drafts = prepare_output(job) if settings.run.scheduler else None
    with _open_workers(job) as workers:
        run = _Run(job, workers, job.source.parts(), drafts)
        return run.dbscan() if settings.method.method == "dbscan" else run.from_summary()


def _open_workers(job: Job) -> AbstractContextManager[Workers]:
    def report(stage: str, share: float) -> None:
        job.progress(stage, round(share * job.source.rows), job.source.rows)

    settings = job.settings
    if settings.run.scheduler is None:
        return nullcontext(Threads(settings.memory_bytes, settings.read.temp_dir, report))
    from birchstream.files.parallel.cluster import open_cluster  # `distributed` takes 70 MB.

    return open_cluster(settings.run.scheduler, settings.memory_bytes, settings.read.temp_dir, report)


@dataclass(frozen=True)
class _Run:
    job: Job
    workers: Workers
    sources: Sequence[Source]
    drafts: Drafts | None

    def from_summary(self) -> tuple[Clustering, Tally]:
        job, parts = self.job, self._parts(scaled=False)
        cluster = functools.partial(cluster_rows_summary, job)
        if job.settings.method.method == "minibatch":
            clustering = minibatch_kmeans(self.workers, parts, self._tree, job.settings.method, cluster)[0]
        else:
            clustering = cluster(summarise_parts(self.workers, parts, self._tree))
        clustering = refine_on_rows(job, clustering, self._label_parts)
        if job.settings.outputs.output and not job.settings.run.scheduler:
            return clustering, label_locally(job, RuleLabeller(clustering))
        tally = self._label_parts(clustering, "Labelling", self.drafts)
        if self.drafts:
            finish_output(self.workers, job, self.drafts, len(self.sources), ())
        return clustering, tally

    def dbscan(self) -> tuple[Clustering, Tally]:
        job, space, settings = self.job, self.job.plan.space, self.job.settings.method
        survey = Survey(self.workers, self._parts(scaled=True), space.n_features)
        sample = replace(survey.sample, rows=frozen(survey.sample.rows / space.multipliers))
        summary = self._tree.summarise(sample)
        if not len(summary):
            cluster_rows_summary(job, summary)
        eps = settings.eps
        if eps is None:
            eps = rounded_up(survey.suggest_eps(settings.min_samples), space)
            radius = f"{eps:g} (km)" if space.metric == "haversine" else f"{eps:g}"
            logging.getLogger("birchstream").info("Using --eps %s, the knee of the k-distance curve.", radius)
        found = survey.dbscan(space.to_euclidean(eps), settings.min_samples, heaviest_first=True)
        centres = found.means / space.multipliers
        if job.settings.run.scheduler:
            labellers = [task(AnswerLabeller, centres, answer) for answer in found.answers]
            tally = label_on(self.workers, job, self.sources, labellers, self.drafts)
            if self.drafts:
                finish_output(self.workers, job, self.drafts, len(self.sources), FIELDS)
        else:
            tally = label_locally(
                job, AnswerLabeller(centres, *self.workers.gather("Labelling", found.answers))
            )
        tally.core = found.core_weight
        if not len(centres):
            job.warn(
                "Every row is noise: none has min_samples rows within eps. Raise eps or lower min_samples."
            )
        if settings.eps is None and (doubt := doubt_about(eps, tally.groups.weights, tally.noise)):
            job.warn(doubt)
        if not found.complete and job.settings.saves.model:
            job.warn(
                f"The model keeps a sample of {len(found.examples):,} rows, so predict will only approximate "
                "these labels. Those of --output are exact."
            )
        # The summary is of the sample. It is weighted up to stand for all the rows.
        growth = (tally.groups.weights.sum() + tally.noise) / summary.weights.sum()
        summary = replace(
            summary, weights=summary.weights * growth, squared_deviations=summary.squared_deviations * growth
        )
        rule = rule_for(found, space, space.to_euclidean(eps))
        labels = rule.assign(summary.means).labels
        return Clustering(summary, space, settings, labels, rule, settings.unused(), eps=eps), tally

    @property
    def _tree(self) -> TreePlan:
        return TreePlan(self.job.plan.space.multipliers, self.job.plan.tree.to_dict())

    def _parts(self, scaled: bool) -> list[Part]:
        if not self.sources:
            raise InputError("There are no rows to cluster.")
        read = _points if scaled and self.job.plan.space.scale != "none" else feature_batches
        return [Part(functools.partial(read, s, self.job.plan), s.first_row, s.rows) for s in self.sources]

    def _label_parts(self, clustering: Clustering, stage: str, drafts: Drafts | None = None) -> Tally:
        labellers = [RuleLabeller(clustering)] * len(self.sources)
        return label_on(self.workers, self.job, self.sources, labellers, drafts, stage)


def _points(part: Source, plan: Plan) -> Iterator[Batch]:
    for batch in feature_batches(part, plan):
        yield replace(batch, rows=frozen(batch.rows * plan.space.multipliers))
