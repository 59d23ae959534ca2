"""Timestamps, benchmarks, exclusive leases, time limits and traces.

Only lower bounds on time are checked.
"""

import json
import os
import signal
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import acceld
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}

# Each has one buffer, and never ends while that holds zero.
ENDLESS = {
    "cpu": "ACCELD_KERNEL void k(const acceld_group* g, volatile int* x) { while (!*x); }",
    "cuda": "__global__ void k(volatile int* x) { while (!*x); }",
    "vulkan": """#version 450
        layout(binding = 0) volatile buffer B { int x; };
        void main() { while (x == 0); }""",
    "opencl": "kernel void k(volatile global int* x) { while (!*x); }",
}
ENDLESS |= {"opengl": ENDLESS["vulkan"], "level_zero": ENDLESS["opencl"]}


def scripted(device, line):
    return device.compile(line, "dummy").kernel()


def neighbour_of(device, name=None):
    return acceld.connect(device._session_impl.connection.address).device(name or device.name)


def await_queued(device):
    deadline = time.monotonic() + 60
    while not device.session.info().queued_commands:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda", "opencl", "opengl", "level_zero"])
def test_any_command_has_timestamps_in_the_order_that_it_ran(open_device, backend):
    device = open_device(backend)
    kernel = device.compile(ENDLESS[backend], device.formats[0]).kernel()
    x, y = device.zeros((1024, 4096), np.int32), device.zeros((1024, 4096), np.int32)
    with device.record() as graph:
        device.copy(x, y)
    before = time.monotonic_ns()
    points = [
        device.fill(x, 1, timed=True),
        device.update(x[0][:1], [2], timed=True),
        kernel(x, **ONE, timed=True),
        device.copy(x[:, :64], y[:, :64], timed=True),
        graph.replay(timed=True),
        *(device.barrier(timed=True) for _ in range(600)),
    ]
    untimed = device.barrier()
    stamps = [stamp for point in points[:5] + points[5::50] for stamp in point.timestamps()]
    assert stamps == sorted(stamps)
    assert stamps[0] >= before
    assert points[0].elapsed() > 0
    assert points[4].elapsed() > 0
    with pytest.raises(acceld.InvalidArgument, match="not `timed`"):
        untimed.elapsed()


def test_a_time_leaves_out_earlier_work_and_survives_a_failure_beside_it(open_device):
    device = open_device("dummy", "--backend_option=dummy.devices=2")
    first = scripted(device, "k() sleep 20ms")(**ONE, timed=True)
    second = scripted(device, "k() sleep 10ms")(
        **ONE, timed=True, queue=device.queue(), after=first
    )
    assert first.elapsed() >= 0.02
    assert second.elapsed() >= 0.01
    with pytest.raises(acceld.Error, match="injected"):
        scripted(device, "k() fail")(**ONE, timed=True).elapsed()
    across = device.copy(device.zeros(4), device.session.device("dummy:1").zeros(4), timed=True)
    after = device.barrier(timed=True)
    assert first.timestamps()[1] <= across.timestamps()[0] <= after.timestamps()[0]


def test_a_benchmark_runs_as_often_as_asked_after_earlier_work(dummy):
    count, counter = scripted(dummy, "k(buffer) increment"), dummy.zeros(1, np.uint32)
    dummy.fill(counter, 1000, after=scripted(dummy, "k() sleep 50ms")(**ONE, queue=dummy.queue()))
    timings = count.benchmark(counter, **ONE, warmup_runs=7, runs=300)
    assert (len(timings.runs), timings.exclusive, counter.numpy()[0]) == (300, False, 1307)
    assert timings.median == pytest.approx(statistics.median(timings.runs), abs=1e-9)
    with dummy.record() as graph:
        count(counter, **ONE)
        scripted(dummy, "k() sleep 30ms")(**ONE)
    timings = graph.benchmark()
    assert len(timings.runs) == 5
    assert min(timings.runs) >= 0.03


def test_a_benchmark_fails_as_its_operation_does_and_leaves_the_device_usable(dummy):
    count, counter = scripted(dummy, "k(buffer) increment"), dummy.zeros(1, np.uint32)
    with pytest.raises(acceld.InvalidArgument, match="takes 1 arguments"):
        count.benchmark(**ONE)
    with pytest.raises(acceld.InvalidArgument, match="must be a run"):
        count.benchmark(counter, **ONE, runs=0)
    with pytest.raises(acceld.Error, match="injected"):
        scripted(dummy, "k(buffer) fail").benchmark(counter, **ONE)
    counter.recover()
    assert counter.numpy()[0] == 0
    with pytest.raises(acceld.TimeLimitExceeded):
        scripted(dummy, "k() hang").benchmark(**ONE, exclusive=True, time_limit=0.05)


def test_flushing_the_cache_is_charged_to_the_session_for_the_call(open_device):
    roomy, tight = open_device("dummy"), open_device("dummy", hard_limit_bytes=1 << 20)
    assert len(scripted(roomy, "k()").benchmark(**ONE, runs=2, flush_cache=True).runs) == 2
    roomy.zeros(1).free()
    with pytest.raises(acceld.OutOfMemory, match="to flush the cache"):
        scripted(tight, "k()").benchmark(**ONE, flush_cache=True)


def test_an_exclusive_lease_keeps_a_busy_neighbour_out_and_lets_it_go_on(dummy):
    other = neighbour_of(dummy)
    theirs, mine = scripted(other, "k() sleep 2ms"), scripted(dummy, "k() sleep 50ms")
    spans = []
    with ThreadPoolExecutor() as pool:
        measured = pool.submit(mine.benchmark, **ONE, runs=6, exclusive=True)
        while not measured.done():
            spans.append(theirs(**ONE, timed=True).timestamps())
    spans.append(theirs(**ONE, timed=True).timestamps())
    assert measured.result().exclusive
    assert max(later[0] - earlier[1] for earlier, later in pairwise(spans)) >= 6 * 50e6


def test_no_worker_starts_during_an_exclusive_lease(open_device):
    device = open_device("dummy", "--spare_workers=0")
    other = neighbour_of(device)
    with ThreadPoolExecutor() as pool:
        measured = pool.submit(
            scripted(device, "k() sleep 50ms").benchmark,
            **ONE,
            warmup_runs=0,
            runs=20,
            exclusive=True,
        )
        await_queued(device)
        other.close()
        other.session.device("dummy")
        assert not device.session.info().queued_commands
    assert measured.result().exclusive


def test_an_exclusive_lease_ends_at_its_limit_and_says_so(open_device):
    device = open_device("dummy", "--max_hold=100ms")
    other = neighbour_of(device)
    assert not scripted(device, "k() sleep 60ms").benchmark(**ONE, runs=3, exclusive=True).exclusive
    scripted(other, "k() hang")(**ONE)
    await_queued(other)
    assert not scripted(device, "k()").benchmark(**ONE, runs=1, exclusive=True).exclusive
    other.queue().barrier().wait()


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
def test_an_endless_kernel_meets_its_time_limit_and_the_device_is_usable_again(
    open_device, backend
):
    device = open_device(backend)
    other = neighbour_of(device)
    kept = other.array([1, 2, 3], np.int32)
    kernel = device.compile(ENDLESS[backend], device.formats[0]).kernel()
    x = device.zeros(1, np.int32)
    earlier = x.fill(0)
    endless = kernel(x, grid=(65535, 64), block=1, time_limit=0.2)
    # Enough to fill a driver's queue, if they reached it.
    later = [kernel(x, **ONE) for _ in range(3000)]
    with pytest.raises(
        acceld.TimeLimitExceeded, match=r"launch 2 .* time limit of 200ms"
    ) as caught:
        endless.wait(60)
    assert isinstance(caught.value, acceld.Timeout)
    assert isinstance(caught.value, acceld.DeviceLost)
    earlier.wait()
    for attempt in (later[-1].wait, x.numpy):
        with pytest.raises(acceld.TimeLimitExceeded):
            attempt()
    assert device.session.device(backend).array([5]).numpy().tolist() == [5]
    assert kept.numpy().tolist() == [1, 2, 3]


def test_a_time_limit_leaves_out_waits_and_the_work_before_and_after(dummy):
    slow, quick = scripted(dummy, "k() sleep 700ms"), scripted(dummy, "k()")
    gate = dummy.session.gate()
    gated = quick(**ONE, queue=dummy.queue(), after=gate.point, time_limit=0.5)
    slow(**ONE)
    quick(**ONE, time_limit=0.5)
    slow(**ONE).wait()
    gate.signal()
    gated.wait()
    with pytest.raises(acceld.InvalidArgument, match="time limit is 0"):
        quick(**ONE, time_limit=0).wait()


def start_trace(daemon, *arguments):
    process = subprocess.Popen(
        ["accelctl", "trace", *map(str, arguments)],
        env=os.environ | {"ACCELD_ADDRESS": daemon.address},
        cwd=daemon.folder,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any("watching" in line for line in process.stderr)
    return process


def finish_trace(daemon, process):
    process.communicate(timeout=60)
    assert process.returncode == 0
    return json.loads((daemon.folder / "trace.json").read_text())["traceEvents"]


def test_a_trace_waits_for_its_session_and_has_each_queue_and_failure(start):
    daemon = start("--backends=dummy")
    process = start_trace(daemon, 'a "job"')
    with acceld.connect(daemon.address, name="another") as session:
        session.device().barrier().wait()
    with acceld.connect(daemon.address, name='a "job"') as session:
        device = session.device()
        x = device.array(np.arange(1 << 14))  # A small one would take no transfer.
        slow = scripted(device, 'sl"o\\w() sleep 5ms')(**ONE)
        device.queue().fill(x, 0, after=slow).wait()
        with pytest.raises(acceld.TimeLimitExceeded):
            scripted(device, "stuck() hang")(**ONE, time_limit=0.05).wait()
    events = finish_trace(daemon, process)
    tracks = {
        event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    # The file has no order between queues.
    ran = sorted((event for event in events if event["ph"] != "M"), key=lambda each: each["name"])
    assert [each["name"] for each in ran] == ["fill", 'sl"o\\w', "stuck", "write"]
    fill, slow, stuck, write = ran
    assert tracks[write["tid"]] == "transfers"
    assert stuck["tid"] == slow["tid"] != fill["tid"]
    assert slow["dur"] >= 5000
    assert "time limit" in stuck["args"]["error"]


def bytes_written(process):
    counts = dict(
        line.split(": ") for line in Path(f"/proc/{process.pid}/io").read_text().splitlines()
    )
    return int(counts["wchar"])


def test_a_trace_joins_a_running_session_and_ends_on_ctrl_c(start):
    daemon = start("--backends=dummy")
    with acceld.connect(daemon.address) as session:
        device = session.device()
        device.barrier().wait()
        process = start_trace(daemon, session.id)
        assert "being traced already" in daemon.ctl("trace", session.id, check=False)
        assert "no open session 99" in daemon.ctl("trace", 99, check=False)
        assert "nothing was written" in daemon.ctl("trace", "--duration=0.1", check=False)
        points = [device.barrier() for _ in range(10_000)]
        points[-1].wait()
        # The file has no name until it is whole.
        while bytes_written(process) < 100_000:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        values = [
            event["args"]["value"] for event in finish_trace(daemon, process) if event["ph"] == "X"
        ]
        assert values == list(range(2, 2 + len(values)))
        device.barrier().wait()


def test_accelctl_saves_the_first_run_and_times_the_rest(start, tmp_path):
    daemon = start("--backends=cpu")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/step.h").write_text("#define STEP 3\n")
    (tmp_path / "add.c").write_text(
        '#include <stdio.h>\n#include "lib/step.h"\n'
        "ACCELD_KERNEL void k(const acceld_group* g, int* x) {"
        'if (!*x) puts("first"); *x += STEP; }'
    )
    run = ["run", "add.c", "--header", "lib/step.h", "--block=1", "out:x.npy:i32:1", "--time"]
    printed, report = daemon.ctl(*run, "--runs=9", "--flush_cache").splitlines()
    assert (printed, np.load(tmp_path / "x.npy")[0]) == ("first", 3)
    assert "the median of 9 runs" in report
    times = json.loads(daemon.ctl(*run, "--runs=3", "--exclusive", "--json"))
    assert (times["median_nanos"], times["exclusive"]) == (sorted(times["run_nanos"])[1], True)
