"""What NumPy's types, and those of ml_dtypes, are made of."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

# NumPy has no bfloat16. Without ml_dtypes, tensors of it are records of its 16 bits.
BFLOAT16_RECORD = np.dtype([("bfloat16", "<u2")])


def is_extended(dtype: np.dtype[Any]) -> bool:
    """Whether it comes from the ml_dtypes package."""
    return dtype.type.__module__.startswith("ml_dtypes")


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's own type that holds every value of `dtype`, whose `kind` can then be trusted."""
    if not is_extended(dtype):
        return dtype
    return np.dtype(next((each for each in ("i1", "f4") if np.can_cast(dtype, each)), "c8"))


@functools.lru_cache(maxsize=256)
def scalar_name(dtype: np.dtype[Any]) -> str | None:
    """What its elements consist of, as NumPy spells it, or None for opaque bytes.

    A complex number consists of its real type, and a record of the type that all its fields share.
    """
    if dtype == BFLOAT16_RECORD:
        return "bfloat16"
    if dtype.names:
        names = {scalar_name(dtype[field].base) for field in dtype.names} - {None}
        return str(dtype) if len(names) > 1 else next(iter(names), None)
    if dtype.type is np.void:
        return None
    if dtype.kind == "c" and not is_extended(dtype):
        return scalar_name(np.empty(0, dtype).real.dtype)
    return dtype.name if dtype == dtype.newbyteorder("<") else f"big-endian {dtype.name}"
