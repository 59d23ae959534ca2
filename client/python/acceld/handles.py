"""Memory and sync points that other programs on the daemon's host have too, through descriptors.

The session must be on the daemon's Unix socket. docs/handles.md has the rules.
"""

from __future__ import annotations

import contextlib
import math
import os
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from acceld import errors, images
from acceld._data import _host
from acceld._data._shapes import shape_of
from acceld._session._handle import Handle
from acceld._session._impl import SessionImpl
from acceld._shared_memory import _sockets
from acceld.arrays import hazards, layouts, scopes
from acceld.arrays.array import Array
from acceld.arrays.places import Place
from acceld.images import Image
from acceld.sync import Gate, SyncPoint
from acceld.v1 import handles_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

__all__ = [
    "NativeHandle",
    "descriptor_of",
    "export_array",
    "export_image",
    "import_array",
    "import_image",
    "signal_when_readable",
]

_Result = TypeVar("_Result")


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class NativeHandle:
    """A descriptor of device memory, which it closes, and what an importer must know of that.

    `fields` are those of a NativeMemory message, such as `size` and `device_uuid`.
    """

    _descriptor = -1

    def __init__(
        self, descriptor: int, memory: handles_pb2.NativeMemory | None = None, **fields: Any
    ) -> None:
        self.memory = handles_pb2.NativeMemory.FromString(
            _host.message(handles_pb2.NativeMemory, **fields)
        )
        """The NativeMemory message. Send it to the other program together with the descriptor."""
        if memory is not None:
            self.memory.MergeFrom(memory)
        self._descriptor = descriptor

    def fileno(self) -> int:
        """The descriptor."""
        if self._descriptor < 0:
            raise errors.InvalidArgument("the handle has been closed")
        return self._descriptor

    def close(self) -> None:
        """The memory stays for all who have exported or imported it."""
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __del__(self) -> None:
        with contextlib.suppress(OSError):
            self.close()

    def __enter__(self) -> NativeHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def export_array(
    device: Device, shape: Any, dtype: DTypeLike = np.float32
) -> tuple[Array, NativeHandle]:
    """A new array of zeros, and the handle by which another program imports its memory."""
    return _array(device, None, shape, dtype)


def import_array(
    device: Device, handle: NativeHandle, shape: Any, dtype: DTypeLike = np.float32
) -> Array:
    """An array at the start of another program's memory."""
    return _array(device, handle, shape, dtype)[0]


def export_image(
    device: Device,
    shape: Any,
    format: str = "rgba8",
    *,
    kind: str = "2d",
    levels: int = 1,
    usage: str | Sequence[str] = (),
    color_attachment: bool = False,
) -> tuple[Image, NativeHandle]:
    """As `Device.empty_image`. With `color_attachment`, the other program can render to it."""
    return _image(device, None, images.Plan(shape, format, kind, levels, usage), color_attachment)


def import_image(
    device: Device,
    handle: NativeHandle,
    shape: Any,
    format: str = "rgba8",
    *,
    kind: str = "2d",
    levels: int = 1,
    usage: str | Sequence[str] = (),
    color_attachment: bool = False,
) -> Image:
    """Another program's image. The arguments must describe it as that program created it."""
    plan = images.Plan(shape, format, kind, levels, usage)
    return _image(device, handle, plan, color_attachment)[0]


def descriptor_of(point: SyncPoint) -> socket.socket:
    """A socket that becomes readable when the operation has ended. After a success it has b"ok"."""
    timeline, value = point._point()
    request = handles_pb2.NativeRequest(watch={"timeline": timeline.id, "value": value})
    return _ask(point._owner._session_impl, request, None, lambda _, __, connection: connection)


def signal_when_readable(gate: Gate, descriptor: int | _HasDescriptor) -> SyncPoint:
    """Has the daemon signal the gate when that is readable, and returns the gate's point."""
    request = handles_pb2.NativeRequest(gate=gate._timeline.id)
    _ask(gate._session_impl, request, descriptor, lambda *_: None)
    return gate.point


def _array(
    device: Device, imported: NativeHandle | None, shape: Any, dtype: DTypeLike
) -> tuple[Array, NativeHandle]:
    lengths, element = shape_of(shape), _host.device_dtype(dtype)
    size = min(math.prod(lengths) * element.itemsize, 1 << 63)
    buffer, handle = _create(device, imported, handles_pb2.NativeMemoryRequest(size=size))
    place = Place(buffer, layouts.dense(lengths, element))
    hazards.add_outside_writer(place, lambda: True)
    return Array._at(place), handle


def _image(
    device: Device, imported: NativeHandle | None, plan: images.Plan, color_attachment: bool
) -> tuple[Image, NativeHandle]:
    memory = handles_pb2.NativeMemoryRequest(
        image=plan.description, color_attachment=bool(color_attachment)
    )
    buffer, handle = _create(device, imported, memory)
    return plan.image_in(buffer), handle


def _create(
    device: Device, imported: NativeHandle | None, memory: handles_pb2.NativeMemoryRequest
) -> tuple[Handle, NativeHandle]:
    scopes.refuse_while_tracing("export or import memory")
    memory.device = device._timeline.device
    if imported is not None:
        memory.imported.CopyFrom(imported.memory)

    def own(
        response: handles_pb2.NativeResponse, descriptor: int | None, _: socket.socket
    ) -> tuple[Handle, NativeHandle]:
        buffer = Handle(device, "buffer", response.buffer)
        return buffer, NativeHandle(
            -1 if descriptor is None else os.dup(descriptor), response.memory
        )

    return _ask(device._session_impl, handles_pb2.NativeRequest(memory=memory), imported, own)


def _ask(
    session: SessionImpl,
    request: handles_pb2.NativeRequest,
    given: int | _HasDescriptor | None,
    then: Callable[[handles_pb2.NativeResponse, int | None, socket.socket], _Result],
) -> _Result:
    """`then` has the response, its descriptor for that call, and the connection."""
    if (transport := session.shared_memory) is None:
        raise errors.Unsupported(
            "descriptors need a session on the daemon's Unix socket; connect to unix:PATH"
        )
    descriptors = [] if given is None else [given if isinstance(given, int) else given.fileno()]
    try:
        for each in descriptors:
            os.get_inheritable(each)
    except OSError:
        raise errors.InvalidArgument(f"{descriptors[0]} is no open descriptor") from None

    def work(_: object) -> _Result:
        # A gate has been created already, and may be what a full stream waits for.
        if not request.HasField("gate"):
            request.after_batch = session.stream.outbox.flush()
        if (connection := transport.ask(_sockets.NATIVE)) is None:
            raise _sockets.hang_up_error()
        with contextlib.suppress(OSError):
            socket.send_fds(connection, [request.SerializeToString()], descriptors)
        with _sockets.answer_on(connection) as (packet, descriptor):
            if not packet:
                raise errors.Unavailable(
                    "the daemon has hung up: it is stopping, too busy, or too old for descriptors"
                )
            response = handles_pb2.NativeResponse.FromString(packet)
            if response.error.HasField("detail"):
                raise errors.from_message(response.error)
            return then(response, descriptor, connection)

    return session.run(work)
