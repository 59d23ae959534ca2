"""Ctrl-C at any instruction of the Python package leaves the session consistent."""

import asyncio
import contextlib
import gc
import itertools
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import acceld
import numpy as np
import pytest
from helpers import eventually
from interrupts import at_each_instruction, handled, interrupted, interruptible

ONE = {"grid": 1, "block": 1}
LARGE = 3 << 20


@pytest.fixture(autouse=True)
def without_cycle_collection():
    """An interrupt would be lost in some other library's finalizer."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(autouse=True)
def with_short_polls(monkeypatch):
    """On a host that polls, each turn of that loop would be tried as a place to interrupt."""
    monkeypatch.setattr("acceld._shared_memory._rings._POLLS", (None,))


@pytest.fixture
def elsewhere():
    """Runs a function in another thread, which a lock that is still held would stop."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result(60)


def cases(name, values, over_shared_memory):
    """All run over TCP, and those that meet other code there also through shared memory."""
    pairs = [("tcp", each) for each in values] + [("unix", each) for each in over_shared_memory]
    parametrize = pytest.mark.parametrize(("transport", name), pairs, indirect=["transport"])
    return lambda test: pytest.mark.usefixtures("transport")(parametrize(test))


def scripted(device, line):
    return device.compile(line, "dummy").kernel()


@cases("way", ["submit", "wait", "synchronize", "replay"], ["wait", "synchronize"])
def test_an_operation_runs_once_or_not_at_all_and_later_points_are_right(dummy, elsewhere, way):
    add, fail = scripted(dummy, "add(buffer) increment"), scripted(dummy, "k() fail")
    counter, count = dummy.zeros(1, np.uint32), 0
    with dummy.record() as graph:
        add(counter, **ONE)
    action = {
        "submit": lambda: add(counter, **ONE),
        "wait": lambda: acceld.wait_all([add(counter, **ONE), dummy.barrier()]),
        "synchronize": lambda: (add(counter, **ONE), dummy.synchronize()),
        "replay": graph.replay,
    }[way]

    def check():
        before, failed, after = dummy.barrier(), fail(**ONE), add(counter, **ONE)
        acceld.wait_all([before, after])
        with pytest.raises(acceld.Error, match="injected"):
            failed.wait()
        return counter.numpy()[0]

    for was_interrupted in at_each_instruction(action):
        before, count = count, elsewhere(check)
        assert count - before in ((1, 2) if was_interrupted else (2,))


@cases("way", ["wait", "read", "synchronize", "allocation"], ["wait", "read"])
def test_an_error_counts_as_reported_only_once_it_has_been_raised(dummy, way):
    fail, x, caught = scripted(dummy, "k(buffer) fail"), dummy.zeros(1), []

    def prepare():
        caught.clear()
        if way == "allocation":
            dummy.empty(1 << 50, wait=False)
        failed = None if way == "allocation" else fail(x, **ONE)
        x.recover() if way != "read" else None
        return {"wait": failed and failed.wait, "read": x.numpy}.get(way, dummy.synchronize)

    def action():
        try:
            learn()
        except acceld.Error as error:
            caught.append(error)

    learn = prepare()
    for _ in at_each_instruction(action):
        if not caught:
            with pytest.raises(acceld.Error, match=r"injected|cannot allocate"):
                dummy.synchronize()
        dummy.synchronize()
        learn = prepare()


@pytest.mark.parametrize("what", ["array", "batched", "mapping", "share", "gate", "queue", "graph"])
def test_no_object_is_left_behind(dummy, what):
    session, x = dummy.session, dummy.zeros(1, memory="host_visible")
    names = map(str, range(10**6))
    kept = []

    def record():
        with dummy.record():
            kept[0].fill(1)

    action = {
        "array": lambda: dummy.zeros(1).free(),
        "batched": lambda: dummy.empty(1, wait=False),
        # A mapping and a graph each keep their array.
        "mapping": lambda: kept[0].map(),
        "share": lambda: x.share(next(names)),
        "gate": session.gate,
        # A device takes only 64.
        "queue": dummy.queue,
        "graph": record,
    }[what]
    kept.append(dummy.empty(1, memory="host_visible"))
    for _ in at_each_instruction(action):
        pass
    kept.clear()
    gc.collect()
    eventually(lambda: (session.info().buffer_count, session.info().pending_sync_points) == (1, 0))
    assert len([dummy.queue() for _ in range(60)]) == 60
    x.fill(2).wait()
    session.synchronize()


def test_no_session_is_left_behind(start):
    daemon = start("--backends=dummy", "--quiet")
    for _ in at_each_instruction(lambda: acceld.connect(daemon.address, lease=600).close(), step=3):
        pass
    gc.collect()
    daemon.await_metric("acceld_sessions", 0)


def test_lazy_arrays_can_be_evaluated_afterwards(cpu, elsewhere):
    x = cpu.array(np.float32([1, 2]))
    acceld.evaluate(x + 1)
    for _ in at_each_instruction(lambda: acceld.evaluate(x + 1), step=29):
        assert elsewhere(lambda: (x + 1).numpy().tolist()) == [2, 3]


@pytest.mark.parametrize("again", [False, True], ids=["once", "during_clean_up"])
@cases("way", ["small", "large", "cached", "mapping"], ["large", "mapping"])
def test_an_abandoned_write_never_lands_after_later_work(dummy, elsewhere, way, again):
    ones = np.ones(LARGE if way == "large" else 16, np.uint8)
    x = dummy.array(ones, memory="host_visible", cache=way == "cached")
    mapping, slow = x.map(), scripted(dummy, "k(buffer) sleep 1ms")
    action = mapping.flush if way == "mapping" else lambda: x.write(ones, cache=way == "cached")

    def later_work():
        assert not x[-16:].numpy().any()
        x.fill(0).wait()
        # The write has to wait for this, which keeps it on its way for longer.
        slow(x, **ONE)

    x.fill(0).wait()
    for _ in at_each_instruction(action, again, step=5 if way == "large" else 1):
        x.fill(0)
        elsewhere(later_work)


@pytest.mark.parametrize("size", [16, LARGE])
@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.usefixtures("transport")
def test_a_write_that_is_abandoned_while_it_waits_never_lands(dummy, size, cache):
    def give_up(*_):
        raise TimeoutError

    ones = np.ones(size, np.uint8)
    x, gate = dummy.array(ones, cache=cache), dummy.session.gate()
    x.fill(0)
    with pytest.raises(TimeoutError):
        x.write(ones, after=gate.point, progress=give_up, cache=cache)
    gate.signal()
    gate.point.wait()
    assert not x.numpy().any()
    assert not x.numpy().any()


@pytest.mark.usefixtures("transport")
def test_failed_transfers_leave_no_finalizers_in_which_an_interrupt_would_be_lost(dummy):
    x = dummy.zeros(3 * LARGE)
    scripted(dummy, "k(buffer) fail")(x, **ONE)
    for transfer in (x.numpy, lambda: x.write(np.zeros(x.size), after=x.device.barrier())):
        scripted(dummy, "k() fail")(**ONE)
        with contextlib.suppress(acceld.Error):
            transfer()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        gc.collect()
        assert not [each for each in gc.garbage if hasattr(type(each), "__del__")]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_loop_of_operations_does_not_set_off_the_cycle_collector(dummy):
    x = dummy.zeros(1)
    for _ in range(2):
        before, most = gc.get_count()[0], 0
        for _ in range(3000):
            x.fill(1)
            most = max(most, gc.get_count()[0] - before)
    # Its threshold is 700.
    assert most < 350


def ctrl_c_after(seconds, action):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            action()
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.usefixtures("transport")
def test_a_signal_in_the_middle_of_a_write_leaves_no_late_bytes(vulkan):
    ones = np.ones(8 << 20, np.uint32)
    x = vulkan.array(ones)
    for attempt in range(20):
        ctrl_c_after(0.002 + 0.001 * attempt, lambda: x.write(ones))
        x.fill(0).wait()
        assert not x.numpy().any()


@pytest.mark.usefixtures("transport")
def test_signals_while_submitting_leave_the_queue_usable(dummy):
    x, draw = dummy.zeros(4), random.Random(1)

    def keep_filling():
        while True:
            x.fill(-1)

    for value in range(100):
        ctrl_c_after(draw.uniform(0.001, 0.004), keep_filling)
        x.fill(value).wait(60)
        assert x.numpy()[0] == value


@pytest.mark.parametrize("again", [False, True], ids=["once", "during_clean_up"])
@cases("size", [16, LARGE], [LARGE])
def test_an_abandoned_read_leaves_the_array_alone_afterwards(dummy, size, again):
    x, out = dummy.array(np.ones(size, np.uint8)), np.zeros(size, np.uint8)
    for _ in at_each_instruction(lambda: x.numpy(out), again, step=1 if size == 16 else 7):
        out[:] = 0
        assert x.numpy().all()
        assert not out.any()


@pytest.mark.usefixtures("transport")
def test_abandoned_transfers_give_their_call_slots_back(serve):
    daemon = serve("tenants: {a: {tokens: [<a>], max_calls: 2}}")
    with acceld.connect(daemon.address, token="a") as session:
        device = session.device()
        x, y = device.zeros(1), device.zeros(1)
        scripted(device, "k(buffer) hang")(x, **ONE, queue=device.queue())
        for transfer in (x.numpy, lambda: x.write([1])) * 2:
            ctrl_c_after(0.05, transfer)
        assert y.numpy() == 0


@pytest.mark.usefixtures("transport")
def test_an_interrupted_await_leaves_the_session_usable(dummy, elsewhere):
    async def main():
        for instruction in range(400):
            steps = dummy.barrier().__await__()
            interrupted(lambda steps=steps: next(steps, None), instruction)
            await dummy.barrier()

    with interruptible():
        asyncio.run(main())
    elsewhere(dummy.synchronize)


@pytest.mark.usefixtures("transport")
def test_a_signal_handler_can_use_the_session_that_it_interrupts(dummy):
    add, seen = scripted(dummy, "add(buffer) increment"), []
    counter, launches = dummy.zeros(1, np.uint32), 0

    def checkpoint(*_):
        add(counter, **ONE).wait(60)
        seen.append(counter.numpy()[0])
        if len(seen) < 50:
            signal.setitimer(signal.ITIMER_REAL, 0.002)

    previous = signal.signal(signal.SIGALRM, checkpoint)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        while len(seen) < 50:
            launches += 1
            point = add(counter, **ONE)
            if launches % 50 == 0:
                point.wait(60)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert counter.numpy() == launches + 50
    assert seen == sorted(set(seen))


def test_a_handler_can_use_shared_memory_between_any_two_instructions(open_device, monkeypatch):
    monkeypatch.setenv("ACCELD_POLLING", "off")
    device = open_device("dummy", local=True)
    add, counter = scripted(device, "add(buffer) increment"), device.zeros(1, np.uint32)
    seen, whole_runs = [], 0

    def work():
        device.empty(1, wait=False)
        add(counter, **ONE)
        seen.append(int(counter.numpy()[0]))

    with interruptible():
        for instruction in itertools.count():
            # After this the thread drives the stream again, whatever the handler has left.
            work()
            assert seen[-1] == len(seen)
            whole_runs = 0 if handled(work, instruction, work) else whole_runs + 1
            if whole_runs == 5:
                break
    device.synchronize()
    assert counter.numpy() == len(seen) > 1000
    assert device.session.info().buffer_count == 1
