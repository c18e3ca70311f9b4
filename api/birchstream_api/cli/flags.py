"""Command-line flags, made from the settings classes. Values stay text until those classes check them."""

import argparse
from typing import Any, Literal, get_args, get_origin

import msgspec

from birchstream.settings import Option, Settings

# What stands for a value in `--help`, where its type does not say enough.
_PLACEHOLDERS = {
    "k": "N|auto|diameter",
    "columns": "A,B",
    "exclude": "A,B",
    "weight": "COLUMN",
    "output": "FILE",
    "model": "FILE",
    "report": "FILE.html",
    "dendrogram": "FILE.npy",
    "init": "k-means++|random|farthest|CENTRES",
    "memory": "SIZE",
    "max_bytes": "SIZE",
    "scheduler": "local|ADDRESS",
    "label_column": "NAME",
}


def add_options(parser: argparse.ArgumentParser, *groups: type[Settings]) -> None:
    """Add a flag for each option: the common ones first, then the others under their headings."""
    sections: dict[str, Any] = {"common": parser}
    for group in groups:
        for option in group.options().values():
            if option.doc.group not in sections:
                sections[option.doc.group] = parser.add_argument_group(option.doc.group)
            flag = ("-" if len(option.name) == 1 else "--") + option.name.replace("_", "-")
            sections[option.doc.group].add_argument(flag, help=_help(option), **_shape(option))


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, folders, globs or URLs of Parquet, CSV, TSV, Arrow, NDJSON or .npy; - is standard input",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def given_options(namespace: argparse.Namespace, *groups: type[Settings]) -> dict[str, Any]:
    """The options of these groups that the user gave."""
    values = {name: getattr(namespace, name, None) for group in groups for name in group.options()}
    return {name: value for name, value in values.items() if value is not None}


def _shape(option: Option) -> dict[str, Any]:
    kind = get_args(option.type)[0]
    if kind in (bool, bool | None):
        action = "store_true" if option.default is False else argparse.BooleanOptionalAction
        return {"action": action, "default": None}
    info = msgspec.inspect.type_info(kind)
    first = info.types[0] if isinstance(info, msgspec.inspect.UnionType) else info
    if isinstance(first, msgspec.inspect.LiteralType) and option.name not in _PLACEHOLDERS:
        words = get_args(kind if get_origin(kind) is Literal else get_args(kind)[0])
        return {"metavar": "|".join(words)}
    by_type = {msgspec.inspect.IntType: "N", msgspec.inspect.FloatType: "X"}
    return {"metavar": _PLACEHOLDERS.get(option.name) or by_type.get(type(first), option.name.upper())}


def _help(option: Option) -> str:
    default = "on" if option.default is True else option.default
    shown = default is not None and default is not False and default != ()
    return (option.doc.text + (f" (default {default})" if shown else "")).replace("%", "%%")
