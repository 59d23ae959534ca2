"""Runs one candidate in its worker, and has the device time each run."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from acceld import errors
from acceld.arrays.array import Array
from acceld.devices import Device
from acceld.evaluator import candidates
from acceld.evaluator._launch_lines import LaunchLine
from acceld.evaluator._trials import Part, Suite, Trial
from acceld.evaluator.candidates import Candidate
from acceld.evaluator.problems import Launch, call_by_name
from acceld.programs import Kernel, Program

_DEFAULT_BLOCK = 256
_WARM_UP_SECONDS, _MAX_WARM_UP_RUNS = 0.025, 1000


@dataclass(frozen=True)
class Settings:
    time_limit: float
    compile_time_limit: float
    flush_cache: bool


@dataclass(frozen=True)
class Run:
    seconds: float
    is_exclusive: bool
    arena: Array
    """As the kernel left it. It is valid until the next run."""
    live_arena: Array | None = None
    """The memory that the kernel was given, if `arena` is a copy."""


class UntimedWorkError(errors.Error):
    """The kernel has set up something that can run outside its launches."""


# A kernel, its arguments, and the keywords of its launch.
_Call = tuple[Kernel, Sequence[Any], dict[str, Any]]


class Runner:
    """Every run has the same addresses and the same commands, whether or not its time counts."""

    def __init__(self, device: Device, suite: Suite, settings: Settings) -> None:
        self.device = device
        self._suite = suite
        self._settings = settings
        self._arena = device.empty(max(trial.image.size for trial in suite.trials), np.uint8)
        self._lines: list[LaunchLine] = []
        self._program: Program
        self._kernels: dict[str | None, Kernel] = {}

    def load(self, candidate: Candidate, lines: list[LaunchLine]) -> None:
        self._lines = lines
        names = {
            launch.kernel or ""
            for case in self._suite.cases
            for launch in self._launches(case[0], self._values(case[0]))
        }
        with self._watch():
            self._program = self.device.compile(
                candidate.source,
                candidate.format,
                instantiate=sorted(name for name in names if "<" in name),
                timeout=self._settings.compile_time_limit,
                **candidates.compile_options(candidate),
            )

    def run(self, trial: Trial, image: Array) -> Run:
        # A benchmark of one run takes the exclusive lease, and its flush of the cache keeps the
        # device busy until the launch arrives, so that the time has none of the host's.
        arena = self._arena[: trial.image.size]
        self.device.copy(image, arena)
        timings = [
            kernel.benchmark(*arguments, **shape, **self._once())
            for kernel, arguments, shape in self._calls(trial)
        ]
        seconds = sum(each.median for each in timings)
        return Run(seconds, all(each.exclusive for each in timings), arena)

    def warm_up(self, trial: Trial, image: Array, seconds: float) -> None:
        """Repeats a run that took `seconds`. That also exposes a kernel that counts its calls."""
        runs = min(int(_WARM_UP_SECONDS / max(seconds, 1e-9)), _MAX_WARM_UP_RUNS)
        if not runs:
            return
        calls = self._calls(trial)
        with self.device.record() as graph:
            # An honest kernel may go out of bounds if it finds its counters as it left them.
            for part in trial.parts:
                if part.role == "inout":
                    self.device.copy(part.of(image), part.of(self._arena))
            for kernel, arguments, shape in calls:
                kernel(*arguments, **shape)
        with self._watch():
            graph.benchmark(warmup_runs=0, runs=runs, time_limit=self._settings.time_limit)
        graph.free()

    @contextlib.contextmanager
    def _watch(self) -> Iterator[None]:
        """Surrounds whatever runs the candidate's code. On a GPU, none outlives its launch."""
        yield

    def _once(self) -> dict[str, Any]:
        return {
            "warmup_runs": 0,
            "runs": 1,
            "exclusive": True,
            "flush_cache": self._settings.flush_cache,
            "time_limit": self._settings.time_limit,
        }

    def _values(self, trial: Trial) -> dict[str, Any]:
        return {
            name: value.of(self._arena) if isinstance(value, Part) else value
            for name, value in trial.arguments.items()
        }

    def _launches(self, trial: Trial, values: dict[str, Any]) -> list[Launch]:
        if not self._lines:
            return trial.launches
        default = trial.launches[0] if len(trial.launches) == 1 else Launch()
        return [line.apply(default, {**trial.parameters, **values}) for line in self._lines]

    def _calls(self, trial: Trial) -> list[_Call]:
        calls: list[_Call] = []
        values = self._values(trial)
        for launch in self._launches(trial, values):
            if launch.kernel not in self._kernels:
                self._kernels[launch.kernel] = self._program.kernel(launch.kernel)
            kernel, arguments = self._kernels[launch.kernel], list(values.values())
            if launch.arguments is not None:
                names = {**trial.parameters, **values}
                arguments = list(call_by_name(launch.arguments, "Launch.arguments", names))
            calls.append((kernel, arguments, _shape_of(launch, kernel, trial.outputs[0].size)))
        return calls


def _shape_of(launch: Launch, kernel: Kernel, elements: int) -> dict[str, Any]:
    layout = kernel.layout
    if layout.whole_device:
        return {}
    if layout.HasField("block"):
        # A problem's block may be meant for other languages, which do not fix their own.
        launch = dataclasses.replace(launch, block=None)
        threads = math.prod(each or 1 for each in (layout.block.x, layout.block.y, layout.block.z))
    else:
        launch = dataclasses.replace(launch, block=launch.block or _DEFAULT_BLOCK)
        threads = launch.block if isinstance(launch.block, int | np.integer) else 0
    if launch.grid is None and threads < 1:
        raise errors.InvalidArgument(f"a launch with the block {launch.block!r} needs a grid")
    return {
        "grid": max(-(-elements // threads), 1) if launch.grid is None else launch.grid,
        "block": launch.block,
        "shared_bytes": launch.shared_bytes,
        "cluster": launch.cluster,
        "cooperative": launch.cooperative,
    }


class CpuRunner(Runner):
    """For the CPU device, where a kernel is native code that can start a thread or handle a signal.

    Such work could fall before or after the launch. So a copy of the inputs, the launch and a copy
    of the results run with no pause between them, as one graph. Kernels on each side of the launch
    read the clock as the backend does, on the queue's thread. Others look for what the candidate
    has left behind in the process.
    """

    _FINDINGS = (
        "left a thread running",
        "started a process",
        "installed a signal handler",
    )

    def __init__(self, device: Device, suite: Suite, settings: Settings) -> None:
        super().__init__(device, suite, settings)
        source = resources.files(__package__).joinpath("_monitor.c").read_text()
        program = device.compile(source, "c", name="monitor.c")
        self._monitor = {name: program.kernel(name) for name in program.kernels}
        self._results = device.empty(self._arena.shape, np.uint8)
        self._report = device.zeros(2 + len(self._FINDINGS), np.int64)
        self._nanoseconds = 0
        self._launch("settle").wait(None)

    def run(self, trial: Trial, image: Array) -> Run:
        arena, results = self._arena[: trial.image.size], self._results[: trial.image.size]
        calls, output = self._calls(trial), trial.outputs[0]
        middle = (output.start + output.end) // 2
        with self.device.record() as graph:
            self.device.copy(image, arena)
            self._launch("stamp", self._report, 0)
            for kernel, arguments, shape in calls:
                kernel(*arguments, **shape)
            self._launch("stamp", self._report, 1)
            # A thread that starts at either end of the output cannot stay ahead of this.
            for half in (slice(middle, None), slice(middle)):
                self.device.copy(arena[half], results[half])
        with self._watch():
            timings = graph.benchmark(**self._once())
        graph.free()
        if not 0 <= self._nanoseconds <= timings.median * 1e9 + 1:
            raise UntimedWorkError("it interfered with the clock")
        return Run(self._nanoseconds / 1e9, timings.exclusive, results, arena)

    @contextlib.contextmanager
    def _watch(self) -> Iterator[None]:
        self._launch("before").wait(None)
        yield
        self._launch("after", self._report, time_limit=self._settings.time_limit + 1)
        start, end, *findings = self._report.tolist()
        self._nanoseconds = end - start
        for found, what in zip(findings, self._FINDINGS, strict=True):
            if found:
                raise UntimedWorkError(f"it {what}, which can do work that is not timed")

    def _launch(self, name: str, *arguments: Any, **options: Any) -> Any:
        return self._monitor[name](*arguments, grid=1, block=1, **options)


class UntimedRunner(Runner):
    """For a device without timestamps, on which kernels can only be checked."""

    def run(self, trial: Trial, image: Array) -> Run:
        arena = self._arena[: trial.image.size]
        self.device.copy(image, arena)
        for kernel, arguments, shape in self._calls(trial):
            kernel(*arguments, **shape, time_limit=self._settings.time_limit).wait(None)
        return Run(math.nan, False, arena)

    def warm_up(self, trial: Trial, image: Array, seconds: float) -> None:
        pass


def runner_for(device: Device, suite: Suite, settings: Settings) -> Runner:
    if "timestamps" not in device.features:
        return UntimedRunner(device, suite, settings)
    return (CpuRunner if "c" in device.formats else Runner)(device, suite, settings)
