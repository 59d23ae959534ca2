"""Files of saved arrays. docs/api.md has their format."""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from acceld import errors
from acceld._data import _host, _layouts
from acceld._util import _files
from acceld.arrays.array import Array
from acceld.v1 import device_pb2, saved_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

_MAGIC = b"\x89acceld\n"
_VERSION = 1
_HEADER = struct.Struct("<8sII")
_SHA256_BYTES = 32
# What is in memory at once.
_PIECE_BYTES = 64 << 20


def save(path: Path, arrays: Mapping[str, Array]) -> None:
    contents = saved_pb2.SavedBuffers()
    for name, array in arrays.items():
        contents.entries.add(
            name=name,
            size=array.nbytes,
            device=array.device.name,
            memory_type=array.device._session_impl.call(
                "GetBuffer", {"buffer": array._buffer.id}
            ).memory_type,
            layout=_layouts.encode(array.shape, array.dtype),
        )
    table = contents.SerializeToString()
    head = _HEADER.pack(_MAGIC, _VERSION, len(table)) + table

    def write(file: BinaryIO) -> None:
        file.write(head + hashlib.sha256(head).digest())
        for array in arrays.values():
            checksum = hashlib.sha256()
            for piece in _pieces(array):
                data = piece.numpy().data
                checksum.update(data)
                file.write(data)
            file.write(checksum.digest())

    _files.replace(path, write)


def restore(path: Path, device_named: Callable[[str], Device]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    with path.open("rb") as file:
        try:
            for entry in _read_contents(file, path).entries:
                device = device_named(entry.device)
                shape, dtype = _layouts.decode(entry.layout, entry.size)
                memory = _nearest_memory(device, entry.memory_type)
                # The view keeps a byte order that is not the device's.
                arrays[entry.name] = device.empty(shape, dtype, memory=memory).view(dtype)
                checksum = hashlib.sha256()
                for piece in _pieces(arrays[entry.name]):
                    data = file.read(piece.nbytes)
                    checksum.update(data)
                    piece.write(data)
                if file.read(_SHA256_BYTES) != checksum.digest():
                    raise _damaged(path, f'buffer "{entry.name}" fails its checksum')
        except BaseException:
            for array in arrays.values():
                array.free()  # The traceback would keep it.
            raise
    return arrays


def _pieces(array: Array) -> Iterator[Array]:
    whole = array.ravel().view(np.uint8)
    return (whole[at : at + _PIECE_BYTES] for at in range(0, array.nbytes, _PIECE_BYTES))


def _damaged(path: Path, how: str) -> errors.DamagedFile:
    return errors.DamagedFile(f"{path} is damaged: {how}")


def _read_contents(file: BinaryIO, path: Path) -> saved_pb2.SavedBuffers:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise errors.InvalidArgument(f"{path} is not a file of saved buffers")
    _, version, table_size = _HEADER.unpack(header)
    if version != _VERSION:
        raise errors.InvalidArgument(
            f"{path} is of version {version}, and this client reads {_VERSION}"
        )
    left = os.fstat(file.fileno()).st_size - len(header) - table_size - _SHA256_BYTES
    if left < 0:
        raise _damaged(path, "it ends too soon")
    table = file.read(table_size)
    if file.read(_SHA256_BYTES) != hashlib.sha256(header + table).digest():
        raise _damaged(path, "its table of contents fails its checksum")
    try:
        contents: saved_pb2.SavedBuffers = saved_pb2.SavedBuffers.FromString(table)
    except DecodeError:
        raise _damaged(path, "its table of contents cannot be parsed") from None
    promised = sum(entry.size + _SHA256_BYTES for entry in contents.entries)
    if promised != left:
        raise _damaged(path, f"it has {left} bytes of data, not {promised}")
    return contents


def _nearest_memory(device: Device, wanted: int) -> str:
    """Any memory that can be mapped will do for one that the device lacks."""
    if any(wanted in heap.memory_types for heap in device.info.heaps):
        return _host.enum_name(device_pb2.MemoryType, "MEMORY_TYPE_", wanted)
    return "host_visible"
