"""Views of a device's memory with any strides."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import _bulk, _host, _indexing, errors
from acceld._handle import Handle
from acceld.tensors import Operand, tensor
from acceld.v1 import command_pb2

if TYPE_CHECKING:
    from acceld.devices import Device


class Region(Operand):
    """A view that may have gaps, such as `x[2:6, ::2]`, or be transposed. An `Array` has neither.

    It can be read, copied to and from, multiplied, and described by a `TensorMap`. As an argument
    of a kernel it is the address of its first element. Its operators give a `Tensor`.
    """

    __slots__ = ("__weakref__", "_buffer", "_offset", "_strides", "dtype", "shape")

    def __init__(
        self,
        buffer: Handle,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        offset: int = 0,
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._buffer = buffer
        self._offset = offset
        self._strides = strides

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return self._buffer.device

    @property
    def nbytes(self) -> int:
        """The number of its elements' bytes."""
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return self._strides or dense_strides(self.shape, self.dtype.itemsize)

    @property
    def mT(self) -> Region:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise errors.InvalidArgument(f"{self!r} has no two axes to swap")
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return Region(self._buffer, shape, self.dtype, self._offset, strides)

    @property
    def T(self) -> Region:
        """A view with the axes reversed."""
        return Region(self._buffer, self.shape[::-1], self.dtype, self._offset, self.strides[::-1])

    def numpy(self) -> NDArray[Any]:
        """Its contents. The gaps are read too, so copy a narrow one to an array first."""
        span = np.empty(self._span_in(self.device)["size"], np.uint8)
        _bulk.read(_bulk.Target(self.device._lease, self._buffer.id, self._offset), span, None)
        view: NDArray[Any] = np.ndarray(self.shape, self.dtype, span, strides=self.strides)
        return view.copy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise errors.InvalidArgument("an array on a device cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("the array has no axes")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<acceld.{type(self).__name__} {self.shape} of {self.dtype} on {self.device.name}>"

    def __getitem__(self, index: Any) -> Any:
        """A view, by integers, slices with positive steps, and one `...`; or else a `Tensor`."""
        parts = _indexing.expand(index, self.ndim)
        if not all(map(_indexing.is_basic, parts)):
            return tensor(self)[index]
        offset, shape, strides = self._offset, [], []
        for part, length, stride in zip(parts, self.shape, self.strides, strict=True):
            chosen = range(length)[part]
            if not isinstance(chosen, range):
                offset += chosen * stride
                continue
            if chosen.step < 0:
                raise errors.InvalidArgument("a view's steps must be positive")
            offset += chosen.start * stride
            shape.append(len(chosen))
            strides.append(chosen.step * stride)
        # An empty slice may begin past the end.
        offset = offset if all(shape) else self._offset
        return Region(self._buffer, tuple(shape), self.dtype, offset, tuple(strides))

    def _range_in(self, device: Device) -> bytes:
        """As a BufferRange message, which cannot have gaps."""
        raise errors.InvalidArgument(f"{self!r} is not an Array: copy an array to it instead")

    def _argument_in(self, device: Device) -> bytes:
        """As an Argument message."""
        return _host.message(command_pb2.Argument, buffer=self._span_in(device))

    def _span_in(self, device: Device) -> dict[str, int]:
        """The BufferRange from its first element to its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        size = last + self.dtype.itemsize if self.size else 0
        return {"buffer": self._buffer.id_in(device), "offset": self._offset, "size": size}


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def encode_strided_copy(device: Device, source: Region, target: Region) -> bytes:
    """A StridedCopy message."""
    item = source.dtype.itemsize
    if (source.shape, item) != (target.shape, target.dtype.itemsize):
        raise errors.InvalidArgument(f"cannot copy {source!r} to {target!r}")
    # The length and both strides of each axis, innermost first, with those joined that can be.
    axes = [(item if source.size else 0, 1, 1)]
    given = zip(source.shape, source.strides, target.strides, strict=True) if source.size else ()
    for length, from_stride, to_stride in sorted(given, key=lambda axis: axis[1]):
        inner, inner_from, inner_to = axes[-1]
        if (from_stride, to_stride) == (inner * inner_from, inner * inner_to):
            axes[-1] = (inner * length, inner_from, inner_to)
        elif length > 1:
            axes.append((length, from_stride, to_stride))
    if len(axes) > 3:
        raise errors.InvalidArgument("a copy can step over gaps along at most two axes")
    row, rows, slices = [*axes, (1, 0, 0), (1, 0, 0)][:3]
    sides = {
        name: {"range": side._span_in(device), "row_stride": rows[i], "slice_stride": slices[i]}
        for i, (name, side) in enumerate((("source", source), ("target", target)), 1)
    }
    return _host.message(
        command_pb2.StridedCopy, row_bytes=row[0], rows=rows[0], slices=slices[0], **sides
    )
