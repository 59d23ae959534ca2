"""Reads and writes of up to 64 KiB, which are operations on the command stream."""

import concurrent.futures
import contextlib

import acceld
import grpc
import numpy as np
import pytest
from acceld.v1 import error_pb2
from cutting_proxy import CuttingProxy
from helpers import eventually
from test_stock_clients import Stock

ONE = {"grid": 1, "block": 1}
VALUES = np.arange(1024, dtype=np.float32)
BUMP = "ACCELD_KERNEL void bump(const acceld_group* g, unsigned* p) { *p += 1; }"


class NeverCleared(list):
    """For what the sender would otherwise let go of at any moment."""

    def clear(self):
        pass


class Link:
    """A session on the CPU, through a proxy that can hold back each direction."""

    def __init__(self, daemon, proxy, device):
        self.daemon, self.proxy, self.device = daemon, proxy, device

    def moved(self, direction):
        name = (
            f'acceld_transfer_bytes_total{{backend="cpu",device="cpu:0",direction="{direction}"}}'
        )
        return self.daemon.metrics().get(name, 0)

    def in_one_round_trip(self, work, direction, size):
        """No reply passes until the daemon has moved the bytes, and no request after that."""
        work()  # It loads programs.
        self.device.synchronize(60)
        expected = self.moved(direction) + size
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            try:
                self.proxy.replies_pass.clear()
                result = pool.submit(work)
                eventually(lambda: self.moved(direction) == expected)
                assert not result.done()
                self.proxy.requests_pass.clear()
                self.proxy.replies_pass.set()
                return result.result(60)
            finally:
                self.proxy.requests_pass.set()
                self.proxy.replies_pass.set()


@pytest.fixture
def link(start):
    daemon = start("--backends=cpu")
    with (
        contextlib.closing(CuttingProxy(daemon.address)) as proxy,
        acceld.connect(proxy.address, lease=60) as session,
    ):
        yield Link(daemon, proxy, session.device("cpu"))


def test_reads_and_writes_take_one_round_trip(link):
    device = link.device
    bump = device.compile(BUMP, "c").kernel()
    x, counter, index = device.array(VALUES), device.zeros(1, np.uint32), device.array([5, 3])

    def launch_and_read():
        bump(counter, **ONE)
        return counter.item()

    assert link.in_one_round_trip(launch_and_read, "download", 4) == 2
    result = link.in_one_round_trip(lambda: (x + 1).numpy(), "download", 4096)
    np.testing.assert_array_equal(result, VALUES + 1)
    assert link.in_one_round_trip(lambda: float(device.array(VALUES).max()), "download", 4) == 1023
    # One more byte tells whether the indices were inside.
    assert link.in_one_round_trip(lambda: x[index].tolist(), "download", 9) == [5, 3]
    largest = device.zeros(1 << 16, np.uint8)
    assert not link.in_one_round_trip(largest.numpy, "download", 1 << 16).any()
    link.in_one_round_trip(lambda: x.write(-VALUES), "upload", 4096)
    np.testing.assert_array_equal(x.numpy(), -VALUES)


def test_a_small_array_takes_no_round_trip(link):
    device, values = link.device, np.arange(16384, dtype=np.uint32)
    bump = device.compile(BUMP, "c").kernel()

    def work():
        first = device.array(values)
        bump(first, **ONE)
        second = device.array(values)
        bump(second, **ONE)
        return first, second

    # The first upload behind unfinished work makes a queue.
    while device._uploads is None:
        work()
    device.synchronize()
    link.proxy.replies_pass.clear()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            arrays = pool.submit(work).result(60)
        finally:
            link.proxy.replies_pass.set()
    values[:] = 0
    for x in arrays:
        assert x.tolist() == [1, *range(1, 16384)]


def test_a_shortage_fails_a_small_arrays_users_and_then_the_call_itself(open_device):
    device = open_device("dummy", "--backend_option=dummy.capacity=1MiB")
    large = device.empty(1 << 20, np.uint8)
    x = device.array(VALUES)
    for _ in range(2):
        with pytest.raises(acceld.OutOfMemory):
            x.numpy()
    device.synchronize()
    with pytest.raises(acceld.OutOfMemory):
        device.array(VALUES)
    large.free()
    np.testing.assert_array_equal(device.array(VALUES).numpy(), VALUES)
    device.synchronize()


def test_they_do_not_wait_for_the_users_work_on_other_arrays(dummy):
    x, y = dummy.array(VALUES), dummy.zeros(1, np.uint32)
    gate = dummy.session.gate(600)
    dummy.fill(y, 1, after=gate.point)
    np.testing.assert_array_equal(dummy.array(VALUES).numpy(), x.numpy())
    gate.signal()
    assert y.item() == 1
    hang = dummy.compile("k(buffer) hang", "dummy").kernel()
    made_just_before = dummy.array(VALUES)
    hang(y, **ONE)
    np.testing.assert_array_equal(made_just_before.numpy(), VALUES)
    x.write(-VALUES)
    np.testing.assert_array_equal(x.numpy(), -VALUES)


def test_an_upload_passes_a_kernel_that_hangs(dummy):
    program = dummy.compile("hang() hang\nadd(buffer) increment", "dummy")
    program.kernel("hang")(**ONE)
    x = dummy.array([5], np.uint32)
    program.kernel("add")(x, **ONE, queue=dummy.queue()).wait()
    assert x.item() == 6


def test_an_upload_to_a_closed_device_says_so(dummy):
    dummy.compile("hang() hang", "dummy").kernel()(**ONE)
    dummy.close()
    with pytest.raises(acceld.DeviceLost, match="was closed"):
        dummy.array(VALUES)


def test_an_upload_needs_no_queue_of_its_own(dummy):
    queues = [dummy.queue() for _ in range(63)]
    dummy.compile("hang() hang", "dummy").kernel()(**ONE)
    x = dummy.array([5], np.uint32)
    queues[0].copy(x, y := dummy.empty(1, np.uint32))
    assert y.item() == 5


def test_they_are_ordered_with_other_queues(dummy):
    program = dummy.compile("slow() sleep 30ms\nadd(buffer) increment", "dummy")
    slow, add, queue = program.kernel("slow"), program.kernel("add"), dummy.queue()
    slow(**ONE)
    x = dummy.array([5], np.uint32)
    add(x, **ONE, queue=queue)
    assert x.item() == 6
    slow(**ONE, queue=queue)
    add(x, **ONE, queue=queue)
    x.write([20])
    assert x.item() == 20


def test_a_kernel_that_has_only_its_address_follows_a_small_arrays_upload(cpu):
    source = """#include <time.h>
        ACCELD_KERNEL void slow(const acceld_group* g) {
            for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;) {} }
        ACCELD_KERNEL void load(const acceld_group* g, int* out, unsigned long address) {
            *out = *(int*)address; }"""
    program, queue, out = cpu.compile(source, "c"), cpu.queue(), cpu.zeros(1, np.int32)
    program.kernel("slow")(**ONE)
    x = cpu.array([1234], np.int32)
    program.kernel("load")(out, x.address(), **ONE, queue=queue)
    assert out.item() == 1234


@pytest.mark.parametrize("keeper", ["array", "view", "expression", "graph", "jit", "nothing"])
def test_a_results_buffer_is_used_again_only_if_nothing_keeps_it(open_device, monkeypatch, keeper):
    device = open_device("cpu", local=True)
    x, out, outbox = device.array(VALUES), device.zeros(1024), device._session_impl.stream.outbox
    offered = []
    monkeypatch.setattr(outbox, "retained", NeverCleared())
    monkeypatch.setattr(outbox, "retain_briefly", offered.append)
    (x + 2).numpy()
    y = x + 1
    y.numpy()
    buffer = y._buffer.id
    if keeper == "graph":
        with device.record() as graph:
            device.copy(y, out)
    read = {
        "array": lambda y: y.numpy,
        "view": lambda y: y[:].numpy,
        "expression": lambda y: (y * 1).numpy,
        "graph": lambda _: lambda: (graph.replay(), out.numpy())[1],
        "jit": lambda y: (function := acceld.jit(lambda: y * 1), function(), function)[2],
        "nothing": lambda _: lambda: VALUES + 1,
    }[keeper](y)
    del y
    outbox.retained.append(offered.pop())
    z = x + 2
    np.testing.assert_array_equal(z.numpy(), VALUES + 2)
    assert (z._buffer.id == buffer) == (keeper == "nothing")
    np.testing.assert_array_equal(np.asarray(read()), VALUES + 1)


def test_a_result_that_is_retained_for_reuse_is_freed_for_an_allocation_or_by_itself(start):
    daemon = start("--backends=cpu")
    with acceld.connect(daemon.local_address, hard_limit_bytes=2 * VALUES.nbytes) as session:
        device = session.device()
        x = device.array(VALUES)
        for wait in (True, False) * 20:
            (x + 1).numpy()
            assert not device.zeros(1024, wait=wait).numpy().any()
        (x + 1).numpy()
        daemon.await_metric('acceld_memory_used_bytes{backend="cpu",device="cpu:0"}', VALUES.nbytes)


def test_more_threads_can_read_at_once_than_the_daemon_has_capacity_for(dummy):
    x = dummy.array(np.arange(16384, dtype=np.uint32))
    dummy.compile("k(buffer) sleep 300ms", "dummy").kernel()(x, **ONE)
    with concurrent.futures.ThreadPoolExecutor(300) as pool:
        assert set(pool.map(lambda _: int(x.numpy().sum()), range(300))) == {16383 * 8192}


def test_results_outlast_broken_connections(link):
    x = link.device.array(VALUES[:256])
    for _ in range(2):
        (x + 1).numpy()
    link.proxy.cut_within = 8 << 10
    while link.proxy.cuts < 60:
        x.write(values := VALUES[:256] + link.proxy.cuts)
        np.testing.assert_array_equal((x + 1).numpy(), values + 1)
    link.proxy.cut_within = 0


def test_the_daemon_keeps_a_bounded_number_of_results_until_they_are_received(start):
    stock = Stock(start("--backends=dummy"))
    queue, buffer = stock.device.queue, stock.allocate(1 << 16)

    def read(received=0):
        return {"queue": queue, "read": {"range": {"buffer": buffer}, "received": received}}

    def run(sequence, submits):
        """The first byte of each result by its number, and the failures."""
        batch = {"sequence": sequence, "commands": [{"submit": each} for each in submits]}
        results, failures, ended = {}, [], 0
        for events in stock.call("Execute", iter([batch])):
            assert all(each.point.value > ended for each in events.reads)
            results |= {each.number: each.data[0] for each in events.reads}
            failures += events.failures
            ended = max([ended, *(point.value for point in events.ended)])
        return results, failures

    fills = [
        {"queue": queue, "fill": {"range": {"buffer": buffer}, "pattern": bytes([number])}}
        for number in range(1, 256)
    ]
    expected = {number: number for number in range(1, 256)}
    results, (refusal,) = run(1, [*(each for fill in fills for each in (fill, read())), read()])
    assert results == expected
    assert refusal.first == 511
    assert refusal.error.detail.reason == error_pb2.ERROR_REASON_QUEUE_FULL
    assert run(2, [])[0] == expected
    assert run(3, [read(254)])[0][256] == 255
    assert run(4, [])[0] == {255: 255, 256: 255}
    with pytest.raises(grpc.RpcError, match="put it in a batch"):
        stock.call("Submit", read())
