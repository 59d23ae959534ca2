"""Protobuf's encoding by hand, for launches and bulk bytes, where building messages is too slow."""

from __future__ import annotations

_ONE_BYTE = [bytes([value]) for value in range(128)]


def varint(value: int) -> bytes:
    """`value` is not negative."""
    if value < 128:
        return _ONE_BYTE[value]
    out = bytearray()
    while value >= 128:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)


def number(field: int, value: int) -> bytes:
    """An integer field, numbered below 16."""
    return _ONE_BYTE[field << 3] + varint(value & 0xFFFF_FFFF_FFFF_FFFF)


def header(field: int, size: int) -> bytes:
    """What comes before `size` bytes of a message or string field, numbered below 16."""
    return _ONE_BYTE[field << 3 | 2] + varint(size)


def nested(field: int, body: bytes) -> bytes:
    return header(field, len(body)) + body


def nested_twice(field: int, inner_field: int, body: bytes) -> bytes:
    """A message field whose message has only `body`, in `inner_field`."""
    size = len(body)
    if size < 126:
        return bytes((field << 3 | 2, size + 2, inner_field << 3 | 2, size)) + body
    return nested(field, nested(inner_field, body))


def find(message: bytes, field: int) -> memoryview:
    """The bytes of a string field, without a copy. Empty if it is absent."""
    at = 0

    def take_varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte = message[at]
            at += 1
            value |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return value

    while at < len(message):
        tag = take_varint()
        # The length or, for an integer, the value. The other two kinds have 8 and 4 bytes.
        size = take_varint() if tag & 7 in (0, 2) else 8 if tag & 7 == 1 else 4
        if tag == field << 3 | 2:
            return memoryview(message)[at : at + size]
        at += size if tag & 7 else 0
    return memoryview(b"")
