"""What kernels are asked to compute."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from acceld import errors
from acceld.programs import Extent


class ProblemError(errors.InvalidArgument):
    """The problem or its baseline is at fault, so no kernel can be judged."""


@dataclass(frozen=True)
class Output:
    """An array that the kernel must fill. It starts as garbage."""

    shape: int | Sequence[int]
    dtype: DTypeLike = np.float32
    _: KW_ONLY
    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class InOut:
    """An array that starts with these values, and that the kernel updates or accumulates into."""

    values: Any
    _: KW_ONLY
    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Scratch:
    """An array for the kernel's own use. It starts as garbage, and is not checked."""

    shape: int | Sequence[int]
    dtype: DTypeLike = np.uint8


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to launch a kernel, as for calling a `Kernel`.

    By default the program has one `kernel`, a `block` has 256 threads unless the kernel fixes it,
    and the `grid` has a thread for each element of the first output. `arguments` gets the arrays on
    the device and the other values by name, and returns what to pass in place of the problem's.
    """

    grid: Extent | None = None
    block: Extent | None = None
    shared_bytes: int = 0
    cluster: Extent | None = None
    cooperative: bool = False
    kernel: str | None = None
    arguments: Callable[..., Sequence[Any]] | None = None


@dataclass(frozen=True)
class Problem:
    """A kernel's arguments, and the results that it must give for them.

    Each function is passed only the names that it declares.

    `arguments` gets a NumPy generator `rng` and a case's parameters. It returns the kernel's
    arguments by name and in order: an array for an input, an `Output`, an `InOut`, a `Scratch`, or
    anything that a kernel takes by value. A name that begins with "_" is not passed to the kernel.

    `reference` gets the parameters, inputs and values. It returns the expected array, or with
    several outputs a tuple or a dictionary. It may be a PyTorch module, or a `torch_reference`.
    `launch` is a `Launch`, several that run in order, or a
    function that gets the same names as `reference` and returns those.

    Kernels are checked and timed in each of the `cases`, and only checked in the `untimed_cases`. A
    float passes within `atol + rtol * abs(expected)`. By default `rtol` suits its type, and `atol`
    is `rtol` times the output's typical magnitude. A problem whose results are the same in every
    run is refused, unless it has `allow_constant`.
    """

    arguments: Callable[..., Mapping[str, Any]]
    reference: Callable[..., Any]
    _: KW_ONLY
    cases: Sequence[Mapping[str, Any]] = ({},)
    untimed_cases: Sequence[Mapping[str, Any]] = ()
    launch: Launch | Sequence[Launch] | Callable[..., Launch | Sequence[Launch]] = Launch()
    rtol: float | None = None
    atol: float | None = None
    allow_constant: bool = False


def load_problem(path: str | os.PathLike[str]) -> Problem:
    """Runs a Python file, which must be trusted, and returns its variable `problem`."""
    file = Path(path)
    try:
        source = file.read_text("utf-8-sig")
    except UnicodeError:
        raise ProblemError(f"the problem {file} is not UTF-8; save it as that") from None
    module = sys.modules["acceld_problem"] = types.ModuleType("acceld_problem")
    module.__file__ = str(file)
    # Last, so that a file beside it cannot stand in for a library.
    sys.path.append(str(file.resolve().parent))
    try:
        exec(compile(source, str(file), "exec", dont_inherit=True), module.__dict__)
    except Exception as fault:
        raise ProblemError(f"cannot load the problem {file}: {_describe(fault)}") from fault
    problem = getattr(module, "problem", None)
    if not isinstance(problem, Problem):
        raise ProblemError(f"{file} must set `problem` to an acceld.evaluator.Problem")
    return problem


def call_by_name(function: Callable[..., Any], role: str, names: Mapping[str, Any]) -> Any:
    """Calls one of the problem's functions with those of `names` that it declares."""
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise ProblemError(f"`{role}` must be a Python function, not {function!r}") from None
    takes_all = any(each.kind is each.VAR_KEYWORD for each in declared.values())
    for name, each in declared.items():
        is_variadic = each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if name not in names and each.default is each.empty and not is_variadic:
            raise ProblemError(f"`{role}` takes `{name}`, but the names are {', '.join(names)}")
    try:
        return function(**{k: v for k, v in names.items() if takes_all or k in declared})
    except errors.Error:
        raise
    except Exception as fault:
        raise ProblemError(f"the problem's `{role}` failed: {_describe(fault)}") from fault


def _describe(fault: Exception) -> str:
    """With the line of the user's code that it came from."""
    frames = traceback.extract_tb(fault.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" (line {own[-1].lineno} of {own[-1].filename})" if own else ""
    return f"{type(fault).__name__}: {fault}{place}"
