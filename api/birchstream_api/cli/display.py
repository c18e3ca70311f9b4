"""Results for people, or as JSON. Text from users' files is made printable, and is never read as markup."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from rich.cells import cell_len
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from birchstream.result import Cluster, CommonValue, Result
from birchstream.tables.locations import shown
from birchstream_api.cli.wording import clipped, counted, number, numbers, percent, printable
from birchstream_api.embeddings import carried_columns, is_embedding, separation, whole_lists

if TYPE_CHECKING:
    from birchstream.files.predict import Prediction

_MOST_CLUSTERS, _MOST_EXPLAINED, _MOST_NAMES = 50, 12, 16
_NAME_WIDTH, _TEXT_WIDTH, _PIPED_WIDTH = 24, 60, 160
_METHODS = {
    "kmeans": "k-means",
    "bisecting": "bisecting k-means",
    "minibatch": "mini-batch k-means",
    "cure": "CURE",
    "dbscan": "DBSCAN",
}
_UNITS = {"haversine": "distances are in km", "cosine": "only a row's direction counts"}
_log = logging.getLogger("birchstream")


def show_result(result: Result, as_json: bool, written: Iterable[str]) -> None:
    if as_json:
        _print_json(result)
    else:
        console = _console()
        parts: list[Text | Table] = [Text(_headline(result), "bold"), _facts(result)]
        if result.clusters:
            parts += [Text(), *_centres(result, console.width), _explanations(result, console.width)]
        for segments in console.render_lines(Group(*parts), pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            console.print(line, soft_wrap=True)
    _close(result.warnings, written)


def show_prediction(prediction: "Prediction", as_json: bool, output: str) -> None:
    if as_json:
        _print_json(prediction._asdict())
    else:
        counts = [f"Labelled {counted(prediction.rows, 'row')}: {counted(prediction.outliers, 'outlier')}"]
        counts += [f"{prediction.noise:,} noise"] if prediction.noise else []
        skipped = (
            f" Skipped {prediction.skipped_rows:,} more for a missing value."
            if prediction.skipped_rows
            else ""
        )
        print(", ".join(counts) + "." + skipped)
    _close(prediction.warnings, [output])


def _print_json(value: object) -> None:
    # Escaping all but ASCII keeps control characters from the terminal, and suits any encoding.
    print(json.dumps(msgspec.to_builtins(value), indent=2 if sys.stdout.isatty() else None))


def _console() -> Console:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _close(warnings: Sequence[str], written: Iterable[str]) -> None:
    sys.stdout.flush()
    for warning in warnings:
        _log.warning("%s", warning)
    if names := ", ".join(map(shown, written)):
        _log.info("Wrote %s", names)


def _headline(result: Result) -> str:
    method = _METHODS.get(result.method, f"{result.method} clustering")
    how = f", -k {result.k_choice.rule}" if result.k_choice else ""
    if result.eps:
        how += f", eps {result.eps:.6g}" + (" km" if result.metric == "haversine" else "")
    how += f", {result.metric} metric" if result.metric != "euclidean" else ""
    return f"{counted(result.k, 'cluster')} in {counted(result.rows, 'row')} ({method}{how})"


def _facts(result: Result) -> Table:
    facts = {
        "Columns": _listed(whole_lists(result.columns)),
        "Scale": "none: " + _UNITS.get(result.metric, "columns count in their own units"),
    }
    if result.scale != "none":
        facts["Scale"] = "standard: each column is divided by its spread"
    reasons: dict[str, list[str]] = {}
    for name, reason in result.left_out.items():
        reasons.setdefault(printable(reason), []).append(name)
    facts["Left out"] = "; ".join(f"{_listed(names)} ({reason})" for reason, names in reasons.items())
    if result.skipped_rows:
        cause = "a missing value" + (", or only zeros," if result.metric == "cosine" else "")
        facts["Skipped"] = f"{counted(result.skipped_rows, 'more row')}, with {cause} in the measured columns"
    if result.noise:
        # A result does not say whether its rows had weights, but only then do its sizes not add up to them.
        weighted = result.noise + sum(cluster.size for cluster in result.clusters) != result.rows
        weighted &= result.k == len(result.clusters)
        amount = f"a weight of {number(result.noise)}" if weighted else counted(result.noise, "row")
        facts["Noise"] = f"{amount} in no cluster (label -1)"
    facts["Driven by"] = _drivers(result)
    scores = [f"SSE {number(result.sse)}"]
    scores += [f"silhouette {result.silhouette:.2f} (1 is best)"] if result.silhouette is not None else []
    scores += ["figures are those of the summary"] if result.basis == "summary" else []
    facts["Quality"] = ", ".join(scores)
    grid = _grid()
    for name, fact in facts.items():
        if fact:
            grid.add_row(Text(name, "dim"), fact)
    return grid


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(clipped(name, 2 * _NAME_WIDTH) for name in names[:_MOST_NAMES]) + more


def _drivers(result: Result) -> str:
    if result.k < 2 or len(result.columns) < 2 or result.metric == "haversine" or is_embedding(result):
        return ""
    shares = separation(result)
    leading = np.argsort(-shares, kind="stable")[:5]
    return ", ".join(
        f"{clipped(result.columns[column], _NAME_WIDTH)} {shares[column]:.0%}"
        for column in leading
        if shares[column] >= 0.005
    )


def _centres(result: Result, width: int) -> Iterator[Text]:
    """A line for each cluster, with as many columns as fit: those that part the clusters most."""
    clusters = result.clusters[:_MOST_CLUSTERS]
    counts = [
        _aligned("Cluster", [str(cluster.id) for cluster in clusters]),
        _aligned("Size", [number(cluster.size) for cluster in clusters]),
        _aligned("Share", [percent(cluster.share) for cluster in clusters]),
    ]
    means: dict[int, list[str]] = {}
    for column in [] if is_embedding(result) else np.argsort(-separation(result), kind="stable"):
        spread = float(np.median([cluster.spread[column] for cluster in clusters]))
        values = numbers([cluster.center[column] for cluster in clusters], spread)
        cells = _aligned(clipped(result.columns[column], _NAME_WIDTH), values)
        if sum(len(taken[-1]) + 2 for taken in [*counts, *means.values()]) + len(cells[-1]) > width:
            break
        means[column] = cells
    header, *lines = map("  ".join, zip(*counts, *(means[column] for column in sorted(means)), strict=True))
    yield Text(header, "bold")
    yield from map(Text, lines)
    hidden = {"more column": len(result.columns) - len(means), "more cluster": result.k - len(clusters)}
    rest = " and ".join(counted(count, noun) for noun, count in hidden.items() if count)
    note = "Means, in the data's units." if means else "No means are shown."
    yield Text(note + (f" --json has {rest}." if rest else ""), "dim")


def _aligned(header: str, cells: list[str]) -> list[str]:
    width = max(map(cell_len, [header, *cells]))
    return [" " * (width - cell_len(cell)) + cell for cell in [header, *cells]]


def _explanations(result: Result, width: int) -> Table:
    grid, room = _grid(), width - len("Cluster 10  ")
    explain = _by_rows if is_embedding(result) else _by_traits
    for cluster in result.clusters[:_MOST_EXPLAINED]:
        if lines := explain(cluster, result, room):
            grid.add_row()
            grid.add_row(Text(f"Cluster {cluster.id}", "bold"), Text("\n").join(lines))
    if result.k > _MOST_EXPLAINED and grid.rows:
        grid.add_row()
        grid.add_row("", Text("--json and --report explain the other clusters.", "dim"))
    return grid


def _by_traits(cluster: Cluster, result: Result, width: int) -> list[Text]:
    lines = [printable(trait.text) for trait in cluster.traits[:3]] + _favourites(cluster.common_values)
    typical = [Text(_typical(row, result, width), "dim") for row in cluster.typical_rows[:1]]
    return [*map(Text, lines or ["nothing stands out"]), *typical]


def _by_rows(cluster: Cluster, result: Result, width: int) -> list[Text]:
    lines, rows = _favourites(cluster.common_values), cluster.typical_rows
    if names := carried_columns(cluster, result):
        text_width = max(width - cell_len(f"typical row: {names[0]}=, …"), _NAME_WIDTH)
        lines += [_line({name: row[name] for name in names}, width, text_width) for row in rows]
    return list(map(Text, lines))


def _favourites(values: Sequence[CommonValue]) -> list[str]:
    """For each text column, the value that the cluster favours most, if it favours any."""
    best: dict[str, str] = {}
    for value in sorted(values, key=lambda value: value.overall - value.share):
        if value.share >= value.overall + 0.1:
            name = f"{clipped(value.column, _NAME_WIDTH)} {clipped(value.value, _NAME_WIDTH)}"
            best.setdefault(value.column, f"{name}: {value.share:.0%} against {value.overall:.0%} overall")
    return list(best.values())[:3]


def _typical(row: dict[str, Any], result: Result, width: int) -> str:
    """Starts with what was not measured."""
    names = [name for name in row if result.left_out.get(name) != "constant"] or list(row)
    names.sort(key=lambda name: name in result.columns)
    return _line({name: row[name] for name in names}, width, _TEXT_WIDTH)


def _line(row: dict[str, Any], width: int, text_width: int) -> str:
    """As much of a typical row as fits a line."""
    first, *cells = (
        f"{clipped(name, _NAME_WIDTH)}={_cell(value, text_width)}" for name, value in row.items()
    )
    line = f"typical row: {first}"
    for cell in cells:
        if cell_len(f"{line}, {cell}, …") > width:
            return f"{line}, …"
        line += f", {cell}"
    return line


def _cell(value: Any, width: int) -> str:
    return f"{value:.6g}" if isinstance(value, float) else clipped("" if value is None else str(value), width)


def _grid() -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    return grid
