"""What the standard's `__array_namespace_info__` tells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _default_device, errors
from acceld.arrays import dtypes, nodes, programs
from acceld.arrays.dtypes import DType
from acceld.functions.data_types import isdtype

if TYPE_CHECKING:
    from acceld.devices import Device

_STANDARD_TYPES = [np.dtype(code) for code in ("?", *"bhiq", *"BHIQ", "f", "d")]


class Info:
    """The devices and types that arrays can have."""

    def capabilities(self) -> dict[str, Any]:
        """Which optional parts of the standard there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 8}

    def default_device(self) -> Device:
        """See `acceld.default_device`."""
        return _default_device.default_device()

    def devices(self) -> tuple[Device, ...]:
        """Those that are open in this process, or else the default one."""
        return tuple(_default_device.open_devices()) or (self.default_device(),)

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """They are NumPy's on every device."""
        return {
            "real floating": dtypes.FLOAT64,
            "complex floating": np.dtype(np.complex128),
            "integral": dtypes.INT64,
            "indexing": dtypes.INT64,
        }

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, DType]:
        """Those of the standard that the device computes with, by name."""
        found = [each for each in _STANDARD_TYPES if kind is None or isdtype(each, kind)]
        if device is not None and dtypes.FLOAT64 in found and not _has_float64(device):
            found.remove(dtypes.FLOAT64)
        return {each.name: each for each in found}


def _has_float64(device: Device) -> bool:
    root = nodes.apply("sqrt", nodes.iota((2,), dtypes.FLOAT64))
    try:
        programs.Program(nodes.in_order([root]), [root], device)
    except errors.Unsupported:
        return False
    return True


def __array_namespace_info__() -> Info:
    """The devices and types that arrays can have."""
    return Info()
