"""`accelctl init`, followed as its output says."""

import shlex
import shutil
import socket
import ssl
import subprocess

import acceld
import numpy as np
import pytest
from helpers import free_port, run

FILES = {"acceld.yaml", "ca.pem", "server.pem", "server.key", "client.token"}


def refusal(*arguments):
    result = subprocess.run(
        ["accelctl", "init", *arguments], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    return result.stderr


def test_its_instructions_serve_a_client_with_the_token_and_no_other(start, tmp_path):
    port, folder, away = free_port(), tmp_path / "it's new" / "daemon", tmp_path / "away"
    folder.parent.mkdir()
    told = run(
        "accelctl", "init", "daemon", "--host", "127.0.0.1", "--port", port, cwd=folder.parent
    )
    (_, *flags), *steps = (
        shlex.split(line) if line.startswith("  acceld ") else line
        for line in told.splitlines()
        if line.startswith("  ")
    )
    # As written it listens on every interface, which a test must not.
    assert "valid" in run("acceld", *flags, "--backends=dummy", "--check_config")
    assert f'listen: ["0.0.0.0:{port}"]' in (folder / "acceld.yaml").read_text()
    start(*flags, f"--listen=127.0.0.1:{port}", "--backends=dummy")
    away.mkdir()
    for name in ("ca.pem", "client.token"):
        shutil.copy(folder / name, away)
    assert run("sh", "-ec", "\n".join(steps), cwd=away).count("dummy:0") == 2

    address, token = f"tls:localhost:{port}", (away / "client.token").read_text().strip()
    with acceld.connect(address, tls_ca=away / "ca.pem", token=token) as session:
        assert session.device().array(np.int32([7])).numpy().tolist() == [7]
    with pytest.raises(acceld.Unauthenticated):
        acceld.connect(address, tls_ca=away / "ca.pem")


def test_the_certificate_has_each_host_and_no_other(start, tmp_path):
    hosts = ["gpu-box.example.com", "192.0.2.7", "2001:db8::7", "a" * 63 + ".example.com"]
    run("accelctl", "init", tmp_path / "d", *(f"--host={host}" for host in hosts))
    daemon = start(f"--config={tmp_path}/d/acceld.yaml", "--backends=dummy")
    context = ssl.create_default_context(cafile=tmp_path / "d/ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])

    def shake_hands(host):
        with socket.create_connection(("127.0.0.1", int(daemon.address.rpartition(":")[2]))) as tcp:
            context.wrap_socket(tcp, server_hostname=host).close()

    for host in hosts:
        shake_hands(host)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands("other.example.com")


def test_its_secrets_are_private_and_in_no_other_place(tmp_path):
    told = run("accelctl", "init", tmp_path, umask=0)
    assert {path.name for path in tmp_path.iterdir()} == FILES
    for name in ("server.key", "client.token"):
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    token = (tmp_path / "client.token").read_text().strip()
    assert token not in told + (tmp_path / "acceld.yaml").read_text()


@pytest.mark.parametrize("name", sorted(FILES))
def test_it_writes_nothing_where_one_of_its_files_exists(tmp_path, name):
    (tmp_path / name).write_text("precious")
    assert name in refusal(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "precious"}
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to("absent")
    assert name in refusal(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("host", ["box:7420", "0.0.0.0", "::", "192.0.2.256", "a b", "*", "a\nb"])
def test_what_is_not_a_host_is_refused(tmp_path, host):
    assert "--host" in refusal(tmp_path / "d", f"--host={host}")
    assert not list(tmp_path.iterdir())
