"""A stream's settings, and the limits on all streams. This module imports no numpy."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec

from birchstream.errors import InputError, LimitError
from birchstream.settings import (
    Count,
    DecaySettings,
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

STREAM_GROUPS = (FeatureSettings, MethodSettings, TreeSettings, DecaySettings)
NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


class Limits(Settings, frozen=True, kw_only=True):
    """What one catalogue of streams may use."""

    max_streams: Annotated[Count, Doc("most streams", "limits")] = 1000
    max_columns: Annotated[Count, Doc("most columns in a stream", "limits")] = 4096
    k_limit: Annotated[Count, Doc("most clusters of a stream or a query", "limits")] = 1000
    entry_limit: Annotated[Count, Doc("the largest max_entries of a stream", "limits")] = 100_000
    max_stream_bytes: Annotated[Size, Doc("most memory for one stream's tree", "limits")] = "256MiB"
    max_queued_bytes: Annotated[Size, Doc("most rows, in bytes, waiting to be written", "limits")] = "256MiB"
    max_queries: Annotated[Count, Doc("most queries being computed or waiting", "limits")] = 64
    key_window: Annotated[Count, Doc("idempotency keys that each stream remembers", "limits")] = 100_000

    def __post_init__(self) -> None:
        byte_count(self.max_stream_bytes, "max_stream_bytes")
        byte_count(self.max_queued_bytes, "max_queued_bytes")

    def check_method(self, given: Mapping[str, Any]) -> None:
        """Refuse method options, as they were given, that ask for too many clusters."""
        method = MethodSettings.pick(given)
        asked = {
            "k": method.k if isinstance(method.k, int) else 0,
            "max_k": method.max_k if given.get("max_k") else 0,
            "The number of centres in init": 0 if isinstance(method.init, str) else len(method.init),
        }
        for name, count in asked.items():
            if count > self.k_limit:
                raise LimitError(f"{name} is {count:,}, but the limit is {self.k_limit:,}.")

    def check_found(self, clusters: int) -> None:
        """A cut or a radius can give any number of clusters, and tracking takes memory for each pair."""
        if clusters > self.k_limit:
            raise LimitError(
                f"These options give {clusters:,} clusters, but the limit is {self.k_limit:,}. "
                "Set k, or raise eps, distance_threshold or max_sse."
            )


class StreamSettings(msgspec.Struct, frozen=True):
    features: FeatureSettings = FeatureSettings()
    method: MethodSettings = MethodSettings()
    tree: TreeSettings = TreeSettings()
    decay: DecaySettings = DecaySettings()

    def updated(self, options: Mapping[str, Any]) -> Self:
        """Omitted options stay, and None resets one. Either kind of half-life replaces the other."""
        refuse_unknown(options, *STREAM_GROUPS)
        values = self.to_dict()
        if any(options.get(name) is not None for name in DecaySettings.options()):
            values |= DecaySettings().to_dict()
        values |= options
        features = FeatureSettings.pick(values)
        if features.exclude:
            raise InputError("A stream takes no exclude. Name the columns to use with columns.")
        columns = features.columns
        if columns is not None and (not columns or len(set(columns)) < len(columns)):
            raise InputError("columns must name at least one column, and none twice.")
        if features.weight in (columns or ()):
            raise InputError(f"Column {features.weight!r:.60} cannot be both a feature and the weight.")
        if features.scale == "standard" and features.metric != "euclidean":
            raise InputError(f"The {features.metric} metric cannot be used with scale 'standard'.")
        return type(self)(
            features, MethodSettings.pick(values), TreeSettings.pick(values), DecaySettings.pick(values)
        )

    def to_dict(self) -> dict[str, Any]:
        groups = (self.features, self.method, self.tree, self.decay)
        return {name: value for group in groups for name, value in group.to_dict().items()}

    @property
    def scale(self) -> Scale:
        """The scale option, with vector columns and DBSCAN left unscaled unless it was asked for."""
        vectors = any(name.endswith("[0]") for name in self.features.columns or ())
        unasked = self.features.scale == "auto" and (vectors or self.method.method == "dbscan")
        return "none" if unasked or self.features.metric != "euclidean" else self.features.scale


def check_name(name: str) -> None:
    """A stream's name is also its folder's, so it must be one plain path component."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"{name!r:.80} is not a stream name. Use up to 64 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit."
        )
