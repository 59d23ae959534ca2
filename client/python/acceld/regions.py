"""Views of a device's memory with any strides."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import _bulk, _elements, _host, _indexing, errors
from acceld._handle import Handle
from acceld.tensors import Operand, tensor
from acceld.v1 import command_pb2

if TYPE_CHECKING:
    from acceld.arrays import Array
    from acceld.devices import Device
    from acceld.sync import After, SyncPoint


class Region(Operand):
    """A view that may have gaps, such as `x[2:6, ::2]`, or be transposed. An `Array` has neither.

    It can be read, copied to and from, multiplied, and described by a `TensorMap`. A kernel
    knows nothing of its strides, so give one its `span()`. Its operators give a `Tensor`.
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

    def span(self) -> Array:
        """A flat array from its first element to its last, gaps included.

        It is for a kernel that is also given the strides.
        """
        return self._array_of((self._span_in(self.device)["size"] // self.dtype.itemsize,))

    def view(self, dtype: DTypeLike) -> Region:
        """A view of the same bytes as another type, which must have the same size."""
        wanted = _host.checked_dtype(dtype)
        if wanted.itemsize != self.dtype.itemsize:
            return self._as_array("view the whole array first, and then index it").view(wanted)
        return Region(self._buffer, self.shape, wanted, self._offset, self._strides)

    def recover(self, *, after: After = None) -> SyncPoint:
        """`Queue.recover` on its device's own queue."""
        return self.device.recover(self, after=after)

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

    def _array_of(self, shape: tuple[int, ...]) -> Array:
        from acceld.arrays import Array  # noqa: PLC0415: that module needs this one.

        return Array(self._buffer, shape, self.dtype, self._offset)

    def _is_contiguous(self) -> bool:
        """The stride of an axis with one element means nothing."""
        dense = dense_strides(self.shape, self.dtype.itemsize)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return not self.size or all(n == 1 or stride == wanted for n, stride, wanted in axes)

    def _as_array(self, remedy: str) -> Array:
        if not self._is_contiguous():
            raise errors.InvalidArgument(
                f"{self!r} is not an Array, since its strides {self.strides} leave gaps or change "
                f"the order: {remedy}"
            )
        return self._array_of(self.shape)

    def _for_kernel(self) -> Array:
        return self._as_array(
            "copy it to an array first, or pass x.span() to a kernel that takes the strides"
        )

    def _argument_in(self, device: Device) -> bytes:
        """As an element of a Launch message's arguments."""
        return self._for_kernel()._argument_in(device)

    def _span_in(self, device: Device) -> dict[str, int]:
        """The BufferRange from its first element to its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        size = last + self.dtype.itemsize if self.size else 0
        return {"buffer": self._buffer.id_in(device), "offset": self._offset, "size": size}


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def check_copy(source: Region, target: Region) -> None:
    """Devices copy bytes, so both must give those the same meaning, unless one gives them none."""
    if source.dtype == target.dtype and source.shape == target.shape:
        return
    for one, other in ((source, target), (target, source)):
        # Beside as many numbers of another type, uint8 is a number too.
        is_number = one.dtype.kind == "u" and other.dtype.itemsize == 1
        if _elements.is_bytes(one) and not is_number and one.nbytes == other.nbytes:
            return
    if source.dtype != target.dtype:
        fault = (
            f"a copy does not convert {source.dtype} to {target.dtype}: convert with astype first, "
            "or pass source.view(target.dtype) to reinterpret its bytes"
        )
    elif source.size != target.size:
        fault = f"that would copy {source.nbytes} bytes to an array of {target.nbytes}"
    elif not _indexing.regroups(source.shape, target.shape):
        fault = "the shapes differ: transpose or reshape one of them"
    else:
        return
    raise errors.InvalidArgument(f"cannot copy {source!r} to {target!r}, since {fault}")


def encode_strided_copy(device: Device, source: Region, target: Region) -> bytes:
    """A StridedCopy message."""
    item = source.dtype.itemsize
    if (source.shape, item) != (target.shape, target.dtype.itemsize):
        raise errors.InvalidArgument(
            f"cannot copy {source!r} to {target!r}: with gaps, both must have one shape and type"
        )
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
