"""Peak resident memory of `birchstream cluster --output` on 16 columns, at two sizes ten times apart."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import print_header, print_row
from benchmarks.processes import BIRCHSTREAM, CENTRES, run, write_blobs


def peak_mb(rows, giant_group):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        write_blobs(source, rows, giant_group)
        return run(*BIRCHSTREAM, "cluster", source, "-k", len(CENTRES), "--output", target).peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="the larger size")
    sizes = [parser.parse_args().rows // share for share in (10, 1)]
    run(*BIRCHSTREAM, "compile")
    print_header("Row groups", *(f"MB at {rows:,} rows" for rows in sizes), "Growth")
    for name, giant_group in (("1 M rows each", False), ("one", True)):
        small, large = (peak_mb(rows, giant_group) for rows in sizes)
        print_row(name, round(small), round(large), f"{large / small - 1:+.0%}")


if __name__ == "__main__":
    main()
