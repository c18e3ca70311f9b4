"""What only a real process shows: signals, limits, pipes, terminals and imports."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

COMMAND = [sys.executable, "-m", "birchstream_api.cli"]


def run(line, **options):
    return subprocess.run([*COMMAND, *line.split()], capture_output=True, text=True, timeout=300, **options)


def imported_by(line):
    done = run(line, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    return {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}


@pytest.mark.parametrize(
    "line", ["--help", "cluster --help", "predict --help", "serve --help", "send --help"]
)
def test_help_imports_nothing_heavy(line):
    assert imported_by(line) & {"msgspec", "argparse", "numpy", "pyarrow", "numba", "rich"} <= {
        "msgspec",
        "argparse",
    }


def test_a_file_job_imports_only_what_it_needs():
    imported = imported_by("cluster in.parquet --output out.parquet --model m.parquet")
    assert imported & {"numba", "pandas", "sklearn", "dask", "fastapi"} == {"numba"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_write_leaves_nothing(number):
    columns = np.random.default_rng(0).random((4, 1_000_000))
    pq.write_table(pa.table(dict(zip("abcd", columns, strict=True))), "in.parquet", use_dictionary=False)
    with subprocess.Popen(
        [*COMMAND, "cluster", "in.parquet", "-k", "2", "--output", "out.csv.bz2"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not being_written():
            time.sleep(0.01)
        process.send_signal(number)
        assert process.communicate(timeout=120)[1].endswith("Stopped.\n")
    assert process.returncode == 128 + number
    assert [path.name for path in Path().iterdir()] == ["in.parquet"]


def being_written():
    with contextlib.suppress(FileNotFoundError):
        return any(path.stat().st_size for path in Path().glob(".*.tmp"))
    return False


def test_a_write_that_fails_leaves_nothing():
    assert run("cluster in.parquet -k 2").returncode == 0  # Compiled code is saved without the limit.
    done = run(
        "cluster in.parquet -k 2 --output out.parquet",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert (done.returncode, done.stderr) == (1, "error: Cannot write out.parquet: File too large.\n")
    assert [path.name for path in Path().iterdir()] == ["in.parquet"]


def test_standard_input():
    done = run("cluster - -k 2 --json", input="x,y\n0,1\n1,0\n20,21\n")
    assert [cluster["size"] for cluster in json.loads(done.stdout)["clusters"]] == [2, 1]


def test_a_closed_pipe_is_no_crash():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "cluster", "in.parquet", "-k", "2"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert b"Traceback" not in done.stderr
    assert b"Exception" not in done.stderr


def test_a_terminal_gets_a_progress_bar_and_standard_output_stays_clean():
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "cluster", "in.parquet", "-k", "2", "--json"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):
            while more := os.read(screen, 65536):
                drawn += more
        os.close(screen)
        assert json.loads(process.stdout.read())["k"] == 2
    assert b"Summarising" in drawn
    assert b"Labelling" in drawn
