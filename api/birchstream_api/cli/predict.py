"""`birchstream predict`."""

import argparse

from birchstream.files.options import PREDICT_GROUPS
from birchstream_api.cli.flags import add_inputs, add_json, add_options, given_options
from birchstream_api.cli.progress import progress_bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL INPUT... --output FILE [options]"
    parser.add_argument("model_file", metavar="MODEL", help="a file saved with --model")
    add_inputs(parser)
    add_json(parser)
    add_options(parser, *PREDICT_GROUPS)


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from birchstream.files.predict import predict_files
        from birchstream_api.cli.display import show_prediction

        prediction = predict_files(
            args.model_file, args.inputs, given_options(args, *PREDICT_GROUPS), progress
        )
    show_prediction(prediction, args.json, args.output)
