"""`birchstream recluster`."""

import argparse

from birchstream.files.options import RECLUSTER_GROUPS, JobSettings
from birchstream_api.cli.flags import add_json, add_options, given_options
from birchstream_api.cli.progress import progress_bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL... [-k N] [--model FILE] [options]"
    parser.add_argument("model_files", nargs="+", metavar="MODEL", help="files saved with --model")
    add_json(parser)
    add_options(parser, *RECLUSTER_GROUPS)


def run(args: argparse.Namespace) -> None:
    options = given_options(args, *RECLUSTER_GROUPS)
    settings = JobSettings.parse(options, RECLUSTER_GROUPS)
    with progress_bar() as progress:
        from birchstream.files.recluster import recluster
        from birchstream_api.cli.display import show_result

        result = recluster(args.model_files, options, progress).result
    show_result(result, args.json, settings.targets.values())
