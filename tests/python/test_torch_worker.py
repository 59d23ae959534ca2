"""What a client sends as PyTorch's calls harms only its own session."""

import random
import struct

import acceld
import pytest
import torch
from acceld import _wire
from acceld.v1 import command_pb2
from acceld_torch._extension import native

number = _wire._varint
VERSION, CALL, TENSOR, TEXT, REAL, NONE, FLOAT = b"\1", b"\1\0\0", b"\x0b", b"\7", b"\5", b"\0", 6


def text(data):
    return number(len(data)) + data


def call(name, *arguments, schema=None):
    if schema is None:
        schema = native.schema_hash(*name.partition(".")[::2])
    return CALL + text(name.encode()) + struct.pack("<Q", schema) + b"".join(arguments) + number(0)


def tensor(buffer=0, start=0, storage=64, offset=0, dtype=FLOAT, axes=((16, 1),)):
    numbers = (buffer, start, storage, offset, 0, dtype, len(axes), *sum(axes, ()))
    return TENSOR + b"".join(map(number, numbers))


def fill(target, value=2.0, **options):
    return call("aten::fill_.Scalar", target, REAL + struct.pack("<d", value), **options)


def submit(array, calls):
    device = array.device
    request = command_pb2.SubmitRequest(
        torch={"buffers": [array._placed().fields_in(device)], "calls": calls}
    )
    device._send(device._queue_field + request.SerializeToString(), 0).wait(60)


def test_tensors_must_lie_within_the_batchs_ranges(cpu):
    whole = cpu.zeros(32)
    submit(whole[8:24], VERSION + fill(tensor()))
    for target, cause in [
        (tensor(buffer=1), "there is no buffer 1"),
        (tensor(start=4), "outside buffer"),
        (tensor(start=2**64 - 8), "outside buffer"),
        (tensor(start=2, storage=8, axes=()), "cannot hold"),
        (tensor(offset=1), "outside its storage"),
        (tensor(axes=((17, 1),)), "outside its storage"),
        (tensor(axes=((2**62, 2**62),)), "overflow"),
        (tensor(axes=((2, 2**64 - 1),)), "negative"),
        (tensor(dtype=200), "no element type 200"),
    ]:
        with pytest.raises(acceld.InvalidArgument, match=f"aten::fill_.Scalar: .*{cause}"):
            submit(whole[8:24], VERSION + fill(target, 3.0))
        whole.recover()
    assert whole.tolist() == [0] * 8 + [2] * 16 + [0] * 8


def test_only_operations_on_tensors_whose_schemas_agree_are_run(cpu, tmp_path):
    array, path = cpu.zeros(16), tmp_path / "made"
    from_file = call("aten::from_file", TEXT + text(bytes(path)), b"\2", b"\3\x08", NONE * 4)
    version = torch.__version__.partition("+")[0]
    for calls, cause in [
        (VERSION + from_file, "uses a file"),
        (VERSION + call("aten::_linalg_solve_ex", schema=1), "with the conventions of 2"),
        (VERSION + call("aten::_print", TEXT + text(b"hello")), "not an operation on tensors"),
        (VERSION + call("aten::save", schema=0), "has no operator aten::save"),
        (VERSION + call("c10d::barrier", schema=0), "only PyTorch's own operators"),
        (
            VERSION + fill(tensor(), schema=1),
            f"differs in the daemon's PyTorch {version}.*Scalar value",
        ),
        (b"\2" + fill(tensor()), "another release"),
    ]:
        with pytest.raises(acceld.Unsupported, match=cause):
            submit(array, calls)
    assert not path.exists()


def test_a_failure_tells_which_call_it_was_and_fails_the_buffers(cpu):
    array = cpu.zeros(16)
    with pytest.raises(acceld.InvalidArgument) as caught:
        submit(array, VERSION + fill(tensor()) + fill(tensor(buffer=5)) + fill(tensor(), 3.0))
    failure = caught.value.detail.torch
    assert (failure.call, failure.exception) == (1, "ValueError")
    with pytest.raises(acceld.InvalidArgument):
        array.numpy()
    array.recover()
    assert array.tolist() == [2] * 16


def test_damaged_calls_leave_the_daemon_and_its_other_sessions_alone(start):
    daemon, generator = start("--backends=cpu", "--quiet"), random.Random(18)
    valid = VERSION + fill(tensor()) + call("aten::mul_.Tensor", tensor(), b"\x0c\0")
    with acceld.connect(daemon.address) as other, acceld.connect(daemon.address) as session:
        kept, array, refusals = other.device().array([1, 2]), session.device().zeros(16), 0
        submit(array, valid)
        assert array.tolist() == [4] * 16
        for _ in range(500):
            calls = bytearray(valid[: generator.randint(len(valid) // 2, 2 * len(valid))])
            for _ in range(generator.randint(1, 3)):
                calls[generator.randrange(len(calls))] = generator.randrange(
                    generator.choice((17, 256))
                )
            try:
                submit(array, bytes(calls))
            except (acceld.InvalidArgument, acceld.Unsupported):
                refusals += 1
        assert refusals > 300
        assert kept.tolist() == [1, 2]


def test_a_device_without_pytorch_refuses_its_calls(open_device):
    with pytest.raises(acceld.Unsupported, match="torch"):
        submit(open_device("cpu", "--torch=off").zeros(16), VERSION)
