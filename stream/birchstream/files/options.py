"""The options of a file job. Like `settings`, this module imports no numpy or pyarrow."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import msgspec

from birchstream.errors import InputError
from birchstream.settings import (
    Doc,
    FeatureSettings,
    MethodSettings,
    Scale,
    Settings,
    Size,
    TreeSettings,
    byte_count,
    refuse_unknown,
)
from birchstream.tables.options import ReadSettings

Text = Annotated[str, msgspec.Meta(min_length=1)]


class ForceSettings(Settings, frozen=True, kw_only=True):
    """What happens to a file that is in the way."""

    force: Annotated[bool, Doc("replace output files that exist", "output")] = False


class OutputSettings(ForceSettings, frozen=True, kw_only=True):
    """Where labelled rows go."""

    output: Annotated[Text | None, Doc("write every row with its cluster, as .parquet, .csv or .tsv")] = None
    label_column: Annotated[Text, Doc("the name of the column of labels", "output")] = "cluster"
    formula_guard: Annotated[
        bool, Doc("in CSV, put an apostrophe before text that a spreadsheet would run", "output")
    ] = True


class SaveSettings(Settings, frozen=True, kw_only=True):
    """What is kept of a clustering."""

    model: Annotated[Text | None, Doc("save the model, for predict and recluster")] = None
    report: Annotated[Text | None, Doc("write a report, as one HTML file that opens offline")] = None
    dendrogram: Annotated[
        Text | None, Doc("save the dendrogram, as a SciPy linkage matrix in a .npy file", "hierarchical")
    ] = None


class ThreadSettings(Settings, frozen=True, kw_only=True):
    """How much of the processor to use."""

    threads: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=1024)] | None,
        Doc("threads to use, by default one a core; results do not depend on it", "resources"),
    ] = None


class RunSettings(Settings, frozen=True, kw_only=True):
    """How the passes over the rows are run."""

    refine: Annotated[
        Annotated[int, msgspec.Meta(ge=0, le=1000)] | None,
        Doc(
            "more passes that move the centres to their rows' means (default: if the summary needs them)",
            "k-means",
        ),
    ] = None
    memory: Annotated[Size | None, Doc("a cap for the whole job, such as 512MB", "resources")] = None
    scheduler: Annotated[
        Text | None, Doc("run on a dask cluster: local, or a scheduler's address", "resources")
    ] = None

    def __post_init__(self) -> None:
        if self.memory is not None:
            byte_count(self.memory, "memory")

    def check_refine(self, method: MethodSettings) -> None:
        name = method.method
        by_centre = name in ("kmeans", "minibatch") or (name == "bisecting" and method.polish)
        if self.refine and not by_centre:
            raise InputError("refine moves centres, so it needs kmeans, minibatch, or bisecting with polish.")


class RescaleSettings(Settings, frozen=True, kw_only=True):
    """The scale under which saved summaries are clustered again."""

    scale: Annotated[Scale | None, Doc("auto, standard or none; by default that of the models")] = None


JOB_GROUPS = (
    MethodSettings,
    FeatureSettings,
    OutputSettings,
    SaveSettings,
    TreeSettings,
    ReadSettings,
    ThreadSettings,
    RunSettings,
)
PREDICT_GROUPS = (OutputSettings, ReadSettings, ThreadSettings)
RECLUSTER_GROUPS = (
    MethodSettings,
    RescaleSettings,
    SaveSettings,
    ForceSettings,
    TreeSettings,
    ThreadSettings,
)

_TARGET_OPTIONS = ("output", "model", "report", "dendrogram")
PATH_OPTIONS = (*_TARGET_OPTIONS, "temp_dir")
"""Every option that names a place to write."""


class JobSettings(NamedTuple):
    """The options of one job, checked."""

    method: MethodSettings
    features: FeatureSettings
    outputs: OutputSettings
    saves: SaveSettings
    tree: TreeSettings
    read: ReadSettings
    threads: int | None
    run: RunSettings

    @classmethod
    def parse(cls, options: Mapping[str, Any], groups: Sequence[type[Settings]] = JOB_GROUPS) -> Self:
        """Options of `groups` may be given. All others keep their defaults."""
        refuse_unknown(options, *groups)
        settings = cls(
            MethodSettings.pick(options),
            FeatureSettings.pick(options),
            OutputSettings.pick(options),
            SaveSettings.pick(options),
            TreeSettings.pick(options),
            ReadSettings.pick(options),
            ThreadSettings.pick(options).threads,
            RunSettings.pick(options),
        )
        settings._refuse_conflicts()
        return settings

    @property
    def memory_bytes(self) -> int | None:
        return None if self.run.memory is None else byte_count(self.run.memory, "memory")

    @property
    def targets(self) -> dict[str, str]:
        """The files to write, by option."""
        given = self.outputs.to_dict() | self.saves.to_dict()
        return {name: given[name] for name in _TARGET_OPTIONS if given[name] is not None}

    @property
    def writes_parts(self) -> bool:
        """Whether the output is a folder, in which each dask worker leaves its own files."""
        return bool(self.run.scheduler and (self.outputs.output or "").partition("?")[0].endswith("/"))

    def _refuse_conflicts(self) -> None:
        method = self.method.method
        self.run.check_refine(self.method)
        if self.saves.dendrogram and method not in ("hierarchical", "divisive"):
            raise InputError(f"Only the hierarchical and divisive methods have a dendrogram, not {method}.")
