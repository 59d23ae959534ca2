"""The backend webgpu: in the daemon's own Chromium, and in the page as a user opens it."""

import os
import signal
from pathlib import Path

import acceld
import numpy as np
import pytest
from agents import ATTACH, BROWSER, SOFTWARE_GPU, browser, link_for
from helpers import certify, descendants, eventually, need, read_if_alive, run

COUNT = """@group(0) @binding(0) var<storage, read_write> x: array<u32>;
    var<push_constant> rounds: u32;
    @compute @workgroup_size(1) fn count_up() {
      for (var i = 0u; i < rounds; i++) { x[0] = x[0] * 3 + 1; }
    }"""


@pytest.fixture(autouse=True)
def chromium():
    need(BROWSER)


def command_of(pid):
    return read_if_alive(f"/proc/{pid}/cmdline")


def browsers_of(daemon):
    commands = map(command_of, descendants(daemon.process.pid))
    return sum("--type=gpu-process" in command for command in commands)


def start_endless_job(device):
    x = device.zeros(1, np.uint32)
    count = device.compile(COUNT, "wgsl").kernel()
    count(x, 2, grid=1)
    assert x.numpy() == 4
    return count(x, 2**32 - 1, grid=60000)


def test_it_passes_the_conformance_suite():
    # No daemon is at that address, so the selftest starts its own.
    output = run("accelctl", "--address=unix:/nonexistent", "selftest", "webgpu")
    assert "[  PASSED  ] 28 tests." in output


def test_no_launch_is_lost_or_held_back_between_batches(open_device):
    device = open_device("webgpu")
    x, count = device.zeros(1, np.uint32), device.compile(COUNT, "wgsl").kernel()
    for launches in (1023, 1, 1024, 5001):
        x.write(np.zeros(1, np.uint32))
        for i in range(launches):
            count(x, 1 + i % 3, grid=1)
        rounds = sum(1 + i % 3 for i in range(launches))
        assert x.numpy() == (3**rounds - 1) // 2 % 2**32


def test_the_daemon_s_browser_is_sandboxed_serves_every_tenant_and_is_started_again(serve):
    daemon = serve(
        "tenants: {ann: {tokens: [<ann>]}, bob: {tokens: [<bob>]}}", backends="webgpu,dummy"
    )
    processes = [each for each in descendants(daemon.process.pid) if "chrom" in command_of(each)]
    assert not any(
        "#" in command_of(each) or "--no-sandbox" in command_of(each) for each in processes
    )
    for renderer in [each for each in processes if "--type=renderer" in command_of(each)]:
        status = Path(f"/proc/{renderer}/status").read_text()
        assert "Seccomp:\t2" in status
        assert "Uid:\t0" not in status
    assert "Seccomp:\t2" in status
    with (
        acceld.connect(daemon.address, token="ann") as ann,
        acceld.connect(daemon.address, token="bob") as bob,
    ):
        kept = bob.device("dummy").array([1, 2])
        assert bob.device("webgpu").array([3]).numpy() == 3
        job = start_endless_job(ann.device("webgpu"))
        os.killpg(os.getpgid(processes[0]), signal.SIGKILL)
        with pytest.raises(acceld.DeviceLost, match="the agent has closed"):
            job.wait(60)
        assert kept.numpy().tolist() == [1, 2]
        device = eventually(lambda: ann.device("webgpu"), [acceld.NoDevice])
        assert (device.array([1, 2]) + 1).numpy().tolist() == [2, 3]


def test_an_endless_kernel_in_the_daemon_s_browser_ends_with_its_session_and_harms_no_other(start):
    daemon = start("--backends=webgpu")
    with acceld.connect(daemon.address) as other:
        x = other.device("webgpu").array([1, 2])
        assert x.numpy().tolist() == [1, 2]
        with acceld.connect(daemon.address) as session:
            start_endless_job(session.device("webgpu"))
            assert (x + 1).numpy().tolist() == [2, 3]
            assert browsers_of(daemon) == 3
        eventually(lambda: browsers_of(daemon) == 2)
        assert (x + 2).numpy().tolist() == [3, 4]


def test_a_browser_that_cannot_start_is_explained(start):
    daemon = start("--backends=webgpu,dummy", "--browser=/bin/false")
    assert "the daemon's Chromium has ended" in daemon.ctl("backends")


def test_the_page_shows_what_runs_and_its_button_stops_it(serve, tmp_path):
    certify(tmp_path, "daemon", hosts="IP:127.0.0.1")
    daemon = serve("tls: {certificate: daemon.pem, key: daemon.key}", ATTACH)
    daemon.address = daemon.local_address
    link = link_for(daemon)
    with (
        browser(tmp_path, *SOFTWARE_GPU, "--ignore-certificate-errors") as tab,
        acceld.connect(daemon.address) as session,
    ):
        tab.open(link.partition("#")[0], "needs the whole link")
        tab.open(link)
        assert "as webgpu:0 and webcodecs:0" in tab.text()
        assert "#" not in tab.evaluate("location.href")
        device = session.device("webgpu")
        x = device.zeros(1 << 20, np.uint32)
        device.compile(COUNT, "wgsl").kernel()(x, 3, grid=1)
        assert x[0].numpy() == 13
        eventually(lambda: "count_up" in tab.text())
        tab.evaluate("document.getElementById('stop').click()")
        assert "no longer lent" in tab.text()
        with pytest.raises(acceld.DeviceLost, match="the button in its page was pressed"):
            eventually(lambda: x.numpy() is None)
        assert [each.name for each in session.devices()] == ["dummy:0"]
        tab.open(link, "the link has been used")


@pytest.mark.parametrize(
    ("end", "cause"),
    [(signal.SIGKILL, "has closed"), (signal.SIGSTOP, "has not answered for 4s; it may be asleep")],
    ids=["closed", "asleep"],
)
def test_a_browser_that_goes_in_mid_job_harms_no_other_session(start, tmp_path, end, cause):
    daemon = start("--backends=cpu", ATTACH, "--attach_timeout=4s")
    with (
        browser(tmp_path, *SOFTWARE_GPU) as tab,
        acceld.connect(daemon.address) as session,
        acceld.connect(daemon.address) as other,
    ):
        tab.open(link_for(daemon))
        kept = [each.device("cpu").array([1, 2]) for each in (session, other)]
        idle = other.device("webcodecs").zeros(4)
        job = start_endless_job(session.device("webgpu"))
        os.killpg(tab.process.pid, end)
        with pytest.raises(acceld.DeviceLost, match=cause):
            job.wait(60)
        with pytest.raises(acceld.DeviceLost, match=cause):
            idle.numpy()
        assert [each.numpy().tolist() for each in kept] == [[1, 2], [1, 2]]
        eventually(lambda: [each.name for each in other.devices()] == ["cpu:0"])
        eventually(lambda: "webgpu" not in daemon.ctl("budgets"))


def test_launches_that_a_browser_would_skip_are_made_right_or_refused(open_device):
    device = open_device("webgpu")
    source = """
        @group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(2) @binding(0) var<storage> z: array<f32>;
        struct Given { weights: array<f32, 3> }
        var<push_constant> given: Given;
        @compute @workgroup_size(4) fn add(@builtin(local_invocation_index) i: u32) {
          y[i] = x[i] + given.weights[2] * z[i];
        }
        @compute @workgroup_size(1) fn both() { x[0] = 1; y[0] = 2; }"""
    program, x = device.compile(source, "wgsl"), device.array(np.float32([1, 2, 3, 4]))
    program.kernel("add")(x, x, x, 0.0, 0.0, 10.0, grid=1)
    assert x.numpy().tolist() == [11, 22, 33, 44]
    with pytest.raises(acceld.Unsupported, match='writes both "x" and "y", which overlap'):
        program.kernel("both")(x, x, grid=1).wait()
    many = "".join(f"@group(0) @binding({i}) var<storage> b{i}: u32;" for i in range(40))
    for wrong, error, cause in [
        (many + "@compute @workgroup_size(1) fn k() {}", acceld.Unsupported, "storage buffers"),
        ("@compute @workgroup_size(4096) fn k() {}", acceld.CompileError, "4096"),
        ("\nfn k() { nonsense(); }", acceld.CompileError, r"mine\.wgsl:2:10: error: .*nonsense"),
    ]:
        with pytest.raises(error, match=cause):
            device.compile(wrong, "wgsl", name="mine.wgsl")
    assert device.array([5]).numpy() == 5
