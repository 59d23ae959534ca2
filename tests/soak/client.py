"""One client of the soak: client.py ADDRESS SEED.

It checks every result until SIGTERM, and writes a dot for each job and a ! for each lost device.
"""

import signal
import sys
import threading
from pathlib import Path

import acceld
import numpy as np

KERNELS = Path(__file__).resolve().parents[2] / "examples/kernels"
SOURCES = {"cpu": KERNELS / "scale.c", "vulkan": KERNELS / "scale.comp"}


def job(device, kernel, random):
    size = int(2 ** random.uniform(0, 18))
    values = random.integers(1000, size=size, dtype=np.uint32)
    launches = int(random.integers(1, 20))
    if device.backend == "dummy":
        x, expected = device.array(values), values.copy()
        expected[0] += launches
        for _ in range(launches):
            kernel(x, grid=1, block=1)
    else:
        x, y = device.array(values.astype(np.float32)), device.empty(size, np.float32)
        expected = values * 2.0**launches
        for _ in range(launches):
            kernel(x, y, size, grid=(size + 63) // 64, block=64)
            x, y = y, x
    np.testing.assert_array_equal(x.numpy(), expected)


def main():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    random = np.random.default_rng(int(sys.argv[2]))
    while not stop.is_set():
        with acceld.connect(sys.argv[1], lease=10) as session:
            try:
                device = session.device(str(random.choice(["cpu", "vulkan", "dummy"])))
                source = SOURCES.get(device.backend)
                program = (
                    device.compile(source)
                    if source
                    else device.compile("k(buffer) increment", "dummy")
                )
                for _ in range(random.integers(1, 100)):
                    job(device, program.kernel(), random)
                    print(end=".", flush=True)
            # The process that is killed may be a worker's compiler.
            except (acceld.DeviceLost, acceld.CompileError) as error:
                if "SIGKILL" not in str(error):
                    raise
                print(end="!", flush=True)


if __name__ == "__main__":
    main()
