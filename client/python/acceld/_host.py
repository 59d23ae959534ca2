"""The user's data and names, in the forms that the package works with."""

from __future__ import annotations

import ast
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import errors
from acceld._bulk import Bytes
from acceld.v1 import device_pb2, saved_pb2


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


def layout_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> saved_pb2.ArrayLayout:
    return saved_pb2.ArrayLayout(element=repr(np.lib.format.dtype_to_descr(dtype)), shape=shape)


def read_layout(layout: saved_pb2.ArrayLayout, size: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of `size` bytes. Without a layout they are just that."""
    if not layout.element:
        return (size,), np.dtype(np.uint8)
    try:
        dtype = device_dtype(np.lib.format.descr_to_dtype(ast.literal_eval(layout.element)))
    except (SyntaxError, TypeError, ValueError, RecursionError):
        raise errors.InvalidArgument(f"{layout.element:.80} is not a type of element") from None
    if math.prod(layout.shape) * dtype.itemsize != size:
        raise errors.InvalidArgument(f"{size} bytes are not {tuple(layout.shape)} of {dtype}")
    return tuple(layout.shape), dtype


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


def number_format(dtype: np.dtype[Any], name: str | None = None) -> int:
    """The API's NumberFormat for `dtype`, or the one of its size called `name`, such as "bf16"."""
    bits = 8 * dtype.itemsize
    if name is None:
        if dtype.kind not in "iuf" and dtype.name != "bfloat16":
            raise errors.InvalidArgument(f"{dtype} is not a type of number that devices have")
        name = "bf16" if dtype.name == "bfloat16" else f"{dtype.kind}{bits}"
    elif not name.endswith(str(bits)):
        raise errors.InvalidArgument(f"elements of {dtype} cannot be {name}")
    return enum_value(device_pb2.NumberFormat, "NUMBER_FORMAT_", name)


def message(kind: Any, **fields: Any) -> bytes:
    """An encoded message, from values that the user gave."""
    try:
        return bytes(kind(**fields).SerializeToString())
    except (TypeError, ValueError) as fault:
        raise errors.InvalidArgument(f"{kind.__name__}: {fault}") from None
