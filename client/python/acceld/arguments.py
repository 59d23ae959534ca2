"""A launch's arguments, as the API's messages."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _host, _wire, errors
from acceld.arrays import Array
from acceld.v1 import device_pb2, program_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

# For `struct`, by the API's number format. Python's numbers have no bf16.
_CODES = {
    device_pb2.NumberFormat.Value(f"NUMBER_FORMAT_{name}"): struct.Struct(f"<{code}")
    for name, code in zip(
        ("I8", "U8", "I16", "U16", "I32", "U32", "I64", "U64", "F16", "F32", "F64"),
        "bBhHiIqQefd",
        strict=True,
    )
}
_ADDRESS = struct.Struct("<Q")
# The fields of an Argument whose types the daemon checks.
_INTEGER_FIELDS = {np.dtype(name): field for field, name in enumerate(("i4", "u4", "i8", "u8"), 4)}
_FLOAT_TAGS = {np.dtype("f4"): bytes([8 << 3 | 5]), np.dtype("f8"): bytes([9 << 3 | 1])}


class Struct:
    """A by-value struct with pointers in it: `Struct(header, data=x)`.

    `value` has a structured dtype. Each keyword names a field of 8 bytes, which gets the address
    of that array.
    """

    def __init__(self, value: Any, /, **pointers: Array) -> None:
        record = _host.to_numpy(value)
        fields = dict(record.dtype.fields or ())
        if record.size != 1 or not fields:
            raise errors.InvalidArgument("a Struct takes one value of a structured dtype")
        for name in pointers:
            if name not in fields or fields[name][0].itemsize != _ADDRESS.size:
                raise errors.InvalidArgument(f"{record.dtype} has no field {name!r} of 8 bytes")
        self._data = record.tobytes()
        self._pointers = [(fields[name][1], array) for name, array in pointers.items()]

    def _encode(self, device: Device) -> bytes:
        pointers = b"".join(
            _wire.nested(2, _wire.number(1, offset) + _wire.nested(2, array._range_in(device)))
            for offset, array in self._pointers
        )
        return _wire.nested(3, _wire.nested(1, self._data) + pointers)


class Encoder:
    """Encodes the arguments of one kernel. Only plain numbers need its layout."""

    def __init__(self, device: Device, layout: program_pb2.Kernel) -> None:
        self._device = device
        self._name: str = layout.name
        self._bindings = len(layout.bindings)
        self._parameters = [(each.size, _code_of(each)) for each in layout.parameters]

    def encode(self, values: Sequence[Any]) -> list[bytes]:
        """An Argument message for each. The daemon checks their number and sizes."""
        encoded = []
        bindings = self._bindings
        # The next parameter, and how much of it earlier elements of a vector have taken.
        index = filled = 0
        for position, value in enumerate(values):
            if isinstance(value, Array):
                value._buffer.id_in(self._device)
                encoded.append(value._argument)
                bindings -= 1
                index += bindings < 0
                continue
            room, code = self._parameters[index] if index < len(self._parameters) else (0, None)
            try:
                if room == 0:
                    raise errors.InvalidArgument("the kernel has no parameter left for it")
                argument, size = self._encode_value(value, code)
            except (errors.InvalidArgument, struct.error, OverflowError) as fault:
                raise errors.InvalidArgument(
                    f"kernel {self._name}: argument {position}: {fault}"
                ) from None
            encoded.append(argument)
            filled += size
            if filled >= room:
                index, filled = index + 1, 0
        return encoded

    def _encode_value(self, value: Any, code: struct.Struct | None) -> tuple[bytes, int]:
        if isinstance(value, np.generic):
            if field := _INTEGER_FIELDS.get(value.dtype):
                return _wire.number(field, int(value.item())), value.itemsize
            if tag := _FLOAT_TAGS.get(value.dtype):
                return tag + value.tobytes(), value.itemsize
        elif isinstance(value, int | float):
            if code is None:
                example = "np.int32" if isinstance(value, int) else "np.float32"
                raise errors.InvalidArgument(
                    f"the kernel does not tell its type, so give one, as in {example}({value})"
                )
            return _wire.nested(2, code.pack(value)), code.size
        elif isinstance(value, Struct):
            return value._encode(self._device), len(value._data)
        elif isinstance(value, np.ndarray) and value.size != 1 and code in (None, _ADDRESS):
            raise errors.InvalidArgument(
                "it is in the host's memory: pass device.array(x), or x.tobytes() by value"
            )
        elif not isinstance(value, bytes | np.ndarray):
            raise errors.InvalidArgument(f"a kernel cannot take a {type(value).__name__}")
        array = _host.to_numpy(value)
        if array.ndim == 0 and (array.dtype in _INTEGER_FIELDS or array.dtype in _FLOAT_TAGS):
            return self._encode_value(array[()], code)
        return _wire.nested(2, array.tobytes()), array.nbytes


def _code_of(parameter: program_pb2.Parameter) -> struct.Struct | None:
    if parameter.type == program_pb2.Parameter.TYPE_POINTER:
        return _ADDRESS
    return _CODES.get(parameter.number_format)
