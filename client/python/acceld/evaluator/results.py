"""What the evaluator finds."""

from __future__ import annotations

import dataclasses
import statistics
from dataclasses import dataclass
from typing import Any, Literal

Verdict = Literal[
    "ok",
    "wrong",
    "writes input",
    "out of bounds",
    "untimed work",
    "crash",
    "hang",
    "compile error",
    "invalid",
    "error",
]


@dataclass(frozen=True)
class CaseTime:
    """A kernel's times in one case, in seconds of the device's own clock."""

    case: str
    seconds: float
    """The median."""
    runs: tuple[float, ...] = dataclasses.field(repr=False)
    speedup: float | None = None


@dataclass(frozen=True)
class Result:
    """Only a kernel that is "ok" has times. With "error" it has not been judged."""

    kernel: str
    verdict: Verdict
    seconds: float | None = None
    """The geometric mean of the cases' times."""
    detail: str = ""
    """The reason for the verdict, or for "ok" any doubt about the time."""
    speedup: float | None = None
    """The baseline's `seconds`, divided by the kernel's."""
    cases: tuple[CaseTime, ...] = ()


def passed(kernel: str, cases: list[CaseTime], detail: str = "") -> Result:
    # A device's clock may be too coarse for an empty kernel.
    times = [max(each.seconds, 1e-9) for each in cases]
    seconds = times[0] if len(times) == 1 else statistics.geometric_mean(times)
    return Result(kernel, "ok", seconds, detail, cases=tuple(cases))


def with_speedups(result: Result, baseline: Result | None) -> Result:
    if baseline is None or baseline.seconds is None or result.seconds is None:
        return result
    cases = [
        dataclasses.replace(own, speedup=base.seconds / max(own.seconds, 1e-9))
        for own, base in zip(result.cases, baseline.cases, strict=True)
    ]
    speedup = baseline.seconds / result.seconds
    return dataclasses.replace(result, speedup=speedup, cases=tuple(cases))


def from_json(fields: dict[str, Any]) -> Result:
    """The inverse of `dataclasses.asdict`."""
    cases = [CaseTime(**{**each, "runs": tuple(each["runs"])}) for each in fields["cases"]]
    return Result(**{**fields, "cases": tuple(cases)})
