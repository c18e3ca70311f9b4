"""What a request says outside its body: the stream's name, the query and the headers."""

from typing import Annotated, Any

import msgspec
from fastapi import Path
from starlette.requests import Request

from birchstream.errors import InputError
from birchstream.live.options import NAME_PATTERN
from birchstream.settings import Doc, NonNegative, Settings, refuse_unknown
from birchstream_api.http import examples

StreamName = Annotated[
    str,
    Path(
        description="The stream's name.",
        examples=[examples.STREAM],
        json_schema_extra={"pattern": f"^{NAME_PATTERN}$"},
    ),
]
Version = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Freshness(Settings, frozen=True, kw_only=True):
    max_age: Annotated[NonNegative, Doc("accept an answer computed up to this many seconds ago")] = 0.0


class Since(Settings, frozen=True, kw_only=True):
    after: Annotated[Version, Doc("give only what has a later version")] = 0


class PageSize(Settings, frozen=True, kw_only=True):
    limit: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=10_000)], Doc("events in a page; a version is never split")
    ] = 1000


def query_of(request: Request, *groups: type[Settings]) -> dict[str, Any]:
    """The query, which may hold only options of these groups. An empty value means the default."""
    if not request.scope["query_string"]:
        return {}
    query = dict(request.query_params)
    if len(query) < len(request.query_params.multi_items()):
        raise InputError("The query gives an option more than once.")
    refuse_unknown(query, *groups)
    return {name: value for name, value in query.items() if value}


def header_of(request: Request, name: bytes) -> str | None:
    """An empty header counts as none: as an idempotency key, it would make equal posts into one."""
    value: bytes | None = request.scope["header_map"].get(name)
    return value.decode("latin-1") if value else None
