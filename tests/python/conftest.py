"""Fixtures that start the real programs, which must be on PATH, with protoc and grpcurl."""

import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def pytest_configure(config):
    """Makes the proto modules importable, as a user of stock gRPC would."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    protos = sorted(str(path) for path in (ROOT / "proto/acceld").rglob("*.proto"))
    subprocess.run(
        ["protoc", f"-I{ROOT}/proto", f"--python_out={folder.name}", *protos], check=True
    )
    sys.path.insert(0, folder.name)


class Daemon:
    def __init__(self, folder, flags):
        defaults = [
            "--listen=127.0.0.1:0",
            "--metrics_listen=127.0.0.1:0",
            f"--cache_dir={folder}/cache",
        ]
        self.process = subprocess.Popen(
            ["acceld", "--lifeline_fd=0", *defaults, *flags],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        fields = dict(word.split("=") for word in self.process.stdout.readline().split()[2:])
        self.address = fields["listen"].split(",")[0]
        self.metrics_address = fields["metrics"]
        self.folder = folder

    def ctl(self, *arguments, check=True):
        result = subprocess.run(
            ["accelctl", *map(str, arguments)],
            env=os.environ | {"ACCELD_ADDRESS": self.address},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert (result.returncode == 0) == check, result.stderr
        return result.stdout if check else result.stderr

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}{path}", timeout=30) as response:
            return response.read().decode()

    def metrics(self):
        samples = (
            line.rsplit(" ", 1) for line in self.get("/metrics").splitlines() if line[0] != "#"
        )
        return {name: float(value) for name, value in samples}

    def await_metric(self, name, value):
        deadline = time.monotonic() + 60
        while self.metrics()[name] != value:
            assert time.monotonic() < deadline, f"{name} did not reach {value}"
            time.sleep(0.02)


@pytest.fixture
def start(tmp_path):
    """Starts a daemon in the test's folder. It must stop cleanly afterwards."""
    daemons = []

    def start_daemon(*flags):
        daemons.append(Daemon(tmp_path, flags))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.process.terminate()
        daemon.process.communicate(timeout=60)
        assert daemon.process.returncode == 0


@pytest.fixture
def kernels():
    return ROOT / "examples/kernels"
