"""Run every benchmark, or those that are named, each in a process of its own."""

import subprocess
import sys

ALL = [
    *("tree", "fit_predict", "lowest_sse", "start_up", "memory", "whole_process", "csv_input", "methods"),
    *("service", "kills", "endurance", "drift"),
    *("dbscan", "dbscan_files", "minibatch", "distributed_birch", "wide"),
]

failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n## {name}\n", flush=True)
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]):
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
