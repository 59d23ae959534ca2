"""All the messages that are encoded by hand, since building them is too slow for each operation.

No other module knows a field's number. tests/python/test_wire.py checks each function here against
the generated messages.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from struct import Struct

_ONE_BYTE = [bytes([value]) for value in range(128)]
_FIRST_NUMBER, _SECOND_NUMBER = _ONE_BYTE[1 << 3], _ONE_BYTE[2 << 3]
_pack_two, _pack_three, _pack_four = (Struct(f"{count}B").pack for count in (2, 3, 4))

# The operations of a SubmitRequest.
LAUNCH, COPY, FILL, UPDATE, BARRIER, REPLAY, STRIDED_COPY, GEMM = 3, 4, 5, 6, 7, 10, 11, 12
RECOVER, IMAGE_COPY, CLEAR_IMAGE, DECODE, ENCODE = 15, 20, 21, 22, 23
# The same in a GraphNode, and in a BenchmarkRequest.
GRAPH_NODES = {LAUNCH: 1, COPY: 2, FILL: 3, UPDATE: 4, STRIDED_COPY: 5, GEMM: 6}
GRAPH_NODES |= {IMAGE_COPY: 7, CLEAR_IMAGE: 8}
_BENCHMARKS = {LAUNCH: 2, REPLAY: 3}
# The fields of a Command that create an object, and those that release each kind of object.
ALLOCATE_BUFFER, CREATE_GATE = 2, 11
_RELEASES = {"buffer": 3, "mapping": 5, "program": 9, "graph": 15}
# The values of an Argument.
RAW, STRUCT, TENSOR_MAP, IMAGE, SAMPLER = 2, 3, 10, 11, 12
# The field with sync points, in requests that wait, in a PollRequest and in a gate's signal.
WAITS, POLLED, BOUND = 2, 1, 3


def _varint(value: int) -> bytes:
    """`value` is not negative."""
    if value < 128:
        return _ONE_BYTE[value]
    if value < 1 << 14:
        return _pack_two(value & 127 | 128, value >> 7)
    if value < 1 << 21:
        return _pack_three(value & 127 | 128, value >> 7 & 127 | 128, value >> 14)
    out = bytearray()
    while value >= 128:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)


def _number(field: int, value: int) -> bytes:
    """An integer field, numbered below 16."""
    if 0 <= value < 128:
        return _ONE_BYTE[field << 3] + _ONE_BYTE[value]
    return _ONE_BYTE[field << 3] + _varint(value & 0xFFFF_FFFF_FFFF_FFFF)


def _header(field: int, size: int) -> bytes:
    """What comes before `size` bytes of a message or string field, numbered below 16."""
    return _ONE_BYTE[field << 3 | 2] + _varint(size)


_NESTED_TAGS = [_varint(field << 3 | 2) for field in range(32)]


def _nested(field: int, body: bytes) -> bytes:
    size = len(body)
    return _NESTED_TAGS[field] + (_ONE_BYTE[size] if size < 128 else _varint(size)) + body


def _find(message: bytes, field: int) -> memoryview:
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


# Parts of many messages.


def target_id(object_id: int) -> bytes:
    """The first field of a request, which names its queue, graph, gate or write."""
    return _number(1, object_id)


def buffer_range(buffer: int, offset: int, size: int) -> bytes:
    return _FIRST_NUMBER + _varint(buffer) + _extent(offset, size)


@functools.lru_cache(maxsize=1024)
def _extent(offset: int, size: int) -> bytes:
    return _number(2, offset) + _number(3, size)


def waits(points: Iterable[tuple[int, int]], field: int = WAITS) -> bytes:
    """A field of SyncPoint messages, for pairs of a timeline and a value."""
    return b"".join(_nested(field, _number(1, id) + _number(2, value)) for id, value in points)


# A Batch.

COALESCE = _number(8, 1)


def batch(sequence: int, commands: Iterable[bytes]) -> bytes:
    """`commands` are from the next two functions."""
    return _number(1, sequence) + b"".join(commands)


def batched(command: bytes) -> bytes:
    return _nested(2, command)


def batched_submit(request: bytes) -> bytes:
    size = len(request)
    if size < 126:
        return _pack_four(2 << 3 | 2, size + 2, 1 << 3 | 2, size) + request
    return _nested(2, _nested(1, request))


def create(kind: int, object_id: int, request: bytes) -> bytes:
    """A Command, for a request that has no id yet."""
    return _nested(kind, _FIRST_NUMBER + _varint(object_id) + request)


def release(kind: str, object_id: int) -> bytes:
    """A Command."""
    return _nested(_RELEASES[kind], _FIRST_NUMBER + _varint(object_id))


@functools.lru_cache(maxsize=1024)
def scratch_buffer(device: int, size: int) -> bytes:
    """An AllocateBufferRequest for device-local memory that is not zeroed."""
    return _number(2, device) + _number(3, min(size, (1 << 64) - 1)) + _number(6, 1)


def map_buffer(range: bytes) -> bytes:
    return _nested(2, range)


# Operations.

# The field of a SubmitRequest, for its kind and the operation's message.
operation = _nested
# Of a BufferRange in the first field, by its size.
_RANGE_HEADERS = [_header(1, size) for size in range(128)]
_READ_TAG = _varint(18 << 3 | 2)


def copy(source: bytes, target: int, target_offset: int) -> bytes:
    fields = _RANGE_HEADERS[len(source)] + source + _SECOND_NUMBER + _varint(target)
    return fields + _number(3, target_offset) if target_offset else fields


def fill(range: bytes, pattern: bytes) -> bytes:
    return _RANGE_HEADERS[len(range)] + range + _nested(2, pattern)


def update(buffer: int, offset: int, data: bytes) -> bytes:
    return _number(1, buffer) + _number(2, offset) + _nested(3, data)


def read(range: bytes, received: int) -> bytes:
    """The whole field of a SubmitRequest, since its number is above 15."""
    size, rest = len(range), _SECOND_NUMBER + _varint(received)
    return _READ_TAG + _pack_three(size + len(rest) + 2, 1 << 3 | 2, size) + range + rest


def recover(range: bytes) -> bytes:
    return _nested(1, range)


def torch_buffer(buffer: int) -> bytes:
    """The field of a TorchCalls, for all of a buffer."""
    return _nested(1, _FIRST_NUMBER + _varint(buffer))


def benchmarked(kind: int, body: bytes) -> bytes:
    """The field of a BenchmarkRequest."""
    return _nested(_BENCHMARKS[kind], body)


# Fields of a Launch.


def kernel(program: int, index: int) -> bytes:
    return _number(1, program) + _number(2, index)


def launch_shape(
    extents: Sequence[Sequence[int] | None],
    shared_bytes: int,
    cooperative: bool,
    global_offset: Sequence[int],
) -> bytes:
    """`extents` are the grid, the block and the cluster."""
    fields = [
        _nested(field, b"".join(_number(axis, length) for axis, length in enumerate(lengths, 1)))
        for field, lengths in zip((4, 5, 8), extents, strict=True)
        if lengths is not None
    ]
    fields += [_number(6, shared_bytes), *(_number(11, start) for start in global_offset)]
    return b"".join(fields) + (_number(9, 1) if cooperative else b"")


def indirect_grid(range: bytes) -> bytes:
    return _nested(10, range)


def argument(kind: int, value: bytes) -> bytes:
    size = len(value)
    if size < 126:
        return _pack_four(7 << 3 | 2, size + 2, kind << 3 | 2, size) + value
    return _nested(7, _nested(kind, value))


def buffer_argument(range: bytes) -> bytes:
    size = len(range)  # It is always short.
    return _pack_four(7 << 3 | 2, size + 2, 1 << 3 | 2, size) + range


def shaped_argument(range: bytes, shape: Iterable[int]) -> bytes:
    return argument(1, range + _nested(5, b"".join(map(_varint, shape))))


def struct(data: bytes, pointers: Iterable[tuple[int, bool, bytes]]) -> bytes:
    """A StructArgument. A pointer has an offset, and a TensorMap if true and else a BufferRange."""
    return _nested(1, data) + b"".join(
        _nested(3 if is_map else 2, _number(1, offset) + _nested(2, body))
        for offset, is_map, body in pointers
    )


# Graphs.


def create_graph(device: int, operations: Iterable[tuple[int, bytes]]) -> bytes:
    nodes = (_nested(3, _nested(GRAPH_NODES[kind], body)) for kind, body in operations)
    return _number(2, device) + b"".join(nodes)


def buffer_patch(recorded: int, replacement: int) -> bytes:
    """A field of a Replay."""
    return _nested(2, _number(1, recorded) + _number(2, replacement))


def argument_patch(node: int, position: int, encoded: bytes) -> bytes:
    """A field of a Replay, for what `argument` has given."""
    value = bytes(_find(encoded, 7))
    return _nested(3, _number(1, node) + _number(2, position) + _nested(3, value))


# Transfers.


def transfer(range: bytes) -> bytes:
    """The first field of a request to read, to write or to write from the cache."""
    return _nested(1, range)


def write_fields(write_id: int, sha256: bytes) -> bytes:
    return _number(5, write_id) + (_nested(4, sha256) if sha256 else b"")


def write_data_header(size: int) -> bytes:
    """What comes before that many bytes of data."""
    return _header(3, size)


def cached_write_fields(write_id: int, sha256: bytes) -> bytes:
    return _nested(3, sha256) + _number(4, write_id)


def read_data(response: bytes) -> memoryview:
    return _find(response, 1)
