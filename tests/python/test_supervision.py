"""What a supervisor or a log reader sees of the daemon. test_packages.py has a real systemd."""

import json
import os
import re
import signal
import socket
import subprocess

import acceld
import numpy as np
import pytest
from helpers import certify, eventually

FORGERY = 'x"\\\t\n<3>a\r\x1b[2J\x85b\u2028{"level":"error"}'


def test_it_tells_readiness_and_stopping_and_feeds_the_watchdog(start, tmp_path_factory):
    path = tmp_path_factory.mktemp("n") / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(str(path))
        supervisor.settimeout(60)
        variables = ("env", f"NOTIFY_SOCKET={path}", "WATCHDOG_USEC=300000")
        daemon = start("--backends=dummy", wrapper=variables)
        assert [supervisor.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
        daemon.process.terminate()
        eventually(lambda: supervisor.recv(99) == b"STOPPING=1")
        assert b"EXTEND_TIMEOUT_USEC=60000000" in supervisor.recv(99)


def activate(listener, *flags):
    script = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec acceld "$@"'
    flags = ("--backends=dummy", "--metrics_listen=none", "--cache_size=0", *flags)
    return subprocess.Popen(
        ["sh", "-c", script, "-", *flags], stdin=listener, stderr=subprocess.PIPE, text=True
    )


def test_an_inherited_port_has_tls_and_outlasts_the_daemon(config, tmp_path):
    certify(tmp_path, "ca")
    certify(tmp_path, "server", "ca", "IP:127.0.0.1")
    config.write("{tls: {certificate: server.pem, key: server.key}, tenants: {a: {tokens: <a>}}}")
    values = np.arange(4_000_000)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tls:127.0.0.1:{listener.getsockname()[1]}"
        for _ in range(2):
            with activate(listener, f"--config={config.path}") as daemon:
                try:
                    with acceld.connect(address, token="a", tls_ca=tmp_path / "ca.pem") as session:
                        device = session.device()
                        np.testing.assert_array_equal(device.array(values).numpy(), values)
                finally:
                    daemon.send_signal(signal.SIGINT)
            assert daemon.returncode == 0


def test_an_inherited_port_beyond_loopback_is_refused_like_any_other():
    with (
        socket.create_server(("0.0.0.0", 0)) as listener,
        activate(listener, "--check_config") as daemon,
    ):
        assert "--allow_insecure_remote" in daemon.stderr.read()


def test_a_watched_config_file_is_reloaded_when_it_changes(serve, config):
    daemon = serve("tenants: {a: {tokens: <old>}}", "--watch_config=20ms")

    def replace(text):
        draft = type(config)(config.path.with_suffix(".new"))
        draft.write(text)
        os.replace(draft.path, config.path)

    replace("tenants: {a: {colour: red}}")
    eventually(lambda: "not reloaded" in daemon.log())
    acceld.connect(daemon.address, token="old").close()
    replace("tenants: {a: {tokens: <new>}}")
    eventually(
        lambda: acceld.connect(daemon.address, token="new"), [acceld.Unauthenticated]
    ).close()
    eventually(lambda: daemon.log().count("reloaded") == 2)


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ("text", r"\d{4}-\S+Z (?P<level>[A-Z]+) (\[(?P<fields>.*?)\] )?(?P<message>.*)"),
        ("journal", r"<(?P<level>\d)>(\[(?P<fields>.*?)\] )?(?P<message>.*)"),
        ("json", None),
    ],
)
def test_a_client_cannot_forge_a_line_of_the_log(start, form, pattern):
    daemon = start("--backends=dummy", f"--log_format={form}")
    with acceld.connect(daemon.address, name=FORGERY) as session, pytest.raises(acceld.DeviceLost):
        session.device().compile("k() crash", "dummy").kernel("k")(grid=1, block=1).wait()
    lines = daemon.log().splitlines()
    entries = [
        re.fullmatch(pattern, line).groupdict() if pattern else json.loads(line) for line in lines
    ]
    (opened,) = (entry for entry in entries if "opened" in entry["message"])
    assert opened["message"] == 'opened as "x"\\\t <3>a??[2J??b???{"level":"error"}"'
    (lost,) = (entry for entry in entries if "is lost" in entry["message"])
    assert lost["level"] == {"text": "WARNING", "journal": "4", "json": "warning"}[form]
    fields = lost.get("fields") or f"session={lost['session']} tenant={lost['tenant']}"
    assert fields == "session=1 tenant=default"
