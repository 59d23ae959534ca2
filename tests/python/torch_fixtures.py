"""For the tests of acceld_torch, which has one session in a process at a time."""

import contextlib
import copy
import os
import pickle
import subprocess
import sys
import textwrap

import acceld
import acceld_torch  # noqa: F401
import cloudpickle
import pytest
import torch

DEVICE = "acceld"


@pytest.fixture
def use_daemon(start, monkeypatch, tmp_path):
    """Starts a daemon, and makes a new session on it PyTorch's. It gives the daemon."""
    sessions = []
    # Between sessions, the device would go to any daemon at the default address, and stay.
    monkeypatch.setenv("ACCELD_ADDRESS", f"unix:{tmp_path}/none")

    def use(*flags, backend="cpu", **options):
        if backend == "cuda" and not torch.cuda.is_available():
            pytest.skip("this host has no CUDA GPU, or its PyTorch has no CUDA")
        daemon = start(f"--backends={backend}", *flags)
        sessions.append(acceld.connect(daemon.address, **options))
        daemon.device = sessions[-1].device(backend)
        acceld.set_default_device(daemon.device)
        torch.manual_seed(0)
        return daemon

    yield use
    acceld.set_default_device(None)
    for session in sessions:
        session.close()
    # This is where it notices.
    with contextlib.suppress(RuntimeError):
        torch.acceld.synchronize()


@pytest.fixture(params=["cpu", "cuda"])
def native(request, use_daemon):
    """PyTorch's own name for the kind of device that "acceld" now is."""
    use_daemon(backend=request.param)
    return request.param


def assert_same(ours, theirs, **tolerances):
    torch.testing.assert_close(ours, theirs, check_device=False, **tolerances)


def on_both(native, work, *modules):
    """What `work` gives on acceld and natively, from one seed and with copies of the modules."""

    def on(device):
        copies = [copy.deepcopy(module).to(device) for module in modules]
        torch.manual_seed(1)
        return work(device, *copies)

    return on(DEVICE), natively(native, on, sys.modules[work.__module__])


def natively(device, work, *helpers):
    """A process has one accelerator, so CUDA's own backward pass needs one without acceld_torch."""
    if device == "cpu":
        return work(device)
    for module in (sys.modules[work.__module__], *helpers):
        cloudpickle.register_pickle_by_value(module)
    source = (
        "import sys, pickle; pickle.dump(pickle.load(sys.stdin.buffer)('cuda'), sys.stdout.buffer)"
    )
    given = cloudpickle.dumps(work)
    return pickle.loads(subprocess.check_output([sys.executable, "-c", source], input=given))


def run_python(daemon, *arguments, source=None, check=True, **variables):
    """In a process of its own."""
    given = arguments if source is None else ("-c", textwrap.dedent(source))
    result = subprocess.run(
        [sys.executable, *map(str, given)],
        env=os.environ | {"ACCELD_ADDRESS": daemon.address} | variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert (result.returncode == 0) == check, result.stderr
    return result.stdout if check else result.stderr
