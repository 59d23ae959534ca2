"""Checks and times a folder of kernels, any of which may be wrong, crash, hang or not compile.

Each `.cu` or `.c` file has one kernel, which takes (const float* x, float* y, unsigned n) and is
run with a thread for each element. It must turn the folder's input.npy into its expected.npy.
make_kernels.py writes such a folder.
"""

import argparse
import json
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path

import acceld
import numpy as np

BLOCK = 256


@dataclass
class Result:
    kernel: str
    verdict: str
    seconds: float | None = None
    detail: str = ""


class Judge:
    """Gives each thread a session of its own, so that a crash costs only that thread's worker."""

    def __init__(self, folder: Path, device: str, time_limit: float) -> None:
        self.input = np.load(folder / "input.npy")
        self.expected = np.load(folder / "expected.npy")
        self.device_name = device
        self.time_limit = time_limit
        self.own = threading.local()

    def __call__(self, source: Path) -> Result:
        if not hasattr(self.own, "session"):
            self.own.session = acceld.connect(name="evaluate")
        device = self.own.session.device(self.device_name)
        try:
            return self.check_and_time(device, source)
        except acceld.CompileError as error:
            return Result(source.name, "compile error", detail=str(error))
        except acceld.InvalidArgument as error:
            return Result(source.name, "invalid", detail=str(error))
        except acceld.DeviceLost as error:
            device.close()  # The next call to session.device gives a fresh one.
            hung = isinstance(error, acceld.TimeLimitExceeded)
            return Result(source.name, "hang" if hung else "crash", detail=str(error))

    def check_and_time(self, device: acceld.Device, source: Path) -> Result:
        kernel = device.compile(source).kernel()
        y = device.zeros(self.expected.shape, self.expected.dtype)
        arguments = (device.array(self.input), y, np.uint32(self.input.size))
        grid = -(-self.input.size // BLOCK)
        kernel(*arguments, grid=grid, block=BLOCK, time_limit=self.time_limit)
        if wrong := np.count_nonzero(~np.isclose(y.numpy(), self.expected, rtol=1e-4)):
            return Result(source.name, "wrong", detail=f"{wrong} of {y.size} elements differ")
        timings = kernel.benchmark(
            *arguments, grid=grid, block=BLOCK, exclusive=True, time_limit=self.time_limit
        )
        caveat = "" if timings.exclusive else "timed beside other work"
        return Result(source.name, "ok", timings.median, caveat)


def show_progress(results: list[Result], total: int) -> None:
    bar = "#" * (30 * len(results) // total)
    counts = sorted(Counter(result.verdict for result in results).items())
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts)
    end = "\n" if len(results) == total else ""
    print(f"\r[{bar:<30}] {len(results)}/{total}  {tally}", end=end, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", help="by default cuda for .cu files, and cpu for .c files")
    parser.add_argument("--jobs", type=int, default=4, help="kernels in progress at once")
    parser.add_argument("--time_limit", type=float, default=2, help="seconds for one launch")
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    sources = sorted(flags.folder.glob("*.cu")) or sorted(flags.folder.glob("*.c"))
    if not sources:
        parser.error(f"{flags.folder} has no .cu or .c files")
    device = flags.device or ("cuda" if sources[0].suffix == ".cu" else "cpu")
    judge = Judge(flags.folder, device, flags.time_limit)

    results: list[Result] = []
    pool = ThreadPoolExecutor(flags.jobs)
    try:
        for done in as_completed([pool.submit(judge, source) for source in sources]):
            results.append(done.result())
            show_progress(results, len(sources))
    finally:
        pool.shutdown(cancel_futures=True)

    results.sort(key=lambda result: result.kernel)
    if flags.json:
        print(json.dumps([asdict(result) for result in results], indent=1))
        return
    for result in results:
        time = "" if result.seconds is None else f"{result.seconds * 1e6:.1f} µs"
        detail = " ".join(result.detail.split())[:100]
        print(f"{result.kernel}  {result.verdict:<13} {time:>10}  {detail}".rstrip())


if __name__ == "__main__":
    try:
        main()
    except (acceld.Error, OSError) as error:
        sys.exit(f"\nevaluate.py: {error}")
