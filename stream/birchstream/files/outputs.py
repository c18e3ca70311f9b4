"""The files that one job writes. They appear together when it succeeds, and not at all otherwise."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np

from birchstream.files.options import JobSettings
from birchstream.result import Result
from birchstream.tables.destination import Destination, check_targets, writing
from birchstream.tables.model_file import Model, write_model
from birchstream.tables.writers import is_text_output


class Outputs(ExitStack):
    """A context manager. Making one checks that every file can be written."""

    def __init__(self, settings: JobSettings, inputs: Sequence[str]) -> None:
        super().__init__()
        self._settings = settings
        targets = settings.targets
        if settings.writes_parts:
            del targets["output"]
        self.is_text = "output" in targets and is_text_output(targets["output"])
        """Whether the labelled rows go to CSV or TSV."""
        check_targets(targets, inputs, settings.outputs.force)
        self._staged: list[Destination] = []

    def stage(self, target: str) -> Path:
        """A local path to write, which becomes `target` if the job succeeds."""
        self._staged.append(Destination(target, self._settings.outputs.force))
        return self.enter_context(self._staged[-1].staged())

    def save(self, model: Model, result: Result) -> None:
        """Write the model, its dendrogram and the report, if they were asked for."""
        saves = self._settings.saves
        if saves.model:
            with writing(saves.model):
                write_model(model, self.stage(saves.model))
        if saves.dendrogram:
            matrix = model.clustering.linkage_matrix
            with writing(saves.dendrogram), self.stage(saves.dendrogram).open("wb") as file:
                np.save(file, np.empty((0, 4)) if matrix is None else matrix)
        if saves.report:
            # The engine draws no pages. The package that does registers its writer under this name.
            write_report = entry_points(group="birchstream")["report"].load()
            with writing(saves.report):
                write_report(result, model.clustering, self.stage(saves.report), force=True)
        # The files go in place one by one. A name that was taken meanwhile must stop them all.
        for destination in self._staged if len(self._staged) > 1 else ():
            destination.check()
