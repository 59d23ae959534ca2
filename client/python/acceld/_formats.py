"""The number formats of tensors, and NumPy's rules for mixing them."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from acceld import errors
from acceld._dtypes import BFLOAT16_RECORD, is_extended

FLOATS = ("f32", "f16", "bf16")
_BY_DTYPE: dict[np.dtype[Any], str] = {
    np.dtype(np.float32): "f32",
    np.dtype(np.float16): "f16",
    np.dtype(np.int32): "i32",
    np.dtype(np.uint32): "u32",
    np.dtype(np.bool_): "bool",
}
_BY_FORMAT = {name: dtype for dtype, name in _BY_DTYPE.items()}


def format_of(dtype: DTypeLike) -> str:
    if isinstance(dtype, str) and dtype in ("bf16", "bfloat16"):
        return "bf16"
    known = np.dtype(dtype)
    if known in _BY_DTYPE:
        return _BY_DTYPE[known]
    if known == BFLOAT16_RECORD or known.name == "bfloat16":
        return "bf16"
    raise errors.InvalidArgument(
        f"a tensor cannot be {known}; it is float32, float16, bfloat16, int32, uint32 or bool"
    )


@functools.cache
def dtype_of(format: str) -> np.dtype[Any]:
    """NumPy has no bfloat16. Without ml_dtypes, that is a record of its 16 bits."""
    if format != "bf16":
        return _BY_FORMAT[format]
    try:
        dtype: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return BFLOAT16_RECORD
    return dtype


def narrowed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What the host's numbers of that type become."""
    if dtype in _BY_DTYPE or dtype.kind not in "iuf" or is_extended(dtype):
        return dtype
    return np.dtype(f"{dtype.kind}4")


def promote(a: str, b: str) -> str:
    """NumPy's result, with 32 bits where that has 64."""
    if a == b or b == "bool":
        return a
    if a == "bool":
        return b
    return "f32" if a in FLOATS or b in FLOATS else "i32"


def promote_by_scalar(format: str, scalar: float) -> str:
    """A Python number changes only the kind."""
    if isinstance(scalar, float):
        return format if format in FLOATS else "f32"
    return "i32" if format == "bool" and not isinstance(scalar, bool) else format
