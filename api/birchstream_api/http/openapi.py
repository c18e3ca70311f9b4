"""The OpenAPI schema, made from the same msgspec types that check options and encode answers."""

from collections.abc import Sequence
from typing import Any

import msgspec
from fastapi import FastAPI
from starlette.responses import Response

from birchstream.settings import Option, Settings
from birchstream_api.http import problems
from birchstream_api.http.guards import is_open
from birchstream_api.replies import Problem

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_FAILURES = {
    400: "The Host header is not allowed, or the body was cut short.",
    401: "The server has a token, and the request does not carry it.",
    403: "The request came from another origin, or a job reaches outside `--files`.",
    404: "There is no such stream or job.",
    409: "The request does not suit the present state.",
    413: "The body is too large, as sent or once decoded.",
    415: "The body's type or encoding is not one of those listed.",
    422: "An option or a row cannot be used. Nothing was stored.",
    429: "Too much work is queued. Try again after `Retry-After` seconds.",
    503: "The stream is damaged, the disk failed, or the server is stopping.",
    507: "The disk is full. Nothing was stored.",
}
_replies: set[type] = {Problem}

IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key counts once, and gets the first answer.",
    "schema": {"type": "string"},
}


def operation(
    reply: type | None,
    example: Any = None,
    *,
    status: int = 200,
    failures: Sequence[int] = (),
    parameters: Sequence[Schema] = (),
    body: Schema | None = None,
    other_replies: Schema | None = None,
) -> dict[str, Any]:
    """The arguments of a route's decorator. `body` and `other_replies` are keyed by media type."""
    content = {}
    if reply is not None:
        _replies.add(reply)
        content["application/json"] = {"schema": _reference(reply), "example": example}
    content |= other_replies or {}
    responses: dict[int, Schema] = {status: {"content": content} if content else {}}
    for failure in sorted({400, 401, 403, 422, *failures}):
        problem = {problems.MEDIA_TYPE: {"schema": _reference(Problem)}}
        responses[failure] = {"description": _FAILURES[failure], "content": problem}
    extra: Schema = {"parameters": list(parameters)} if parameters else {}
    if body:
        extra["requestBody"] = {"required": True, "content": body}
    return {"status_code": status, "response_class": Response, "responses": responses, "openapi_extra": extra}


def query_parameters(*groups: type[Settings]) -> list[Schema]:
    return [
        {"name": name, "in": "query", "description": option.doc.text, "schema": _option_schema(option)}
        for group in groups
        for name, option in group.options().items()
    ]


def options_body(
    groups: Sequence[type[Settings]], example: Schema, *, without: Sequence[str] = (), **extra: Schema
) -> Schema:
    """A JSON object that holds the options of these groups."""
    options = {
        name: _option_schema(option) | {"description": option.doc.text}
        for group in groups
        for name, option in group.options().items()
        if name not in without
    }
    schema = {"type": "object", "properties": extra | options, "additionalProperties": False}
    return {"application/json": {"schema": schema, "example": example}}


def complete_schema(app: FastAPI) -> None:
    """Add what the routes refer to. FastAPI keeps the schema, so it is changed in place."""
    schema = app.openapi()
    _, components = msgspec.json.schema_components(sorted(_replies, key=repr), ref_template=_REFERENCE)
    bearer = {"type": "http", "scheme": "bearer", "description": "BIRCHSTREAM_TOKEN, if the server has one."}
    schema["components"] = {"schemas": components, "securitySchemes": {"token": bearer}}
    for path, operations in schema["paths"].items():
        for described in operations.values():
            described["security"] = [] if is_open(path) else [{"token": []}, {}]


def _reference(reply: type) -> Schema:
    return {"$ref": _REFERENCE.format(name=reply.__name__)}


def _option_schema(option: Option) -> Schema:
    return msgspec.json.schema(option.type)
