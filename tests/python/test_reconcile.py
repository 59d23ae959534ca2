"""Memory that a driver takes beside buffers is charged too."""

import time

import acceld
import numpy as np
import pytest

MIB = 1 << 20
ONE = {"grid": 1, "block": 1}
PROGRAMS = {
    "dummy": ("dummy", "k() hold {size}"),
    "cpu": (
        "c",
        "char big[{size}ul]; ACCELD_KERNEL void k(const acceld_group* g) {{ big[9] = 1; }}",
    ),
    "cuda": ("cuda", "__device__ char big[{size}ull]; __global__ void k() {{ big[9] = 1; }}"),
}


def used(device):
    return device.session.info().budget.used_bytes


@pytest.mark.parametrize("backend", PROGRAMS)
def test_a_4_gib_variable_does_not_slip_past_a_1_gib_budget(open_device, backend):
    device = open_device(backend, "--budget=session=1GiB")
    language, source = PROGRAMS[backend]
    before = used(device)
    with pytest.raises(acceld.OutOfMemory, match=r"variables.*1 GiB limit") as refusal:
        device.compile(source.format(size=4096 * MIB), language)
    assert refusal.value.detail.memory.required_bytes >= 4096 * MIB
    assert used(device) == before

    program = device.compile(source.format(size=300 * MIB), language)
    assert 300 * MIB <= used(device) - before < 310 * MIB
    program.kernel()(**ONE).wait()
    rest = 1024 * MIB - before - 200 * MIB
    with pytest.raises(acceld.OutOfMemory):
        device.empty(rest, np.uint8)
    program.unload()
    device.empty(rest, np.uint8)


def test_what_launches_take_is_charged_and_too_much_ends_the_worker(open_device):
    device = open_device("dummy", "--budget=session=1GiB", "--backend_option=dummy.overhead=10MiB")
    take = device.compile("k() take 600MiB", "dummy").kernel()
    take(**ONE).wait()
    deadline = time.monotonic() + 60
    # The first 64 MiB beyond the overhead are free.
    while used(device) != (10 + 600 - 64) * MIB:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    hang = device.compile("k() hang", "dummy").kernel()
    take(**ONE)
    with pytest.raises(acceld.DeviceLost, match="cannot take 600 MiB for kernels' stacks") as loss:
        hang(**ONE).wait(60)
    assert loss.value.detail.memory.limit_bytes == 1024 * MIB
    assert used(device.session.device()) == 10 * MIB


def test_the_stack_of_a_cuda_kernel_is_charged(open_device):
    device = open_device("cuda", "--budget=session=2GiB")
    source = """__global__ void k(volatile int* x) {
        int deep[16384];
        for (int i = 0; i < 16384; ++i) deep[i] = x[0];
        while (deep[x[0]] == x[0]) {}
    }"""
    with pytest.raises((acceld.DeviceLost, acceld.OutOfMemory), match="2 GiB limit"):
        device.compile(source, "cuda").kernel()(device.zeros(1, np.int32), **ONE).wait(10)
