"""Callers without credentials take nothing that tenants and health checks need."""

import contextlib
import os
import resource
import socket
import struct
import subprocess

import acceld
import grpc
import pytest
import raw_http2
from helpers import certify, eventually

TENANTS = "tenants: {a: {tokens: <a>}}\n"
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
EMPTY_MESSAGE, SERVING = bytes(5), b"\x08\x01"


@pytest.fixture
def sockets():
    """Closes what it is given."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def count(daemon, what):
    return len(os.listdir(f"/proc/{daemon.process.pid}/{what}"))


def check_serves(daemon, kept):
    assert kept.numpy().tolist() == [7]
    for address in (daemon.address, daemon.local_address):
        with acceld.connect(address, token="a") as session:
            assert session.device().array([8]).numpy().tolist() == [8]
        with grpc.insecure_channel(address) as channel:
            assert channel.unary_unary(CHECK)(b"", timeout=60) == SERVING
            assert next(channel.unary_stream(WATCH)(b"", timeout=60)) == SERVING


@pytest.mark.parametrize(
    ("method", "data"),
    [
        (REFLECTION, b""),
        (WATCH, EMPTY_MESSAGE),
        (CHECK, b""),
        (CHECK, EMPTY_MESSAGE),
        ("/acceld.v1.Acceld/CreateSession", b""),
        ("/acceld.v1.Acceld/Execute", b""),
        ("/acceld.v1.Acceld/ReceiveBuffer", b""),
        ("/no.such.Service/Method", b""),
    ],
    ids=lambda value: value.rpartition("/")[2] if isinstance(value, str) else len(value),
)
def test_calls_that_are_left_open_hold_few_threads(serve, sockets, method, data):
    daemon = serve(TENANTS)
    kept = acceld.connect(daemon.address, token="a").device().array([7])
    calls = b"".join(raw_http2.call(number, method, data) for number in range(100))
    for index in range(45):
        client = sockets(raw_http2.dial(daemon.address if index % 2 else daemon.local_address))
        client.sendall(raw_http2.greeting(window=0) + calls)
    # Until they have all arrived, newer calls can displace a health check.
    eventually(lambda: check_serves(daemon, kept) is None, [grpc.RpcError, acceld.Unavailable])
    eventually(lambda: count(daemon, "task") < 400)
    listing = subprocess.check_output(["grpcurl", "-plaintext", daemon.address, "list"], timeout=60)
    assert b"acceld.v1.Acceld" in listing


@pytest.mark.parametrize(
    "method", [REFLECTION, "/acceld.v1.Acceld/CreateSession"], ids=["reflection", "refused"]
)
def test_a_tenant_is_served_in_the_middle_of_a_burst(serve, sockets, method):
    daemon = serve(TENANTS)
    calls = b"".join(raw_http2.call(number, method) for number in range(2000))
    for client in [sockets(raw_http2.dial(daemon.address)) for _ in range(20)]:
        with contextlib.suppress(ConnectionError):
            client.sendall(raw_http2.greeting() + calls)
    with acceld.connect(daemon.address, token="a") as session:
        assert count(daemon, "task") < 2048
        assert session.device().array([8]).numpy().tolist() == [8]


@pytest.mark.parametrize("kind", ["tcp", "http2", "unix", "shared_memory"])
def test_idle_connections_leave_descriptors_for_tenants(start, config, sockets, kind):
    config.write(TENANTS)
    flags = (f"--config={config.path}", "--backends=dummy")
    daemon = start(*flags, wrapper=("prlimit", "--nofile=512"))
    kept = acceld.connect(daemon.address, token="a").device().array([7])
    for _ in range(1000):
        if kind == "shared_memory":
            client = sockets(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            client.connect(daemon.local_address.removeprefix("unix:") + ".lane")
            continue
        client = sockets(raw_http2.dial(daemon.local_address if kind == "unix" else daemon.address))
        if kind == "http2":
            client.sendall(raw_http2.greeting())
    check_serves(daemon, kept)
    assert count(daemon, "fd") < 256
    with acceld.connect(daemon.local_address, token="a") as session:
        assert session.device().zeros(4, memory="host_visible").map().shared


def test_unfinished_handshakes_displace_only_those_of_their_own_host(
    start, config, sockets, tmp_path
):
    certify(tmp_path, "server", hosts="IP:127.0.0.1")
    config.write(TENANTS + "tls: {certificate: server.pem, key: server.key}")
    flags = (f"--config={config.path}", "--backends=dummy")
    daemon = start(*flags, wrapper=("prlimit", "--nofile=512"))
    trust = grpc.ssl_channel_credentials((tmp_path / "server.pem").read_bytes())
    with grpc.secure_channel(daemon.address, trust) as channel:
        watch = channel.unary_stream(WATCH)(b"")
        assert next(watch) == SERVING
        flood = [
            sockets(socket.create_connection(daemon.address.split(":"), 60, ("127.0.0.3", 0)))
            for _ in range(1000)
        ]
        raw_http2.await_end(flood[900])
        address, authority = f"tls:{daemon.address}", tmp_path / "server.pem"
        with acceld.connect(address, token="a", tls_ca=authority) as session:
            assert session.device().array([8]).numpy().tolist() == [8]
        assert watch.is_active()
    assert "closed a connection from 127.0.0.3" in daemon.log()


@pytest.mark.parametrize("method", [CHECK, REFLECTION], ids=["health", "reflection"])
def test_a_large_message_without_credentials_is_not_kept(serve, sockets, method):
    daemon = serve(TENANTS)
    client = sockets(raw_http2.dial(daemon.address))
    # The daemon's settings, which the greeting acknowledges, open a window of several MiB.
    assert client.recv(1 << 16)
    start_of_message = struct.pack("!BI", 0, 60 << 20)
    client.sendall(raw_http2.greeting() + raw_http2.call(0, method, start_of_message))
    with contextlib.suppress(ConnectionError):
        client.sendall(raw_http2.frame(raw_http2.DATA, bytes(16000), stream=1) * 100)
    raw_http2.await_end(client)
    assert "it has sent too much without credentials" in daemon.log()


def test_a_tenants_connection_outlasts_a_flood_that_a_proxy_sends_on_it(serve):
    daemon = serve(TENANTS)
    token = [("authorization", "Bearer a")]
    with grpc.insecure_channel(daemon.address) as channel:
        pressure = channel.unary_stream("/acceld.v1.Acceld/WatchPressure")(b"", metadata=token)
        pressure.initial_metadata()
        watches = [channel.unary_stream(WATCH)(b"") for _ in range(1000)]
        eventually(lambda: sum(each.is_active() for each in watches) <= 256)
        assert channel.unary_unary("/acceld.v1.Acceld/GetServerInfo")(b"", metadata=token)
        assert pressure.is_active()
