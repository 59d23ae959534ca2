"""Tokens, certificates and the users of Unix sockets, and who may see what."""

import json
import os
import shutil
import socket
import struct
import subprocess

import acceld
import grpc
import numpy as np
import pytest
from acceld.v1 import service_pb2
from helpers import certify

TENANTS = """
    tenants:
      a: {tokens: <secret-a>}
      b: {tokens: [<secret-b>]}
      ops: {tokens: <secret-ops>, admin: true}
    """
METHODS = service_pb2.DESCRIPTOR.services_by_name["Acceld"].methods


def code_of(channel, method, metadata, request=b""):
    """Of a call with one message. None if it is let in and stays open."""
    call = channel.stream_stream(f"/acceld.v1.Acceld/{method.name}")(
        iter([request]), metadata=metadata, timeout=30
    )
    try:
        if method.name in ("WatchPressure", "TraceSession"):
            call.initial_metadata()
            return call.exception(timeout=0.5).code()
        list(call)
    except grpc.FutureTimeoutError:
        call.cancel()
        return None
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def test_every_method_checks_its_caller_and_whose_the_session_is(serve):
    daemon = serve(TENANTS)
    with acceld.connect(daemon.address, token="secret-a") as session:
        x = session.device().array([1, 2, 3])
        stolen = ("acceld-session", session._impl.token)
        # A new method needs a session, unless it is added here.
        without_session = {
            "GetServerInfo",
            "ListBackends",
            "ListDevices",
            "ListBudgets",
            "ListSessions",
            "WatchPressure",
            "TraceSession",
            "EndSession",
            "CreateSession",
            "FindRoom",
            "Compile",
            "CreateAttachToken",
        }
        for address in (daemon.address, daemon.local_address):
            with grpc.insecure_channel(address) as channel:
                for method in METHODS:
                    for header in (None, "Bearer wrong", "Bearer ", "Basic secret-a", "secret-a"):
                        metadata = [stolen, *([("authorization", header)] if header else [])]
                        assert (
                            code_of(channel, method, metadata) == grpc.StatusCode.UNAUTHENTICATED
                        ), method.name
                    for other in () if method.name in without_session else ("b", "ops"):
                        metadata = [stolen, ("authorization", f"bearer secret-{other}")]
                        # Only a ticket opens that one.
                        refusal = (
                            "UNAUTHENTICATED"
                            if method.name == "ReceiveBuffer"
                            else "PERMISSION_DENIED"
                        )
                        assert code_of(channel, method, metadata).name == refusal, method.name
        assert x.numpy().tolist() == [1, 2, 3]
        exposed = daemon.log() + daemon.get("/metrics")
        assert "secret" not in exposed
        assert session._impl.token not in exposed


def test_a_request_that_would_swell_in_memory_is_refused_unparsed(serve):
    daemon = serve(TENANTS)
    method = next(each for each in METHODS if each.name == "Poll")
    # 30 million empty sync points, which would take over a gigabyte.
    swelling = b"\x0a\x00" * (30 << 20)
    with (
        acceld.connect(daemon.address, token="secret-a") as session,
        grpc.insecure_channel(daemon.address) as channel,
    ):
        assert code_of(channel, method, (), swelling) == grpc.StatusCode.UNAUTHENTICATED
        known = session._impl.metadata
        assert code_of(channel, method, known, swelling) == grpc.StatusCode.RESOURCE_EXHAUSTED
        for garbage in (b"\x0a\x05", b"\x0b" + swelling):
            assert code_of(channel, method, known, garbage) == grpc.StatusCode.INVALID_ARGUMENT


def test_the_shared_memory_transport_checks_the_tenant_too(serve):
    daemon = serve(TENANTS)
    with acceld.connect(daemon.local_address, token="secret-a") as session:
        x = session.device().zeros(4, memory="host_visible")
        assert x.map().shared

        def answer(bearer):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                connection.connect(daemon.local_address.removeprefix("unix:") + ".lane")
                connection.send(
                    struct.pack("=IIQ", 1, 0, 0) + f"{session._impl.token} {bearer}".encode()
                )
                return connection.recv(8)

        assert [answer(bearer) for bearer in ("", "wrong", "secret-b", "secret-ops")] == [b""] * 4
        assert answer("secret-a")


def test_only_an_admin_sees_traces_or_ends_the_sessions_of_others(serve, monkeypatch):
    daemon = serve(TENANTS)
    a, b = (acceld.connect(daemon.address, token=f"secret-{name}", name="job") for name in "ab")

    def listed(what, key):
        return [entry[key] for entry in json.loads(daemon.ctl(what, "--json"))[what]]

    monkeypatch.setenv("ACCELD_TOKEN", "secret-b")
    assert listed("sessions", "id") == [b.id]
    assert set(listed("budgets", "tenant")) == {"", "b"}
    for command in ("end", "trace"):
        assert 'does not belong to tenant "b"' in daemon.ctl(command, a.id, check=False)
    daemon.ctl("end", b.id)
    assert "nothing was written" in daemon.ctl("trace", "job", "--duration=0.2", check=False)
    monkeypatch.setenv("ACCELD_TOKEN", "secret-ops")
    assert listed("sessions", "tenant") == ["a"]
    assert set(listed("budgets", "tenant")) == {"", "a", "b", "ops"}
    daemon.ctl("end", a.id)
    with pytest.raises(acceld.SessionEnded):
        a.device()


def test_a_retry_key_and_a_cached_upload_are_their_tenants_own(serve):
    daemon = serve(TENANTS)
    with grpc.insecure_channel(daemon.address) as channel:
        create = channel.unary_unary("/acceld.v1.Acceld/CreateSession")
        first, again, other = (
            create(
                b"",
                metadata=[
                    ("authorization", f"Bearer secret-{name}"),
                    ("acceld-retry-key", "k" * 16),
                ],
            )
            for name in "aab"
        )
    assert first == again != other
    for name in "aab":
        with acceld.connect(daemon.address, token=f"secret-{name}") as session:
            session.device().array(np.arange(1000), cache=True)
    assert daemon.metrics()['acceld_upload_cache_lookups_total{result="hit"}'] == 1


def test_accelctl_makes_a_token_that_its_hash_lets_in(serve, tmp_path):
    made = subprocess.run(["accelctl", "token"], capture_output=True, text=True, check=True)
    (tmp_path / "token").write_text(made.stdout)
    daemon = serve("tenants:\n  ci:\n" + made.stderr.splitlines()[-1])
    assert "dummy:0" in daemon.ctl("devices", "--token_file=token")
    assert "has no token" in daemon.ctl("devices", check=False)
    with pytest.raises(acceld.InvalidArgument, match="spaces"):
        acceld.connect(daemon.address, token="two words")


def test_a_local_connection_tells_its_user_and_a_token_comes_first(serve, config, monkeypatch):
    text = "{anonymous: guest, tenants: {guest: {}, a: {tokens: <secret-a>}, me: {users: %d}}}"
    daemon = serve(text % os.getuid())

    def tenant(address, **options):
        with acceld.connect(address, **options) as session:
            return session.info().tenant

    assert [tenant(daemon.local_address), tenant(daemon.address)] == ["me", "me"]
    assert tenant(daemon.local_address, token="secret-a") == "a"
    with pytest.raises(acceld.Unauthenticated):
        tenant(daemon.local_address, token="wrong")
    config.write(text % (os.getuid() + 1))
    assert daemon.reload()
    assert [tenant(daemon.local_address), tenant(daemon.address)] == ["guest", "guest"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can connect as other users")
def test_users_who_take_turns_on_a_socket_are_never_mixed_up(serve):
    daemon = serve("tenants: {one: {users: 61001}, two: {users: 61002}}")
    folder, name = os.path.split(daemon.local_address.removeprefix("unix:"))
    os.chmod(folder, 0o711)
    # The child has opened both before it changes user, so it needs no access to their folders.
    with open(shutil.which("grpcurl"), "rb") as program:
        for user, expected in [
            (61001, '"one"'),
            (61002, '"two"'),
            (61003, "no tenant has user 61003"),
        ] * 3:
            command = [
                f"/proc/self/fd/{program.fileno()}",
                "-plaintext",
                f"unix:{name}",
                "acceld.v1.Acceld/GetServerInfo",
            ]
            result = subprocess.run(
                command,
                user=user,
                cwd=folder,
                pass_fds=[program.fileno()],
                capture_output=True,
                text=True,
                check=False,
            )
            assert expected in result.stdout + result.stderr


def test_a_reload_ends_the_sessions_of_revoked_tokens_and_no_others(serve, config):
    daemon = serve(TENANTS)
    a, b = (
        acceld.connect(daemon.address, token=f"secret-{name}").device().array([7]) for name in "ab"
    )
    config.write(TENANTS.replace("<secret-b>", "<newer>"))
    assert daemon.reload()
    assert a.numpy().tolist() == [7]
    with pytest.raises((acceld.SessionEnded, acceld.Unauthenticated)):
        b.numpy()
    daemon.await_metric('acceld_tenant_sessions{tenant="b"}', 0)
    acceld.connect(daemon.address, token="newer").close()


@pytest.fixture
def secure(serve, tmp_path):
    for authority in ("ca", "other-ca"):
        certify(tmp_path, authority)
    certify(tmp_path, "server", "ca", "IP:127.0.0.1")
    daemon = serve("""
        tls: {certificate: server.pem, key: server.key, client_ca: ca.pem}
        tenants:
          a: {tokens: <secret-a>}
          ci: {certificates: [runner, ci.example]}
        """)
    daemon.plain_address, daemon.address = daemon.address, f"tls:{daemon.address}"
    return daemon


def test_tls_takes_a_token_or_a_certificate_of_its_authority(secure, tmp_path):
    def connect(name, **options):
        files = {"tls_certificate": tmp_path / f"{name}.pem", "tls_key": tmp_path / f"{name}.key"}
        return acceld.connect(
            secure.address, tls_ca=tmp_path / "ca.pem", **(files if name else {}), **options
        )

    certify(tmp_path, "runner", "ca")
    certify(tmp_path, "by-host", "ca", "DNS:ci.example")
    certify(tmp_path, "stranger", "ca")
    values = np.arange(4_000_000)
    for name, token, tenant in [
        ("runner", None, "ci"),
        ("by-host", None, "ci"),
        (None, "secret-a", "a"),
    ]:
        with connect(name, token=token) as session:
            assert session.info().tenant == tenant
            np.testing.assert_array_equal(session.device().array(values).numpy(), values)
    (tmp_path / "k.dummy").write_text("k(buffer) increment")
    flags = ["--tls_ca=ca.pem", "--tls_certificate=runner.pem", "--tls_key=runner.key"]
    secure.ctl(*flags, "run", "k.dummy", "--block=1", "out:x.npy:u32:4000000")
    assert np.load(tmp_path / "x.npy").sum() == 1

    for name, message in [("stranger", "certificate of stranger"), (None, "no token")]:
        with pytest.raises(acceld.Unauthenticated, match=message):
            connect(name)
    certify(tmp_path, "runner", "other-ca")
    with pytest.raises((acceld.Unavailable, acceld.Unauthenticated)):
        connect("runner")
    with pytest.raises(acceld.Unavailable):
        acceld.connect(secure.plain_address, token="secret-a")
    assert "cannot reach" in secure.ctl("--tls_ca=other-ca.pem", "devices", check=False)
    assert "not tls:" in secure.ctl(
        "--address", secure.plain_address, "--tls_ca=ca.pem", "devices", check=False
    )


def test_a_new_certificate_is_served_after_a_reload_and_a_bad_one_never(secure, tmp_path):
    def connect(authority):
        return acceld.connect(
            secure.address, token="secret-a", tls_ca=tmp_path / f"{authority}.pem"
        )

    kept = connect("ca").device().array([7])
    old_key = (tmp_path / "server.key").read_bytes()
    certify(tmp_path, "server", "other-ca", "IP:127.0.0.1")
    new_key = (tmp_path / "server.key").read_bytes()
    (tmp_path / "server.key").write_bytes(old_key)
    assert not secure.reload()
    assert "the key is not that of the certificate" in secure.log()
    connect("ca").close()
    (tmp_path / "server.key").write_bytes(new_key)
    assert secure.reload()
    connect("other-ca").close()
    with pytest.raises(acceld.Unavailable):
        connect("ca")
    assert kept.numpy().tolist() == [7]


def test_other_hosts_are_served_only_with_tls_and_authentication(secure, config):
    """It only checks the file, and listens on nothing."""

    def check(text, *flags):
        config.write(text)
        command = [
            "acceld",
            "--check_config",
            f"--config={config.path}",
            "--backends=dummy",
            "--listen=0.0.0.0:7420",
        ]
        return subprocess.run([*command, *flags], capture_output=True, text=True, check=False)

    tls, tenants = "tls: {certificate: server.pem, key: server.key}\n", "tenants: {a: {}}\n"
    assert check(tls + tenants).returncode == 0
    for text in (tls, tenants, tls + tenants + "anonymous: a"):
        assert "--allow_insecure_remote" in check(text).stderr
        assert check(text, "--allow_insecure_remote").returncode == 0
