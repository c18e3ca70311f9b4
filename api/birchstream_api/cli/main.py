"""The `birchstream` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import logging
import os
import platform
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

_log = logging.getLogger("birchstream")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    args = _parse(arguments)
    if argv is None:
        _tune_process()
    handlers, level = _log.handlers, _log.level
    _log.handlers = [_Notices()]
    _log.setLevel(logging.INFO)
    try:
        return _run(arguments[0], args)
    finally:
        _log.handlers = handlers
        _log.setLevel(level)


def _run(command: str, args: argparse.Namespace) -> int:
    try:
        with stopping_on_signals():
            status: int | None = _module(command).run(args)
            sys.stdout.flush()
    except BirchstreamError as error:
        _log.error("%s", error)
        return 1
    except MemoryError:
        _log.error("Out of memory. Give the job a smaller budget with --max-entries or --memory.")
        return 1
    except Interrupted as stop:
        _log.info("Stopped.")
        return 128 + stop.number
    except BrokenPipeError:
        # As in `birchstream … | head`. Python flushes once more at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status or 0


def _tune_process() -> None:
    """Settings for the whole process, which a library may not choose for its host."""
    # Importing numba makes many objects and no garbage. Collecting them, there and at exit, takes 0.3 s.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # When batches pass between threads, Arrow's default allocator holds some 70 MB more.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")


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
    raise SystemExit(2)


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
