"""The types that devices compute with, and NumPy 2's rules for mixing them."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import errors
from acceld._data import _host
from acceld._data._dtypes import BFLOAT16_RECORD

DType = np.dtype[Any]

BOOL, INT8, INT32, INT64 = (np.dtype(each) for each in ("?", "i1", "i4", "i8"))
UINT8, UINT64 = np.dtype("u1"), np.dtype("u8")
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(each) for each in ("f2", "f4", "f8"))

_KINDS = {np.dtype(code): np.dtype(code).kind for code in "?bhiqBHIQefd"}
_DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64}
_RANKS = {"b": 0, "u": 1, "i": 2, "f": 3}


@functools.cache
def bfloat16() -> DType:
    """NumPy has none. Without ml_dtypes, it is a record of its 16 bits."""
    try:
        dtype: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return BFLOAT16_RECORD
    return dtype


def dtype_of(dtype: DTypeLike) -> DType:
    """As devices have it. It also takes "bf16" and "bfloat16"."""
    if isinstance(dtype, str) and dtype in ("bf16", "bfloat16"):
        return bfloat16()
    return _host.device_dtype(dtype)


def is_bfloat16(dtype: DType) -> bool:
    return dtype not in _KINDS and (dtype == BFLOAT16_RECORD or dtype.name == "bfloat16")


def kind(dtype: DType) -> str:
    """NumPy's letter for it: b, i, u or f. It refuses a type that devices cannot compute with."""
    if known := _KINDS.get(dtype):
        return known
    if is_bfloat16(dtype):
        return "f"
    raise errors.InvalidType(
        f"a device cannot compute with {dtype}, but only with booleans, integers, float16, "
        "bfloat16, float32 and float64: pass x.view(dtype) to take its bytes as one of those"
    )


def is_number(dtype: DType) -> bool:
    return dtype in _KINDS or is_bfloat16(dtype)


def is_python_number(value: Any) -> bool:
    """Such a number takes the type of the arrays that it meets. A traced one counts too."""
    return value.__class__ in _DEFAULTS


@functools.cache
def promote(a: DType, b: DType) -> DType:
    kind(a), kind(b)
    if a == b:
        return a
    if not (is_bfloat16(a) or is_bfloat16(b)):
        return np.promote_types(a, b)
    brain, other = (a, b) if is_bfloat16(a) else (b, a)
    return (
        brain if other.itemsize == 1 else promote(FLOAT32, FLOAT32 if is_bfloat16(other) else other)
    )


def result_type(dtypes: Iterable[DType], numbers: Iterable[Any] = ()) -> DType:
    """Python's `numbers` change only the kind."""
    return result_of_types(*dtypes, *(each.__class__ for each in numbers))


@functools.lru_cache(maxsize=1024, typed=True)
def result_of_types(*types: DType | type) -> DType:
    """Each is the type of an array, or the class of one of Python's numbers."""
    result = functools.reduce(promote, (each for each in types if type(each) is not type), BOOL)
    for own in (_DEFAULTS[each] for each in types if type(each) is type):
        if own.kind != "b" and kind(result) in ("b" if own.kind == "i" else "biu"):
            result = own
    return result


def floating(dtype: DType) -> DType:
    """The float in which NumPy computes functions of that type."""
    return dtype if kind(dtype) == "f" else promote(dtype, FLOAT16)


def accumulator(dtype: DType) -> DType:
    """The type of a sum or a product."""
    return {"f": dtype, "u": UINT64}.get(kind(dtype), INT64)


def check_same_kind(result: DType, target: DType) -> None:
    """NumPy's rule for updates in place."""
    if _RANKS[kind(result)] > _RANKS[kind(target)]:
        raise errors.InvalidType(
            f"a result of {result} cannot be stored in an array of {target}: convert with astype"
        )


def scalar(value: Any, dtype: DType) -> NDArray[Any]:
    """One number as NumPy converts it."""
    if dtype == BFLOAT16_RECORD:
        bits = int(scalar(value, FLOAT32).view(np.uint32))
        nearest = 0x7FC0 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.array(nearest, np.uint16).view(dtype)
    try:
        if dtype.kind in "iu" and type(value) in (int, float):
            limits = np.iinfo(dtype)
            if not limits.min <= int(value) <= limits.max:
                raise OverflowError
        with np.errstate(all="ignore"):
            return np.array(float(value) if is_bfloat16(dtype) else value, dtype)
    except (OverflowError, ValueError):
        raise errors.Overflow(f"{value} is not a value of {dtype}") from None
