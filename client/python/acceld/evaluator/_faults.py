"""Finds what is wrong with the arena after a run, and says it in a way that can be acted on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acceld._data import _host
from acceld.evaluator import _comparison
from acceld.evaluator._trials import Part, Trial
from acceld.evaluator.results import Verdict

Arena = NDArray[np.uint8]

# Errors up to this share of the largest result may come from bfloat16.
_ROUNDING = 2e-2


@dataclass(frozen=True)
class Fault:
    verdict: Verdict
    reason: str


def find(trial: Trial, arena: Arena, previous: Trial | None) -> Fault | None:
    for start, end in trial.protected_ranges():
        changed = arena[start:end] != trial.image[start:end]
        if changed.any():
            return _stray_write(trial, arena, start, changed)
    for part in trial.outputs:
        expected, tolerance = trial.expected[part.name], trial.tolerances[part.name]
        bad = _comparison.mismatches(part.of(arena), expected, tolerance)
        if bad.any():
            bad = bad.reshape(part.size, -1).any(axis=1)
            return Fault("wrong", _explain(trial, part, arena, bad, previous))
    return None


def _stray_write(trial: Trial, arena: Arena, start: int, changed: NDArray[np.bool_]) -> Fault:
    offset = start + int(changed.argmax())
    part = min(trial.parts, key=lambda each: max(each.start - offset, offset - each.end + 1))
    index = (offset - part.start) // part.dtype.itemsize
    if 0 <= index < part.size:
        count = np.count_nonzero(~_is_unchanged(trial, part, arena))
        return Fault(
            "writes input",
            f"it changed {count} of {part.size} elements of the input {part.name}, starting at "
            f"{_element(part, index)}",
        )
    side = "before the start" if index < 0 else "past the end"
    return Fault(
        "out of bounds",
        f"it wrote {side} of {part.name}, at index {index} of {part.size} elements",
    )


def _explain(
    trial: Trial, part: Part, arena: Arena, bad: NDArray[np.bool_], previous: Trial | None
) -> str:
    actual, expected = part.of(arena).reshape(-1), trial.expected[part.name].reshape(-1)
    first, count = int(bad.argmax()), np.count_nonzero(bad)
    share = f"{count} of {part.size} elements"
    if _is_unchanged(trial, part, arena)[bad].all():
        verb = "write" if part.role == "output" else "update"
        return f"it did not {verb} {share} of {part.name}, starting at {_element(part, first)}"
    example = f"{_element(part, first)} is {actual[first]!s} instead of {expected[first]!s}"
    if previous is not None and previous.accepts(trial.outputs_in(arena)):
        return f"it gave the previous run's result, although the inputs had changed: {example}"
    text = f"{share} differ: {example}"
    if not _comparison.is_float(part.dtype):
        return text
    wide = np.complex128 if part.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        got, wanted = actual[bad].astype(wide), expected[bad].astype(wide)
        if np.isnan(got).all():
            return f"{share} are NaN: {example}"
        largest = np.abs(got - wanted).max()
        scale = np.abs(np.nan_to_num(expected.astype(wide), posinf=0, neginf=0)).max()
    tolerance = trial.tolerances[part.name]
    text += f" (rtol {tolerance.rtol:.2g}, atol {tolerance.atol:.2g})"
    if largest <= _ROUNDING * scale:
        text += f". No error exceeds {largest:.2g}, so it may be computing in a lower precision"
    return text


def _is_unchanged(trial: Trial, part: Part, arena: Arena) -> Any:
    """For each element."""
    same = _host.bytes_of(part.of(arena)) == _host.bytes_of(part.of(trial.image))
    return same.reshape(part.size, -1).all(axis=1)


def _element(part: Part, index: int) -> str:
    place = np.unravel_index(index, part.shape or (1,))
    return f"{part.name}[{', '.join(map(str, place))}]"
