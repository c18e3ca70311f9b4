"""The `birchstream` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from birchstream.errors import BirchstreamError
from birchstream_api.cli.interrupts import Interrupted, stopping_on_signals
from birchstream_api.cli.wording import printable

COMMANDS = {
    "cluster": "cluster files of any size",
    "predict": "label new rows with a saved model",
    "recluster": "merge saved models and cluster them again, without their rows",
    "serve": "run the HTTP service and its dashboard",
    "send": "post files, or standard input, to a running service",
    "demo": "cluster a generated file, to see how it goes",
    "compile": "compile the inner loops now, not on first use",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    args = _parse(arguments)
    log = logging.getLogger("birchstream")
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    try:
        with stopping_on_signals():
            status: int | None = _module(arguments[0]).run(args)
            sys.stdout.flush()
    except BirchstreamError as error:
        log.error("%s", error)
        return 1
    except MemoryError:
        log.error("Out of memory. Give the job a smaller budget with --max-entries or --memory.")
        return 1
    except Interrupted as stop:
        log.info("Stopped.")
        return 128 + stop.number
    except BrokenPipeError:
        # As in `birchstream … | head`. Python flushes once more at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status or 0


def _module(command: str) -> Any:
    return import_module(f"birchstream_api.cli.{command}")


def _parse(arguments: list[str]) -> argparse.Namespace:
    """Only the command that was named is imported."""
    if arguments and arguments[0] in COMMANDS:
        name = arguments[0]
        description = COMMANDS[name][0].upper() + COMMANDS[name][1:] + "."
        parser = _Parser(f"birchstream {name}", description=description, allow_abbrev=False)
        _module(name).configure(parser)
        return parser.parse_intermixed_args(arguments[1:])
    parser = _Parser(
        "birchstream",
        description="Cluster files and streams that do not fit in memory.",
        epilog="Start with `birchstream demo`. `birchstream COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, text in COMMANDS.items():
        commands.add_parser(name, help=text)
    parser.parse_args(arguments)
    parser.print_help(sys.stderr)
    parser.exit(2)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would list every flag."""
        self.exit(2, f"error: {printable(message)}. See `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *rest: Any, **named: Any) -> None:
        from importlib.metadata import version

        print("birchstream", version("birchstream"))
        parser.exit()


class _Notices(logging.Handler):
    """Writes to whatever `sys.stderr` is now: the progress bar replaces it, to keep notices above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)
