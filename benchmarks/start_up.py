"""How long the command takes when there is little to do, and the first time, when it must compile."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import print_header, print_row
from benchmarks.processes import BIRCHSTREAM, run, write_blobs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cold", action=argparse.BooleanOptionalAction, default=True, help="time compiling too"
    )
    cold = parser.parse_args().cold
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.parquet")
        write_blobs(source, 1000)
        job = ("cluster", source, "--output", Path(folder, "out.parquet"), "--force")
        print_header("Command", "Seconds", "Peak MB", "Says that it compiles")

        def measure(name, arguments, repeats=5, env=None):
            best = min(run(*BIRCHSTREAM, *arguments, env=env) for _ in range(repeats))
            print_row(name, best.seconds, round(best.peak_mb), "yes" if "Compiling" in best.stderr else "no")

        measure("--help", ["--help"])
        measure("cluster --help", ["cluster", "--help"])
        measure("cluster, 1,000 rows, k=5", [*job, "-k", 5])
        measure("cluster, 1,000 rows, k=auto", job)
        if cold:
            measure("the same, with an empty cache", job, 1, {"BIRCHSTREAM_CACHE": f"{folder}/first"})
            measure("compile, with an empty cache", ["compile"], 1, {"BIRCHSTREAM_CACHE": f"{folder}/all"})


if __name__ == "__main__":
    main()
