"""Post files, or standard input, to a stream of a running service."""

import argparse
import logging
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from birchstream.errors import BirchstreamError
from birchstream.live.options import STREAM_GROUPS
from birchstream.settings import Doc, NonNegative, Settings
from birchstream.tables.options import ReadSettings
from birchstream_api.cli.flags import add_inputs, add_options, given_options
from birchstream_api.cli.progress import progress_bar

if TYPE_CHECKING:
    from birchstream.batch import Batch
    from birchstream.tables.columns import Selection

_log = logging.getLogger("birchstream")


class SendSettings(Settings, frozen=True, kw_only=True):
    retry_seconds: Annotated[
        NonNegative, Doc("how long to retry a post while the service is away or busy")
    ] = 60.0


_GROUPS = (SendSettings, *STREAM_GROUPS, ReadSettings)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Settings that are given are set on the stream. BIRCHSTREAM_TOKEN is sent as the token."
    parser.add_argument("url", metavar="URL", help="the service, such as http://127.0.0.1:8000")
    parser.add_argument("stream", metavar="STREAM", help="the stream's name; it is created if new")
    add_inputs(parser)
    add_options(parser, *_GROUPS)


def run(args: argparse.Namespace) -> None:
    from birchstream.tables.source import open_source
    from birchstream_api.client import Client
    from birchstream_api.feeding import check_rows, read_batches, select_columns, stream_settings

    options = given_options(args, *_GROUPS)
    # A wrong address should fail at once, so the first call is not retried.
    with Client(args.url, retry_seconds=0) as client:
        known = next((stream for stream in client.streams() if stream.name == args.stream), None)
    if "-" in args.inputs:
        _log.info("Reading standard input to its end, before anything is sent.")
    with (
        progress_bar() as progress,
        open_source(args.inputs, ReadSettings.pick(options), progress=partial(progress, "reading")) as source,
        Client(args.url, retry_seconds=SendSettings.pick(options).retry_seconds) as client,
    ):
        selection = select_columns(source, options, known)
        check_rows(source, selection, lambda rows: progress("checking", rows, source.rows))
        client.configure(args.stream, **stream_settings(options, selection))
        _describe(selection)
        accepted = sent = 0
        try:
            for batch, end in read_batches(source, selection):
                if len(batch):
                    accepted += client.add(args.stream, _as_read(batch, selection)).accepted
                sent = end
                progress("sending", sent, source.rows)
        except (BirchstreamError, KeyboardInterrupt):
            _log.warning("Only the first %s of %s rows are known to be in.", f"{sent:,}", f"{source.rows:,}")
            raise
    print(f"Sent {accepted:,} rows to {args.stream}; skipped {sent - accepted:,}.")


def _describe(selection: "Selection") -> None:
    _log.info("Columns: %s.", ", ".join(feature.column for feature in selection.features))
    for column, reason in selection.left_out.items():
        _log.info("Left out %s: %s.", column, reason)
    for warning in selection.warnings:
        _log.warning("%s", warning)


def _as_read(batch: "Batch", selection: "Selection") -> Any:
    """The rows by column. Skipped rows are NaN, so that the stream counts them."""
    columns = dict(zip(selection.names, batch.rows.T, strict=True))
    if selection.weight:
        columns[selection.weight] = batch.weights
    return {name: batch.per_offered_row(values, float("nan")) for name, values in columns.items()}
