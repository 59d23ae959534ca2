"""Takes one candidate through the trials, in a worker that has run nothing else."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from acceld import errors
from acceld.arrays.array import Array
from acceld.devices import Device
from acceld.evaluator import _faults, results
from acceld.evaluator._checker import Checker
from acceld.evaluator._faults import Arena, Fault
from acceld.evaluator._launch_lines import LaunchLine
from acceld.evaluator._runners import Run, Settings, UntimedRunner, UntimedWorkError, runner_for
from acceld.evaluator._trials import Part, Suite, Trial, in_case
from acceld.evaluator.candidates import Candidate
from acceld.evaluator.results import CaseTime, Result, Verdict

# The first that matches counts. Any other error is not known to be the kernel's fault.
_VERDICTS: tuple[tuple[type[errors.Error], Verdict], ...] = (
    (UntimedWorkError, "untimed work"),
    (errors.DeviceLost, "crash"),
    (errors.InvalidArgument, "invalid"),
    (errors.Unsupported, "invalid"),
)


@dataclass(frozen=True)
class Judge:
    """`open_device` gives a new worker each time."""

    open_device: Callable[[], Device]
    checker: Checker
    settings: Settings
    candidate: Candidate
    lines: list[LaunchLine]

    def result(self, suite: Suite, fallback: Suite | None = None) -> Result:
        """`fallback` is for a kernel that fails its first run of `suite`: see RecordedProblem."""
        attempt = self._attempt(suite)
        if attempt.result.verdict == "untimed work":
            # On a starved host the worker can start a thread of its own late, but hardly twice.
            attempt = self._attempt(suite)
        if fallback is None or attempt.started != 1:
            return attempt.result
        # If the shuffle changed its result then, it must do so after the other runs too.
        shuffle, arena = suite.trials[0], attempt.failed_arena
        differs = arena is not None and not fallback.trials[0].accepts(shuffle.outputs_in(arena))
        return self._attempt(fallback, shuffle if differs else None).result

    def _attempt(self, suite: Suite, other_inputs: Trial | None = None) -> _Attempt:
        device = self.open_device()
        try:
            return _Attempt(self, device, suite, other_inputs)
        finally:
            # If the daemon is stopping, this raises, and its worker's end is not taken for a crash.
            device.close()


class _Attempt:
    def __init__(
        self, judge: Judge, device: Device, suite: Suite, other_inputs: Trial | None
    ) -> None:
        self._judge, self._suite, self._checker = judge, suite, judge.checker
        self._runner = runner_for(device, suite, judge.settings)
        self._trial: Trial | None = None
        self._runs: dict[Trial, Run] = {}
        self.started = 0
        self.failed_arena: Arena | None = None
        try:
            fault = self._load() or self._run_trials() or self._try_other_inputs(other_inputs)
        except errors.TimeLimitExceeded:
            fault = Fault("hang", f"it ran past the time limit of {judge.settings.time_limit:g} s")
        except errors.Error as error:
            fault = _fault_of(error)
        name = judge.candidate.name
        if fault is None:
            self.result = self._times(name)
        else:
            self.result = Result(name, fault.verdict, detail=fault.reason + self._context())

    def _load(self) -> Fault | None:
        try:
            self._runner.load(self._judge.candidate, self._judge.lines)
        except errors.CompileError as error:
            # The message has only the first line that looks like an error.
            return Fault("compile error", f"{error}\n{error.log}".rstrip())
        except errors.Timeout:
            limit = self._judge.settings.compile_time_limit
            return Fault("compile error", f"it had not been compiled and loaded after {limit:g} s")
        return None

    def _run_trials(self) -> Fault | None:
        for trial in self._suite.trials:
            previous, self._trial = self._trial, trial
            self.started += 1
            image = self._checker.image_on(self._runner.device, trial)
            run = self._runner.run(trial, image)
            if not self._checker.surely_passes(trial, run.arena):
                arena = run.arena.numpy()
                if fault := _faults.find(trial, arena, previous):
                    self.failed_arena = arena
                    return self._look_closer(trial, image, run, fault)
            self._runs[trial] = run
            if trial.repeats:
                self._runner.warm_up(trial, image, run.seconds)
            image.free()
        return None

    def _look_closer(self, trial: Trial, image: Array, run: Run, fault: Fault) -> Fault:
        if fault.verdict != "wrong":
            return fault
        if run.live_arena is not None and self._passes(trial, run.live_arena):
            return Fault("untimed work", "its results were written after its launch had ended")
        garbage = [part for part in trial.parts if part.role in ("output", "scratch")]
        if self._runs or not garbage or not self._passes_with_zeros(trial, image, garbage):
            return fault
        names = " and ".join(part.name for part in garbage)
        return Fault(
            "wrong",
            f"it is right only if it finds zeros in {names}, but it gets garbage. Write every "
            "element, or have the problem pass InOut(zeros)",
        )

    def _passes_with_zeros(self, trial: Trial, image: Array, parts: list[Part]) -> bool:
        device = self._runner.device
        try:
            zeroed = device.empty(image.shape, image.dtype)
            device.copy(image, zeroed)
            for part in parts:
                device.fill(zeroed[part.start : part.end], 0)
            return self._passes(trial, self._runner.run(trial, zeroed).arena)
        except errors.OutOfMemory:
            return False

    def _passes(self, trial: Trial, arena: Array) -> bool:
        """This only refines a reason, so it is not worth a large download."""
        if self._checker.keeps(trial):
            return self._checker.surely_passes(trial, arena)
        return _faults.find(trial, arena.numpy(), None) is None

    def _try_other_inputs(self, trial: Trial | None) -> Fault | None:
        if trial is None:
            return None
        self._trial = None
        run = self._runner.run(trial, self._checker.image_on(self._runner.device, trial))
        if self._suite.trials[0].accepts(trial.outputs_in(run.arena.numpy())):
            return Fault("wrong", "it gave an earlier run's result, although the input had changed")
        return None

    def _context(self) -> str:
        if self._trial is None:
            return ""
        case = next(case for case in self._suite.cases if self._trial in case)
        number = case.index(self._trial) + 1
        if number == 1 and not self._trial.case:
            return ""
        text = f". That was in run {number}{in_case(self._trial.case)}"
        if number > 1:
            return f"{text}; the earlier runs passed"
        return f"{text}; the earlier cases passed" if self._runs else text

    def _times(self, name: str) -> Result:
        if isinstance(self._runner, UntimedRunner):
            return Result(name, "ok", detail="not timed, since the device has no timestamps")
        cases, is_shared = [], False
        for case in self._suite.cases:
            runs = [self._runs[trial] for trial in case if trial.is_timed]
            alone = [run for run in runs if run.is_exclusive]
            if 2 * len(alone) < len(runs):
                is_shared, alone = True, runs
            if times := tuple(run.seconds for run in alone):
                cases.append(CaseTime(case[0].case, statistics.median(times), times))
        doubts = ["timed beside other work"] * is_shared
        doubts += ["timed with the same result in every run"] * self._suite.is_constant
        return results.passed(name, cases, "; ".join(doubts))


def _fault_of(error: errors.Error) -> Fault:
    for kind, verdict in _VERDICTS:
        if isinstance(error, kind):
            return Fault(verdict, str(error))
    raise error
