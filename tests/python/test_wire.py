"""The messages that the package encodes by hand, against the generated ones."""

import pytest
from acceld import _wire
from acceld.v1 import command_pb2, session_pb2, timing_pb2

RANGE = {"buffer": 2**50, "offset": 300, "size": 0}
ENCODED_RANGE = _wire.buffer_range(*RANGE.values())
POINTS = [{"timeline": 7, "value": 2**40}]


def assert_encodes(kind, encoded, **fields):
    assert kind.FromString(encoded) == kind(**fields)


def test_the_numbers_of_fields_are_those_of_their_names():
    def number(kind, name):
        return kind.DESCRIPTOR.fields_by_name[name].number

    for name in [
        "launch",
        "copy",
        "fill",
        "update",
        "barrier",
        "replay",
        "strided_copy",
        "gemm",
        "recover",
    ]:
        kind = getattr(_wire, name.upper())
        assert kind == number(command_pb2.SubmitRequest, name)
        if kind in _wire.GRAPH_NODES:
            assert_encodes(
                command_pb2.CreateGraphRequest,
                _wire.create_graph(5, [(kind, b"")]),
                device=5,
                nodes=[{name: {}}],
            )
        if name in ("launch", "replay"):
            assert_encodes(timing_pb2.BenchmarkRequest, _wire.benchmarked(kind, b""), **{name: {}})


@pytest.mark.parametrize("size", [0, 123, 126, 70_000])
def test_batches_of_operations(size):
    data = bytes(size)
    operations = {
        "copy": (
            _wire.copy(ENCODED_RANGE, 3, 4),
            {"source": RANGE, "target": 3, "target_offset": 4},
        ),
        "fill": (_wire.fill(ENCODED_RANGE, data), {"range": RANGE, "pattern": data}),
        "update": (_wire.update(3, 4, data), {"buffer": 3, "offset": 4, "data": data}),
        "recover": (_wire.recover(ENCODED_RANGE), {"range": RANGE}),
    }
    for name, (body, fields) in operations.items():
        request = _wire.target_id(9) + _wire.operation(getattr(_wire, name.upper()), body)
        request += _wire.waits([(7, 2**40)]) + _wire.COALESCE
        submit = {"queue": 9, name: fields, "waits": POINTS, "coalesce": True}
        batch = _wire.batch(200, [_wire.batched_submit(request)])
        assert_encodes(command_pb2.Batch, batch, sequence=200, commands=[{"submit": submit}])


@pytest.mark.parametrize("received", [0, 127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21, 2**63])
def test_a_read(received):
    encoded = _wire.read(ENCODED_RANGE, received)
    assert_encodes(command_pb2.SubmitRequest, encoded, read={"range": RANGE, "received": received})


def test_commands_that_create_and_release():
    allocation = {"id": 4, "device": 2, "size": 2**64 - 1, "uninitialized": True}
    for command, fields in [
        (
            _wire.create(_wire.ALLOCATE_BUFFER, 4, _wire.scratch_buffer(2, 2**70)),
            {"allocate_buffer": allocation},
        ),
        (_wire.create(_wire.CREATE_GATE, 4, b""), {"create_gate": {"id": 4}}),
        (_wire.release("buffer", 4), {"free_buffer": {"buffer": 4}}),
        (_wire.release("mapping", 4), {"unmap_buffer": {"mapping": 4}}),
        (_wire.release("program", 4), {"unload_program": {"program": 4}}),
        (_wire.release("graph", 4), {"destroy_graph": {"graph": 4}}),
    ]:
        assert_encodes(command_pb2.Batch, _wire.batched(command), commands=[fields])
    assert_encodes(command_pb2.MapBufferRequest, _wire.map_buffer(ENCODED_RANGE), range=RANGE)


@pytest.mark.parametrize("size", [4, 125, 126])
def test_launches_and_replays(size):
    raw, tensor_map = bytes(size), command_pb2.TensorMap(range=RANGE).SerializeToString()
    struct = _wire.struct(raw, [(8, False, ENCODED_RANGE), (16, True, tensor_map)])
    encoded = [
        _wire.kernel(5, 0),
        _wire.launch_shape([[1, 2, 3], [4], [5, 6]], 7, True, [8, 9]),
        _wire.indirect_grid(ENCODED_RANGE),
        _wire.buffer_argument(ENCODED_RANGE),
        _wire.argument(_wire.RAW, raw),
        _wire.argument(_wire.STRUCT, struct),
        _wire.argument(_wire.TENSOR_MAP, tensor_map),
    ]
    pointers = {
        "pointers": [{"offset": 8, "range": RANGE}],
        "tensor_maps": [{"offset": 16, "map": {"range": RANGE}}],
    }
    assert_encodes(
        command_pb2.Launch,
        b"".join(encoded),
        program=5,
        kernel_index=0,
        grid={"x": 1, "y": 2, "z": 3},
        block={"x": 4},
        cluster={"x": 5, "y": 6},
        shared_bytes=7,
        cooperative=True,
        global_offset=[8, 9],
        indirect_grid=RANGE,
        arguments=[
            {"buffer": RANGE},
            {"raw": raw},
            {"with_pointers": {"data": raw, **pointers}},
            {"tensor_map": {"range": RANGE}},
        ],
    )
    assert_encodes(
        command_pb2.Replay,
        _wire.target_id(3) + _wire.buffer_patch(1, 2) + _wire.argument_patch(4, 5, encoded[4]),
        graph=3,
        buffers=[{"recorded": 1, "replacement": 2}],
        arguments=[{"node": 4, "argument": 5, "value": {"raw": raw}}],
    )


def test_transfers_and_points():
    start = _wire.transfer(ENCODED_RANGE) + _wire.waits([(7, 2**40)])
    common = {"range": RANGE, "waits": POINTS}
    write = start + _wire.write_fields(3, b"hash") + _wire.write_data_header(2) + b"ab"
    cached = start + _wire.cached_write_fields(3, b"hash")
    assert_encodes(session_pb2.ReadBufferRequest, start, **common)
    assert_encodes(
        session_pb2.WriteBufferRequest,
        write,
        write_id=3,
        cache_sha256=b"hash",
        data=b"ab",
        **common,
    )
    assert_encodes(session_pb2.WriteFromCacheRequest, cached, write_id=3, sha256=b"hash", **common)
    assert_encodes(session_pb2.StopWriteRequest, _wire.target_id(3), write_id=3)
    assert_encodes(session_pb2.PollRequest, _wire.waits([(7, 2**40)], _wire.POLLED), points=POINTS)
    signal = _wire.target_id(3) + _wire.waits([(7, 2**40)], _wire.BOUND)
    assert_encodes(command_pb2.SignalGateRequest, signal, gate=3, bind=POINTS[0])
    assert _wire.read_data(session_pb2.ReadBufferResponse(data=b"ab").SerializeToString()) == b"ab"
