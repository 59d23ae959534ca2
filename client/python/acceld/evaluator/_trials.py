"""A problem's data: the bytes that each run starts with, and what it must make of them.

All arrays of a run lie in one buffer, the arena, with random guard bytes around each. The trials
are made once and serve every kernel, since no kernel's worker outlives it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._data import _host
from acceld._data._dtypes import widened
from acceld._data._shapes import shape_of
from acceld.evaluator import _comparison
from acceld.evaluator._comparison import Tolerance
from acceld.evaluator._generators import NearRepeat
from acceld.evaluator.problems import (
    InOut,
    Launch,
    Output,
    Problem,
    ProblemError,
    Scratch,
    call_by_name,
)
from acceld.evaluator.torch_references import is_module, torch_reference

# At least what any driver gives an allocation, or asks of a binding.
_ALIGNMENT = 1024
_MIN_GUARD, _MAX_GUARD = 16 << 10, 1 << 20
# In every byte of garbage. No integer is then 0, and no float is less than 2 in magnitude.
_GARBAGE_BIT = 0x40


@dataclass(frozen=True)
class Part:
    """An array's place in the arena."""

    name: str
    role: Literal["input", "output", "inout", "scratch"]
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.start + self.size * self.dtype.itemsize

    def of(self, arena: Any) -> Any:
        """Its view of an arena on the host or on a device."""
        return arena[self.start : self.end].view(self.dtype).reshape(self.shape)


@dataclass(eq=False)
class Trial:
    """One run of a kernel."""

    case: str
    parts: list[Part]
    arguments: dict[str, Any]
    """In order, with a `Part` for each array."""
    parameters: Mapping[str, Any]
    launches: list[Launch]
    image: NDArray[np.uint8]
    """The arena before the run."""
    expected: dict[str, NDArray[Any]]
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    is_timed: bool = False
    repeats: bool = False
    """Whether the kernel is run on it many more times afterwards, as a warm-up."""

    @property
    def outputs(self) -> list[Part]:
        return [part for part in self.parts if part.name in self.expected]

    def protected_ranges(self) -> Iterator[tuple[int, int]]:
        """The inputs and the guards."""
        start = 0
        for part in self.parts:
            if part.role != "input":
                yield start, part.start
                start = part.end
        yield start, self.image.size

    def accepts(self, outputs: Mapping[str, NDArray[Any]]) -> bool:
        return all(
            outputs[name].shape == expected.shape
            and not _comparison.mismatches(outputs[name], expected, self.tolerances[name]).any()
            for name, expected in self.expected.items()
        )

    def outputs_in(self, arena: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        return {part.name: part.of(arena) for part in self.outputs}


class Suite:
    """Every trial of a problem, in order."""

    def __init__(self, problem: Problem, seed: int, trials: int, runs: int) -> None:
        for cases in (problem.cases, problem.untimed_cases):
            if isinstance(cases, Mapping) or not all(isinstance(x, Mapping) for x in cases):
                raise ProblemError(f'cases are a list such as [{{"n": 1000}}], not {cases!r}')
        if not problem.cases:
            raise ProblemError("the problem has no case to time")
        self.cases: list[list[Trial]] = []
        self.is_constant = False
        for index, case in enumerate([*problem.cases, *problem.untimed_cases]):
            seeds = np.random.SeedSequence([seed, index]).spawn(trials + runs)
            generators = [np.random.default_rng(each) for each in seeds[:trials]]
            is_timed = index < len(problem.cases)
            if is_timed:
                generators.append(NearRepeat(seeds[trials - 1]))
                generators += [np.random.default_rng(each) for each in seeds[trials:]]
            garbage = np.random.default_rng([seed, index, 1])
            made = _make_case(problem, case, generators, garbage)
            self.cases.append(made)
            if is_timed:
                made[trials - 1].repeats = True
                for trial in made[-runs:]:
                    trial.is_timed = True
                self._check_variety(problem, made)
        self.trials = [trial for case in self.cases for trial in case]

    def fingerprint(self) -> str:
        """Of the data, so that it also covers the files and libraries that the problem uses."""
        digest = hashlib.sha256()
        for trial in self.trials:
            launches = [_describe_launch(launch) for launch in trial.launches]
            facts = (trial.case, trial.arguments, launches, trial.tolerances, trial.is_timed)
            digest.update(repr(facts).encode())
            for array in (trial.image, *trial.expected.values()):
                digest.update(_host.bytes_of(array).data)
        return digest.hexdigest()

    def _check_variety(self, problem: Problem, trials: list[Trial]) -> None:
        if not all(trial.accepts(trials[0].expected) for trial in trials[1:]):
            return
        self.is_constant = True
        if not problem.allow_constant:
            raise ProblemError(
                f"one result would pass every trial{in_case(trials[0].case)}, so a kernel need not "
                "compute it. Draw the inputs from `rng`, vary them more, or tighten the "
                "tolerances. If the result is meant to be constant, pass allow_constant=True."
            )


def in_case(case: str) -> str:
    return f" of case {case}" if case else ""


def _make_case(
    problem: Problem,
    case: Mapping[str, Any],
    generators: Sequence[np.random.Generator],
    garbage: np.random.Generator,
) -> list[Trial]:
    trials = []
    for rng in generators:
        given = call_by_name(problem.arguments, "arguments", {"rng": rng, **case})
        if not isinstance(given, Mapping):
            raise ProblemError(f"`arguments` must return a dictionary, not {type(given).__name__}")
        trials.append(_make_trial(problem, case, given, garbage))
    tolerances = {}
    for part in trials[-1].outputs:
        rtol, atol = given[part.name].rtol, given[part.name].atol
        # Integers are exact, unless the output itself says otherwise.
        if _comparison.is_float(part.dtype):
            rtol = problem.rtol if rtol is None else rtol
            atol = problem.atol if atol is None else atol
        if not all(each is None or 0 <= each < math.inf for each in (rtol, atol)):
            raise ProblemError(f"`{part.name}` has rtol={rtol} and atol={atol}; give 0 or more")
        results = [trial.expected[part.name] for trial in trials]
        tolerances[part.name] = _comparison.choose_tolerance(results, rtol, atol)
    return [dataclasses.replace(trial, tolerances=tolerances) for trial in trials]


def _make_trial(
    problem: Problem,
    case: Mapping[str, Any],
    given: Mapping[str, Any],
    garbage: np.random.Generator,
) -> Trial:
    names = {**case, **given}
    arguments = {name: value for name, value in given.items() if not name.startswith("_")}
    parts, size = [], 0
    for name, value in arguments.items():
        try:
            part, contents = _part_for(name, value)
        except (errors.InvalidArgument, TypeError) as fault:
            raise ProblemError(f"the argument `{name}`: {fault}") from None
        if part is not None:
            guard = min(max(part.end // 4, _MIN_GUARD), _MAX_GUARD)
            arguments[name] = part = dataclasses.replace(part, start=_aligned(size + guard))
            parts.append(part)
            size = _aligned(part.end + guard)
            if contents is not None:
                names[name] = contents
    image = np.frombuffer(garbage.bytes(size), np.uint8).copy()
    for part in parts:
        if part.role in ("output", "scratch"):
            image[part.start : part.end] |= _GARBAGE_BIT
        else:
            image[part.start : part.end] = _host.bytes_of(names[part.name])
            # The reference may change its own copy.
            names[part.name] = names[part.name].copy()
    launches = _launches(problem, names)
    outputs = [part for part in parts if part.role in ("output", "inout")]
    reference = problem.reference
    reference = torch_reference(reference) if is_module(reference) else reference
    expected = _expected(outputs, call_by_name(reference, "reference", names))
    label = ", ".join(f"{name}={getattr(v, '__name__', v)}" for name, v in case.items())
    return Trial(label, parts, arguments, case, launches, image, expected)


def _part_for(name: str, value: Any) -> tuple[Part | None, NDArray[Any] | None]:
    """None for what is passed by value. Also the contents, if it starts with any."""
    if isinstance(value, Output | Scratch):
        shape, dtype = shape_of(value.shape), _host.device_dtype(value.dtype)
        is_output = isinstance(value, Output)
        return Part(name, "output" if is_output else "scratch", 0, shape, dtype), None
    if isinstance(value, InOut):
        contents = _host.to_numpy(value.values)
        return Part(name, "inout", 0, contents.shape, contents.dtype), contents
    if isinstance(value, list | tuple):
        raise errors.InvalidArgument("pass a NumPy array for a buffer, or bytes for a value")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.generic):
        contents = _host.to_numpy(value)
        return Part(name, "input", 0, contents.shape, contents.dtype), contents
    return None, None


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def _launches(problem: Problem, names: Mapping[str, Any]) -> list[Launch]:
    given: Any = problem.launch
    if callable(given):
        given = call_by_name(given, "launch", names)
    launches = list(given) if isinstance(given, Sequence) else [given]
    if not launches or not all(isinstance(each, Launch) for each in launches):
        raise ProblemError(f"`launch` must give a Launch or a list of them, not {given!r}")
    return launches


def _expected(outputs: list[Part], returned: Any) -> dict[str, NDArray[Any]]:
    names = [part.name for part in outputs]
    if not outputs:
        raise ProblemError("the arguments have no Output or InOut, so there is nothing to check")
    if not isinstance(returned, Mapping):
        listed = returned if isinstance(returned, tuple) else (returned,)
        returned = dict(zip(names, listed, strict=False)) if len(listed) == len(names) else {}
    if set(returned) != set(names):
        raise ProblemError(f"`reference` must return a value for each of {', '.join(names)}")
    return {part.name: _converted(part, returned[part.name]) for part in outputs}


def _converted(part: Part, returned: Any) -> NDArray[Any]:
    if widened(part.dtype).kind not in "biufc":
        raise ProblemError(
            f"`{part.name}` holds {part.dtype}, but only numbers can be compared: describe each "
            "struct as a row of numbers"
        )
    try:
        values = _host.to_numpy(returned)
        if values.size == part.size == 1:
            values = values.reshape(part.shape)
        if not _comparison.is_float(part.dtype):
            return _host.values_for(values, part.shape, part.dtype).reshape(part.shape).copy()
        # For its check of the shape. An overflow gives the infinity that a kernel would.
        values = _host.values_for(values, part.shape, values.dtype).reshape(part.shape)
        with np.errstate(over="ignore"):
            return values.astype(part.dtype)
    except errors.InvalidArgument as fault:
        raise ProblemError(f"what `reference` returns for `{part.name}`: {fault}") from None


def _describe_launch(launch: Launch) -> tuple[Any, ...]:
    """A function is known by its source and the plain values that it refers to."""
    function = launch.arguments
    if function is None:
        return (launch,)
    try:
        source, variables = inspect.getsource(function), inspect.getclosurevars(function)
    except (OSError, TypeError):
        return (launch,)
    used = {**variables.globals, **variables.nonlocals}
    plain = {k: v for k, v in used.items() if isinstance(v, int | float | str | tuple | list)}
    return dataclasses.replace(launch, arguments=None), source, plain
