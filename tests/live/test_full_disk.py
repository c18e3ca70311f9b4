import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIO = Path(__file__).with_name("full_disk.py")


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def test_on_a_small_filesystem(tmp_path):
    # The mount lives in a namespace of its own, and ends with the process.
    mounted = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m small "$0" && exec "$@"', tmp_path)
    if not shutil.which("unshare") or run(*mounted, "true").returncode:
        pytest.skip("this user cannot mount a private tmpfs with unshare")
    finished = run(*mounted, sys.executable, SCENARIO, tmp_path, "filesystem")
    assert finished.returncode == 0, finished.stderr


def test_under_a_file_size_limit(tmp_path):
    finished = run(sys.executable, SCENARIO, tmp_path, "limit")
    assert finished.returncode == 0, finished.stderr
