"""The queue of jobs. They run one at a time, since each can use every core."""

import contextlib
import hashlib
import logging
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from birchstream.errors import BirchstreamError, CancelledError, InputError
from birchstream.live.errors import ClosedError, KeyReuseError, StorageError
from birchstream.result import Result
from birchstream_api.http.job_store import JobStore
from birchstream_api.http.job_work import JobWork
from birchstream_api.http.problems import HttpError, printable
from birchstream_api.replies import Job, Progress, State

KEPT_JOBS = 1000
# A job that takes the server down must not do so at every start.
MOST_CRASHES = 3
_STOP_SECONDS = 10
_CANCEL_SECONDS = 2
_log = logging.getLogger("birchstream")


class Jobs:
    """Every method but `all` blocks. Records are replaced, never changed, so reading them needs no lock."""

    def __init__(self, folder: Path, work: JobWork, max_jobs: int) -> None:
        self._store = JobStore(folder)
        self._work = work
        self._max_jobs = max_jobs
        self._changed = threading.Condition()
        self._closing = False
        self._jobs = {job.id: job for job in self._store.load()}
        for job in self.all():
            if job.state == "running":
                self._recover(job)
        self._thread = threading.Thread(target=self._serve, name="birchstream-jobs", daemon=True)
        self._thread.start()

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def get(self, job_id: str) -> Job:
        job = self._find(job_id)
        stored = job.state == "done" and job.result is None
        return replace(job, result=self._store.result(job)) if stored else job

    def submit(self, body: dict[str, Any], key: str | None) -> Job:
        """A key fixes the job's id, so a repeat finds the first job for as long as that is on record."""
        job = _new_job(body, hashlib.sha256(key.encode()).hexdigest()[:32] if key else uuid.uuid4().hex)
        if job.id not in self._jobs:
            self._work.check(job)
        with self._changed:
            if first := self._jobs.get(job.id):
                if (first.input, first.stream, first.options) != (job.input, job.stream, job.options):
                    raise KeyReuseError("This Idempotency-Key was already used for another job.")
                return first
            if sum(not other.is_over for other in self.all()) >= self._max_jobs:
                detail = f"The server already has {self._max_jobs} unfinished jobs (--max-jobs)."
                raise HttpError(429, detail, {"Retry-After": "10"})
            for old in [other for other in self.all() if other.is_over][:-KEPT_JOBS]:
                self._store.remove(old)
                del self._jobs[old.id]
            self._commit(job)
        _log.info("Job %s: queued.", job.id)
        return job

    def cancel(self, job_id: str) -> Job:
        """A running job stops at its next report of progress; this waits a moment for that."""
        with self._changed:
            job = self._find(job_id)
            if job.state == "queued":
                self._commit(replace(job, state="cancelled", cancel_requested=True, finished=time.time()))
            elif job.state == "running":
                self._commit(replace(job, cancel_requested=True))
                self._changed.wait_for(lambda: self._find(job_id).is_over, _CANCEL_SECONDS)
        return self.get(job_id)

    def close(self) -> None:
        """Stop the running job, which starts again with the server."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(_STOP_SECONDS)
        with self._changed:
            for job in self.all():
                if job.state == "running":
                    self._settle(job.id, "cancelled" if job.cancel_requested else "queued")
            self._store.close()

    def _find(self, job_id: str) -> Job:
        if job := self._jobs.get(job_id):
            return job
        raise HttpError(404, f"There is no job {job_id!r:.60}.")

    def _commit(self, job: Job, result: Result | None = None) -> None:
        self._store.save(job, result)
        self._jobs[job.id] = job
        self._changed.notify_all()

    def _recover(self, job: Job) -> None:
        self._jobs[job.id] = job = replace(job, crashes=job.crashes + 1)
        if result := self._store.result(job):
            self._finish(job, result)
        elif job.cancel_requested:
            self._settle(job.id, "cancelled")
        elif job.stream is None and job.crashes >= MOST_CRASHES:
            self._settle(job.id, "failed", error=f"The server died {job.crashes} times while this job ran.")
        else:
            self._settle(job.id, "queued")

    def _serve(self) -> None:
        while True:
            with self._changed:
                job = self._changed.wait_for(lambda: self._closing or self._next())
                if not isinstance(job, Job):
                    return
                self._jobs[job.id] = replace(job, state="running", started=time.time())
            try:
                self._finish(job, self._run(job))
            except (CancelledError, ClosedError):
                self._settle(job.id, "cancelled" if self._jobs[job.id].cancel_requested else "queued")
            except (BirchstreamError, OSError) as error:
                self._settle(job.id, "failed", error=str(error))
            except Exception:
                _log.exception("Job %s failed.", job.id)
                self._settle(job.id, "failed", error="The server failed. Its log has the details.")

    def _next(self) -> Job | None:
        return next((job for job in self.all() if job.state == "queued"), None)

    def _run(self, job: Job) -> Result:
        def report(stage: str, done: int, total: int | None) -> None:
            with self._changed:
                current = self._jobs[job.id] = replace(
                    self._jobs[job.id], progress=Progress(stage, done, total)
                )
            if current.cancel_requested or self._closing:
                raise CancelledError("The job was stopped.")

        fingerprint = job.fingerprint or self._work.fingerprint(job)
        with self._changed:
            job = replace(self._jobs[job.id], fingerprint=fingerprint)
            self._commit(job)
        report("starting", 0, None)
        return self._work.run(job, report)

    def _finish(self, job: Job, result: Result) -> None:
        """The result is stored before any file is put in place, so a restart can complete the job."""
        with self._changed:
            try:
                with contextlib.suppress(StorageError):
                    self._store.save(self._jobs[job.id], result)
                self._work.drafts(job).publish()
            except (BirchstreamError, OSError) as error:
                self._settle(job.id, "failed", error=str(error))
            else:
                self._settle(job.id, "done", result=result)

    def _settle(
        self, job_id: str, state: State, error: str | None = None, result: Result | None = None
    ) -> None:
        """Record the end of a run. If the disk refuses, the stored record still says that it must run."""
        with contextlib.suppress(BirchstreamError):  # Its outputs may no longer be inside --files.
            self._work.drafts(self._jobs[job_id]).discard()
        with self._changed:
            job = replace(self._jobs[job_id], state=state, error=error and printable(error))
            if job.is_over:
                job = replace(job, finished=time.time())
            if result is not None:
                rows = job.progress.done if job.stream else result.rows + result.skipped_rows
                job = replace(job, progress=Progress("done", rows, rows))
            try:
                self._commit(job, result)
            except BirchstreamError as failure:
                _log.error("Job %s could not be recorded as %s. %s", job_id, state, failure)
                self._jobs[job_id] = replace(job, result=result)
                self._changed.notify_all()
        _log.info("Job %s: %s.%s", job_id, state, f" {error!r}" if error else "")


def _new_job(body: dict[str, Any], job_id: str) -> Job:
    options = {name: value for name, value in body.items() if name not in ("input", "stream")}
    names = body.get("input")
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list) and names and all(name and isinstance(name, str) for name in names)):
        raise InputError("input must be a path under --files, or a list of such paths.")
    if not isinstance(body.get("stream"), str | None):
        raise InputError("stream must be the name of a stream.")
    return Job(id=job_id, input=names, stream=body.get("stream"), options=options, created=time.time())
