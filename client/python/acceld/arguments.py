"""A launch's arguments, as the API's messages."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _host, _wire, errors
from acceld.arrays import Array
from acceld.regions import Region
from acceld.v1 import command_pb2, device_pb2, program_pb2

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


class TensorMap:
    """A `CUtensorMap` argument, which the daemon encodes: `TensorMap(x, box=(64, 32))`.

    Axes are in NumPy's order. `box` is the tile that one instruction moves, and `format` is as for
    `Queue.gemm`. The other keywords are fields of the API's message of this name.
    """

    SIZE = 128

    def __init__(
        self,
        tensor: Region,
        box: Sequence[int],
        *,
        steps: Sequence[int] = (),
        swizzle_bytes: int = 0,
        l2_promotion_bytes: int = 0,
        fill_with_nan: bool = False,
        format: str | None = None,
    ) -> None:
        if tensor.strides[-1:] != (tensor.dtype.itemsize,):
            raise errors.InvalidArgument(f"the last axis of {tensor!r} must have no gaps")
        self._tensor = tensor
        self._message = _host.message(
            command_pb2.TensorMap,
            range=tensor._span_in(tensor.device),
            number_format=_host.number_format(tensor.dtype, format),
            shape=tensor.shape,
            strides=tensor.strides[:-1],
            box=box,
            steps=steps,
            swizzle_bytes=swizzle_bytes,
            l2_promotion_bytes=l2_promotion_bytes,
            fill_with_nan=fill_with_nan,
        )

    def _encode(self, device: Device) -> bytes:
        self._tensor._buffer.id_in(device)
        return self._message


class Struct:
    """A by-value struct with pointers in it: `Struct(header, data=x)`.

    `value` has a structured dtype. Each keyword names a field of 8 bytes, which gets the address
    of that array, or one of 128, which gets that `TensorMap`.
    """

    def __init__(self, value: Any, /, **pointers: Array | TensorMap) -> None:
        record = _host.to_numpy(value)
        fields = dict(record.dtype.fields or ())
        if record.size != 1 or not fields:
            raise errors.InvalidArgument("a Struct takes one value of a structured dtype")
        for name, pointer in pointers.items():
            size = TensorMap.SIZE if isinstance(pointer, TensorMap) else _ADDRESS.size
            if name not in fields or fields[name][0].itemsize != size:
                raise errors.InvalidArgument(
                    f"{record.dtype} has no field {name!r} of {size} bytes"
                )
        self._data = record.tobytes()
        self._pointers = [(fields[name][1], pointer) for name, pointer in pointers.items()]

    def _encode(self, device: Device) -> bytes:
        fields = _wire.nested(1, self._data)
        for offset, pointer in self._pointers:
            if isinstance(pointer, TensorMap):
                field, body = 3, pointer._encode(device)
            else:
                field, body = 2, pointer._range_in(device)
            fields += _wire.nested(field, _wire.number(1, offset) + _wire.nested(2, body))
        return _wire.nested(3, fields)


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
            if isinstance(value, Region):
                encoded.append(value._argument_in(self._device))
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
        elif isinstance(value, TensorMap):
            return _wire.nested(10, value._encode(self._device)), TensorMap.SIZE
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
