"""Run the HTTP service."""

import argparse
import logging
import os

from birchstream.live.options import Limits
from birchstream_api.cli.flags import add_options, given_options
from birchstream_api.http.options import ServerSettings, environment_options, environment_token

_GROUPS = (ServerSettings, Limits)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each flag is also a variable: --data-dir is BIRCHSTREAM_DATA_DIR. A flag wins."
    add_options(parser, *_GROUPS)


def run(args: argparse.Namespace) -> None:
    options = environment_options(*_GROUPS) | given_options(args, *_GROUPS)
    settings, limits = ServerSettings.pick(options), Limits.pick(options)
    token = environment_token()
    _log_with_times(settings)

    from birchstream_api.http.server import serve

    serve(settings, limits, token)
    # Everything is on disk. An ordinary exit would wait for queries that nobody is left to hear.
    logging.shutdown()
    os._exit(0)


def _log_with_times(settings: ServerSettings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    ours = logging.getLogger("birchstream")
    ours.handlers.clear()
    ours.propagate = True
    ours.setLevel(settings.log_level.upper())
    if settings.log_level != "debug":
        # The readers say what they inferred of each body, which would be a line for every request.
        ours.addFilter(lambda record: not (record.threadName or "").startswith("birchstream-decoding"))
    if settings.access_log:
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
