"""The Python package while its process exits, or is paused."""

import signal
import time

import pytest
from client_process import CONNECTED, output_of, started

pytestmark = pytest.mark.usefixtures("transport")

LAST_STEPS = """
def last_steps():
    import acceld, numpy as np
    large = device.array(np.arange(3 << 20, dtype=np.uint32))
    s.save("checkpoint", {"large": large})
    with acceld.connect() as new:
        print(new.restore("checkpoint")["large"].numpy()[-1], x.numpy().sum())
"""


@pytest.fixture
def daemon(start):
    return start("--backends=dummy")


@pytest.mark.parametrize(
    "parts",
    [
        ("import atexit; atexit.register(last_steps)", CONNECTED),
        (CONNECTED, "import atexit; atexit.register(last_steps)"),
        (CONNECTED, "import weakref; weakref.finalize(s, last_steps)"),
        (
            CONNECTED,
            "from threading import Thread, main_thread",
            "Thread(target=lambda: (main_thread().join(), last_steps())).start()",
        ),
    ],
    ids=["atexit_before_import", "atexit", "finalize", "thread"],
)
def test_sessions_work_until_the_very_end_and_are_closed_then(daemon, tmp_path, parts):
    assert output_of(daemon.address, LAST_STEPS, *parts, cwd=tmp_path) == ["3145727 4.0"]
    assert daemon.metrics()["acceld_sessions"] == 0


def test_transfers_work_at_exit_where_python_starts_no_more_threads(daemon):
    program = """
    import atexit, threading
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")
    @atexit.register
    def last_steps():
        threading.Thread.start = refuse
        values = np.arange(3 << 20, dtype=np.uint32)
        print(np.array_equal(device.array(values).numpy(), values))
    """
    assert output_of(daemon.address, CONNECTED, program) == ["True"]
    assert daemon.metrics()["acceld_sessions"] == 0


def test_an_exit_handler_can_be_the_first_to_import_the_package(daemon):
    handler = CONNECTED + "print(x.numpy().sum())"
    program = f"import atexit; atexit.register(exec, {handler!r}, {{}})"
    assert output_of(daemon.address, program) == ["4.0"]
    assert daemon.metrics()["acceld_sessions"] == 0


def test_a_finalizer_that_comes_too_late_gets_an_error(daemon):
    program = """
    class Late:
        def __del__(self, uses=(x.numpy, acceld.connect), close=s.close, error=acceld.Error):
            for use in uses:
                try:
                    use()
                except error as caught:
                    print(type(caught).__name__)
            close()
    late = Late()
    """
    assert output_of(daemon.address, CONNECTED, program) == ["SessionEnded", "Unavailable"]


BUSY = """
import contextlib, threading
gate = s.gate(600)
large = device.zeros(3 << 20)
large.fill(1, after=gate.point)
def keep_trying(use):
    while True:
        with contextlib.suppress(acceld.Error):
            use()
for use in (large.numpy, lambda: large.write(np.zeros(3 << 20)), lambda: x.fill(2).wait(None)):
    threading.Thread(target=keep_trying, args=(use,), daemon=True).start()
s.info()
print("busy")
input()
"""


def test_exit_does_not_wait_for_daemon_threads_or_an_open_gate(daemon):
    with started(daemon.address, CONNECTED, BUSY) as client:
        assert client.communicate("\n", timeout=60)[0] == "busy\n"
        assert client.returncode == 0
    daemon.await_metric("acceld_sessions", 0)


def test_exit_does_not_wait_for_a_daemon_that_is_stopped(daemon):
    with started(daemon.address, CONNECTED, BUSY) as client:
        assert client.stdout.readline() == "busy\n"
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            assert client.communicate("\n", timeout=60)[0] == ""
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert client.returncode == 0


def test_exit_does_not_wait_for_a_daemon_that_has_gone(start):
    daemon = start("--backends=dummy", "--drain_timeout=0")
    with started(daemon.address, CONNECTED, BUSY) as client:
        assert client.stdout.readline() == "busy\n"
        daemon.process.terminate()
        daemon.process.wait(60)
        assert "Traceback" not in client.communicate("\n", timeout=60)[0]
        assert client.returncode == 0


@pytest.mark.parametrize("pause", ["stopped", "gil"])
def test_a_pause_counts_towards_no_lease_and_no_timeout(daemon, pause):
    program = f"""
    import acceld, ctypes, os, signal, threading
    s = acceld.connect(lease=1)
    device = s.device()
    x = device.array([7])
    slow = device.compile("k(buffer) sleep 700ms", "dummy").kernel()
    def pause():
        print("pausing")
        if {pause == "gil"}:
            ctypes.PyDLL(None).sleep(4)
        else:
            os.kill(os.getpid(), signal.SIGSTOP)
    threading.Timer(0.1, pause).start()
    slow(x, grid=1, block=1).wait(3)
    print(x.numpy())
    """
    with started(daemon.address, program) as client:
        assert client.stdout.readline() == "pausing\n"
        if pause == "stopped":
            time.sleep(4)
            client.send_signal(signal.SIGCONT)
        assert client.communicate(timeout=60)[0] == "[7]\n"
