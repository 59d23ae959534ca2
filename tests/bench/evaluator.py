"""Measures the evaluator on a running daemon, beside a native process for each kernel.

It reports kernels a minute for the folder of examples/evaluate, and then each side's times for the
same kernels. The daemon must be on this host. "cuda" needs nvcc, and means the first GPU. For
"cpu", start the daemon with --backend_option=cpu.threads=1, since the native side has one thread.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import acceld
import numpy as np
from acceld.evaluator import Output, Problem, evaluate, find_kernels

ROOT = Path(__file__).resolve().parents[2]
MAKE_KERNELS = ROOT / "examples/evaluate/make_kernels.py"
ELEMENTS = 100_000
# With its defaults, the evaluator checks 14 runs.
CHECKED_RUNS = 14
MAX_CPU_ELEMENTS = 1 << 22
# Elements, and microseconds for which the kernel lasts at least.
TIMED = [(1 << 16, 0), (1 << 20, 0), (1 << 22, 0), (1 << 24, 0)]
TIMED += [(ELEMENTS, 20), (ELEMENTS, 100), (ELEMENTS, 1000)]


class Native:
    """Compiles only the kernel, and loads it into a program that was built beforehand."""

    def __init__(self, device: acceld.DeviceInfo, folder: Path) -> None:
        self.program, source = folder / "native", Path(__file__).with_name("evaluator_native.c")
        if device.backend == "cuda":
            self.compiler = ["nvcc", "-cubin", f"-arch={device.info.architecture}"]
            build = ["nvcc", "-O2", "-DWITH_CUDA", str(source), "-lcuda"]
        else:
            cc = os.environ.get("ACCELD_CC", "cc")
            self.compiler = [cc, "-O3", "-march=native", "-shared", "-fPIC", "-DACCELD_KERNEL="]
            self.compiler += ["-Werror=implicit-function-declaration"]
            self.compiler += ["-include", str(ROOT / "backends/cpu/abi.h")]
            build = [cc, "-O2", f"-I{ROOT}", str(source), "-ldl"]
        subprocess.run([*build, "-o", self.program], check=True)

    def judge(self, kernel: Path, n: int, runs: int, checked: int) -> tuple[str, float]:
        module = kernel.with_suffix(".module")
        if subprocess.run([*self.compiler, kernel, "-o", module], capture_output=True).returncode:
            return "compile error", 0
        command = [self.program, module, n, runs, checked, self.program]
        ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        verdicts = {0: "ok", 2: "wrong", -signal.SIGALRM: "hang"}
        return verdicts.get(ended.returncode, "crash"), float(ended.stdout or 0)


def squares(n: int) -> Problem:
    def arguments(rng: np.random.Generator) -> dict[str, Any]:
        return {"x": rng.standard_normal(n, np.float32), "y": Output(n), "n": np.uint32(n)}

    return Problem(arguments, lambda x: x * x + 1)


def report_rates(device: str, native: Native, folder: Path, ending: str, flags: Any) -> None:
    options = [f"--count={flags.count}", f"--language={ending}"]
    subprocess.run([sys.executable, MAKE_KERNELS, folder, *options], check=True)
    answers = json.loads((folder / "answers.json").read_text())
    kernels = find_kernels(folder)
    for kernel in kernels:
        # So that the daemon's compile cache has none of them.
        kernel.write_text(f"{kernel.read_text()}// {secrets.token_hex(8)}\n")

    def by_evaluator() -> list[str]:
        results = evaluate(squares(ELEMENTS), kernels, device=device, jobs=flags.jobs, time_limit=2)
        return [result.verdict for result in results]

    def by_processes() -> list[str]:
        with ThreadPoolExecutor(flags.jobs) as pool:
            found = pool.map(lambda x: native.judge(x, ELEMENTS, 1, CHECKED_RUNS - 1), kernels)
            return [verdict for verdict, _ in found]

    print(f"\n| {flags.count} kernels, {flags.jobs} at once | Kernels a minute | Right verdicts |")
    print("|---|---|---|")
    for name, judge in (("The evaluator", by_evaluator), ("A process for each", by_processes)):
        start = time.perf_counter()
        verdicts = zip(kernels, judge(), strict=True)
        rate = 60 * len(kernels) / (time.perf_counter() - start)
        right = sum(answers[kernel.name]["verdict"] == verdict for kernel, verdict in verdicts)
        print(f"| {name} | {rate:.0f} | {right} |", flush=True)


def report_times(device: str, native: Native, folder: Path, ending: str) -> None:
    example = runpy.run_path(str(MAKE_KERNELS))
    template, (_, statement) = example["LANGUAGES"][ending], example["RIGHT"]
    print("\n| Elements | Waits, µs | The evaluator, µs | Native, µs | ÷ native |")
    print("|---|---|---|---|---|")
    for n, microseconds in TIMED:
        if n > MAX_CPU_ELEMENTS and ending == "c":
            continue
        kernel = folder / f"timed.{ending}"
        kernel.write_text(template.substitute(statement=statement, nanoseconds=1000 * microseconds))
        (result,) = evaluate(squares(n), [kernel], device=device)
        verdict, theirs = native.judge(kernel, n, 51, 1)
        assert result.seconds is not None, result
        assert verdict == "ok"
        times = f"{result.seconds * 1e6:.1f} | {theirs * 1e6:.1f} | {result.seconds / theirs:.3f}"
        print(f"| {n} | {microseconds} | {times} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("--count", type=int, default=200, help="0 leaves out the rates")
    parser.add_argument("--jobs", type=int, default=8)
    flags = parser.parse_args()
    name, ending = f"{flags.device}:0", "cu" if flags.device == "cuda" else "c"
    with acceld.connect() as session:
        device = {each.name: each for each in session.devices()}[name]
    print(f"{name}: {device.model}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        native = Native(device, folder)
        if flags.count:
            report_rates(name, native, folder / "kernels", ending, flags)
        report_times(name, native, folder, ending)


if __name__ == "__main__":
    main()
