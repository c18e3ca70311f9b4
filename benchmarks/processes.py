"""Large Parquet inputs, and the time and memory of whole processes."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import blobs

BIRCHSTREAM = (sys.executable, "-m", "birchstream_api.cli")
CENTRES = 3 * np.random.default_rng([0, 16]).standard_normal((50, 16))

_GROUP_ROWS = 1_000_000
# A child's peak memory starts from that of the process that forked it, so a small one does the forking.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stderr: str


def run(*command, env=None):
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode:
        sys.exit(done.stderr)
    seconds, cpu_seconds, peak = map(float, done.stdout.split())
    return Run(seconds, cpu_seconds, peak / 1e6, done.stderr)


def write_blobs(path, rows, giant_group=False):
    """The standard input of 16 columns, as pyarrow saves it by default or in one row group."""
    tables = (
        pa.table({f"x{i}": column for i, column in enumerate(blobs(CENTRES, count, start).rows.T)})
        for start in range(0, rows, _GROUP_ROWS)
        for count in [min(_GROUP_ROWS, rows - start)]
    )
    if giant_group:
        pq.write_table(pa.concat_tables(tables), path, row_group_size=rows)
        return
    with pq.ParquetWriter(path, pa.schema({f"x{i}": pa.float64() for i in range(16)})) as writer:
        for table in tables:
            writer.write_table(table)
