"""A program's source, as the fields of the API's message."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acceld._data import _host
from acceld.v1 import device_pb2

Text = str | bytes | os.PathLike[str]

_FORMAT_OF_ENDING = {
    ".cu": "cuda",
    ".comp": "glsl",
    ".spv": "spirv",
    ".cl": "opencl",
    ".mlir": "stablehlo",
}


def format_of(source: Text) -> str | None:
    """By a path's ending."""
    if not isinstance(source, os.PathLike):
        return None
    return _FORMAT_OF_ENDING.get(Path(source).suffix, Path(source).suffix[1:])


def encode(
    source: Text,
    format: str,
    *,
    target: str | None = None,
    name: str = "",
    options: Sequence[str] = (),
    defines: Mapping[str, object] | None = None,
    headers: Mapping[str, Text] | None = None,
    constants: Mapping[str | int, object] | None = None,
    instantiate: Sequence[str] = (),
) -> dict[str, Any]:
    return {
        "format": _host.enum_value(device_pb2.KernelFormat, "KERNEL_FORMAT_", format),
        "target": target and _host.enum_value(device_pb2.KernelFormat, "KERNEL_FORMAT_", target),
        "code": _contents(source),
        "headers": {header: _contents(text) for header, text in (headers or {}).items()},
        "name": name or (Path(source).name if isinstance(source, os.PathLike) else ""),
        "options": options.split() if isinstance(options, str) else options,
        "defines": _as_text(defines),
        "constants": _as_text(constants),
        "instantiations": [instantiate] if isinstance(instantiate, str) else instantiate,
    }


def _contents(source: Text) -> bytes:
    if isinstance(source, os.PathLike):
        return Path(source).read_bytes()
    return source.encode() if isinstance(source, str) else bytes(source)


def _as_text(values: Mapping[Any, object] | None) -> dict[str, str]:
    return {
        str(key): str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
        for key, value in (values or {}).items()
    }
