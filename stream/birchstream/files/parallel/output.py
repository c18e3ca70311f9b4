"""Labelling on a cluster. Each worker writes its own parts, and the output still appears whole or not at all.

The parts go to a hidden folder beside the output. For a folder of parts, that becomes the output; for one file,
a worker joins them in order.
"""

import contextlib
import copy
import functools
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from birchstream.errors import InputError
from birchstream.files.job import Job
from birchstream.files.labellers import Labeller
from birchstream.files.parallel.graph import Lazy, reduce, task
from birchstream.files.parallel.workers import Workers
from birchstream.files.passes import Plan, label, output_schema
from birchstream.files.tally import Tally
from birchstream.tables.destination import Destination, writing
from birchstream.tables.locations import is_url, locate, open_file, shown
from birchstream.tables.source import Source
from birchstream.tables.writers import open_writer

_MARKER, _JOINED = "_SUCCESS", "joined"
_OWN_FILE = re.compile(rf"part-\d+\.parquet|{_MARKER}")


@dataclass(frozen=True)
class Folder:
    """A local folder by its absolute path, or a prefix in an object store."""

    address: str
    query: str = ""

    @classmethod
    def at(cls, location: str) -> "Folder":
        if not is_url(location):
            return cls(Path(location).expanduser().resolve().as_posix())
        address, mark, query = location.partition("?")
        return cls(address.rstrip("/"), mark + query)

    def file(self, name: str) -> str:
        return f"{self.address}/{name}{self.query}"

    def place(self) -> tuple[Any, str]:
        return locate(self.address + self.query)

    def names(self) -> list[str]:
        system, path = self.place()
        return [info.base_name for info in system.get_file_info(fs.FileSelector(path, allow_not_found=True))]

    def has(self, name: str) -> bool:
        system, path = self.place()
        return bool(system.get_file_info(f"{path}/{name}").is_file)

    def remove(self) -> None:
        system, path = self.place()
        with contextlib.suppress(OSError):
            if is_url(self.address):
                system.delete_file(f"{path}/{_MARKER}")
            else:
                # Once it has another name, no worker can add to it.
                path = str(Path(path).rename(f"{path}-removed"))
        with contextlib.suppress(OSError):
            system.delete_dir(path)


@dataclass(frozen=True)
class Drafts:
    """The hidden folder, and how to write in it."""

    folder: Folder
    target: str
    in_parts: bool
    force: bool
    formula_guard: bool
    group_bytes: int

    def name(self, number: int) -> str:
        return f"part-{number:05}.{'parquet' if self.in_parts else 'arrows'}"

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A file's local path. A task that is run again replaces the file, whole."""
        with writing(self.target):
            if not self.folder.has(_MARKER):
                raise InputError(
                    f"A dask worker cannot see the folder of {shown(self.target)}. All must share it."
                )
            with Destination(self.folder.file(name), force=True).staged() as path:
                yield path
            if not self.folder.has(_MARKER):
                self.folder.remove()  # The job ended during the upload.


def prepare_output(job: Job) -> Drafts | None:
    """Check the output, and make the hidden folder, which goes when the job ends."""
    settings = job.settings.outputs
    if settings.output is None:
        return None
    target = Folder.at(settings.output)
    if job.settings.writes_parts:
        with writing(settings.output):
            _refuse_taken(target, job)
    parent = (
        target.address
        if is_url(target.address) and job.settings.writes_parts
        else target.address.rpartition("/")[0]
    )
    folder = Folder(f"{parent}/.birchstream-{secrets.token_hex(6)}.tmp", target.query)
    job.outputs.callback(folder.remove)
    with writing(settings.output):
        system, path = folder.place()
        if not is_url(folder.address):
            Path(path).mkdir()
        system.open_output_stream(f"{path}/{_MARKER}").close()
    options = (settings.force, settings.formula_guard, job.group_bytes)
    return Drafts(folder, settings.output, job.settings.writes_parts, *options)


def label_on(
    workers: Workers,
    job: Job,
    parts: Sequence[Source],
    labellers: Sequence[Labeller | Lazy[Labeller]],
    drafts: Drafts | None = None,
    stage: str = "Labelling",
) -> Tally:
    """Label each part with its labeller, and write it if there are `drafts`."""
    pairs = enumerate(zip(parts, labellers, strict=True))
    tallies = workers.keep(
        stage, [task(_label_part, job.plan, *pair, drafts, number) for number, pair in pairs]
    )
    return workers.gather(stage, [reduce(_merge_tallies, tallies)])[0]


def finish_output(workers: Workers, job: Job, drafts: Drafts, count: int, fields: Sequence[pa.Field]) -> None:
    """Have the `count` parts become the output, when the job succeeds."""
    if drafts.in_parts:
        job.outputs.enter_context(_published(job, drafts, count))
        return
    schema = output_schema(job.source.schema, job.plan, fields)
    if is_url(drafts.target):
        job.outputs.enter_context(_withdrawn_on_failure(drafts.target))
    job.warn_of_formulas(workers.gather("Joining the parts", [task(_join_parts, drafts, schema, count)])[0])
    if not is_url(drafts.target):
        with writing(drafts.target):
            joined, draft = Path(drafts.folder.file(_JOINED)), job.stage(drafts.target)
            with contextlib.suppress(PermissionError):  # Workers may run as another user.
                joined.chmod(draft.stat().st_mode)
            joined.replace(draft)


def _label_part(plan: Plan, part: Source, labeller: Labeller, drafts: Drafts | None, number: int) -> Tally:
    if drafts is None:
        return label(part, plan, labeller)
    schema = output_schema(part.schema, plan, labeller.fields)
    with drafts.writing(drafts.name(number)) as path:
        if drafts.in_parts:
            with open_writer(path, schema, drafts.name(number), group_bytes=drafts.group_bytes) as writer:
                return label(part, plan, labeller, writer.write)
        with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_stream(file, schema) as stream:
            return label(part, plan, labeller, stream.write_batch)


def _merge_tallies(first: Tally, *later: Tally) -> Tally:
    # `merge` changes its tally, and dask may need this one again.
    return functools.reduce(Tally.merge, later, copy.deepcopy(first))


def _join_parts(drafts: Drafts, schema: pa.Schema, count: int) -> int:
    """Gives the number of cells that the formula guard changed."""
    # An object store cannot rename a large file, so there it is uploaded under its final name.
    upload = is_url(drafts.target)
    with (
        Destination(drafts.target, drafts.force).staged() if upload else drafts.writing(_JOINED) as path,
        open_writer(
            path, schema, drafts.target, formula_guard=drafts.formula_guard, group_bytes=drafts.group_bytes
        ) as writer,
    ):
        for number in range(count):
            with writing(drafts.target), open_file(drafts.folder.file(drafts.name(number))) as file:
                for batch in pa.ipc.open_stream(file):
                    writer.write(batch)
    return writer.guarded


@contextlib.contextmanager
def _withdrawn_on_failure(url: str) -> Iterator[None]:
    """Remove an uploaded output if the job fails after all, unless it replaced an older one."""
    system, path = locate(url)
    with writing(url):
        new = not system.get_file_info(path).is_file
    try:
        yield
    except BaseException:
        if new:
            with contextlib.suppress(OSError):
                system.delete_file(path)
        raise


@contextlib.contextmanager
def _published(job: Job, drafts: Drafts, count: int) -> Iterator[None]:
    yield
    target, names = Folder.at(drafts.target), [*map(drafts.name, range(count)), _MARKER]
    (system, path), source = target.place(), drafts.folder.place()[1]
    with writing(drafts.target):
        old = _refuse_taken(target, job)
        if is_url(drafts.target):
            # A prefix cannot be renamed. Its marker goes first and comes back last.
            for name in sorted(old):
                system.delete_file(f"{path}/{name}")
            for name in names:
                system.move(f"{source}/{name}", f"{path}/{name}")
            return
        for name in set(drafts.folder.names()).difference(names):
            Path(source, name).unlink()  # Left by a worker that died.
        replaced = Folder(f"{source}-old")
        if old:
            Path(path).rename(replaced.address)
        Path(source).replace(path)
        replaced.remove()


def _refuse_taken(target: Folder, job: Job) -> list[str]:
    """The files of an earlier output, which may be replaced. Nothing else ever is."""
    (system, path), name = target.place(), shown(target.address)
    if system.get_file_info(path).is_file:
        raise InputError(f"Cannot write {name}: it is a file, not a folder.")
    names = [found for found in target.names() if not found.startswith(".birchstream-")]
    if not all(map(_OWN_FILE.fullmatch, names)):
        raise InputError(f"Cannot write {name}: the folder holds other files than an earlier output's.")
    if any(Folder.at(source).address.startswith(f"{target.address}/") for source in job.source.paths):
        raise InputError(f"{name} holds an input, so it cannot also be the output. Choose another path.")
    if names and not job.settings.outputs.force:
        raise InputError(f"{name} exists already. Use --force to replace it.")
    return names
