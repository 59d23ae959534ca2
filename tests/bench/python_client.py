"""The Python package's speed against a running daemon: python_client.py [DEVICE].

The daemon's address is $ACCELD_ADDRESS. Every case checks its results.
"""

import asyncio
import statistics
import sys
import time
from functools import partial

import acceld
import numpy as np

SOURCES = {
    "cuda": """__global__ void add(unsigned* sum, const unsigned* one, unsigned n) {
        *sum += *one * n; }""",
    "glsl": """#version 450
        layout(binding = 0) buffer Sum { uint sum; };
        layout(binding = 1) buffer One { uint one; };
        layout(push_constant) uniform N { uint n; };
        void main() { sum += one * n; }""",
    "c": """ACCELD_KERNEL void add(const acceld_group* g, unsigned* sum, unsigned* one,
        unsigned n) { *sum += *one * n; }""",
}
REPETITIONS = 9
LAUNCHES = 20_000
TRANSFER_BYTES = 256 << 20
WAITED_POINTS = 1_000


def median_seconds(work):
    """After one run to warm up."""
    work()
    seconds = []
    for _ in range(REPETITIONS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def launch_seconds(device, count, waits):
    language = device.formats[0]
    add = device.compile(SOURCES[language], language).kernel()
    total, one, n = device.zeros(1, np.uint32), device.array([1], np.uint32), np.uint32(1)

    def work():
        for _ in range(waits):
            for _ in range(count):
                done = add(total, one, n, grid=1, block=1)
            done.wait(60)

    seconds = median_seconds(work)
    assert total.numpy() == (REPETITIONS + 1) * count * waits
    return seconds / (count * waits)


def wait_for_all(points, gates):
    for gate in gates:
        gate.signal()
    acceld.wait_all(points, 600)


def await_each(points, gates):
    async def watch():
        ended = asyncio.gather(*points)
        await asyncio.sleep(0)
        for gate in gates:
            gate.signal()
        await ended

    asyncio.run(watch())


def wait_seconds(device, wait, queue_count, count):
    """For each of `count` launches, which a gate on each queue holds until all are submitted."""
    language = device.formats[0]
    add = device.compile(SOURCES[language], language).kernel()
    lanes = [(device.queue(), device.zeros(1, np.uint32)) for _ in range(queue_count)]
    one, n = device.array([1], np.uint32), np.uint32(1)

    def work():
        gates, points = [device.session.gate(600) for _ in lanes], []
        for (queue, total), gate in zip(lanes, gates, strict=True):
            queue.barrier(after=gate.point)
            launch = partial(add, total, one, n, grid=1, block=1, queue=queue)
            points += [launch() for _ in range(count // queue_count)]
        wait(points, gates)

    seconds = median_seconds(work)
    assert sum(total.numpy() for _, total in lanes) == (REPETITIONS + 1) * count
    return seconds / count


def main():
    with acceld.connect(name="python_client") as session:
        device = session.device(*sys.argv[1:])
        print(device)
        print(f"pipelined launches  {1 / launch_seconds(device, LAUNCHES, 1):.0f} /s")
        print(f"launch and wait     {1e6 * launch_seconds(device, 1, 200):.0f} us")
        for name, wait in (("wait_all", wait_for_all), ("await", await_each)):
            for queues in (1, 10):
                few, many = (wait_seconds(device, wait, queues, k * WAITED_POINTS) for k in (1, 10))
                print(
                    f"{f'{name}, {queues} queues':20}{1e6 * few:.1f} us a point at 1 x, "
                    f"{1e6 * many:.1f} at 10 x: {many / few:.2f} x"
                )
        sent = np.frombuffer(np.random.default_rng().bytes(TRANSFER_BYTES), np.uint8)
        received = np.zeros_like(sent)
        array = device.empty(sent.shape, sent.dtype)
        for name, move in (
            ("upload", partial(array.write, sent)),
            ("download", partial(array.numpy, received)),
        ):
            print(f"{name:20}{sent.size / 1e9 / median_seconds(move):.2f} GB/s")
        assert np.array_equal(sent, received)


if __name__ == "__main__":
    main()
