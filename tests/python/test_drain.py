"""Stopping on SIGTERM."""

import time
import urllib.error

import acceld
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}


def begin_drain(daemon):
    daemon.process.terminate()
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            daemon.get("/readyz")
        except urllib.error.HTTPError as error:
            return error.code
    return None


def test_accepted_work_ends_and_can_be_read_while_new_sessions_are_refused(start):
    daemon = start("--backends=dummy")
    with acceld.connect(daemon.address) as session:
        device = session.device()
        program = device.compile("add(buffer) increment\nslow() sleep 100ms", "dummy")
        counter, gate = device.zeros(1, np.uint32), session.gate()
        for _ in range(5):
            program.kernel("slow")(**ONE, after=gate.point)
            program.kernel("add")(counter, **ONE)
        assert begin_drain(daemon) == 503
        with pytest.raises(acceld.Unavailable, match="stopping"):
            acceld.connect(daemon.address)
        gate.signal()
        assert counter.numpy().tolist() == [5]
        assert daemon.get("/healthz") == "ok\n"
    assert daemon.process.wait(20) == 0


@pytest.mark.parametrize("ending", ["timeout", "second signal", "silence"])
def test_a_session_that_stays_does_not_keep_the_daemon_for_ever(start, ending):
    daemon = start("--backends=dummy", f"--drain_timeout={'1s' if ending == 'timeout' else '1h'}")
    with acceld.connect(daemon.address, lease=2) as session:
        device = session.device()
        if ending != "silence":
            device.compile("k() hang", "dummy").kernel()(**ONE)
        session.info()
        assert begin_drain(daemon) == 503
        if ending == "second signal":
            daemon.process.terminate()
        assert daemon.process.wait(60) == 0
