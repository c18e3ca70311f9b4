"""What a job does: cluster files through the command line's pipeline, or feed them into a stream."""

import hashlib
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from birchstream.errors import BirchstreamError, InputError, LimitError
from birchstream.files.options import JOB_GROUPS, JobSettings
from birchstream.files.pipeline import run_job
from birchstream.live.catalogue import Catalogue
from birchstream.live.errors import BusyError, ConflictError, DiskFullError
from birchstream.live.options import STREAM_GROUPS, Limits, check_name
from birchstream.result import Result
from birchstream.settings import TreeSettings, refuse_unknown
from birchstream.tables.destination import check_targets
from birchstream.tables.locations import is_url
from birchstream.tables.options import ReadSettings
from birchstream.tables.source import expand_inputs, open_source
from birchstream_api.feeding import check_rows, read_batches, select_columns, stream_settings
from birchstream_api.http.confinement import Confinement
from birchstream_api.http.job_drafts import Drafts
from birchstream_api.http.problems import HttpError
from birchstream_api.replies import Job

Outcome = TypeVar("Outcome")
Report = Callable[[str, int, int | None], None]
FEED_GROUPS = (*STREAM_GROUPS, ReadSettings)
# These name a place outside `--files`, which only the server's owner may choose.
SERVER_OPTIONS = ("scheduler", "temp_dir")


class JobWork:
    def __init__(
        self, files: Confinement, catalogue: Catalogue, limits: Limits, scheduler: str | None
    ) -> None:
        self._files = files
        self._catalogue = catalogue
        self._limits = limits
        self._scheduler = scheduler

    def check(self, job: Job) -> None:
        """Refuse now what would fail later for its options or its paths."""
        for name in SERVER_OPTIONS:
            if name in job.options:
                raise HttpError(403, f"A job cannot set {name}. It uses the server's own.")
        self._limits.check_method(job.options)
        entries = TreeSettings.pick(job.options).max_entries or 0
        if entries > self._limits.entry_limit:
            raise LimitError(f"max_entries is {entries:,}, but the limit is {self._limits.entry_limit:,}.")
        if job.stream is None:
            settings = self._settings(job)
            for name, path in _local_files(settings).items():
                if not settings.outputs.force and os.path.lexists(path):
                    raise ConflictError(
                        f'{job.options[name]!r:.200} exists. Give "force": true to replace it.'
                    )
        else:
            check_name(job.stream)
            refuse_unknown(job.options, *JOB_GROUPS, *FEED_GROUPS)
            for name in job.options:
                if not any(name in group.options() for group in FEED_GROUPS):
                    raise InputError(f"A job that feeds a stream does not take {name}.")
            for group in FEED_GROUPS:
                group.pick(job.options)
        self._files.inputs(job.input)

    def fingerprint(self, job: Job) -> str:
        """Changes when the input does. Files in an object store count by name alone."""
        files = []
        for path in expand_inputs(self._files.inputs(job.input)):
            status = None if is_url(path) else os.stat(path)  # noqa: PTH116 (may be a URL)
            files.append((path, status and (status.st_size, status.st_mtime_ns)))
        return hashlib.sha256(ascii(files).encode()).hexdigest()[:32]

    def run(self, job: Job, report: Report) -> Result:
        """The job's files are left as `drafts`."""
        # Paths are checked again, since a link can change while a job waits.
        inputs, drafts = self._files.inputs(job.input), self.drafts(job)
        if job.stream is not None:
            return self._feed(
                job, job.stream, inputs, ReadSettings.pick(job.options | drafts.create()), report
            )
        settings = self._settings(job)
        check_targets(_local_files(settings), expand_inputs(inputs), settings.outputs.force)
        options = job.options | settings.targets | drafts.create() | {"scheduler": self._scheduler}
        if settings.tree.max_entries is None:
            entries = settings.tree.sized_for(settings.method).max_entries or self._limits.entry_limit
            options["max_entries"] = min(entries, self._limits.entry_limit)
        try:
            result = run_job(inputs, options, report).result
        except BirchstreamError as error:
            error.args = (str(error).replace(f"/{drafts.name}", ""),)
            raise
        drafts.sync()
        return result

    def drafts(self, job: Job) -> Drafts:
        if job.stream is not None:
            return Drafts(job, {}, force=False)
        settings = self._settings(job)
        return Drafts(job, _local_files(settings), settings.outputs.force)

    def _settings(self, job: Job) -> JobSettings:
        """Those of a job that clusters, with the full names of its outputs."""
        given = JobSettings.parse(job.options).targets
        targets = {name: self._files.output(path) for name, path in given.items()}
        return JobSettings.parse(job.options | targets | {"scheduler": self._scheduler})

    def _feed(self, job: Job, name: str, inputs: list[str], read: ReadSettings, report: Report) -> Result:
        """The stream stores the job's place with each batch, so a job that runs again goes on from there."""
        with open_source(inputs, read, progress=partial(report, "reading")) as source:
            stream = self._catalogue.find(name)
            done = stream.cursor(job.id) if stream else 0
            if done and self.fingerprint(job) != job.fingerprint:
                raise InputError(
                    f"The input changed after {done:,} of its rows were fed, so the job stopped."
                )
            selection = select_columns(source, job.options, stream.info() if stream else None)
            if stream is None or not done:
                check_rows(source, selection, lambda rows: report("checking", rows, source.rows))
                stream, _ = self._catalogue.put(name, stream_settings(job.options, selection))
            for batch, end in read_batches(source, selection, done):
                report("feeding", done, source.rows)
                append = partial(stream.append, batch, selection.names, cursor=(job.id, end))
                _when_there_is_room(append, partial(report, "waiting for room", done, source.rows))
                done = end
        report("clustering", done, done)
        return _when_there_is_room(stream.clusters, partial(report, "waiting for room", done, done))


def _local_files(settings: JobSettings) -> dict[str, str]:
    """The outputs that one rename can put in place: neither objects in a store, nor a folder of parts."""
    targets = settings.targets
    if settings.writes_parts:
        del targets["output"]
    return {name: path for name, path in targets.items() if not is_url(path)}


def _when_there_is_room(work: Callable[[], Outcome], report: Callable[[], None]) -> Outcome:
    """A feed waits out a full queue or disk: if it failed, sending it again would repeat its rows."""
    while True:
        try:
            return work()
        except (BusyError, DiskFullError):
            report()
            time.sleep(0.2)
