"""The compile cache, where it cannot be written, cannot be read or is damaged."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Root passes every permission check, so it gives up that right first.
UNPRIVILEGED = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
PROGRAM = """
import numpy as np
from birchstream.density.unions import connect, settle
print(connect(2, np.array([[0, 1]]))[1], "loaded" if settle.stats.cache_hits else "compiled")
"""


def run_kernel(program=PROGRAM, **variables):
    kept = {name: value for name, value in os.environ.items() if not name.endswith(("HOME", "_CACHE"))}
    command = [*UNPRIVILEGED, sys.executable, "-c", program]
    done = subprocess.run(command, env=kept | variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


@pytest.fixture
def filled(tmp_path):
    cache = tmp_path / "cache"
    assert run_kernel(BIRCHSTREAM_CACHE=str(cache)) == ("0 compiled", "")
    yield cache
    subprocess.run(["chmod", "-R", "u+rwx", cache], check=True)


def test_a_read_only_cache_is_used(filled):
    subprocess.run(["chmod", "-R", "a-w", filled], check=True)
    assert run_kernel(BIRCHSTREAM_CACHE=str(filled)) == ("0 loaded", "")


def test_a_closed_cache_gets_one_warning(filled):
    filled.chmod(0)
    out, err = run_kernel(BIRCHSTREAM_CACHE=str(filled))
    assert out == "0 compiled"
    assert err == f"Cannot write to {filled}: set BIRCHSTREAM_CACHE to keep compiled code between runs.\n"


@pytest.mark.parametrize(("suffix", "size"), [("nbi", 0), ("nbc", 100)])
def test_a_file_that_was_cut_short_is_replaced(filled, suffix, size):
    for path in filled.rglob(f"*.{suffix}"):
        os.truncate(path, size)
    assert run_kernel(BIRCHSTREAM_CACHE=str(filled)) == ("0 compiled", "")
    assert run_kernel(BIRCHSTREAM_CACHE=str(filled)) == ("0 loaded", "")


def test_a_user_without_a_home_keeps_no_code_in_the_working_folder():
    out, _ = run_kernel(
        "import pwd; pwd.getpwuid = {}.__getitem__\n"
        "from birchstream.density.unions import settle; print(settle.stats.cache_path)"
    )
    assert out.startswith("/.cache/birchstream/")
    assert [path.name for path in Path().iterdir()] == ["in.parquet"]
