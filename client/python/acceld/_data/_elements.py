"""Which arrays a kernel may take, given the numbers that it declares."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from acceld import errors
from acceld._data import _host
from acceld._data._dtypes import scalar_name
from acceld.v1 import device_pb2

# As NumPy spells each of the API's number formats.
NAMES: dict[int, str] = {
    device_pb2.NUMBER_FORMAT_I8: "int8",
    device_pb2.NUMBER_FORMAT_U8: "uint8",
    device_pb2.NUMBER_FORMAT_I16: "int16",
    device_pb2.NUMBER_FORMAT_U16: "uint16",
    device_pb2.NUMBER_FORMAT_I32: "int32",
    device_pb2.NUMBER_FORMAT_U32: "uint32",
    device_pb2.NUMBER_FORMAT_I64: "int64",
    device_pb2.NUMBER_FORMAT_U64: "uint64",
    device_pb2.NUMBER_FORMAT_F16: "float16",
    device_pb2.NUMBER_FORMAT_BF16: "bfloat16",
    device_pb2.NUMBER_FORMAT_F32: "float32",
    device_pb2.NUMBER_FORMAT_F64: "float64",
    device_pb2.NUMBER_FORMAT_BOOL: "bool",
}
_FORMATS = {name: format for format, name in NAMES.items()}
# What a kernel's type takes besides itself: the usual ways to carry bits that one side has no type
# for, and pixels packed in words. The daemon has the same table.
_ALSO_TAKES = {
    "float16": ("uint16", "int16"),
    "bfloat16": ("uint16", "int16"),
    "uint16": ("float16", "bfloat16"),
    "bool": ("int8", "uint8"),
    "int8": ("bool",),
    "uint32": ("uint8",),
}
_BYTE = np.dtype(np.uint8)


class Elements(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


def suits(dtype: np.dtype[Any], declared: str | None) -> bool:
    """Whether every array of `dtype` may go where a kernel declares that type, or none."""
    actual = scalar_name(dtype)
    if actual is None or declared in (None, "uint8", actual):
        return True
    if declared is not None and declared.startswith("float8"):
        return actual in ("uint8", "int8")
    return actual in _ALSO_TAKES.get(declared or "", ())


def is_bytes(array: Elements) -> bool:
    """Whether it says nothing of its numbers: one axis of uint8, or elements that are opaque."""
    return len(array.shape) == 1 if array.dtype == _BYTE else scalar_name(array.dtype) is None


def check(array: Elements, declared: str | None) -> None:
    if not (is_bytes(array) or suits(array.dtype, declared)):
        raise errors.InvalidArgument(
            f"it holds {array.dtype}, but the kernel takes {declared}: make the array with "
            f'dtype="{declared}", or pass x.view("{declared}") to reinterpret its bytes'
        )


def number_format(dtype: np.dtype[Any], name: str | None = None) -> int:
    """The API's NumberFormat for `dtype`, or the one of its size called `name`, such as "bf16"."""
    if name is not None:
        if name.lstrip("bfiu") != str(8 * dtype.itemsize):
            raise errors.InvalidArgument(f"elements of {dtype} cannot be {name}")
        return _host.enum_value(device_pb2.NumberFormat, "NUMBER_FORMAT_", name)
    actual = scalar_name(dtype) or ""
    if actual not in _FORMATS or not actual.endswith(str(8 * dtype.itemsize)):
        raise errors.InvalidArgument(
            f"{dtype} is not a type of number that devices have: give a `format` of its size"
        )
    return _FORMATS[actual]
