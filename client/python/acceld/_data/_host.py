"""The user's data and names, in the forms that the package works with."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import errors
from acceld._data import _conversion, _host_data, _shapes
from acceld._data._dtypes import widened

# Data that has no type of element of its own.
_UNTYPED = (list, tuple, range, int, float)


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype`, if bytes on a device can stand for it."""
    result = np.dtype(dtype)
    if result.hasobject:
        raise errors.InvalidArgument(
            f"a device cannot hold values of type {result}: pass numbers that NumPy has a type for"
        )
    if result.itemsize == 0 or result.subdtype is not None:
        raise errors.InvalidArgument(f"a device cannot hold values of type {result}")
    return result


def device_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype` as devices have it: little-endian."""
    result = checked_dtype(dtype)
    if result.isbuiltin == 1 and sys.byteorder == "little":
        return result
    return result.newbyteorder("<") if result != result.newbyteorder("<") else result


def to_numpy(data: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A contiguous, little-endian array with the values of `data`, copied only if it must be."""
    array = _host_data.read(data, None if dtype is None else device_dtype(dtype))
    return np.asarray(array, device_dtype(array.dtype), order="C")


def values_for(data: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A contiguous array of `dtype` with the values of `data`, to replace one of that shape."""
    if type(data) is np.ndarray and data.dtype is dtype and data.shape == shape:
        return np.asarray(data, order="C")
    values = _host_data.read(data, dtype if isinstance(data, _UNTYPED) else None)
    checked_dtype(values.dtype)
    if not _shapes.regroups(values.shape, shape):
        fault = "transpose or reshape it" if values.size == math.prod(shape) else "the sizes differ"
    elif widened(values.dtype).kind == "f" and widened(dtype).kind in "biu":
        # Whatever the values are, so that the mistake shows on the first run.
        fault = "round it and convert it with astype first"
    else:
        return np.asarray(_conversion.convert(values, dtype), order="C")
    raise errors.InvalidArgument(
        f"cannot put {values.shape} of {values.dtype} into {shape} of {dtype}: {fault}"
    )


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of a contiguous array."""
    return np.asarray(array).reshape(-1).view(np.uint8)


@functools.cache
def _short_names(enum: Any, prefix: str) -> dict[str, int]:
    return {key.removeprefix(prefix).lower(): value for key, value in enum.items() if value}


def enum_value(enum: Any, prefix: str, name: str) -> int:
    """The value of the API's enum that has the short name `name`, such as "host_visible"."""
    names = _short_names(enum, prefix)
    if name not in names:
        kind = prefix.strip("_").replace("_", " ").lower()
        raise errors.InvalidArgument(f"there is no {kind} {name!r}; there are {', '.join(names)}")
    return int(names[name])


def enum_name(enum: Any, prefix: str, value: int) -> str:
    """The inverse of `enum_value`. A value that this package does not know is its number."""
    known = value in enum.values()
    return str(enum.Name(value).removeprefix(prefix).lower() if known else value)


def message(kind: Any, /, **fields: Any) -> bytes:
    """An encoded message, from values that the user gave."""
    try:
        return bytes(kind(**fields).SerializeToString())
    except (TypeError, ValueError) as fault:
        raise errors.InvalidArgument(f"{kind.__name__}: {fault}") from None
