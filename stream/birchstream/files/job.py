"""`Job`: a source, the plan for it and the files to write, once all that can fail early has been checked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from birchstream.batch import Batch
from birchstream.files.options import JobSettings
from birchstream.files.outputs import Outputs
from birchstream.files.passes import Plan, Tick, Write, output_schema
from birchstream.tables.source import Source
from birchstream.tables.splice import Originals
from birchstream.tables.writers import ROW_GROUP_BYTES, open_writer

Progress = Callable[[str, int, int | None], None]
"""Told the stage, how much of it is done, and its total if that is known. It may raise `CancelledError`."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """For a job that nobody watches."""


@dataclass(frozen=True, eq=False)
class Job:
    source: Source
    plan: Plan
    settings: JobSettings
    outputs: Outputs
    progress: Progress
    sample: Batch | None = None
    """Features from across the input. Only a job that clusters has them."""
    group_bytes: int = ROW_GROUP_BYTES
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def stage(self, target: str) -> Path:
        """A local path to write, which becomes `target` if the whole job succeeds."""
        return self.outputs.stage(target)

    def ticker(self, stage: str) -> Tick:
        """Start a pass over all the rows."""
        done = 0
        pa.default_memory_pool().release_unused()  # Or the last pass's buffers add to this one's.

        def tick(rows: int) -> None:
            nonlocal done
            done += rows
            self.progress(stage, done, self.source.rows)

        tick(0)
        return tick

    @contextmanager
    def open_output(
        self, fields: Sequence[pa.Field] = (), originals: Originals | None = None
    ) -> Iterator[Write | None]:
        """Gives the function that writes labelled rows, or None if there is no output."""
        settings = self.settings.outputs
        if settings.output is None:
            yield None
            return
        with open_writer(
            self.stage(settings.output),
            output_schema(self.source.schema, self.plan, fields),
            settings.output,
            formula_guard=settings.formula_guard,
            group_bytes=self.group_bytes,
            originals=originals,
        ) as writer:
            yield writer.write
        self.warn_of_formulas(writer.guarded)

    def warn_of_formulas(self, cells: int) -> None:
        if cells:
            self.warn(
                f"Put an apostrophe before {cells:,} {'cell' if cells == 1 else 'cells'} that a spreadsheet "
                "would run as a formula. --no-formula-guard turns this off."
            )
