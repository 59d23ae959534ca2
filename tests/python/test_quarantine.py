"""A worker that will not die. A debugger that does not let go of it makes one."""

import ctypes
import os
import signal
import urllib.error

import acceld
import grpc
import pytest

PTRACE_SEIZE = 0x4206
WAIT_ALL = 0x40000000
QUARANTINED = 'acceld_device_quarantined{backend="dummy",device="dummy:0"}'
USED = 'acceld_budget_used_bytes{budget="dummy:0",scope="device"}'


@pytest.fixture
def make_stuck():
    """Keeps a device's worker from being reaped. Returns a function that lets go."""
    traced = []

    def let_go():
        while traced:
            os.kill(traced[-1], signal.SIGKILL)
            os.waitpid(traced.pop(), WAIT_ALL)

    def trace(device):
        pid = device.session.info().devices[0].worker_pid
        if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None) != 0:
            pytest.skip("this user may not trace the daemon's workers")
        traced.append(pid)
        return let_go

    yield trace
    let_go()


def is_serving(daemon, service):
    with grpc.insecure_channel(daemon.address) as channel:
        request = bytes([10, len(service)]) + service.encode()
        return channel.unary_unary("/grpc.health.v1.Health/Check")(request) == b"\x08\x01"


def test_its_device_is_out_of_use_until_it_has_gone(start, make_stuck):
    daemon = start(
        "--backends=dummy", "--backend_option=dummy.devices=2", "--quarantine_after=200ms"
    )
    bystander, device = (acceld.connect(daemon.address).device() for _ in range(2))
    x = device.zeros(250)
    let_go = make_stuck(device)
    x.device.session.close()

    assert daemon.metrics()[QUARANTINED] == 1
    assert daemon.metrics()[USED] == 1000
    assert daemon.get("/healthz") == "dummy:0 is quarantined\n"
    assert daemon.get("/readyz") == "ok\n"
    assert [is_serving(daemon, name) for name in ("", "dummy:0", "dummy:1")] == [True, False, True]
    assert "dummy:0 is quarantined" in daemon.ctl("doctor", check=False)
    assert bystander.session.device("dummy") is bystander
    assert bystander.array([3]).numpy() == 3
    with acceld.connect(daemon.address) as session:
        with pytest.raises(acceld.NoDevice, match="quarantined") as refusal:
            session.device("dummy:0")
        assert refusal.value.retryable
        assert session.device().name == "dummy:1"

        let_go()
        daemon.await_metric(QUARANTINED, 0)
        daemon.await_metric(USED, 0)
        assert daemon.get("/healthz") == "ok\n"
        assert session.device("dummy:0").array([4]).numpy() == 4


def test_with_no_device_left_the_daemon_is_not_ready_and_can_still_stop(start, make_stuck):
    daemon = start("--backends=dummy", "--quarantine_after=200ms")
    device = acceld.connect(daemon.address).device()
    make_stuck(device)
    with pytest.raises(acceld.TimeLimitExceeded):
        device.compile("k() hang", "dummy").kernel()(grid=1, block=1, time_limit=0.05).wait()
    assert device.read_output() == ""
    with pytest.raises(urllib.error.HTTPError, match="503"):
        daemon.get("/readyz")
    assert not is_serving(daemon, "")
    daemon.process.send_signal(signal.SIGINT)
    assert daemon.process.wait(20) == 0
