"""Other programs, for tests."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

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


def run_in_private_network(tests, folder):
    """Runs that file of tests as root of new user, network and mount namespaces."""
    need("unshare", "ip")
    private = ["unshare", "--map-root-user", "--net", "--mount"]
    if subprocess.run([*private, "true"], check=False).returncode != 0:
        pytest.skip("user namespaces are not allowed")
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}/in"]
    variables = {"RESOLV_MULTI": "on", "OUTER_NETWORK": os.readlink("/proc/self/ns/net")}
    run(*private, *command, Path(__file__).with_name(tests), env=os.environ | variables)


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


def read_if_alive(path):
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def descendants(pid):
    """Their names, by id."""
    found = {}
    # Unlike Path.glob, this passes over a folder that vanishes.
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        for child in map(int, read_if_alive(listing).split()):
            found[child] = read_if_alive(f"/proc/{child}/comm").strip()
            found |= descendants(child)
    return found
