"""The progress bar, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from birchstream_api.cli.interrupts import raise_if_interrupted


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives a job's progress callback. The bar is drawn only on a terminal, and erased at the end."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: raise_if_interrupted()
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description:<12}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=5, redirect_stdout=False
    ) as bar:
        current, task = "", bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int | None) -> None:
            nonlocal current, task
            raise_if_interrupted()
            if stage != current:
                bar.remove_task(task)
                current, task = stage, bar.add_task(stage, total=total)
            bar.update(task, completed=done, total=total)

        yield show
