"""Thrift's compact protocol, without a schema: enough to change a Parquet footer and keep the rest of it."""

import io
from typing import Any, NamedTuple

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)


class Typed(NamedTuple):
    """A field, or a whole list. A list field's value is a `Typed` of its items' kind and the items."""

    kind: int
    value: Any


Struct = dict[int, Typed]
"""Fields by number."""


def decode(data: bytes) -> Struct:
    """Raises `ValueError` for damaged data, and for kinds that Parquet does not use."""
    try:
        return _read_struct(io.BytesIO(data))
    except (IndexError, RecursionError) as error:
        raise ValueError("the Thrift data is damaged") from error


def encode(struct: Struct) -> bytes:
    out, last = bytearray(), 0
    for number, (kind, value) in sorted(struct.items()):
        near = 0 < number - last <= 15
        out += bytes([(number - last) << 4 | kind]) if near else bytes([kind]) + _encoded(I16, number)
        out += b"" if kind in (TRUE, FALSE) else _encoded(kind, value)
        last = number
    return bytes(out + b"\0")


def _encoded(kind: int, value: Any) -> bytes:
    """Bytes stand for themselves, so a struct may be given as `encode` made it."""
    if kind in (I16, I32, I64):
        return _varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return _varint(len(value)) + bytes(value)
    if kind == LIST:
        count = len(value.value)
        head = bytes([min(count, 15) << 4 | value.kind]) + (_varint(count) if count >= 15 else b"")
        return head + b"".join(_encoded(value.kind, item) for item in value.value)
    return value if isinstance(value, bytes) else encode(value)


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def _read_struct(stream: io.BytesIO) -> Struct:
    struct, number = {}, 0
    while head := stream.read(1)[0]:
        kind = head & 15
        number = number + (head >> 4) if head >> 4 else _read(stream, I16)
        struct[number] = Typed(kind, None if kind in (TRUE, FALSE) else _read(stream, kind))
    return struct


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind in (I16, I32, I64):
        zigzag = _read_varint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == STRUCT:
        return _read_struct(stream)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        head = stream.read(1)[0]
        count = _read_varint(stream) if head >> 4 == 15 else head >> 4
        return Typed(head & 15, [_read(stream, head & 15) for _ in range(count)])
    if kind in (TRUE, FALSE, BYTE, DOUBLE) and (raw := stream.read(8 if kind == DOUBLE else 1)):
        return raw
    raise ValueError(f"the Thrift data has no value of kind {kind}")


def _read_varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a Thrift number is too long")
