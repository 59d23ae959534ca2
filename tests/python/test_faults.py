"""One tenant's faults beside another's checked work, and a short soak."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import acceld
import numpy as np
import pytest

FAULTS = ["*(volatile int*)8 = 1;", "while (!*x);", "assert(*x);", "x[1LL << 40] = 1;"]
SIGNATURES = {
    "cpu": "ACCELD_KERNEL void k(const acceld_group* g, volatile int* x)",
    "cuda": "__global__ void k(volatile int* x)",
}


@pytest.mark.parametrize(("backend", "faults"), [("cpu", 12), ("cuda", 100)])
def test_one_tenants_faults_never_touch_anothers_job(serve, kernels, backend, faults):
    tenants = "tenants: {good: {tokens: [<good>]}, bad: {tokens: [<bad>], max_kernel_time: 500ms}}"
    daemon = serve(tenants, "--quiet", backends=backend)
    done = threading.Event()

    def check_again_and_again(device):
        scale = device.compile(kernels / ("scale.cu" if backend == "cuda" else "scale.c")).kernel()
        random, rounds = np.random.default_rng(1), 0
        while not done.is_set():
            x, y = random.random(65536, np.float32), device.empty(65536, np.float32)
            scale(device.array(x), y, np.uint32(65536), grid=256, block=256)
            np.testing.assert_array_equal(y.numpy(), 2 * x)
            rounds += 1
        return rounds

    with (
        acceld.connect(daemon.address, token="good") as good,
        acceld.connect(daemon.address, token="bad") as bad,
        ThreadPoolExecutor() as pool,
    ):
        try:
            job = pool.submit(check_again_and_again, good.device(backend))
        except acceld.NoDevice as error:
            pytest.skip(str(error))
        try:
            for number in range(faults):
                fault = FAULTS[number % len(FAULTS)]
                device = bad.device(backend)
                source = f"#include <assert.h>\n{SIGNATURES[backend]} {{ {fault} }}"
                kernel = device.compile(source, device.formats[0]).kernel()
                with pytest.raises(acceld.DeviceLost) as lost:
                    kernel(device.zeros(1, np.int32), grid=1, block=1).wait(60)
                assert "while" not in fault or isinstance(lost.value, acceld.TimeLimitExceeded)
                device.close()
        finally:
            done.set()
        assert job.result() > 0


def test_a_short_soak():
    soak = Path(__file__).parents[1] / "soak/soak.py"
    subprocess.run([sys.executable, soak, "--seconds=8", "--clients=4"], check=True, timeout=300)
