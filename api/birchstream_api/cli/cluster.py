"""`birchstream cluster`."""

import argparse
from collections.abc import Sequence
from typing import Any

from birchstream.files.options import JOB_GROUPS, JobSettings
from birchstream_api.cli.flags import add_inputs, add_json, add_options, given_options
from birchstream_api.cli.progress import progress_bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT... [-k N] [--output FILE] [options]"
    add_inputs(parser)
    add_json(parser)
    add_options(parser, *JOB_GROUPS)


def run(args: argparse.Namespace) -> None:
    cluster_and_show(args.inputs, given_options(args, *JOB_GROUPS), args.json)


def cluster_and_show(inputs: Sequence[str], options: dict[str, Any], as_json: bool) -> None:
    settings = JobSettings.parse(options)  # A mistyped option need not wait for the imports.
    with progress_bar() as progress:
        from birchstream.files.pipeline import run_job
        from birchstream_api.cli.display import show_result

        result = run_job(inputs, options, progress).result
    show_result(result, as_json, settings.targets.values())
