"""Fixtures that start the real programs, which must be on PATH, with grpcurl."""

import contextlib
import hashlib
import os
import re
import signal
import subprocess
import textwrap
import time
import urllib.request
from pathlib import Path

import acceld
import agents
import pytest
from cuda_hosts import CudaHost

ROOT = Path(__file__).resolve().parents[2]


class Daemon:
    def __init__(self, folder, socket_folder, flags, wrapper, state_dir=True):
        defaults = [
            f"--listen=127.0.0.1:0,unix:{socket_folder}/s",
            "--metrics_listen=127.0.0.1:0",
            f"--cache_dir={folder}/cache",
            *([f"--state_dir={folder}/state"] if state_dir else []),
            # Most tests go on to run kernels of their own.
            "--test_devices=false",
        ]
        given = {flag.partition("=")[0] for flag in flags}
        defaults = [flag for flag in defaults if flag.partition("=")[0] not in given]
        self.log_file = (socket_folder / "log").open("w")
        self.folder = folder
        self._command = [*wrapper, "acceld", "--lifeline_fd=0", *defaults, *flags]
        fields = self._spawn()
        self._listen = fields["listen"]
        self.address = self._listen.split(",")[0]
        self.local_address = self._listen.split(",")[-1]

    def _spawn(self):
        self.process = subprocess.Popen(
            self._command,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log_file,
            text=True,
        )
        fields = dict(word.split("=") for word in self.process.stdout.readline().split()[2:])
        self.metrics_address = fields["metrics"]
        return fields

    def terminate(self):
        """Sends SIGTERM, and waits while it parks its sessions."""
        self.process.terminate()
        assert self.process.wait(120) == 0, self.log()

    def start_again(self, *flags):
        """At the same addresses, once it has ended. `flags` replace those of the same names."""
        self.process.communicate(timeout=120)
        given = {flag.partition("=")[0]: flag for flag in (f"--listen={self._listen}", *flags)}
        kept = [word for word in self._command if word.partition("=")[0] not in given]
        self._command = [*kept, *given.values()]
        self._spawn()

    def restart(self, *flags):
        self.terminate()
        self.start_again(*flags)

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

    def log(self):
        return Path(self.log_file.name).read_text()

    def reload(self):
        """Returns whether the daemon took the config file."""
        before = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        deadline = time.monotonic() + 60
        while "reloaded" not in (news := self.log()[before:]):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return "not reloaded" not in news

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


@pytest.fixture(params=["tcp", "unix"])
def transport(request):
    """A test that asks for this also runs with the Unix socket as each daemon's `address`."""
    return request.param


@pytest.fixture
def start(request, tmp_path, tmp_path_factory):
    """Starts a daemon in the test's folder. It must stop cleanly afterwards."""
    daemons = []

    def start_daemon(*flags, wrapper=(), state_dir=True):
        # The path of a socket must be short.
        daemons.append(Daemon(tmp_path, tmp_path_factory.mktemp("s"), flags, wrapper, state_dir))
        if "transport" in request.fixturenames and request.getfixturevalue("transport") == "unix":
            daemons[-1].address = daemons[-1].local_address
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.process.send_signal(signal.SIGINT)
        daemon.process.communicate(timeout=60)
        daemon.log_file.close()
        print(daemon.log())
        assert daemon.process.returncode == 0


@pytest.fixture
def kernels():
    return ROOT / "examples/kernels"


def with_test_drivers():
    """A command's prefix, which does for it what tests/drivers/install.cc does for a C++ test."""
    folder = (ROOT / "bazel-bin/tests/drivers").resolve()
    return (
        "env",
        f"ACCELD_RUNTIME_PATH={folder}:{os.getenv('ACCELD_RUNTIME_PATH', '')}",
        f"ZE_ENABLE_ALT_DRIVERS={folder}/lib/libze_test.so",
        "ZE_ENABLE_VALIDATION_LAYER=1",
        "ZE_ENABLE_PARAMETER_VALIDATION=1",
    )


@pytest.fixture
def open_device(start):
    """Opens a backend's device through the Python package, in a daemon of its own."""
    sessions = []
    attached = contextlib.ExitStack()

    def open_it(backend, *flags, local=False, **options):
        if backend == "vulkan" and "VK_ADD_LAYER_PATH" in os.environ:
            flags += ("--backend_option=vulkan.validate=true",)
        if backend == "pjrt" and (plugin := os.getenv("ACCELD_TEST_PJRT_PLUGIN")):
            flags += (f"--backend_option=pjrt.plugin={plugin}",)
        wrapper = with_test_drivers() if backend in ("level_zero", "rocm") else ()
        if backend == "metal":
            flags += (agents.ATTACH,)
        daemon = start(f"--backends={backend}", "--quiet", *flags, wrapper=wrapper)
        if backend == "metal":
            attached.enter_context(agents.metal_agent(agents.link_for(daemon)))
        sessions.append(
            acceld.connect(daemon.local_address if local else daemon.address, **options)
        )
        try:
            return sessions[-1].device(backend)
        except acceld.NoDevice as error:
            # A browser that is installed must work.
            if "the daemon's Chromium" in str(error):
                raise
            pytest.skip(str(error))

    yield open_it
    for session in sessions:
        session.close()
    attached.close()


@pytest.fixture
def local_device():
    """Opens a daemon's first device, through its Unix socket."""
    with contextlib.ExitStack() as sessions:

        def open_first(daemon, **options):
            session = sessions.enter_context(acceld.connect(daemon.local_address, **options))
            if not session.devices():
                pytest.skip("there is no such device")
            return session.device()

        yield open_first


@pytest.fixture
def dummy(open_device):
    return open_device("dummy")


@pytest.fixture
def cpu(open_device):
    return open_device("cpu")


@pytest.fixture
def cuda(open_device):
    return open_device("cuda")


@pytest.fixture
def start_on(start, tmp_path_factory):
    """Starts a daemon on the CUDA test double, which poses as a host of cuda_hosts.py.

    The daemon's `host` can change the pose. `variables` are added to its environment.
    """

    def start_daemon(host, *flags, cublas=None, **variables):
        posed = CudaHost(tmp_path_factory.mktemp("cuda"), host, cublas)
        # The double runs the PTX that this leaves in a cubin.
        flags += ("--backend_option=cuda.line_info=true",)
        for name, value in (("--backends=", "cuda"), ("--backend_option=cuda.nvcc=", "off")):
            if not any(flag.startswith(name) for flag in flags):
                flags += (name + value,)
        daemon = start(*flags, wrapper=posed.wrapper(**variables))
        daemon.host = posed
        return daemon

    return start_daemon


@pytest.fixture
def cuda_on(start_on):
    """Opens the first CUDA device of a daemon that `start_on` starts."""
    sessions = []

    def open_it(*arguments, **options):
        sessions.append(acceld.connect(start_on(*arguments, **options).address))
        return sessions[-1].device("cuda")

    yield open_it
    for session in sessions:
        session.close()


@pytest.fixture
def vulkan(open_device):
    return open_device("vulkan")


class Config:
    """The test's acceld.yaml. In its text, <NAME> stands for the hash of the token NAME."""

    def __init__(self, path):
        self.path = path

    def write(self, text):
        def hashed(match):
            return f'"sha256:{hashlib.sha256(match[1].encode()).hexdigest()}"'

        self.path.write_text(re.sub(r"<([\w-]+)>", hashed, textwrap.dedent(text)))


@pytest.fixture
def config(tmp_path):
    return Config(tmp_path / "acceld.yaml")


@pytest.fixture
def serve(start, config):
    """Starts a daemon with that config file."""

    def serve_it(text, *flags, backends="dummy"):
        config.write(text)
        return start(f"--config={config.path}", f"--backends={backends}", *flags)

    return serve_it
