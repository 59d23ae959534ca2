"""Whom the metrics port answers, and what it tells them."""

import contextlib
import os
import resource
import socket

import acceld
import pytest

PATHS = ["/", "/metrics", "/healthz", "/readyz"]


def connect(daemon, user=None):
    if user is not None:
        os.seteuid(user)
    try:
        connection = socket.socket()
    finally:
        os.seteuid(os.getuid())
    connection.settimeout(60)
    connection.connect(("127.0.0.1", int(daemon.metrics_address.rpartition(":")[2])))
    return connection


def answer(connection):
    """The status and the body."""
    with connection, connection.makefile("rb") as stream:
        head, _, body = stream.read().decode().partition("\r\n\r\n")
    return int(head.split()[1]), body


def get(daemon, path, *headers, user=None):
    connection = connect(daemon, user)
    connection.sendall("\r\n".join([f"GET {path} HTTP/1.0", *headers, "", ""]).encode())
    return answer(connection)


def test_a_name_that_a_foreign_site_could_own_is_refused_on_every_path(start):
    daemon = start("--backends=dummy")
    own = socket.gethostname()
    with acceld.connect(daemon.address, name="private-job"):
        for host in (
            "other.example",
            "localhost.other.example:9420",
            "127.0.0.1.other.example",
            f"{own}.other.example",
            "other.example.",
        ):
            for path in PATHS:
                status, body = get(daemon, path, f"Host: {host}")
                assert status == 403
                assert "--metrics_hosts" in body
                assert "private-job" not in body


def test_the_names_that_scrapers_and_probes_use_are_answered(start):
    daemon = start("--backends=dummy", "--metrics_hosts=gpu1.example.com")
    for host in (
        "LOCALHOST:9420",
        "10.244.1.7:9420",
        "[fd00::7]:9420",
        "acceld:9420",
        "acceld.tools.svc",
        "acceld.tools.svc.cluster.local.:9420",
        "host.docker.internal",
        socket.gethostname(),
        "GPU1.example.com:9420",
    ):
        assert [get(daemon, path, f"Host: {host}")[0] for path in PATHS] == [200] * 4, host
    # HAProxy's check has no Host.
    assert get(daemon, "/readyz") == (200, "ok\n")


def test_sessions_are_not_shown_through_a_neighbours_name_or_a_proxy(start):
    daemon = start("--backends=dummy")
    with acceld.connect(daemon.address, name="private-job"):
        assert "private-job" in get(daemon, "/", "Host: localhost")[1]
        for header in ("Host: printer.local", "X-Forwarded-For: 192.0.2.7"):
            page = get(daemon, "/", header)[1]
            assert "dummy:0" in page
            assert "private-job" not in page


@pytest.mark.skipif(os.getuid() != 0, reason="only root can connect as another user")
def test_another_user_sees_no_session_and_no_path(start, tmp_path):
    daemon = start("--backends=dummy", f"--sandbox_paths={tmp_path}")
    with acceld.connect(daemon.address, name="private-job") as session:
        session.device().zeros(4).share("private-weights")
        assert all(text in get(daemon, "/")[1] for text in ("private-job", str(tmp_path)))
        for path in PATHS:
            status, body = get(daemon, path, "Host: localhost", user=61001)
            assert status == 200
            assert "private-" not in body
            assert str(tmp_path) not in body


def test_idle_and_slow_connections_hold_back_no_request(start):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon = start("--backends=dummy")
    beginnings = [
        b"",
        b"GET /metr",
        b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n",
        b"GET / HTTP/1.0\r\n\r\n",
    ]
    with contextlib.ExitStack() as stack:
        for i in range(min(3000, most // 2)):
            stack.enter_context(connect(daemon)).sendall(beginnings[i % 4])
        slow = stack.enter_context(connect(daemon))
        slow.sendall(b"GET /healthz HT")
        assert get(daemon, "/healthz") == (200, "ok\n")
        assert "acceld_sessions 0" in get(daemon, "/metrics")[1]
        # So those answers did not wait for earlier connections to time out.
        slow.sendall(b"TP/1.0\r\n\r\n")
        assert answer(slow) == (200, "ok\n")
        assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < 700


def test_a_malformed_or_endless_request_costs_only_its_connection(start):
    daemon = start("--backends=dummy")
    with connect(daemon) as connection:
        connection.sendall(b"\x16\x03\x01 nonsense\r\n\r\n")
        assert answer(connection)[0] == 400
    with connect(daemon) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /" + bytes(64 << 20))
    assert get(daemon, "/healthz") == (200, "ok\n")
