"""The report: one HTML file that holds its data, styles and scripts, and may load nothing else."""

import base64
import hashlib
import os
import re
from string import Template

import msgspec
import numpy as np

from birchstream.methods.clustering import Clustering
from birchstream.result import Result
from birchstream.tables.destination import Destination
from birchstream_api.web.sources import BASE_POLICY, source
from birchstream_api.web.view import view_of

_MOST_ENTRIES = 8000
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)


def write_report(
    result: Result, clustering: Clustering, path: str | os.PathLike[str], *, force: bool = False
) -> None:
    """Write the file whole or not at all."""
    view = view_of(result, clustering, np.arange(clustering.k), range(len(result.columns)), _MOST_ENTRIES)
    plotly, script = _read("plotly.min.js"), _joined("report.js", set())
    page = Template(_read("report.html")).substitute(
        policy=f"{BASE_POLICY}; script-src {_permit(plotly)} {_permit(script)}",
        logo=base64.b64encode(source("logo.svg").read_bytes()).decode(),
        style=_read("style.css"),
        # Without a "<", no text of the user's can end the element that holds it.
        view=msgspec.json.encode(view).decode().replace("<", "\\u003c"),
        plotly=plotly,
        script=script,
    )
    with Destination(os.fspath(path), force).staged() as draft:
        draft.write_bytes(page.encode())


def _read(name: str) -> str:
    return source(name).read_text(encoding="utf-8")


def _joined(name: str, included: set[str]) -> str:
    """A module with its imports in place. They then share a scope, so no two may declare the same name."""
    if name in included:
        return ""
    included.add(name)
    return _IMPORT.sub(lambda found: _joined(found[1], included), _read(name))


def _permit(script: str) -> str:
    """What lets this script, and no other, run under a Content-Security-Policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
