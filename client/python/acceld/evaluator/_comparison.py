"""Whether results are close enough. The same code compares on the host and on a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acceld._data._dtypes import widened

# Each allows for another order of summation, and refuses the next narrower type.
_RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2}
# Enough for a typical magnitude.
_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


def is_float(dtype: np.dtype[Any]) -> bool:
    return widened(dtype).kind in "fc"


def as_numbers(array: Any) -> Any:
    """A flat view, with complex numbers as pairs and booleans as bytes, which garbage may be."""
    flat = array.reshape(-1)
    if array.dtype.kind == "c":
        return flat.view(f"f{array.dtype.itemsize // 2}")
    return flat.view(np.uint8) if array.dtype.kind == "b" else flat


def choose_tolerance(
    results: Sequence[NDArray[Any]], rtol: float | None, atol: float | None
) -> Tolerance:
    """For an output that has these expected values, in the trials of one case."""
    dtype = as_numbers(results[0]).dtype
    if not is_float(dtype):
        return Tolerance(rtol or 0, atol or 0)
    if rtol is None:
        rtol = _RTOL.get(dtype.name) or _epsilon(dtype)
    if atol is None:
        # A fixed one would pass zeros for a long softmax. A sum may cancel in any one trial.
        atol = rtol * max(map(_typical_magnitude, results))
    return Tolerance(rtol, atol)


def mismatches(actual: Any, expected: Any, tolerance: Tolerance) -> Any:
    """For each of `as_numbers`. An infinity or a NaN matches only itself."""
    actual, expected = as_numbers(actual), as_numbers(expected)
    floats = is_float(expected.dtype)
    if not (floats or tolerance.rtol or tolerance.atol):
        return actual != expected
    wide = np.float32 if expected.dtype.itemsize <= (4 if floats else 2) else np.float64
    with np.errstate(all="ignore"):
        a, e = actual.astype(wide, copy=False), expected.astype(wide, copy=False)
        is_close = abs(a - e) <= tolerance.atol + tolerance.rtol * abs(e)
        return ~((is_close & (abs(e) < math.inf)) | (a == e) | ((a != a) & (e != e)))


def _typical_magnitude(values: NDArray[Any]) -> float:
    """The median, since a few large values would hide errors in all the others."""
    numbers = as_numbers(values)
    sample = numbers[:: numbers.size // _SAMPLE | 1].astype(np.float64)
    if not sample.any():
        sample = numbers[numbers != 0].astype(np.float64)
    magnitudes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    return float(np.median(magnitudes)) if magnitudes.size else 0.0


def _epsilon(dtype: np.dtype[Any]) -> float:
    bits = np.ones(1, dtype).view(f"u{dtype.itemsize}")
    return float((bits + 1).view(dtype)[0]) - 1
