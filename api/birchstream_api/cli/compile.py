"""`birchstream compile`."""

import argparse
import logging
import time
from importlib import import_module


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Compiled code is kept in BIRCHSTREAM_CACHE, by default ~/.cache/birchstream."


def run(args: argparse.Namespace) -> None:
    start = time.perf_counter()
    for package in ("methods", "tables", "density"):
        import_module(f"birchstream.{package}.warmup").compile_kernels()
    logging.getLogger("birchstream").info("Ready, after %.1f s.", time.perf_counter() - start)
