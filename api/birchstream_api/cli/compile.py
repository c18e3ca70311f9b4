"""`birchstream compile`."""

import argparse
import logging
import time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Compiled code is kept in BIRCHSTREAM_CACHE, by default ~/.cache/birchstream."


def run(args: argparse.Namespace) -> None:
    from birchstream.files.warmup import compile_everything

    start = time.perf_counter()
    compile_everything()
    logging.getLogger("birchstream").info("Ready, after %.1f s.", time.perf_counter() - start)
