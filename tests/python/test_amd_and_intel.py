"""What AMD's drivers do and tell, through the test drivers, and the packages of the images."""

import os
import re

import acceld
import numpy as np
import pytest
from conftest import ROOT
from helpers import need, run
from posed_hosts import AmdHost, backend_of, driver_file, with_files

MIB = 1 << 20


@pytest.fixture
def host(tmp_path):
    return AmdHost(tmp_path / "amd")


@pytest.fixture
def start_with_opencl(start, host):
    def start_it(*variables, prefix=()):
        layer = f"OPENCL_LAYERS={driver_file('libamd_opencl_layer.so')}"
        wrapper = (*prefix, *host.wrapper(layer, *variables, runtimes=True))
        return start("--backends=rocm,opencl", "--test_devices=false", *host.flags, wrapper=wrapper)

    return start_it


def kernel_topology(*gpus):
    """The files of the kernel's driver, for a CPU and for GPUs at (domain, bus)."""
    nodes = [(0, 0, 0)] + [(304, domain, bus << 8) for domain, bus in gpus]
    return {
        f"sys/class/kfd/kfd/topology/nodes/{number}/properties": (
            f"cpu_cores_count 0\nsimd_count {simds}\nlocation_id {location}\ndomain {domain}\n"
        )
        for number, (simds, domain, location) in enumerate(nodes)
    }


def test_the_runtime_starts_its_thread_in_the_sandbox(start, host, tmp_path):
    host.write("gpu 0000:03:00.0 XX")
    wrapper = (*with_files(tmp_path / "root", {"dev/kfd": ""}), *host.wrapper())
    daemon = start("--backends=rocm", *host.flags, wrapper=wrapper)
    with acceld.connect(daemon.address) as session:
        assert session.device("rocm").array(np.int32([7])).numpy() == 7


def test_a_kernel_cannot_move_the_daemon_to_another_core(start):
    daemon = start("--backends=cpu")
    if len(cores := os.sched_getaffinity(daemon.process.pid)) < 2:
        pytest.skip("there is only one core")
    source = f"""#include <sys/syscall.h>
        #include <unistd.h>
        ACCELD_KERNEL void k(const acceld_group* g, int* x) {{
          unsigned long cores[16] = {{[{min(cores) // 64}] = 1ul << {min(cores) % 64}}};
          *x = 1 + syscall(SYS_sched_setaffinity, {daemon.process.pid}, sizeof cores, cores);
        }}"""
    with acceld.connect(daemon.address) as session:
        x = session.device().zeros(1, np.int32)
        x.device.compile(source, "c").kernel()(x, grid=1, block=1)
        assert x.numpy() == 1
    assert os.sched_getaffinity(daemon.process.pid) == cores


@pytest.mark.parametrize("domain", [0, 2])
def test_one_gpu_has_one_budget_under_hip_and_opencl(start_with_opencl, host, tmp_path, domain):
    host.write(f"gpu {domain:04x}:03:00.0 4f1a9c22d03be871", f"gpu {domain:04x}:04:00.0 XX")
    files = kernel_topology((domain, 3), (domain, 4))
    daemon = start_with_opencl(prefix=with_files(tmp_path / "root", files))
    with acceld.connect(daemon.address) as session:
        hip, opencl = session.device("rocm:0"), session.device("opencl")
        assert (opencl.info.uuid, opencl.info.pci_address) == (hip.info.uuid, hip.info.pci_address)
        budgets = session._impl.call_at_once("ListBudgets", {}).budgets
        (heap,) = (each for each in budgets if each.name == f"heap:{hip.info.uuid}")
        most = hip.empty(heap.available_bytes - 64 * MIB, np.uint8)
        with pytest.raises(acceld.OutOfMemory) as refusal:
            opencl.empty(128 * MIB, np.uint8).numpy()
        assert refusal.value.detail.memory.budget == heap.name
        assert opencl.info.model == "Test board"
        most.free()


def test_gpus_that_differ_only_in_their_pci_domain_are_matched(start_with_opencl, host, tmp_path):
    host.write("gpu 0009:03:00.0 XX", "gpu 0002:03:00.0 XX")
    prefix = with_files(tmp_path / "root", kernel_topology((9, 3), (2, 3)))
    with acceld.connect(
        start_with_opencl("POCL_DEVICES=cpu cpu", prefix=prefix).address
    ) as session:
        uuids = {each.name: each.info.uuid for each in session.devices()}
    assert uuids["rocm:0"] == uuids["opencl:0"] != uuids["rocm:1"] == uuids["opencl:1"]


def test_the_variable_that_hides_a_gpu_from_opencl_reaches_its_driver(start_with_opencl, host):
    host.write("gpu 0000:03:00.0 XX")
    assert backend_of(start_with_opencl("GPU_DEVICE_ORDINAL=0"), "opencl")["available"]
    assert not backend_of(start_with_opencl("GPU_DEVICE_ORDINAL=1"), "opencl")["available"]


def test_partitions_that_share_a_uuid_are_told_apart_by_their_pci_function(start, host):
    host.write(*(f"gpu 0000:03:00.{function} 4f1a9c22d03be871" for function in range(2)))
    daemon = start("--backends=rocm", *host.flags, wrapper=host.wrapper())
    with acceld.connect(daemon.address) as session:
        first, second = (each.info for each in session.devices())
        assert (first.pci_address, second.pci_address) == ("0000:03:00.0", "0000:03:00.1")
        assert first.heaps[0].id == first.uuid != second.uuid == second.heaps[0].id
        assert "on 0000:03:00.1" in session.device(second.uuid).read_output()


def test_debian_has_every_package_that_an_image_installs():
    need("mmdebstrap")
    folder = ROOT / "deploy/container"
    release = re.search(r"ARG BASE=debian:(\w+)", (folder / "Containerfile").read_text())[1]
    texts = "".join(path.read_text() for path in folder.glob("compose.*.yaml"))
    packages = " ".join(re.findall(r"DRIVERS: ([^}]+)}", texts)).split()
    assert "intel-opencl-icd" in packages
    flags = ("--simulate", "--variant=extract", f"--include={','.join(packages)}")
    run(
        "mmdebstrap", *flags, release, "/dev/null", env=os.environ | {"PATH": os.defpath + ":/sbin"}
    )
