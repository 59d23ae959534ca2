"""The users of the daemon's own host are told apart, on its ports as on its Unix socket."""

import contextlib
import ctypes
import json
import os
import pwd
import re
import signal
import socket

import acceld
import grpc
import numpy as np
import pytest
from conftest import ROOT
from cutting_proxy import CuttingProxy
from helpers import certify, eventually

SHIPPED = (ROOT / "deploy/acceld.yaml").read_text()
ME = pwd.getpwuid(os.geteuid()).pw_name


@pytest.fixture
def tunnel():
    """Gives an address that reaches another as that Unix user, as an SSH tunnel does."""
    if os.geteuid() != 0:
        pytest.skip("only root can connect as other users")
    set_user = ctypes.CDLL(None).setfsuid
    # The proxy's threads could not import this codec.
    "localhost".encode("idna")
    with contextlib.ExitStack() as stack:

        def open_tunnel(user, target):
            # A socket belongs to its thread's file system user, and new threads inherit that.
            set_user(user)
            try:
                proxy = CuttingProxy(target)
            finally:
                set_user(0)
            stack.callback(proxy.close)
            return proxy.address

        yield open_tunnel


def tenant_at(address, **options):
    with acceld.connect(address, **options) as session:
        return session.info().tenant


def listed(daemon, address, what):
    return json.loads(daemon.ctl("--address", address, what, "--json"))[what]


@pytest.mark.parametrize(
    ("listen", "host"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("[::1]", "::1"),
        ("localhost", "127.0.0.1"),
        ("localhost", "::1"),
    ],
)
def test_without_tenants_only_the_daemons_own_user_gets_in(start, tunnel, listen, host):
    if ":" in host:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this host has no IPv6")
    daemon = start("--backends=dummy", f"--listen={listen}:0")
    target = f"{host}:{daemon.address.rpartition(':')[2]}"
    for token in (None, "any"):
        assert tenant_at(tunnel(0, target), token=token) == "default"
        with pytest.raises(acceld.Unauthenticated, match=r"not user 61002; .* --config"):
            tenant_at(tunnel(61002, target), token=token)
    assert "refused a call from user 61002" in daemon.log()


def test_a_reload_without_tenants_lets_nobody_else_in(serve, tunnel):
    daemon = serve("max_sessions: 5")
    assert daemon.reload()
    with pytest.raises(acceld.Unauthenticated):
        tenant_at(tunnel(61002, daemon.address))


def test_the_shipped_config_makes_each_user_a_tenant(serve, tunnel):
    daemon = serve(SHIPPED)
    first, second = (tunnel(user, daemon.address) for user in (61001, 61002))
    with acceld.connect(first, name="private-job") as owner, acceld.connect(second) as other:
        kept = owner.device().array(np.int32([41])).share("weights")
        with pytest.raises(acceld.Error, match="weights"):
            other.device().shared("weights")
        for session in (owner, other):
            session.device().array(np.arange(1000), cache=True)
        assert daemon.metrics()['acceld_upload_cache_lookups_total{result="miss"}'] == 2
        assert [each["id"] for each in listed(daemon, second, "sessions")] == [other.id]
        assert {each["tenant"] for each in listed(daemon, second, "budgets")} == {"", "local.61002"}
        for command in ("end", "trace"):
            refusal = daemon.ctl("--address", second, command, owner.id, check=False)
            assert 'does not belong to tenant "local.61002"' in refusal
        with acceld.connect(tunnel(61001, daemon.address)) as same_user:
            assert same_user.device().shared("weights").numpy().tolist() == [41]
        sessions = listed(daemon, daemon.address, "sessions")
        assert [(each["tenant"], each["user"]) for each in sessions] == [
            ("local.61001", "61001"),
            ("local.61002", "61002"),
        ]
        assert kept.numpy().tolist() == [41]


def test_a_reload_changes_each_users_limits_and_can_move_a_user(serve, config, tunnel):
    daemon = serve("tenants: {each: {per_user: true, max_sessions: 1}}")
    first, second = (tunnel(user, daemon.address) for user in (61001, 61002))
    kept, moved = (acceld.connect(address).device().array([7]) for address in (first, second))
    with pytest.raises(acceld.LimitExceeded, match=r'"each\.61001" has 1 sessions'):
        tenant_at(first)
    config.write("tenants: {each: {per_user: true, max_sessions: 2}, named: {users: 61002}}")
    assert daemon.reload()
    assert [tenant_at(first), tenant_at(second)] == ["each.61001", "named"]
    assert kept.numpy().tolist() == [7]
    with pytest.raises(acceld.SessionEnded):
        moved.numpy()


def test_a_config_with_an_anonymous_tenant_still_shares_it(serve, tunnel):
    daemon = serve("{anonymous: local, tenants: {ops: {users: [root]}, local: {budget: 80%}}}")
    tenants = [tenant_at(tunnel(user, daemon.address)) for user in (0, 61001, 61002)]
    assert tenants == ["ops", "local", "local"]


def test_with_tls_only_a_connection_to_localhost_tells_its_user(serve, tmp_path):
    certify(tmp_path, "ca")
    certify(tmp_path, "server", "ca", "IP:127.0.0.1,IP:127.0.0.2")
    text = "{tls: {certificate: server.pem, key: server.key}, tenants: {me: {users: %d}}}"
    daemon = serve(text % os.geteuid(), "--listen=127.0.0.1:0,127.0.0.2:0")
    assert tenant_at(f"tls:{daemon.address}", tls_ca=tmp_path / "ca.pem") == "me"
    with pytest.raises(acceld.Unauthenticated):
        tenant_at(f"tls:{daemon.local_address}", tls_ca=tmp_path / "ca.pem")


def test_listings_and_the_log_show_who_owns_a_session_and_who_ended_it(start):
    daemon = start("--backends=dummy")
    with acceld.connect(daemon.address, name="job") as session:
        heading, row = (line.split() for line in daemon.ctl("sessions").splitlines())
        assert row[heading.index("USER")] == session.info().user == ME
        assert f"user: {ME}\n" in daemon.ctl("doctor")
        daemon.ctl("end", session.id)
    owner = f"[session={session.id} tenant=default user={ME}]"
    assert f'{owner} opened as "job"' in daemon.log()
    assert f'{owner} the session was ended by tenant "default" (user {ME})' in daemon.log()


def test_refusals_are_logged_at_a_bounded_rate_and_all_are_counted(serve):
    daemon = serve("tenants: {a: {tokens: <a>}}", "--quiet")
    with grpc.insecure_channel(daemon.address) as channel:
        ask = channel.unary_unary("/acceld.v1.Acceld/GetServerInfo")
        for attempt in range(500):
            with pytest.raises(grpc.RpcError, match="no tenant has the call's token"):
                ask(b"", metadata=[("authorization", f"Bearer guess-{attempt}")])
    daemon.process.send_signal(signal.SIGINT)
    daemon.process.wait(60)
    logged = daemon.log().count(f"refused a call from user {os.geteuid()}: no tenant has")
    left_out = sum(map(int, re.findall(r"left (\d+) more refusals", daemon.log())))
    assert 0 < logged < 100
    assert logged + left_out == 500
    assert "guess" not in daemon.log()


def test_failed_handshakes_are_logged_at_a_bounded_rate(serve, tmp_path):
    certify(tmp_path, "server")
    daemon = serve("tls: {certificate: server.pem, key: server.key}")
    for _ in range(300):
        with socket.create_connection(daemon.address.split(":"), timeout=60) as client:
            client.sendall(b"not a handshake\n")
            with contextlib.suppress(ConnectionError):
                eventually(lambda client=client: not client.recv(99))
    assert 0 < daemon.log().count("Handshake failed") < 100
