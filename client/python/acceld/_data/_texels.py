"""The formats of images, as NumPy has their texels."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from acceld import errors
from acceld._data import _host
from acceld._data._shapes import Shape
from acceld.v1 import image_pb2

_CHANNELS = {"r": 1, "rg": 2, "rgba": 4, "bgra": 4}
_KINDS = {"": "u", "_srgb": "u", "_snorm": "i", "ui": "u", "i": "i", "f": "f"}


class Texel(NamedTuple):
    format: str
    channels: int
    dtype: np.dtype[Any]

    @property
    def axis(self) -> Shape:
        """What it adds to an image's shape."""
        return (self.channels,) if self.channels > 1 else ()

    @property
    def number(self) -> int:
        """In the API's enum."""
        return _host.enum_value(image_pb2.ImageFormat, "IMAGE_FORMAT_", self.format)


@functools.cache
def of_format(name: str) -> Texel:
    _host.enum_value(image_pb2.ImageFormat, "IMAGE_FORMAT_", name)
    channels, bits, suffix = re.split(r"(\d+)", name)
    return Texel(name, _CHANNELS[channels], np.dtype(f"<{_KINDS[suffix]}{int(bits) // 8}"))


def of_values(channels: int, dtype: np.dtype[Any]) -> Texel:
    """The usual format for such pixels. Narrow unsigned integers stand for fractions."""
    suffixes = {"u1": "8", "u2": "16", "u4": "32ui", "i1": "8i", "i2": "16i", "i4": "32i"}
    suffixes |= {"f2": "16f", "f4": "32f"}
    suffix = suffixes.get(f"{dtype.kind}{dtype.itemsize}")
    if suffix is None:
        raise errors.InvalidArgument(
            f"no image holds {dtype}: convert the pixels, or give a format"
        )
    # With a number of channels that no format has, the caller's check of the shape says so.
    return of_format({1: "r", 2: "rg"}.get(channels, "rgba") + suffix)
