"""A program's source, as the fields of the API's message."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acceld import errors
from acceld._data import _host, _includes, _weights
from acceld.v1 import device_pb2

Text = str | bytes | os.PathLike[str]
Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_FORMAT_OF_ENDING = {
    ".cu": "cuda",
    ".cuh": "cuda",
    ".comp": "glsl",
    ".spv": "spirv",
    ".cl": "opencl",
    ".mlir": "stablehlo",
    ".metal": "msl",
}


def format_of(source: Text) -> str | None:
    """By a path's ending."""
    if not isinstance(source, os.PathLike):
        return None
    ending = Path(source).suffix.lower()
    format = _FORMAT_OF_ENDING.get(ending, ending[1:])
    if f"KERNEL_FORMAT_{format.upper()}" not in device_pb2.KernelFormat.keys():  # noqa: SIM118
        raise errors.InvalidArgument(
            f"cannot tell the format of {source} from its ending; give a format"
        )
    return format


def encode(
    source: Text,
    format: str,
    *,
    target: str | None = None,
    name: str = "",
    options: Sequence[str] = (),
    defines: Mapping[str, object] | None = None,
    headers: Mapping[str, Text] | None = None,
    include_dirs: Folders = (),
    constants: Mapping[str | int, object] | None = None,
    instantiate: Sequence[str] = (),
) -> dict[str, Any]:
    code, macros = _contents(source), _as_text(defines)
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    file = _path_of(source)
    finder = _includes.Finder(file.parent if file else Path(), folders)
    if format == "onnx":
        weights = {**(_weights.files_of(code, file.parent) if file else {}), **(headers or {})}
        finder.headers = {header: _contents(data) for header, data in weights.items()}
    else:
        for header, text in (headers or {}).items():
            finder.give(header, _contents(text), _path_of(text))
    if format in _includes.FORMATS and (file or folders):
        finder.follow(code, macros)
    return {
        "format": _host.enum_value(device_pb2.KernelFormat, "KERNEL_FORMAT_", format),
        "target": target and _host.enum_value(device_pb2.KernelFormat, "KERNEL_FORMAT_", target),
        "code": code,
        "headers": finder.headers,
        "name": name or (file.name if file else ""),
        "options": options.split() if isinstance(options, str) else options,
        "defines": macros,
        "constants": _as_text(constants),
        "instantiations": [instantiate] if isinstance(instantiate, str) else instantiate,
    }


def _path_of(source: Text) -> Path | None:
    return Path(source) if isinstance(source, os.PathLike) else None


def _contents(source: Text) -> bytes:
    if isinstance(source, os.PathLike):
        return Path(source).read_bytes()
    return source.encode() if isinstance(source, str) else bytes(source)


def _as_text(values: Mapping[Any, object] | None) -> dict[str, str]:
    return {
        str(key): str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
        for key, value in (values or {}).items()
    }
