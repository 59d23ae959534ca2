"""Where the elements of an array lie, and NumPy's rules for views."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from acceld import errors
from acceld._data import _shapes
from acceld._data._shapes import Shape
from acceld.arrays.dtypes import DType


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dense(shape: Shape, dtype: DType, offset: int = 0) -> Layout:
    # A named tuple's own constructor takes twice as long.
    return tuple.__new__(Layout, (shape, dtype, offset, dense_strides(shape, dtype.itemsize)))


class Layout(NamedTuple):
    """The offset and the strides are in bytes."""

    shape: Shape
    dtype: DType
    offset: int
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """The stride of an axis with one element means nothing."""
        wanted = dense_strides(self.shape, self.dtype.itemsize)
        if self.strides == wanted or 0 in self.shape:
            return True
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    @property
    def repeats_elements(self) -> bool:
        """Whether it is a broadcast."""
        return (
            0 in self.strides and 0 not in self.shape and any(n > 1 and not s for n, s in self.axes)
        )

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The length and the stride of each."""
        return list(zip(self.shape, self.strides, strict=True))

    def extent(self) -> tuple[int, int]:
        """The offset of its lowest byte, and of the one after its highest."""
        if 0 in self.shape:
            return self.offset, self.offset
        reaches = [(length - 1) * stride for length, stride in self.axes]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize

    def sliced(self, parts: Sequence[Any]) -> Layout:
        """`parts` has an integer or a slice for each axis, and None for each new one."""
        offset, shape, strides = self.offset, [], []
        axes = enumerate(self.axes)
        for part in parts:
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            axis, (length, stride) = next(axes)
            if isinstance(part, slice):
                chosen = range(length)[part]
                offset += chosen.start * stride
                shape.append(len(chosen))
                strides.append(chosen.step * stride if len(chosen) > 1 else stride)
            elif -length <= (index := operator.index(part)) < length:
                offset += index % length * stride
            else:
                raise errors.InvalidIndex(f"index {index} is outside axis {axis} of {self.shape}")
        # An empty slice may begin past the end.
        return Layout(
            tuple(shape), self.dtype, offset if all(shape) else self.offset, tuple(strides)
        )

    def transposed(self, order: Shape) -> Layout:
        if len(order) != len(self.shape):
            raise errors.InvalidArgument(f"{order} does not name each of {len(self.shape)} axes")
        shape, strides = (
            tuple(each[axis] for axis in order) for each in (self.shape, self.strides)
        )
        return Layout(shape, self.dtype, self.offset, strides)

    def flipped(self, axes: Sequence[int]) -> Layout:
        steps = (-1 if axis in axes else 1 for axis in range(len(self.shape)))
        return self.sliced([slice(None, None, step) for step in steps])

    def broadcast(self, shape: Shape) -> Layout:
        _shapes.check_broadcast(self.shape, shape)
        new = len(shape) - len(self.shape)
        kept = (
            s if n == wanted else 0 for (n, s), wanted in zip(self.axes, shape[new:], strict=True)
        )
        return Layout(shape, self.dtype, self.offset, (0,) * new + tuple(kept))

    def reshaped(self, shape: Shape) -> Layout | None:
        """None if no strides can describe that."""
        if self.is_contiguous:
            return dense(shape, self.dtype, self.offset)
        # Runs of axes that step evenly, innermost first. No new axis may reach across two.
        runs: list[tuple[int, int]] = []
        for length, stride in reversed(self.axes):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * length, runs[-1][1])
            elif length > 1:
                runs.append((length, stride))
        strides, left, stride = [], 1, self.dtype.itemsize
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, stride = runs.pop(0)
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return Layout(shape, self.dtype, self.offset, tuple(reversed(strides)))

    def reinterpreted(self, dtype: DType) -> Layout:
        """Another size of element changes the length of the last axis."""
        item = self.dtype.itemsize
        if dtype.itemsize == item:
            return self._replace(dtype=dtype)
        length, stride = self.axes[-1] if self.shape else (1, item)
        if stride != item and length > 1 and self.size:
            raise errors.InvalidArgument(
                f"the last axis of {self} has gaps: view the whole array first, and then index it"
            )
        last, rest = divmod(length * item, dtype.itemsize)
        if rest:
            raise errors.InvalidArgument(f"a row of {self} is not a whole number of {dtype}")
        strides = (*self.strides[:-1], dtype.itemsize)
        return Layout((*self.shape[:-1], last), dtype, self.offset, strides)

    def memory_order(self) -> tuple[Shape, Shape]:
        """The axes to flip, and then their order, to go through its elements from low to high."""
        axes = range(len(self.shape))
        order = sorted(axes, key=lambda axis: -abs(self.strides[axis]))
        return tuple(axis for axis in axes if self.strides[axis] < 0), tuple(order)

    def __str__(self) -> str:
        return f"{self.shape} of {self.dtype}"
