"""Which thread the Python package tells of a failure, and how often."""

import asyncio
import contextlib
import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import acceld
import numpy as np
import pytest
from acceld._stream import _unreported
from helpers import eventually

ONE = {"grid": 1, "block": 1}


@pytest.fixture
def add(dummy):
    return dummy.compile("add(buffer) increment", "dummy").kernel()


@pytest.fixture
def fail(dummy):
    return dummy.compile("k(buffer) fail", "dummy").kernel()


@pytest.fixture
def other_thread():
    """Runs functions in one thread, which lives until the end of the test."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result(60)


def raises_injected():
    return pytest.raises(acceld.Error, match="injected")


def all_errors(synchronize):
    errors = []
    while True:
        try:
            synchronize(60)
        except acceld.Error as error:
            errors.append(error)
        else:
            return errors


def test_each_point_has_its_own_outcome(dummy, add, fail):
    good, spoiled = dummy.zeros(1, np.uint32), dummy.zeros(1, np.uint32)
    first = fail(spoiled, **ONE)
    pattern = [bool(bin(n).count("1") % 2) for n in range(600)]
    points = [add(spoiled if is_skipped else good, **ONE) for is_skipped in pattern]
    for point, is_skipped in reversed(list(zip(points, pattern, strict=True))):
        if is_skipped:
            with raises_injected() as raised:
                point.wait()
            assert raised.value.detail.inherited
        else:
            point.wait()
    with raises_injected() as raised:
        first.done()
    assert not raised.value.detail.inherited
    assert good.numpy() == pattern.count(False)
    dummy.synchronize()


@pytest.mark.parametrize("way", ["wait", "wait_all", "wait_any", "await", "read", "synchronize"])
def test_a_thread_that_has_been_told_can_go_on_with_the_same_array(dummy, add, fail, way):
    async def awaited():
        await skipped

    x = dummy.zeros(1, np.uint32)
    _, skipped = fail(x, **ONE), add(x, **ONE)
    with raises_injected():
        {
            "wait": skipped.wait,
            "wait_all": lambda: acceld.wait_all([skipped]),
            "wait_any": lambda: acceld.wait_any([skipped]),
            "await": lambda: asyncio.run(awaited()),
            "read": x.numpy,
            "synchronize": dummy.synchronize,
        }[way]()
    add(x, **ONE)
    dummy.barrier().wait()
    dummy.synchronize()
    assert x.numpy() == 1


def test_being_told_again_takes_nothing_back(dummy, add, fail):
    x, gate = dummy.zeros(1, np.uint32), dummy.session.gate()
    failed = fail(x, **ONE)
    with raises_injected():
        failed.wait()
    add(x, **ONE, after=gate.point)
    with raises_injected():
        failed.wait()
    dummy.session.info()
    gate.signal()
    assert x.numpy() == 1


@pytest.mark.parametrize("target", ["dummy:0", "dummy:1"])
def test_a_copy_from_before_a_refusal_was_reported_is_skipped(open_device, target):
    device = open_device("dummy", "--backend_option=dummy.devices=2")
    x, y = device.zeros(1), device.session.device(target).zeros(1)
    gate = device.session.gate()
    refused = device.compile("k(buffer)", "dummy").kernel()(x, grid=1, block=1 << 20)
    y.device.copy(x, y, after=gate.point)
    with pytest.raises(acceld.InvalidArgument):
        refused.wait()
    device.session.info()
    gate.signal()
    with pytest.raises(acceld.InvalidArgument):
        y.numpy()


def test_an_error_keeps_no_array_alive_once_it_has_been_handled(dummy, fail):
    def attempt():
        x = dummy.zeros(1)
        fail(x, **ONE)
        x.numpy()

    gc.disable()
    try:
        with contextlib.suppress(acceld.Error):
            attempt()
        eventually(lambda: dummy.session.info().buffer_count == 0)
    finally:
        gc.enable()


def test_telling_one_thread_does_not_let_another_take_the_bytes(dummy, add, fail, other_thread):
    x = dummy.zeros(1, np.uint32)
    with raises_injected():
        fail(x, **ONE).wait()
    other_thread(lambda: add(x, **ONE))
    with raises_injected():
        other_thread(dummy.synchronize)
    dummy.synchronize()


def test_synchronize_raises_each_cause_once_and_in_order(dummy, add, fail):
    arrays = [dummy.zeros(1, np.uint32) for _ in range(5)]
    for x in arrays:
        fail(x, **ONE)
        add(x, **ONE)
    with raises_injected():
        arrays[2].numpy()
    assert [e.detail.origin.value for e in all_errors(dummy.synchronize)] == [1, 3, 7, 9]


def test_synchronize_tells_of_work_that_was_skipped_after_the_report(dummy, fail):
    x, y = dummy.zeros(1), dummy.zeros(1)
    with raises_injected():
        fail(x, **ONE).wait()
    dummy.copy(x, y)
    assert len(all_errors(dummy.synchronize)) == 1


def test_a_queue_reports_its_own_failures_even_once_it_is_gone(dummy, fail):
    first, second = dummy.queue(), dummy.queue()
    fail(dummy.zeros(1), **ONE, queue=first)
    second.synchronize()
    with raises_injected():
        first.synchronize()
    fail(dummy.zeros(1), **ONE, queue=dummy.queue())
    assert len(all_errors(dummy.session.synchronize)) == 1


def test_a_mistake_is_left_to_its_thread_for_as_long_as_that_lives(dummy, fail, other_thread):
    def mistakes():
        fail(dummy.zeros(1), **ONE)
        dummy.empty(1 << 50, wait=False)

    other_thread(mistakes)
    dummy.barrier().wait()
    dummy.session.synchronize()
    assert len(other_thread(lambda: all_errors(dummy.synchronize))) == 2

    brief = threading.Thread(target=mistakes)
    brief.start()
    brief.join()
    assert len(all_errors(dummy.synchronize)) == 2


def test_a_careless_thread_does_not_disturb_a_careful_one(cpu):
    source = "ACCELD_KERNEL void k(const acceld_group* g, const float* x, float* y) { *y = *x; }"
    kernel, double = cpu.compile(source, "c").kernel(), acceld.jit(lambda x: x * 2)
    done = threading.Event()

    def careless():
        while not done.is_set():
            y = cpu.zeros(4)
            with contextlib.suppress(acceld.Error):
                kernel(y, y, grid=1, block=1 << 30)
                y.numpy()

    other = threading.Thread(target=careless)
    other.start()
    try:
        for value in range(100):
            result = double(cpu.array(np.full(4, value, np.float32)))
            cpu.synchronize()
            assert result.numpy()[0] == 2 * value
    finally:
        done.set()
        other.join()


def test_a_failed_allocation_is_reported_once_with_all_that_used_it(dummy):
    for learn in (lambda x: x.numpy(), lambda x: x.fill(0).wait(), lambda _: dummy.synchronize()):
        x = dummy.empty(1 << 50, np.uint8, wait=False)[:4]
        x.fill(1)
        with pytest.raises(acceld.OutOfMemory):
            learn(x)
        dummy.synchronize()


@pytest.mark.parametrize("kept", [_unreported.MAX_KEPT, 100])
def test_no_failed_allocation_goes_uncounted(dummy, monkeypatch, kept):
    monkeypatch.setattr(_unreported, "MAX_KEPT", kept)
    for _ in range(2000):
        dummy.empty(1 << 50, wait=False)
    errors = all_errors(dummy.synchronize)
    raised = sum(isinstance(error, acceld.OutOfMemory) for error in errors)
    counted = [int(re.match(r"(\d+) more errors", str(error))[1]) for error in errors[raised:]]
    assert (raised, sum(counted)) == (min(kept, 2000), max(2000 - kept, 0))


@pytest.mark.parametrize("local", [False, True], ids=["copy", "shared"])
def test_a_mapping_shows_no_failed_bytes_and_a_flush_replaces_them(open_device, local):
    device = open_device("dummy", local=local)
    x = device.zeros(4, memory="host_visible")
    mapping, fail = x.map(), device.compile("k(buffer) fail", "dummy").kernel()
    assert mapping.shared == local
    fail(x[3:], **ONE)
    for look in (mapping.invalidate, mapping.invalidate, x.map):
        with raises_injected():
            look()
    fail(x[:1], **ONE)
    mapping.array[:] = 5
    mapping.flush()
    mapping.invalidate()
    assert x.numpy().tolist() == [5] * 4
    assert len(all_errors(device.synchronize)) == 1


def test_many_waits_over_queues_and_gates_each_get_their_outcome(dummy):
    queues = [dummy.queue() for _ in range(8)]
    gates = [dummy.session.gate() for _ in queues]
    points = [queues[n % 8].barrier(after=gates[n % 8].point) for n in range(2000)]

    async def main():
        outcomes = asyncio.gather(*points, return_exceptions=True)
        await asyncio.sleep(0)
        gates[5].signal()
        assert acceld.wait_any(points) == 5
        gates[6].fail("no")
        with pytest.raises(acceld.GateFailed):
            acceld.wait_all(points)
        for gate in gates[:5] + gates[7:]:
            gate.signal()
        return await outcomes

    failed = [isinstance(each, acceld.GateFailed) for each in asyncio.run(main())]
    assert failed == [n % 8 == 6 for n in range(2000)]
    acceld.wait_all([*(point for n, point in enumerate(points) if n % 8 != 6), gates[0].point])
