"""Clients on a host that falls silent. test_leases.py runs this in private namespaces."""

import os
import signal
from pathlib import Path

from helpers import eventually, run
from test_leases import client

READ_UNTIL_TOLD = """
    big = x.device.array(np.ones(16 << 20, np.uint8))
    waiter = threading.Thread(target=input)
    waiter.start()
    print()
    while waiter.is_alive():
        big.numpy()
    print(big.numpy().all())
    """


def test_its_sessions_end_while_that_of_a_stopped_client_with_a_full_window_stays(start):
    assert os.environ["OUTER_NETWORK"] != os.readlink("/proc/self/ns/net")
    run("mount", "-t", "tmpfs", "none", "/run")
    for step in (
        "link set lo up",
        "netns add far",
        "link add near up type veth peer eth0 netns far",
        "addr add 192.0.2.1/24 dev near",
        "-n far addr add 192.0.2.2/24 dev eth0",
        "-n far link set eth0 up",
    ):
        run("ip", *step.split())
    Path("/proc/sys/net/ipv4/tcp_rmem").write_text("4096 65536 65536")
    daemon = start("--backends=dummy", "--listen=0.0.0.0:7420", "--allow_insecure_remote")
    address, far = "192.0.2.1:7420", ("ip", "netns", "exec", "far")
    with (
        client(address, 1, READ_UNTIL_TOLD) as stopped,
        client(address, 1, READ_UNTIL_TOLD, far),
        client(address, 1, "print(); input()", far),
    ):

        def stop_with_a_full_window():
            stopped.send_signal(signal.SIGSTOP)
            if "persist" in run("ss", "-tno", "dst", "192.0.2.1"):
                return True
            stopped.send_signal(signal.SIGCONT)
            return False

        eventually(stop_with_a_full_window)
        run("ip", "-n", "far", "addr", "flush", "eth0")
        daemon.await_metric("acceld_sessions", 1)
        stopped.send_signal(signal.SIGCONT)
        assert stopped.communicate("\n", timeout=60)[0] == "True\n"
    # A connection to the host's own address tells its user.
    assert "user=root] opened" in daemon.log()
    assert daemon.log().count("from=192.0.2.2] the session's lease has run out") == 2
