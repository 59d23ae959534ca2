"""Conversions of the host's arrays that keep every value, or raise."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._data._dtypes import BFLOAT16_RECORD, is_extended, widened


def convert(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`values` as `dtype`. A float may be rounded to a narrower float, but may not overflow."""
    if values.dtype == dtype:
        return values
    if not (values.size or values.dtype.names or dtype.names):
        return np.empty(values.shape, dtype)
    if dtype.names and set(dtype.names) == set(values.dtype.names or ()):
        return _convert_fields(values, dtype)
    source, target = widened(values.dtype).kind, widened(dtype).kind
    with np.errstate(all="ignore"):
        if source in "biuf" and target in "biu":
            return _to_integers(values, dtype)
        if (source in "biuf" and target == "f") or (source in "biufc" and target == "c"):
            return _to_floats(values, dtype)
        if source in "iu" and target in "mM":
            return _to_integers(values, np.dtype(np.int64)).astype(dtype)
        if (source == target and source in "mM") or (source in "SU" and target in "SU"):
            return _reversibly(values, dtype)
    raise refusal(f"values of {values.dtype}", dtype)


def refusal(what: object, dtype: np.dtype[Any]) -> errors.InvalidArgument:
    if dtype == BFLOAT16_RECORD:
        return errors.InvalidArgument(f"install ml_dtypes to convert {what} to bfloat16")
    return errors.InvalidArgument(
        f"{dtype} cannot hold {what}: choose another type, or convert with NumPy's astype first "
        "if the loss is intended"
    )


def _convert_fields(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """By name, whereas NumPy goes by position."""
    result = np.zeros(values.shape, dtype)
    for name in dtype.names or ():
        if values.dtype[name].shape != dtype[name].shape:
            raise refusal(f"values of {values.dtype}", dtype)
        result[name] = convert(values[name], dtype[name].base)
    return result


def _library_of(dtype: np.dtype[Any]) -> Any:
    """The module whose `iinfo` and `finfo` know it."""
    return importlib.import_module("ml_dtypes") if is_extended(dtype) else np


def _to_integers(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    values = values.astype(widened(values.dtype), copy=False)
    limits = None if dtype.kind == "b" else _library_of(dtype).iinfo(dtype.type)
    low, high = (0, 1) if limits is None else (int(limits.min), int(limits.max))
    # Python compares floats with integers exactly, and NumPy does not. A NaN is both extremes.
    for extreme in (values.min().item(), values.max().item()):
        if not low <= extreme <= high:
            raise refusal(extreme, dtype)
    if values.dtype.kind == "f":
        _require(np.trunc(values) == values, values, dtype)
    return values.astype(dtype)


def _to_floats(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    values = values.astype(widened(values.dtype), copy=False)
    result = values.astype(dtype)
    limits = _library_of(dtype).finfo(dtype.type)
    rounded = result.astype(widened(dtype), copy=False)
    if values.dtype.kind in "biu":
        largest = max(-int(values.min()), int(values.max()))
        if is_extended(dtype) or largest > 2 ** (limits.nmant + 1):
            _require(_equal_integers(rounded.real, values), values, dtype)
    elif is_extended(dtype):
        # Some of these have no infinity or NaN, and give their largest number or zero instead.
        in_range = np.abs(values) <= np.float64(limits.max) * (1 + np.float64(limits.eps) / 2)
        same = (rounded == values) | (np.isnan(rounded) & np.isnan(values))
        _require(same | (in_range & np.isfinite(rounded)), values, dtype)
    elif not np.can_cast(values.dtype, dtype) and not np.isfinite(rounded).all():
        _require(np.isfinite(rounded) | ~np.isfinite(values), values, dtype)
    return result


def _equal_integers(floats: NDArray[Any], integers: NDArray[Any]) -> Any:
    """NumPy's own comparison first rounds the integers to float64."""
    wide = floats.astype(np.float64)
    end = 2.0 ** (63 if integers.dtype.kind == "i" else 64)
    return (wide == integers) & (wide < end) & (wide.astype(integers.dtype) == integers)


def _reversibly(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """For times, which another unit may round or overflow, and text, which may be cut short."""
    try:
        result = values.astype(dtype)
        restored = result.astype(values.dtype)
    except (OverflowError, TypeError, UnicodeError):
        raise refusal(f"all these values of {values.dtype}", dtype) from None
    _require((restored == values) | (values != values), values, dtype)
    return result


def _require(kept: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> None:
    if not kept.all():
        raise refusal(values.flat[np.argmin(kept)], dtype)
