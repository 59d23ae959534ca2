"""Single numbers, as the bytes of the type that a kernel declares."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from acceld import errors
from acceld._data._dtypes import widened

Packer = Callable[[Any], bytes]
# What a packer raises for a value that its type cannot hold.
PACKING_ERRORS = (struct.error, OverflowError)

# For `struct`, by NumPy's name.
_INTEGER_CODES = {
    f"{sign}int{bits}": code.upper() if sign else code
    for bits, code in ((8, "b"), (16, "h"), (32, "i"), (64, "q"))
    for sign in ("", "u")
}
_FLOAT_CODES = {"float16": "e", "float32": "f", "float64": "d"}
_CODES = _INTEGER_CODES | _FLOAT_CODES
_NUMPY_INTEGERS = {np.dtype(code).type for code in np.typecodes["AllInteger"]}


class NumberType:
    """A type that kernels declare. `packers` has a fast function for each usual type of value."""

    def __init__(self, name: str, size: int, packers: dict[type, Packer]) -> None:
        self.name = name
        self.size = size
        self.packers = packers

    def pack(self, value: Any) -> bytes:
        """`value` is one of Python's or NumPy's numbers."""
        given = type(value).__name__
        packer = self.packers.get(type(value))
        if packer is None:
            if self.size == 2 and isinstance(value, np.uint16 | np.int16):
                raise errors.InvalidArgument(
                    f"it is {given}, which could be a value or the bits of the {self.name} that "
                    "the kernel takes: pass float(x) for the value, or x.tobytes() for the bits"
                )
            value = _as_python(value)
            packer = self.packers.get(type(value))
        if packer is None:
            remedy = ": pass int(x) if that is meant" if isinstance(value, float) else ""
            kind = "a real number" if float in self.packers else "an integer"
            raise errors.InvalidArgument(
                f"it is {given}, not {kind}, but the kernel takes {self.name}{remedy}"
            )
        try:
            return packer(value)
        except PACKING_ERRORS:
            raise errors.InvalidArgument(
                f"the kernel takes {self.name}, which cannot hold the {given} {value}"
                + self._advice(value)
            ) from None

    def _advice(self, value: Any) -> str:
        if self.name in _INTEGER_CODES:
            limits = np.iinfo(self.name)
            return f": pass a value from {limits.min} to {limits.max}"
        if float not in self.packers:
            return ": pass True or False"
        if isinstance(value, int | np.integer):
            return " exactly: pass float(x) to have it rounded"
        return ": it would become infinite"


def _as_python(value: Any) -> Any:
    """An int or a float, for a subclass or a rare type of NumPy's. Anything else stays."""
    if isinstance(value, np.generic):
        kind = widened(value.dtype).kind
        if kind == "f" and np.isfinite(value) and math.isinf(float(value)):
            raise errors.InvalidArgument(f"no float that a kernel takes can hold {value!s}")
    else:
        kind = "i" if isinstance(value, int) else "f" if isinstance(value, float) else "O"
    return int(value) if kind in "biu" else float(value) if kind == "f" else value


def _integer_type(name: str, size: int, pack: Packer) -> NumberType:
    return NumberType(name, size, dict.fromkeys((int, bool, *_NUMPY_INTEGERS), pack))


def _float_type(name: str, size: int, pack: Packer, unpack: Callable[[bytes], Any]) -> NumberType:
    def pack_integer(value: Any) -> bytes:
        packed = pack(float(value))
        if unpack(packed)[0] != int(value):
            raise OverflowError
        return packed

    integers = _NUMPY_INTEGERS - ({np.int16, np.uint16} if size == 2 else set())
    packers: dict[type, Packer] = dict.fromkeys((int, bool, *integers), pack_integer)
    floats = (float, np.float16, np.float32, np.float64)
    return NumberType(name, size, packers | dict.fromkeys(floats, pack))


def _pack_bool(value: Any) -> bytes:
    if value not in (0, 1):
        raise OverflowError
    return b"\1" if value else b"\0"


def _pack_bfloat16(value: Any) -> bytes:
    """The upper half of a float32, once it has been rounded to 8 significant bits."""
    if math.isfinite(value):
        fraction, exponent = math.frexp(value)
        value = math.copysign(math.ldexp(round(fraction * 256), exponent - 8), value)
    return struct.pack("<f", value)[2:]


def _all_types() -> dict[str, NumberType]:
    types = [
        _integer_type("bool", 1, _pack_bool),
        _float_type(
            "bfloat16", 2, _pack_bfloat16, lambda bits: struct.unpack("<f", b"\0\0" + bits)
        ),
    ]
    for name, code in _CODES.items():
        form = struct.Struct(f"<{code}")
        if name in _FLOAT_CODES:
            types.append(_float_type(name, form.size, form.pack, form.unpack))
        else:
            types.append(_integer_type(name, form.size, form.pack))
    return {each.name: each for each in types}


# By NumPy's name.
TYPES = _all_types()
PACKERS_BY_DTYPE = {np.dtype(f"<{code}"): TYPES[name].packers for name, code in _CODES.items()}
