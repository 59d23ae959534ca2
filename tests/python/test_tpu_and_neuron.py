"""libtpu and Neuron's plugin, as tests/drivers/pjrt_vendors.cc poses as them."""

import contextlib
import os
import shutil
import signal
import socket
import uuid

import acceld
import numpy as np
import pytest
from helpers import eventually
from posed_hosts import backend_of, driver_file, with_files

LIBRARIES = {"tpu": "libtpu.so", "neuron": "libneuronpjrt.so"}
NODES = {"tpu": "dev/vfio/0", "neuron": "dev/neuron0"}
NEGATE = """func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
  %y = stablehlo.negate %x : tensor<2xi32>
  return %y : tensor<2xi32>
}"""


def pci_files(device, addresses):
    numbers = {"vendor": "0x1ae0", "device": device, "subsystem_device": "0x00f2"}
    return {
        f"sys/bus/pci/devices/0000:00:{address}/{name}": f"{number}\n"
        for address in addresses
        for name, number in numbers.items()
    }


@pytest.fixture
def chip():
    """The name by which one process at a time takes the device."""
    return f"acceld-test-{uuid.uuid4()}"


@contextlib.contextmanager
def taken_by_another_program(chip):
    with socket.socket(socket.AF_UNIX) as holder:
        holder.bind(f"\0{chip}")
        yield


@pytest.fixture
def start_with(start, tmp_path, chip):
    if not (plugin := os.getenv("ACCELD_TEST_PJRT_PLUGIN")):
        pytest.skip("there is no plugin")

    def start_it(backend, *variables, pci=None, test=False):
        (tmp_path / "vendor/lib").mkdir(parents=True)
        shutil.copy(driver_file("libpjrt_vendors.so"), tmp_path / "vendor/lib" / LIBRARIES[backend])
        files = {NODES[backend]: chip} | (pci or pci_files("0x0063", ["04.0"]))
        variables += (f"ACCELD_RUNTIME_PATH={tmp_path}/vendor", f"TPU_TEST_CPU_PLUGIN={plugin}")
        wrapper = (*with_files(tmp_path / "root", files), "env", *variables)
        return start(f"--backends={backend}", f"--test_devices={test}", wrapper=wrapper)

    return start_it


def check_program_on(device):
    x, y = device.array(np.int32([1, 2])), device.empty(2, np.int32)
    device.compile(NEGATE, "stablehlo").kernel()(x, y)
    assert y.numpy().tolist() == [-1, -2]


@pytest.mark.parametrize("backend", LIBRARIES)
def test_it_runs_in_the_sandbox_and_an_idle_daemon_leaves_it_to_others(start_with, chip, backend):
    lock_file = "/tmp/libtpu_lockfile"
    was_there = os.path.exists(lock_file)
    daemon = start_with(backend, test=True)
    assert backend_of(daemon, backend)["reason"] == ""
    refusal = pytest.raises(acceld.Error, match="does not start")
    with taken_by_another_program(chip), acceld.connect(daemon.address) as session, refusal:
        session.device(backend)
    with acceld.connect(daemon.address) as session:
        check_program_on(session.device(backend))
        assert not session._impl.call_at_once("GetServerInfo", {}).spare_workers
    with contextlib.ExitStack() as stack:
        eventually(lambda: [stack.enter_context(taken_by_another_program(chip))], [OSError])
    assert os.path.exists(lock_file) == was_there


@pytest.mark.parametrize("backend", LIBRARIES)
def test_one_that_is_busy_at_the_start_appears_once_it_is_free(start_with, chip, backend):
    with taken_by_another_program(chip):
        daemon = start_with(backend)
        assert "the daemon will try again" in backend_of(daemon, backend)["reason"]
    eventually(lambda: backend_of(daemon, backend)["available"])


def test_a_search_keeps_a_tpu_that_a_session_has(start_with):
    daemon = start_with("tpu")
    with acceld.connect(daemon.address) as session:
        device = session.device("tpu")
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: "searched for devices" in daemon.log())
        assert backend_of(daemon, "tpu")["available"]
        check_program_on(device)


@pytest.mark.parametrize(
    ("device", "addresses", "variables", "expected"),
    [
        ("0x005e", ["04.0", "05.0", "06.0", "07.0"], [], "v4-8 2,2,1"),
        ("0x006f", [f"0{slot}.0" for slot in range(8)], [], "v6e-8 2,4,1"),
        ("0x0076", ["04.0", "04.1"], [], "tpu7x-2 1,1,1"),
        ("0x0063", ["04.0"], ["TPU_ACCELERATOR_TYPE=given-1"], "given-1 1,1,1"),
    ],
)
def test_libtpu_is_told_what_it_would_ask_the_network(
    start_with, device, addresses, variables, expected
):
    daemon = start_with("tpu", *variables, pci=pci_files(device, addresses))
    with acceld.connect(daemon.address) as session:
        assert session.devices()[0].info.driver_version.endswith(expected)
