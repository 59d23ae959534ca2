"""The Python package's commands and transfers through shared memory."""

import asyncio
import contextlib
import gc
import itertools
import os
import random
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import acceld
import numpy as np
import pytest
from acceld._connection._channels import DirectChannel
from acceld._connection._plain_streams import PlainStreams
from acceld._shared_memory import _sockets, _transfers
from acceld._stream import _outbox, _ring_transport
from acceld._stream._stream import Stream
from acceld.v1 import session_pb2
from client_process import CONNECTED, output_of
from helpers import eventually

ONE = {"grid": 1, "block": 1}
MIB = 1 << 20

needs_rings = pytest.mark.skipif(
    not _ring_transport.is_supported(), reason="the rings are for x86-64"
)


@pytest.fixture
def daemon(start):
    return start("--backends=dummy", "--quiet")


@pytest.fixture
def device(daemon):
    with acceld.connect(daemon.local_address, lease=600) as session:
        yield session.device()


@pytest.fixture(params=["off", "on"], ids=["sleeping", "polling"])
def without_timers(request, monkeypatch):
    """Nothing then makes up for a wake-up that is lost. It must come before the session."""
    monkeypatch.setenv("ACCELD_POLLING", request.param)
    monkeypatch.setattr(_ring_transport, "_DRIVE_SECONDS", 600)
    monkeypatch.setattr(_ring_transport, "_STANDBY_SECONDS", 600)
    monkeypatch.setattr(_ring_transport, "_STANDBY_MILLISECONDS", 600_000)
    monkeypatch.setattr(_outbox, "_LINGER_SECONDS", 600)


@pytest.fixture
def many_threads(monkeypatch):
    """As on a large host."""
    monkeypatch.setattr(_transfers, "threads_for", lambda _: 4)


def calls_of(monkeypatch, owner, name):
    """A list that gets the arguments of each call."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def adder(device):
    return device.compile("add(buffer) increment", "dummy").kernel()


def random_bytes(size, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8)


def check_works(session):
    device, values = session.device(), random_bytes(5 * MIB)
    counter = device.zeros(1, np.uint32)
    adder(device)(counter, **ONE).wait()
    assert counter.numpy() == 1
    assert np.array_equal(device.array(values).numpy(), values)


@needs_rings
@pytest.mark.parametrize("way", ["unix", "tcp", "turned_off", "no_listener", "no_file"])
def test_it_is_taken_where_it_can_be_and_grpc_elsewhere(daemon, monkeypatch, way):
    path = Path(daemon.local_address.removeprefix("unix:") + ".lane")
    if way.startswith("no_"):
        path.unlink()
    if way == "no_listener":
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as deaf:
            deaf.bind(str(path))
    started = calls_of(monkeypatch, DirectChannel, "start")
    plain = calls_of(monkeypatch, PlainStreams, "start")
    address = daemon.address if way == "tcp" else daemon.local_address
    with acceld.connect(address, shared_memory=way != "turned_off") as session:
        check_works(session)
        assert session.info().local_lane == (way == "unix")
    streams = {"Execute", "WriteBuffer", "ReadBuffer"}
    used = streams & {call[1].rpartition("/")[2] for call in started + plain}
    assert used == (set() if way == "unix" else streams)
    assert daemon.metrics()['acceld_rpc_duration_seconds_count{method="ReadBuffer"}'] > 0


def test_other_processors_have_it_for_transfers_only(daemon, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    copied = calls_of(monkeypatch, _transfers.Transfer, "_map")
    with acceld.connect(daemon.local_address) as session:
        check_works(session)
        assert not session.info().local_lane
    assert len(copied) == 2


def test_the_package_needs_nothing_that_only_linux_has(daemon):
    elsewhere = """
    import grpc, mmap, numpy, os, select, socket, sys, asyncio
    for module, names in {
        os: "sched_yield sched_getaffinity eventfd",
        select: "epoll poll EPOLLIN EPOLLRDHUP POLLIN POLLRDHUP",
        socket: "AF_UNIX SOCK_SEQPACKET MSG_NOSIGNAL MSG_CMSG_CLOEXEC CMSG_LEN recv_fds",
    }.items():
        for name in names.split():
            delattr(module, name)
    sys.platform = "darwin"
    """
    program = "print(device.array(np.ones(1 << 20)).numpy().sum(), s.info().local_lane)"
    assert output_of(daemon.local_address, elsewhere, CONNECTED, program) == ["1048576.0 False"]


@needs_rings
def test_a_waiting_thread_sends_and_receives_by_itself(without_timers, device, monkeypatch):
    add, counter = adder(device), device.zeros(1, np.uint32)
    ring_transport = device._session_impl.stream._waits.transport

    def work():
        add(counter, **ONE).wait(60)
        acceld.wait_all([add(device.empty(1, wait=False), **ONE), add(counter, **ONE)], 60)
        add(counter, **ONE)
        device.synchronize(60)
        return counter.numpy()[0]

    eventually(lambda: work() and not ring_transport._listening)
    first = work()
    sealed = calls_of(monkeypatch, _outbox.Outbox, "_seal")
    applied = calls_of(monkeypatch, Stream, "_apply")
    assert [work() for _ in range(200)] == list(range(first + 3, first + 603, 3))
    # The sender may have been stopped while it had the lock.
    assert len(sealed) + len(applied) < 40


@needs_rings
def test_threads_and_tasks_that_wait_together_are_all_woken(without_timers, device):
    add, fail = adder(device), device.compile("k() fail", "dummy").kernel()

    def work(seed):
        dice, queue = random.Random(seed), device.queue()
        counter = device.zeros(1, np.uint32)

        async def awaited(point):
            await asyncio.wait_for(point, 60)

        for _ in range(300):
            point = add(counter, **ONE, queue=queue)
            if (draw := dice.random()) < 0.05:
                asyncio.run(awaited(point))
            elif draw < 0.1:
                with pytest.raises(acceld.Error, match="injected"):
                    fail(**ONE, queue=queue).wait(60)
            else:
                point.wait(60)
        return counter.numpy()[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [300] * 3


@needs_rings
def test_queues_that_nobody_waits_for_are_destroyed_once_their_work_ends(without_timers, device):
    device.barrier().wait(60)
    for _ in range(3):
        gate = device.session.gate()
        for _ in range(60):
            device.queue().barrier(after=gate.point)
        device.session.info()
        gate.signal()
        eventually(lambda: device.session.info() and len(device._session_impl.stream._queues) == 1)


@needs_rings
def test_more_commands_and_results_than_the_rings_hold_arrive_whole(start):
    daemon = start("--backends=dummy", "--max_queued_commands=16")
    with acceld.connect(daemon.local_address, max_batch_commands=4) as session:
        device = session.device()
        values = random_bytes(100 * 65_000).reshape(100, -1)
        x, gate = device.zeros(values.shape, np.uint8), session.gate(600)
        rings = session._impl.stream._waits.transport._rings
        device.barrier(after=gate.point)
        with ThreadPoolExecutor(50) as pool:
            sent = pool.submit(lambda: [device.update(x[i], row) for i, row in enumerate(values)])
            eventually(lambda: rings.free_bytes() == 0)
            gate.signal()
            acceld.wait_all(sent.result(60), 60)
            assert np.array_equal(list(pool.map(lambda i: x[i].numpy(), range(100))), values)


@needs_rings
def test_each_command_runs_exactly_once_though_the_transport_is_cut(device):
    add, counter = adder(device), device.zeros(1, np.uint32)
    dice, stream = random.Random(1), device._session_impl.stream
    for rounds in range(1, 101):
        cut = threading.Timer(dice.uniform(0, 0.002), stream._detach)
        cut.start()
        for _ in range(10):
            add(counter, **ONE)
            add(counter, **ONE).wait(60)
        cut.join()
        assert counter.numpy() == 20 * rounds
    assert device.session.info().local_lane


@pytest.mark.parametrize("use", ["wait", "read", "write"])
def test_a_daemon_that_is_killed_ends_what_waits_for_it(daemon, use):
    with acceld.connect(daemon.local_address, reconnect_timeout=0.1) as session:
        x = session.device().zeros(MIB)
        never = x.device.compile("k(buffer) hang", "dummy").kernel()(x, **ONE)
        threading.Timer(0.005, daemon.process.kill).start()
        action = {"wait": lambda: never.wait(60), "read": x.numpy}
        with pytest.raises(acceld.Unavailable, match="cannot reach"):
            action.get(use, lambda: x.write(np.zeros(MIB)))()
    daemon.process.wait(60)
    daemon.process.returncode = 0


def test_transfers_that_need_more_slots_than_there_are_keep_their_bytes(device, many_threads):
    def round_trip(seed):
        values = random_bytes(19 * MIB + 4099 * seed, seed)
        x, out = device.zeros(values.size + 3, np.uint8), np.zeros_like(values)
        x[3:].write(values)
        return np.array_equal(x[3:].numpy(), values) and np.array_equal(x[3:].numpy(out), values)

    with ThreadPoolExecutor(5) as pool:
        assert all(pool.map(round_trip, range(5)))


def test_reads_that_stall_leave_slots_for_others(device, monkeypatch):
    monkeypatch.setattr("acceld._session._bulk._PROGRESS_SECONDS", 0)
    values = random_bytes(20 * MIB)
    x, stalled = device.array(values), threading.Barrier(3)

    def read(_):
        inner = []

        def progress(moved, _total):
            if moved and not inner:
                stalled.wait(60)
                inner.append(x.numpy())

        outer = x.numpy(np.zeros_like(values), progress=progress)
        return np.array_equal(outer, values) and np.array_equal(inner[0], values)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(read, range(3)))


def test_a_transfer_that_is_cut_is_taken_up_again(device, many_threads, monkeypatch):
    packets, receive = itertools.count(1), _transfers.Transfer._receive

    def cut_twice(transfer):
        return b"" if next(packets) in (20, 40) else receive(transfer)

    monkeypatch.setattr(_transfers.Transfer, "_receive", cut_twice)
    begun = calls_of(monkeypatch, _transfers.Transfer, "_map")
    values, moved = random_bytes(48 * MIB), []
    x = device.array(values, progress=lambda done, _: moved.append(done))
    assert moved == sorted(moved)
    for out in (None, np.zeros_like(values)):
        packets = itertools.count(1)
        assert np.array_equal(x.numpy(out), values)
    assert len(begun) > 3


def test_nothing_is_kept_of_a_device_or_a_session_that_has_ended(daemon):
    def mapped():
        gc.collect()
        files = []
        for descriptor in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                files.append(os.readlink(f"/proc/self/fd/{descriptor}"))
        lines = [*files, *Path("/proc/self/maps").read_text().splitlines()]
        return {
            name for name in ("staging", "commands") if any(f":acceld-{name}" in x for x in lines)
        }

    eventually(lambda: not mapped())
    with acceld.connect(daemon.local_address) as session:
        for is_lost in (False, True):
            device = session.device()
            device.array(random_bytes(MIB))
            assert mapped() == {"staging", "commands"}
            if is_lost:
                device.compile("k() crash", "dummy").kernel()(**ONE)
            else:
                device.close()
            eventually(lambda: "staging" not in mapped())
        session.device().array(random_bytes(MIB))
    eventually(lambda: not mapped())


class RawWrite:
    """The transport's protocol, without the package's care."""

    def __init__(self, array, **fields):
        place = {"buffer": array._buffer.id, "size": array.nbytes}
        request = session_pb2.WriteBufferRequest(range=place, **fields).SerializeToString()
        self.connection = array.device._session_impl.shared_memory.ask(_sockets.TRANSFER)
        self.connection.settimeout(60)
        self.connection.send(struct.pack("=QII", 0, True, False) + request)

    def offsets(self, count):
        packets = [self.connection.recv(4096) for _ in range(count)]
        return {struct.unpack("=IIQQQ", packet)[3] for packet in packets}

    def error(self):
        while _sockets.HEADER.unpack_from(packet := self.connection.recv(4096))[0] != _sockets.END:
            pass
        return str(_sockets.error_in(packet[_sockets.HEADER.size :]))


def test_a_client_that_breaks_the_protocol_is_told_and_harms_nothing(device):
    x = device.zeros(2 * MIB, np.uint8)
    assert "malformed" in RawWrite(x, data=b"!").error()
    for packet in (b"?", struct.pack("=Q", 1), struct.pack("=Q", 2 * MIB)):
        write = RawWrite(x)
        write.connection.send(packet)
        assert "does not have" in write.error()
    assert not x.numpy().any()
    check_works(device.session)


def test_the_slots_of_a_write_that_has_been_stopped_stay_the_clients_until_it_hangs_up(device):
    x = device.zeros(8 * MIB, np.uint8)
    stopped = RawWrite(x, write_id=99)
    lent = stopped.offsets(8)
    assert device._session_impl.call("StopWrite", {"write_id": 99}).size == 0
    assert "cancelled" in stopped.error()
    # These take all the other slots.
    others = []
    for count in (4, 1, 1, 1, 1):
        others.append(RawWrite(x))
        assert not lent & others[-1].offsets(count)
    last = RawWrite(x)
    stopped.connection.close()
    assert last.offsets(1) <= lent
