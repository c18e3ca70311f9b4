"""Running a job's passes in this process, on threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from birchstream.errors import InputError
from birchstream.files.job import Job
from birchstream.files.labellers import Labeller, RuleLabeller
from birchstream.files.passes import label, summarise
from birchstream.files.tally import Tally
from birchstream.methods.clustering import Clustering
from birchstream.methods.refinement import refine
from birchstream.methods.table import cluster_summary
from birchstream.summary import Summary
from birchstream.tables.splice import Originals


def cluster_locally(job: Job) -> Clustering:
    """Summarise the rows, cluster the summary, and refine the centres on the rows."""
    summary = summarise(job.source, job.plan, job.ticker("Summarising")).summary

    def tally_of(clustering: Clustering, stage: str) -> Tally:
        return label(job.source, job.plan, RuleLabeller(clustering), tick=job.ticker(stage), explain=False)

    return refine_on_rows(job, cluster_rows_summary(job, summary), tally_of)


def refine_on_rows(
    job: Job, clustering: Clustering, tally_of: Callable[[Clustering, str], Tally]
) -> Clustering:
    """`tally_of` makes one pass, under a stage's name."""
    return refine(clustering, job.settings.run.refine, lambda now, n: tally_of(now, f"Refining {n}").groups)


def cluster_rows_summary(job: Job, summary: Summary) -> Clustering:
    """The global phase, on the summary of all the job's rows."""
    if not len(summary):
        weightless = ", or has no weight" if job.plan.selection.weight else ""
        raise InputError(
            f"No row can be clustered: each lacks a usable value in one of the chosen columns{weightless}. "
            "Choose others with --columns or --exclude."
        )
    job.progress("Clustering", 0, None)
    return cluster_summary(summary, job.plan.space, job.settings.method)


@contextmanager
def local_labelling(job: Job, fields: Sequence[pa.Field] = ()) -> Iterator[Callable[[Labeller], Tally]]:
    """Gives the pass that labels every row, and writes the output if there is one.

    The input's own columns may be on their way to the output from now on, so enter this early.
    """
    to_parquet = job.settings.outputs.output and not job.outputs.is_text
    originals = Originals.of(job.source) if to_parquet else None
    with job.open_output(fields, originals) as write:
        yield lambda labeller: label(
            job.source, job.plan, labeller, write, job.ticker("Labelling"), carry=not originals
        )


def label_locally(job: Job, labeller: Labeller) -> Tally:
    with local_labelling(job, labeller.fields) as label_rows:
        return label_rows(labeller)
