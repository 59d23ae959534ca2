"""Other programs, for tests."""

import contextlib
import shutil
import socket
import subprocess
import time

import pytest


def need(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed; .ci/run names its package")


def run(*command, **options):
    """Its standard output. It must succeed."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(probe, errors=()):
    """Its first result that is true."""
    deadline = time.monotonic() + 120
    while True:
        last_try = time.monotonic() > deadline
        with contextlib.suppress(*(() if last_try else errors)):
            if result := probe():
                return result
        assert not last_try
        time.sleep(0.05)


def free_port():
    """For a server that cannot tell which one it took."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def certify(folder, name, authority=None, hosts=None):
    """Makes NAME.pem and NAME.key."""
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-noenc",
    ]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if authority:
        command += [
            "-CA",
            f"{authority}.pem",
            "-CAkey",
            f"{authority}.key",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
    if hosts:
        command += ["-addext", f"subjectAltName={hosts}"]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
