"""The user's data and names, in the forms that the package works with."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import errors
from acceld._bulk import Bytes


def device_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype` as devices have it: little-endian."""
    result = np.dtype(dtype)
    if result.hasobject or result.itemsize == 0 or result.subdtype is not None:
        raise errors.InvalidArgument(f"a device cannot hold values of type {result}")
    return result.newbyteorder("<") if result != result.newbyteorder("<") else result


def to_numpy(data: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A contiguous array of `data`, which is copied only if it must be."""
    if isinstance(data, bytes):
        data = np.frombuffer(data, np.uint8)
    elif not isinstance(data, np.ndarray) and hasattr(data, "__dlpack__"):
        try:
            data = np.from_dlpack(data)
        except (BufferError, RuntimeError, TypeError) as fault:
            raise errors.InvalidArgument(
                f"the tensor must be in the CPU's memory, with a type that NumPy has: {fault}"
            ) from None
    array = np.asarray(data, dtype)
    return np.asarray(array, device_dtype(array.dtype), order="C")


def bytes_of(array: NDArray[Any]) -> Bytes:
    """A view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def enum_value(enum: Any, prefix: str, name: str) -> int:
    """The value of the API's enum that has the short name `name`, such as "host_visible"."""
    names = {key.removeprefix(prefix).lower(): value for key, value in enum.items() if value}
    if name not in names:
        kind = prefix.strip("_").replace("_", " ").lower()
        raise errors.InvalidArgument(f"there is no {kind} {name!r}; there are {', '.join(names)}")
    return int(names[name])


def enum_name(enum: Any, prefix: str, value: int) -> str:
    """The inverse of `enum_value`. A value that this package does not know is its number."""
    known = value in enum.values()
    return str(enum.Name(value).removeprefix(prefix).lower() if known else value)
