"""The Python package's speed against a running daemon, beside PyTorch where that has CUDA.

The daemon's addresses are $ACCELD_ADDRESS and, for the same host, --local. Every case checks its
results.
"""

import argparse
import asyncio
import contextlib
import importlib.util
import os
import statistics
import time
from functools import partial

import acceld
import numpy as np
from slow_link import slow_link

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
TURNS, LATENCY_RUNS, SLOW_LINK_RUNS = 10, 100, 2
SLOW_LINK_SECONDS = 0.01
SMALL = np.arange(1024, dtype=np.float32)


def times_of(work, runs):
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds


def median_seconds(work, runs=REPETITIONS):
    """After one run to warm up."""
    return statistics.median(times_of(work, 1 + runs)[1:])


def medians_in_turns(cases, runs):
    """The cases take turns of that many runs, since a host's speed drifts from second to second."""
    seconds = {name: [] for name in cases}
    for _ in range(TURNS):
        for name, work in cases.items():
            seconds[name] += times_of(work, runs)
    return {name: statistics.median(each) for name, each in seconds.items()}


def load_add(device):
    language = device.formats[0]
    return device.compile(SOURCES[language], language).kernel()


def latencies(device, runs):
    total, one = device.zeros(1, np.uint32), device.array([1], np.uint32)
    launch = partial(load_add(device), total, one, 1, grid=1, block=1)
    x, last = device.array(SMALL), {}
    cases = {
        "launch and wait": lambda: launch().wait(),
        "launch and read": lambda: last.update(total=(launch(), total.numpy())[1]),
        "(x + 1).numpy(), 4 KiB": lambda: last.update(sum=(x + 1).numpy()),
        "device.array, 4 KiB": lambda: last.update(array=device.array(SMALL)),
    }
    seconds = medians_in_turns(cases, runs)
    assert last["total"] == 2 * TURNS * runs
    assert np.array_equal(last["sum"], SMALL + 1)
    assert np.array_equal(last["array"].numpy(), SMALL)
    device.synchronize()
    return seconds


def torch_latencies(torch):
    host = torch.from_numpy(SMALL)
    x, total = host.cuda(), torch.zeros(1, device="cuda")
    cases = {
        "launch and wait": lambda: (total.add_(1), torch.cuda.synchronize()),
        "launch and read": lambda: total.add_(1).item(),
        "(x + 1).numpy(), 4 KiB": lambda: (x + 1).cpu(),
        "device.array, 4 KiB": host.cuda,
    }
    return medians_in_turns(cases, LATENCY_RUNS)


def transfers(sent, upload, download, download_into):
    received = np.zeros_like(sent)
    cases = {
        "up": upload,
        "down, into a new array": download,
        "down, into an old array": partial(download_into, received),
    }
    rates = {name: sent.nbytes / median_seconds(work, 5) for name, work in cases.items()}
    assert np.array_equal(sent, received)
    assert np.array_equal(sent, download())
    return rates


def own_transfers(device, sent):
    x = device.empty(sent.shape, sent.dtype)
    return transfers(sent, partial(x.write, sent), x.numpy, x.numpy)


def torch_transfers(torch, sent):
    """From and to pageable memory."""
    host = torch.from_numpy(sent)
    x = torch.empty_like(host, device="cuda")
    return transfers(
        sent,
        lambda: (x.copy_(host), torch.cuda.synchronize()),
        lambda: x.cpu().numpy(),
        lambda out: torch.from_numpy(out).copy_(x),
    )


def queued_launch_seconds(device):
    add = load_add(device)
    total, one, n = device.zeros(1, np.uint32), device.array([1], np.uint32), np.uint32(1)

    def work():
        for _ in range(LAUNCHES):
            done = add(total, one, n, grid=1, block=1)
        done.wait(60)

    seconds = median_seconds(work)
    assert total.numpy() == (REPETITIONS + 1) * LAUNCHES
    return seconds / LAUNCHES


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
    """For each of `count` launches, which a gate on each queue blocks until all are submitted."""
    add = load_add(device)
    queues = [(device.queue(), device.zeros(1, np.uint32)) for _ in range(queue_count)]
    one, n = device.array([1], np.uint32), np.uint32(1)

    def work():
        gates, points = [device.session.gate(600) for _ in queues], []
        for (queue, total), gate in zip(queues, gates, strict=True):
            queue.barrier(after=gate.point)
            launch = partial(add, total, one, n, grid=1, block=1, queue=queue)
            points += [launch() for _ in range(count // queue_count)]
        wait(points, gates)

    seconds = median_seconds(work)
    assert sum(total.numpy() for _, total in queues) == (REPETITIONS + 1) * count
    return seconds / count


@contextlib.contextmanager
def opened(address, name):
    with acceld.connect(address, name="python_client") as session:
        yield session.device(name)


def find_torch(device):
    if device.backend != "cuda" or importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    return torch if torch.cuda.is_available() else None


def print_latencies(links, name, torch):
    theirs = torch_latencies(torch) if torch else {}
    for case, seconds in theirs.items():
        print(f"{'PyTorch':11}{case:25}{1e6 * seconds:9.1f} us")
    with contextlib.ExitStack() as stack:
        runs = [(link, address, LATENCY_RUNS) for link, address in links.items()]
        if not links["TCP"].startswith(("tls:", "unix:")):
            proxy = stack.enter_context(slow_link(links["TCP"], SLOW_LINK_SECONDS))
            runs.append(("10 ms link", proxy, SLOW_LINK_RUNS))
        for link, address, count in runs:
            with opened(address, name) as device:
                ours = latencies(device, count)
            for case, seconds in ours.items():
                line = f"{link:11}{case:25}{1e6 * seconds:9.1f} us"
                line += f"{seconds / ours['launch and wait']:7.2f} x a launch and wait"
                print(line + (f"{seconds / theirs[case]:8.1f} x PyTorch" if theirs else ""))


def print_transfers(links, name, torch):
    sent = np.random.default_rng().integers(0, 1 << 31, TRANSFER_BYTES // 4, np.int32)
    theirs = torch_transfers(torch, sent) if torch else {}
    for case, rate in theirs.items():
        print(f"{'PyTorch':11}256 MiB {case:25}{rate / 1e9:6.2f} GB/s")
    for link, address in links.items():
        with opened(address, name) as device:
            ours = own_transfers(device, sent)
        for case, rate in ours.items():
            line = f"{link:11}256 MiB {case:25}{rate / 1e9:6.2f} GB/s"
            print(line + (f"{rate / theirs[case]:7.2f} x PyTorch" if theirs else ""))


def print_launches(links, name, _):
    for link, address in links.items():
        with opened(address, name) as device:
            print(f"{link:11}queued launches {1 / queued_launch_seconds(device):.0f} /s")


def print_waits(links, name, _):
    with opened(links["TCP"], name) as device:
        for kind, wait in (("wait_all", wait_for_all), ("await", await_each)):
            for queues in (1, 10):
                few, many = (wait_seconds(device, wait, queues, k * WAITED_POINTS) for k in (1, 10))
                print(
                    f"{'TCP':11}{f'{kind}, {queues} queues':20}{1e6 * few:.1f} us a point at 1 x, "
                    f"{1e6 * many:.1f} at 10 x: {many / few:.2f} x"
                )


GROUPS = {
    "latency": print_latencies,
    "transfers": print_transfers,
    "launches": print_launches,
    "waits": print_waits,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="auto")
    parser.add_argument("--local", metavar="unix:PATH", help="the daemon's socket")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    options = parser.parse_args()
    links = {"Same host": options.local} if options.local else {}
    links["TCP"] = os.environ.get("ACCELD_ADDRESS", "127.0.0.1:7420")
    with opened(links["TCP"], options.device) as device:
        print(device)
        torch = find_torch(device)
    for group in options.only:
        GROUPS[group](links, options.device, torch)


if __name__ == "__main__":
    main()
