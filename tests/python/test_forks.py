"""The Python package in forked children."""

import pytest
from client_process import CONNECTED, output_of, started

JOB = """
import multiprocessing, os, sys, threading
def job(value):
    with acceld.connect() as own:
        return int(own.device().array(np.full(1 << 20, value, np.int32)).numpy()[-1])
def in_pool(values):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(job, values)
def in_child(function):
    # It ends as a program does: with its exit handlers, and by collecting everything.
    if (child := os.fork()) == 0:
        function()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def daemon(start):
    return start("--backends=dummy", "--default_lease=1s")


def test_children_open_their_own_sessions(daemon, transport):
    program = "print(in_pool([1, 2, 3]), x.numpy().sum())"
    assert output_of(daemon.address, CONNECTED, JOB, program) == ["[1, 2, 3] 4.0"]


def test_a_fork_in_the_middle_of_transfers_harms_neither_side(daemon, transport):
    program = """
    done, wrong = threading.Event(), []
    def transfer():
        values = np.zeros(4 << 20, np.uint32)
        y = device.array(values)
        while not done.is_set():
            values += 1
            y.write(values)
            wrong.extend(np.flatnonzero(y.numpy() != values))
    busy = threading.Thread(target=transfer)
    busy.start()
    for value in range(3):
        in_child(lambda: print(job(value)))
    done.set()
    busy.join()
    print(wrong)
    """
    assert output_of(daemon.address, CONNECTED, JOB, program) == ["0", "1", "2", "[]"]


def test_a_child_connects_after_another_library_has_used_grpc(daemon):
    program = """
    import grpc, acceld, numpy as np
    channel = grpc.insecure_channel(os.environ["ACCELD_ADDRESS"], [("grpc.enable_http_proxy", 0)])
    channel.unary_unary("/acceld.v1.Acceld/GetServerInfo")(b"")
    print(in_pool([1, 2]))
    """
    assert output_of(daemon.address, JOB, program) == ["[1, 2]"]


def test_a_child_has_errors_cancellation_and_children_of_its_own(daemon, transport):
    program = """
    def child():
        own = acceld.connect()
        gate, y = own.gate(), own.device().zeros(1)
        try:
            y.device.empty(1 << 50)
        except acceld.OutOfMemory as error:
            print(error.detail.memory.required_bytes > 0)
        try:
            y.write([1], after=gate.point, progress=lambda *_: 1 / 0)
        except ZeroDivisionError:
            gate.signal()
        in_child(lambda: print(job(5)))
        print(y.numpy())
    in_child(child)
    """
    assert output_of(daemon.address, CONNECTED, JOB, program) == ["True", "5", "[0.]"]
    assert daemon.metrics()["acceld_sessions"] == 0


def test_inherited_objects_raise_at_once_and_the_parent_keeps_them(daemon):
    program = """
    import asyncio, gc
    kernel = device.compile("k(buffer)", "dummy").kernel()
    gate, queue, ended = s.gate(), device.queue(), x.fill(1)
    ended.wait()
    mapping = device.zeros(1, memory="host_visible").map()
    async def awaited():
        await gate.point
    def child():
        global x, kernel, gate, queue, mapping
        own = acceld.connect().device()
        for use in (
            x.numpy, lambda: x.write([0] * 4), lambda: x.fill(0), device.synchronize, s.info,
            lambda: kernel(x, grid=1, block=1), lambda: device.empty(1, wait=False), ended.wait,
            gate.signal, lambda: asyncio.run(awaited()), mapping.flush, mapping.invalidate,
            lambda: own.fill(x, 0), lambda: own.barrier(after=ended), device.close, queue.barrier,
        ):
            try:
                use()
            except acceld.Error as error:
                assert "forked from" in str(error), error
            else:
                raise AssertionError(use)
        x.free()
        s.close()
        del x, kernel, gate, queue, mapping, use
        gc.collect()
    in_child(child)
    gate.signal()
    kernel(x, grid=1, block=1, queue=queue, after=gate.point).wait()
    mapping.invalidate()
    print(x.numpy().sum())
    """
    assert output_of(daemon.local_address, CONNECTED, JOB, program) == ["4.0"]


@pytest.mark.parametrize("relayed", [False, True], ids=["parent", "child"])
def test_a_child_that_lives_on_does_not_keep_a_killed_clients_session(daemon, transport, relayed):
    program = f"""
    import acceld, os, signal
    if {relayed}:
        acceld.connect().close()
        if os.fork():
            signal.pause()
    session = acceld.connect()
    if os.fork():
        os.kill(os.getpid(), signal.SIGKILL)
    print("orphaned")
    signal.pause()
    """
    with started(daemon.address, program) as client:
        assert client.stdout.readline() == "orphaned\n"
        daemon.await_metric("acceld_sessions", 0)


def test_subprocesses_are_quiet_and_inherit_no_settings(daemon):
    program = """
    import os, subprocess
    for options in ({}, {"preexec_fn": os.setsid}):
        subprocess.run(["sh", "-c", "echo [$GRPC_ENABLE_FORK_SUPPORT]"], check=True, **options)
    print(x.numpy().sum())
    """
    assert output_of(daemon.address, CONNECTED, program) == ["[]", "[]", "4.0"]
