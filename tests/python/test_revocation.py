"""A reload that takes away a caller's authority ends all that it has open, and nothing else."""

import os
import queue
import socket
import struct

import acceld
import grpc
import pytest
import raw_http2
from acceld.v1 import session_pb2
from helpers import certify

SERVICE = "/acceld.v1.Acceld/"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def open_session(channel, metadata=()):
    reply = channel.unary_unary(SERVICE + "CreateSession")(b"", metadata=metadata)
    return session_pb2.CreateSessionResponse.FromString(reply).token


@pytest.fixture
def begin_call():
    """Begins a call that sends no message."""
    done = queue.SimpleQueue()
    calls = []

    def begin(channel, method, metadata):
        calls.append(
            channel.stream_stream(SERVICE + method)(
                iter(done.get, None), metadata=metadata, timeout=60
            )
        )
        return calls[-1]

    yield begin
    for _ in calls:
        done.put(None)


def test_a_removed_token_loses_its_calls_on_a_session_and_a_connection_that_go_on(
    serve, config, begin_call
):
    daemon = serve("tenants: {a: {tokens: [<kept>, <removed>]}}")
    with (
        grpc.insecure_channel(daemon.address) as channel,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as local,
    ):
        first, second, third = (open_session(channel, bearer("kept")) for _ in range(3))
        local.connect(daemon.local_address.removeprefix("unix:") + ".lane")
        local.send(struct.pack("=IIQ", 1, 0, 0) + f"{third} removed".encode())
        assert local.recv(8)
        removed = [("acceld-session", first), *bearer("removed")]
        calls = [
            begin_call(channel, name, removed) for name in ("WriteBuffer", "EndSession", "Execute")
        ]
        watch = channel.unary_stream(SERVICE + "WatchPressure")(b"", metadata=removed)
        kept = begin_call(channel, "Execute", [("acceld-session", second), *bearer("kept")])
        for call in (calls[-1], watch, kept):
            call.initial_metadata()

        config.write("tenants: {a: {tokens: <kept>}}")
        assert daemon.reload()
        for call in calls:
            with pytest.raises(grpc.RpcError, match="CANCELLED"):
                list(call)
        assert watch.exception(timeout=60).code() == grpc.StatusCode.UNAUTHENTICATED
        local.settimeout(60)
        raw_http2.await_end(local)
        assert kept.is_active()
        assert daemon.metrics()["acceld_sessions"] == 3


@pytest.mark.parametrize("credential", ["tokens: <t>", f"users: {os.geteuid()}"])
@pytest.mark.parametrize("listener", ["address", "local_address"])
def test_an_idle_connection_of_a_removed_caller_is_closed(serve, config, credential, listener):
    daemon = serve(f"tenants: {{a: {{{credential}}}}}")
    metadata = dict(bearer("t")) if "tokens" in credential else {}
    with raw_http2.dial(getattr(daemon, listener)) as client:
        create = raw_http2.call(0, SERVICE + "CreateSession", bytes(5), **metadata)
        client.sendall(raw_http2.greeting() + create)
        daemon.await_metric("acceld_sessions", 1)
        config.write("tenants: {a: {}}")
        assert daemon.reload()
        raw_http2.await_end(client)
    assert daemon.metrics()["acceld_sessions"] == 0


def test_a_removed_authority_ends_what_its_certificates_have_open(serve, tmp_path):
    def read(*names):
        return b"".join((tmp_path / name).read_bytes() for name in names)

    def trust(*authorities):
        (tmp_path / "clients.pem").write_bytes(read(*(f"{name}.pem" for name in authorities)))

    def array_of(name):
        files = {"tls_certificate": tmp_path / f"{name}.pem", "tls_key": tmp_path / f"{name}.key"}
        session = acceld.connect(
            f"tls:{daemon.address}", tls_ca=tmp_path / "server.pem", reconnect_timeout=1, **files
        )
        return session.device().array([7])

    for authority in ("old", "good", "new"):
        certify(tmp_path, authority)
        certify(tmp_path, f"by-{authority}", authority, "DNS:runner")
    certify(tmp_path, "server", hosts="IP:127.0.0.1")
    trust("old", "good")
    daemon = serve("""
        tls: {certificate: server.pem, key: server.key, client_ca: clients.pem}
        tenants: {ci: {certificates: runner}}
        """)
    revoked, kept = array_of("by-old"), array_of("by-good")
    trust("old", "good", "new")
    assert daemon.reload()
    assert revoked.numpy().tolist() == [7]

    old = grpc.ssl_channel_credentials(read("server.pem"), read("by-old.key"), read("by-old.pem"))
    with grpc.secure_channel(daemon.address, old) as unused:
        # It has passed the handshake, but shown no credentials yet.
        unused.unary_unary("/grpc.health.v1.Health/Check")(b"")
        trust("good", "new")
        assert daemon.reload()
        with pytest.raises(grpc.RpcError, match="revoked"):
            open_session(unused)
    assert daemon.metrics()["acceld_sessions"] == 1
    with pytest.raises((acceld.SessionEnded, acceld.Unauthenticated, acceld.Unavailable)):
        revoked.numpy()
    assert kept.numpy().tolist() == array_of("by-new").numpy().tolist() == [7]
