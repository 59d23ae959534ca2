"""The places in a kernel's layout that take arguments, and what each of them takes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._data import _elements, _host, _scalars
from acceld._data._dtypes import scalar_name
from acceld._data._scalars import Packer
from acceld.v1 import program_pb2

ADDRESS_BYTES = 8
IMAGE, SAMPLER = "an image", "a sampler"
_ON_HOST = "it is in the host's memory: pass device.array(x)"


class Slot:
    """What one binding or parameter takes. Kernels share these, so that they are cheap to make.

    `dtypes` and `packers` let a launch pass the usual arguments with one look-up. Any other goes
    through `check_array` or `pack`, which also say what is wrong with it.
    """

    __slots__ = (
        "dtypes",
        "element",
        "number",
        "opaque",
        "packers",
        "read_only",
        "size",
        "takes_array",
        "takes_value",
    )

    def __init__(
        self,
        size: int = 0,
        *,
        takes_array: bool = False,
        takes_value: bool = False,
        element: str | None = None,
        number: str | None = None,
        read_only: bool = False,
        opaque: str | None = None,
    ) -> None:
        # "an image" or "a sampler", if it takes one.
        self.opaque = opaque
        self.read_only = read_only
        self.size = size
        self.takes_array = takes_array
        self.takes_value = takes_value
        # What an array must hold, and what a value must be, where the kernel tells.
        self.element = element
        self.number = _scalars.TYPES[number] if number else None
        self.dtypes: set[np.dtype[Any]] = set()
        self.packers: dict[type, Packer] = {}
        if self.number is not None:
            self.packers = self.number.packers
        elif size:
            for name in ("int32", "uint32", "int64", "uint64", "float32", "float64"):
                kind, each = np.dtype(name).type, _scalars.TYPES[name]
                if each.size == size and (takes_value or name.endswith("int64")):
                    self.packers[kind] = each.packers[kind]
            if not takes_value:
                self.packers[int] = self.packers[np.uint64]

    @property
    def most_arguments(self) -> int:
        """A vector takes one argument for each element, or one for all."""
        return max(self.size // self.number.size, 1) if self.number else 1

    def check_array(self, array: _elements.Elements) -> None:
        if not self.takes_array:
            raise self.mismatch("an array on the device")
        # Plain bytes depend on the shape too, so their type is not remembered.
        if not _elements.is_bytes(array):
            _elements.check(array, self.element)
            self.dtypes.add(array.dtype)

    def pack(self, value: Any) -> bytes:
        """The bytes of a value, whose size `check_size` must then see."""
        if isinstance(value, bytes):
            return value
        if isinstance(value, np.ndarray):
            return self._pack_array(_host.to_numpy(value))
        if not isinstance(value, int | float | np.generic) or isinstance(value, str):
            raise errors.InvalidArgument(f"a kernel cannot take a {type(value).__name__}")
        if isinstance(value, np.void | np.complexfloating):
            return self._pack_array(_host.to_numpy(value))
        if self.number is not None:
            return self.number.pack(value)
        if not self.takes_value:
            if type(value) in self.packers and 0 <= int(value) < 1 << 64:
                return self.packers[type(value)](value)
            raise self.mismatch(f"the {type(value).__name__} {value}")
        if isinstance(value, np.generic):
            return value.tobytes()
        example = "np.int32" if isinstance(value, int) else "np.float32"
        raise errors.InvalidArgument(
            f"the kernel does not tell its type, so give one, as in {example}({value})"
        )

    def check_record(self, dtype: np.dtype[Any]) -> None:
        if self.number and scalar_name(dtype) not in (None, self.number.name):
            raise self.mismatch(f"a record of {dtype}")

    def check_size(self, size: int, filled: int) -> None:
        """`filled` is how much of a vector its earlier elements have taken."""
        whole = size == self.size and not filled
        if not (self.size and (whole or (self.number and size == self.number.size))):
            raise self.mismatch(f"{size} bytes")

    def mismatch(self, given: str) -> errors.InvalidArgument:
        if self.opaque is not None:
            return errors.InvalidArgument(f"it is {given}, but the kernel takes {self.opaque}")
        if self.takes_array and not self.size:
            return errors.InvalidArgument(f"it is {given}, but the kernel takes an array")
        if not self.size:
            return errors.InvalidArgument("the kernel has no parameter left for it")
        if not self.takes_value:
            wanted = "an array on the device, or its address"
        elif self.number is None:
            wanted = f"a value of {self.size} bytes"
        else:
            count = self.most_arguments
            wanted = f"{count} of {self.number.name}" if count > 1 else self.number.name
        return errors.InvalidArgument(f"it is {given}, but the kernel takes {wanted}")

    def _pack_array(self, array: NDArray[Any]) -> bytes:
        if issubclass(array.dtype.type, np.void):
            self.check_record(array.dtype)
            if array.size == 1 or self.number:
                return array.tobytes()
        elif array.ndim == 0 and array.dtype.kind != "c":
            return self.pack(array[()])
        if not self.takes_value or (self.number is None and array.size != 1):
            raise errors.InvalidArgument(f"{_ON_HOST}, or x.tobytes() by value")
        if self.number is None:
            return array.tobytes()
        numbers = array.reshape(-1)
        if array.dtype.kind == "c":
            numbers = numbers.view(numbers.real.dtype)
        if numbers.size not in (1, self.most_arguments):
            if array.dtype == np.uint8 and array.shape == (self.size,):
                return array.tobytes()
            mismatch = self.mismatch(f"{array.shape} of {array.dtype}")
            raise errors.InvalidArgument(f"{mismatch}. If it is meant for a buffer, {_ON_HOST}")
        if scalar_name(numbers.dtype) == self.number.name:
            return numbers.tobytes()
        return b"".join(map(self.number.pack, numbers))


# What follows a kernel's last parameter. It refuses everything.
END = Slot()

_OPAQUE = {program_pb2.Binding.TYPE_IMAGE: IMAGE, program_pb2.Binding.TYPE_SAMPLER: SAMPLER}
_shared = functools.lru_cache(maxsize=1024)(Slot)


def of_binding(binding: program_pb2.Binding) -> Slot:
    if binding.type in _OPAQUE:
        return _shared(opaque=_OPAQUE[binding.type], read_only=binding.read_only)
    element = _elements.NAMES.get(binding.number_format or binding.element_format)
    read_only = binding.read_only or binding.type == program_pb2.Binding.TYPE_UNIFORM
    return _shared(takes_array=True, element=element, read_only=read_only)


def of_parameter(parameter: program_pb2.Parameter) -> Slot:
    size = parameter.size
    if parameter.type == program_pb2.Parameter.TYPE_POINTER:
        element = _elements.NAMES.get(parameter.element_format)
        return _shared(size, takes_array=True, element=element, read_only=parameter.read_only)
    is_image = parameter.HasField("image")
    is_unknown = parameter.type == program_pb2.Parameter.TYPE_UNSPECIFIED
    return _shared(
        size,
        takes_array=is_unknown and size == ADDRESS_BYTES and not is_image,
        opaque=IMAGE if is_image else None,
        takes_value=True,
        number=_elements.NAMES.get(parameter.number_format),
    )
