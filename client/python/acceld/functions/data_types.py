"""Types, and questions about them."""

from __future__ import annotations

import builtins
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import errors
from acceld.arrays import dtypes
from acceld.arrays.array import Array, tensor
from acceld.arrays.dtypes import DType

if TYPE_CHECKING:
    from acceld.devices import Device

bool = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
float16, float32, float64 = (np.dtype(f"f{size}") for size in (2, 4, 8))

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


@dataclasses.dataclass(frozen=True)
class FloatInfo:
    """What `finfo` gives."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`."""
        return self.smallest_normal


@dataclasses.dataclass(frozen=True)
class IntegerInfo:
    """What `iinfo` gives."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    return dtypes.dtype_of(
        value.dtype if isinstance(value, Array | np.ndarray | np.generic) else value
    )


def astype(
    x: Any, dtype: Any, /, *, copy: builtins.bool = True, device: Device | None = None
) -> Array:
    """`x` converted to that type."""
    result = tensor(x).astype(dtype, copy=copy)
    return result if device is None else result.to_device(device)


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether promotion can turn the first type, or that of an array, into the second."""
    return dtypes.promote(_dtype_of(from_), _dtype_of(to)) == _dtype_of(to)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float type, or of an array's."""
    dtype = _dtype_of(type)
    if dtypes.is_bfloat16(dtype):
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype)
    known = np.finfo(dtype)
    limits = map(float, (known.eps, known.max, known.min, known.smallest_normal))
    eps, largest, smallest, normal = limits
    return FloatInfo(known.bits, eps, largest, smallest, normal, known.dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer type, or of an array's."""
    known = np.iinfo(dtype := _dtype_of(type))
    return IntegerInfo(known.bits, int(known.max), int(known.min), dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether it is of that kind: a type, a name such as "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    dtype = np.dtype(dtype)
    if not isinstance(kind, str):
        return builtins.bool(dtype == kind)
    if kind not in _KINDS:
        raise errors.InvalidArgument(f"there is no kind {kind!r}; there are {', '.join(_KINDS)}")
    return ("f" if dtypes.is_bfloat16(dtype) else dtype.kind) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that promotion gives for those arrays, types and Python numbers."""
    if not arrays_and_dtypes:
        raise errors.InvalidArgument("it needs an array or a type")
    numbers = [each for each in arrays_and_dtypes if dtypes.is_python_number(each)]
    others = [each for each in arrays_and_dtypes if not dtypes.is_python_number(each)]
    return dtypes.result_type(map(_dtype_of, others), numbers)
