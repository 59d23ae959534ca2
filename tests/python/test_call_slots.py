"""The Python package waits for a call slot when its session or tenant has none left."""

from concurrent.futures import ThreadPoolExecutor

import acceld
import grpc
import numpy as np
import pytest
from helpers import eventually

REFUSALS = 'acceld_errors_total{reason="limit_exceeded",source="call"}'


@pytest.fixture(params=[None, 3], ids=["session", "tenant"])
def daemon(request, serve):
    limit = f", max_calls: {request.param}" if request.param else ""
    return serve(f"tenants: {{a: {{tokens: [<a>]{limit}}}}}", "--quiet")


@pytest.fixture
def device(daemon):
    with acceld.connect(daemon.address, token="a") as session:
        yield session.device()


def await_refusal(daemon):
    eventually(lambda: daemon.metrics().get(REFUSALS))


def test_more_transfers_than_slots_all_succeed(daemon, device):
    arrays = [device.zeros(1, np.uint32) for _ in range(80)]
    slow = device.compile("k() sleep 500ms", "dummy").kernel()(grid=1, block=1)

    def round_trip(value):
        arrays[value].write([value], after=slow)
        return arrays[value].numpy()[0]

    with ThreadPoolExecutor(len(arrays)) as pool:
        assert list(pool.map(round_trip, range(len(arrays)))) == list(range(len(arrays)))


def test_transfers_that_wait_for_a_gate_do_not_keep_out_the_calls_that_open_it(
    daemon, device, transport
):
    source, target = device.zeros(1, np.uint32), device.zeros(1, np.uint32)
    written = [device.zeros(1, np.uint32) for _ in range(40)]
    with ThreadPoolExecutor(80) as pool:
        gate = device.session.gate(600)
        try:
            device.copy(source, target, after=gate.point)
            reads = [pool.submit(target.numpy) for _ in range(40)]
            writes = [pool.submit(x.write, [9], after=gate.point) for x in written]
            await_refusal(daemon)
            # A transfer would wait for the copy that uses `source`.
            device.queue().copy(device.array([7], np.uint32), source).wait(60)
            assert device.zeros(1).numpy() == 0
        finally:
            gate.signal()
        assert [read.result()[0] for read in reads] == [7] * 40
        assert [write.result() for write in writes] == [None] * 40
    assert [x.numpy()[0] for x in written] == [9] * 40


def test_a_device_that_hangs_can_be_closed_while_reads_have_every_slot(daemon, device):
    x = device.zeros(1 << 15)  # A small read would take no slot.
    device.compile("k(buffer) hang", "dummy").kernel()(x, grid=1, block=1)
    with ThreadPoolExecutor(70) as pool:
        reads = [pool.submit(x.numpy) for _ in range(70)]
        await_refusal(daemon)
        device.close()
        assert all(isinstance(read.exception(), acceld.Error) for read in reads)


def test_a_call_that_waits_for_a_slot_keeps_its_timeout(serve):
    daemon = serve("tenants: {a: {tokens: [<a>], max_calls: 2}}")
    with (
        acceld.connect(daemon.address, token="a") as session,
        grpc.insecure_channel(daemon.address) as channel,
    ):
        device = session.device()
        watch = channel.unary_stream("/acceld.v1.Acceld/WatchPressure")
        others = [watch(b"", metadata=[("authorization", "Bearer a")]) for _ in range(20)]
        for call in others:
            call.initial_metadata()
        with pytest.raises(acceld.Timeout):
            device.compile("k()", "dummy", timeout=0.3)
        for call in others:
            call.cancel()
        assert device.compile("k()", "dummy").kernels == ["k"]
