"""Elements in a device's buffer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from acceld import _wire, errors
from acceld._data._shapes import Shape
from acceld._session._handle import Handle
from acceld._session._usage import Span
from acceld.arrays import dtypes, layouts
from acceld.arrays.dtypes import DType
from acceld.arrays.layouts import Layout

if TYPE_CHECKING:
    from acceld.devices import Device


class Place(Span):
    """It keeps its buffer, and spans the bytes from its lowest element to its highest."""

    __slots__ = ("argument", "binding", "buffer", "dtype", "layout", "range", "session_impl")

    def __init__(self, buffer: Handle, layout: Layout) -> None:
        self.buffer = buffer
        self.layout = layout
        shape, dtype, start, strides = layout
        self.dtype = dtype
        self.usage = buffer.usage
        self.session_impl = buffer.device._session_impl
        item = dtype.itemsize
        is_contiguous = strides == layouts.dense_strides(shape, item) or layout.is_contiguous
        if is_contiguous:
            end = start + math.prod(shape) * item
        else:
            start, end = layout.extent()
        self.start, self.end = start, end
        self.range = _wire.buffer_range(buffer.id, start, end - start)
        # As a field of a Launch. A kernel knows nothing of strides, so with gaps it is empty.
        self.argument = _wire.buffer_argument(self.range) if is_contiguous else b""
        # The same for a tensor program, which takes strides. It is filled in when it is needed.
        self.binding = b"" if start else self.argument

    @property
    def device(self) -> Device:
        return self.buffer.device

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def __repr__(self) -> str:
        return f"<acceld.Array {self.layout} on {self.device.name}>"

    def viewed(self, layout: Layout) -> Place:
        return Place(self.buffer, layout)

    def as_bytes(self) -> Place:
        """All that it spans."""
        return self.viewed(layouts.dense((self.end - self.start,), dtypes.UINT8, self.start))

    def range_in(self, device: Device) -> bytes:
        """As a BufferRange, for a command to `device`."""
        if device._session_impl is not self.session_impl:
            self.session_impl.refuse_as_foreign("the object")
        return self.range

    def fields_in(self, device: Device) -> dict[str, int]:
        """The same, as the fields of that message."""
        buffer = self.buffer.id_in(device)
        return {"buffer": buffer, "offset": self.start, "size": self.end - self.start}

    def contiguous(self, remedy: str) -> Place:
        if not self.argument:
            raise errors.InvalidArgument(
                f"{self!r} is not contiguous, since its strides {self.layout.strides} leave gaps "
                f"or change the order: {remedy}"
            )
        return self

    def for_kernel(self) -> Place:
        return self.contiguous("pass x.copy(), or x.span() to a kernel that takes the strides")

    def ascending(self) -> Place:
        """For descriptions of strides that have no sign."""
        if (
            any(length > 1 and stride <= 0 for length, stride in self.layout.axes)
            and self.layout.size
        ):
            raise errors.InvalidArgument(f"{self!r} is reversed or broadcast: pass x.copy()")
        return self


def allocate(device: Device, shape: Shape, dtype: DType) -> Place:
    """Without a round trip. A shortage fails whatever uses it."""
    timeline = device._timeline
    if timeline.abandoned is not None:
        raise errors.fresh(timeline.abandoned)
    request = _wire.scratch_buffer(timeline.device, math.prod(shape) * dtype.itemsize)
    return Place(Handle.allocate(device, request), layouts.dense(shape, dtype))
