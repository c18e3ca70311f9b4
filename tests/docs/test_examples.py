"""The examples of the manual and of docstrings, run as they are written."""

import doctest
import importlib
import re
import subprocess
from pathlib import Path

import pytest

from tests.server import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = [path for path in sorted(ROOT.glob("stream/**/*.py")) if ">>>" in path.read_text(encoding="utf-8")]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


# The client's example needs a server: tests/http/test_client.py runs it.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p.name != "http.md"], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_docstring_examples(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT / "stream").with_suffix("").parts))
    outcome = doctest.testmod(module)
    assert outcome.attempted and not outcome.failed


def test_the_readme_curl_lines(tmp_path):
    (lines,) = [block for block in blocks(ROOT / "README.md", "sh") if block.startswith("curl")]
    with Server(tmp_path) as server:
        script = lines.replace("localhost:8000", f"localhost:{server.port}")
        done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True)
    assert '"accepted":4' in done.stdout and '"center":[10.0,10.0]' in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
