"""A session lasts as long as its client lives, however silent that is, and no longer."""

import contextlib
import signal
import subprocess
import sys
import textwrap

import grpc
import pytest
from acceld.v1 import session_pb2
from helpers import eventually, run_in_private_network, running

LISTENERS = ["address", "local_address"]


@contextlib.contextmanager
def client(address, lease, code, wrapper=()):
    """A process that has `x` on the daemon. It has printed a line."""
    head = f"""
        import acceld, ctypes, numpy as np, os, sys, threading
        session = acceld.connect({address!r}, lease={lease}, reconnect_timeout=60)
        x = session.device().array(np.arange(4))
        """
    script = textwrap.dedent(head) + textwrap.dedent(code)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(*wrapper, sys.executable, "-u", "-c", script, **pipes) as process:
        assert process.stdout.readline()
        yield process


def outlast_a_lease(daemon, seconds):
    """Returns once a session without a stream has had its lease run out."""
    before = daemon.log().count("lease has run out")
    request = session_pb2.CreateSessionRequest(lease={"seconds": seconds})
    with grpc.insecure_channel(daemon.address) as channel:
        channel.unary_unary("/acceld.v1.Acceld/CreateSession")(request.SerializeToString())
    eventually(lambda: daemon.log().count("lease has run out") > before)


def test_a_client_that_holds_the_gil_keeps_its_session(start):
    daemon = start("--backends=dummy")
    code = """
        print()
        ctypes.PyDLL(None).getchar()
        print(x.numpy().sum())
        """
    with client(daemon.address, 1, code) as process:
        outlast_a_lease(daemon, 2)
        assert process.communicate("\n", timeout=60)[0] == "6\n"


@pytest.mark.parametrize("listener", LISTENERS)
@pytest.mark.parametrize(
    "work", ["None", "big.numpy()", "big.write(ones)", "x.fill(1, after=gate.point).wait(None)"]
)
def test_a_stopped_client_keeps_its_session(start, listener, work):
    daemon = start("--backends=dummy")
    code = f"""
        ones, gate, done = np.ones(16 << 20, np.uint8), session.gate(), threading.Event()
        big = x.device.array(ones)
        threading.Thread(target=lambda: (input(), gate.signal(), done.set())).start()
        print()
        while not done.wait(0.001):
            {work}
        print(big.numpy().all())
        """
    with client(getattr(daemon, listener), 1, code) as process:
        process.send_signal(signal.SIGSTOP)
        outlast_a_lease(daemon, 2)
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n", timeout=60)[0] == "True\n"


@pytest.mark.parametrize("listener", LISTENERS)
def test_a_killed_client_loses_its_session_at_once_though_a_child_has_its_sockets(start, listener):
    daemon = start("--backends=dummy")
    code = """
        libc = ctypes.PyDLL(None)
        # Unlike fork, this call runs no handlers that could close anything.
        if libc.syscall(57) == 0:
            libc.getchar()
            libc._exit(0)
        print()
        threading.Event().wait()
        """
    with client(getattr(daemon, listener), 3600, code) as process:
        process.kill()
        daemon.await_metric("acceld_sessions", 0)
    assert "the session's client process has ended" in daemon.log()


def test_a_host_that_vanishes_is_told_from_a_client_that_is_stopped(tmp_path):
    run_in_private_network("vanishing_host.py", tmp_path)
