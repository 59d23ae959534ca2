"""Copies, fills and small writes, for places with any strides."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from acceld import _wire, errors
from acceld._data import _host
from acceld._session._usage import Effects
from acceld.arrays import dtypes, layouts, nodes, places, programs
from acceld.arrays.layouts import Layout
from acceld.arrays.places import Place
from acceld.sync import After, SyncPoint, listed
from acceld.v1 import command_pb2

if TYPE_CHECKING:
    from acceld.queues import Queue

_ALL = slice(None)
_MAX_ROWS = 1 << 24
_MAX_GATHERED_BYTES = (1 << 31) - 1
# Beyond either, a kernel gathers the elements sooner than a device copies them row by row.
_FEW_BOXES, _FEW_ROWS = 8, 4096


class _Axis(NamedTuple):
    length: int
    source_stride: int
    target_stride: int


class _Boxes(NamedTuple):
    """A copy as StridedCopy operations: one for each index along the `outer` axes."""

    row_bytes: int
    rows: _Axis
    slices: _Axis
    outer: list[_Axis]

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(axis.length for axis in self.outer)


class Copier:
    """Submits the operations of one copy or fill. Each method returns the point of its last."""

    __slots__ = ("_after", "_is_automatic", "_queue", "_timed")

    def __init__(
        self, queue: Queue, after: After = None, timed: bool = False, is_automatic: bool = True
    ) -> None:
        self._queue = queue
        self._after = None if after is None else listed(after)
        self._timed = timed
        self._is_automatic = is_automatic

    def copy(self, source: Place, target: Place) -> SyncPoint:
        """Without gaps they need only have one size in bytes. They may overlap."""
        device = self._queue.device
        if source.usage is target.usage and source.overlaps(target):
            return self.copy(self._staged(source), target)
        if source.argument and target.argument:
            body = _wire.copy(source.range_in(device), target.buffer.id_in(device), target.start)
            return self._submit(_wire.COPY, body, ((source,), (), (target,), ()))
        if source.shape != target.shape or source.dtype.itemsize != target.dtype.itemsize:
            if source.argument:
                source = source.viewed(layouts.dense(target.shape, target.dtype, source.start))
            elif target.argument:
                target = target.viewed(layouts.dense(source.shape, source.dtype, target.start))
            else:
                return self.copy(self._staged(source), target)
        if source.device is not device or target.device is not device:
            return self._copy_between_devices(source, target)
        flips, order = target.layout.memory_order()
        source, target = (
            each.viewed(each.layout.flipped(flips).transposed(order)) for each in (source, target)
        )
        boxes = _boxes(source.layout, target.layout)
        has_many_rows = self._is_automatic and boxes.rows.length * boxes.slices.length > _FEW_ROWS
        is_slow = boxes.count > _FEW_BOXES or has_many_rows
        if is_slow and not source.argument and _can_gather(source):
            return self.copy(self._gathered(source), target)
        return self._copy_boxes(source, target, boxes)

    def fill(self, target: Place, element: bytes) -> SyncPoint:
        if not target.argument:
            self._refuse_timing()
            filled = places.allocate(target.device, target.shape, target.dtype)
            self.fill(filled, element)
            return self.copy(filled, target)
        pattern = element if any(element) else b""
        body = _wire.fill(target.range_in(self._queue.device), pattern)
        return self._submit(_wire.FILL, body, ((), (), (target,), ()))

    def update(self, target: Place, data: bytes) -> SyncPoint:
        if not target.argument:
            self._refuse_timing()
            updated = places.allocate(target.device, target.shape, target.dtype)
            self.update(updated, data)
            return self.copy(updated, target)
        body = _wire.update(target.buffer.id_in(self._queue.device), target.start, data)
        return self._submit(_wire.UPDATE, body, ((), (), (target,), ()))

    def _submit(self, kind: int, body: bytes, effects: Effects) -> SyncPoint:
        return self._queue._submit(
            kind, body, self._after, effects, effects, self._timed, None, 0, self._is_automatic
        )

    def _refuse_timing(self) -> None:
        if self._timed:
            raise errors.InvalidArgument(
                "with these strides or overlaps that is several operations, and cannot be timed"
            )

    def _staged(self, source: Place) -> Place:
        self._refuse_timing()
        staged = places.allocate(self._queue.device, source.shape, source.dtype)
        self.copy(source, staged)
        return staged

    def _gathered(self, source: Place) -> Place:
        """The same elements without gaps, by a kernel that moves them as unsigned integers."""
        self._refuse_timing()
        layout = source.layout
        unit = math.gcd(8, layout.dtype.itemsize, layout.offset, *layout.strides)
        words = Layout(layout.shape, np.dtype(f"u{unit}"), layout.offset, layout.strides)
        if (count := layout.dtype.itemsize // unit) > 1:
            words = words._replace(shape=(*words.shape, count), strides=(*words.strides, unit))
        result = programs.run(nodes.stored(source.viewed(words)), self._queue, self._after)
        return result.viewed(layouts.dense(layout.shape, layout.dtype))

    def _copy_between_devices(self, source: Place, target: Place) -> SyncPoint:
        """Only bytes without gaps can pass, so each side has a copy of its own."""
        self._refuse_timing()
        if not source.argument:
            packed = places.allocate(source.device, source.shape, source.dtype)
            self._on(source).copy(source, packed)
            return self.copy(packed, target)
        arrived = places.allocate(target.device, target.shape, target.dtype)
        self.copy(source, arrived)
        return self._on(target).copy(arrived, target)

    def _on(self, place: Place) -> Copier:
        return self if place.device is self._queue.device else Copier(place.device, self._after)

    def _copy_boxes(self, source: Place, target: Place, boxes: _Boxes) -> SyncPoint:
        if boxes.count > 1:
            self._refuse_timing()
        rows, slices = boxes.rows, boxes.slices
        for indices in itertools.product(*(range(axis.length) for axis in boxes.outer)):
            sides = []
            for side, place in enumerate((source, target), 1):
                steps = (i * axis[side] for i, axis in zip(indices, boxes.outer, strict=True))
                shape = (slices.length, rows.length, boxes.row_bytes)
                strides = (slices[side], rows[side], 1)
                offset = place.layout.offset + sum(steps)
                sides.append(place.viewed(Layout(shape, dtypes.UINT8, offset, strides)))
            point = self._copy_box(*sides)
        return point

    def _copy_box(self, source: Place, target: Place) -> SyncPoint:
        slices, rows, row_bytes = source.shape
        if slices * rows > _MAX_ROWS:
            half = (slices if slices > 1 else rows) // 2
            for part in (slice(half), slice(half, None)):
                index = (part, _ALL, _ALL) if slices > 1 else (_ALL, part, _ALL)
                point = self._copy_box(
                    *(x.viewed(x.layout.sliced(index)) for x in (source, target))
                )
            return point
        sides = {
            name: {
                "range": side.fields_in(self._queue.device),
                "row_stride": side.layout.strides[1],
                "slice_stride": side.layout.strides[0],
            }
            for name, side in (("source", source), ("target", target))
        }
        body = _host.message(
            command_pb2.StridedCopy, row_bytes=row_bytes, rows=rows, slices=slices, **sides
        )
        # The bytes in its gaps stay as they are.
        written = ((), (target,)) if target.argument else ((target,), ())
        return self._submit(_wire.STRIDED_COPY, body, ((source,), *written, ()))


def _can_gather(source: Place) -> bool:
    device, spanned = source.device, source.end - source.start
    most = min(device.info.limits.max_storage_binding_bytes or math.inf, _MAX_GATHERED_BYTES)
    return "tensor" in device.formats and max(spanned, source.layout.nbytes) <= most


def _boxes(source: Layout, target: Layout) -> _Boxes:
    """The target's strides are positive, and fall from each axis to the next."""
    axes = [_Axis(source.dtype.itemsize, 1, 1)]
    for axis in map(_Axis, source.shape[::-1], source.strides[::-1], target.strides[::-1]):
        inner = axes[-1]
        if axis[1:] == (inner.length * inner.source_stride, inner.length * inner.target_stride):
            axes[-1] = inner._replace(length=inner.length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    row, *others = axes
    none = _Axis(1, 0, 0)
    # A box has up to two more axes, each of which steps over all that is inside it.
    rows = [each for each in others if min(each[1:]) >= row.length]
    choices = [(none, none), *((each, none) for each in rows)]
    choices += [
        (inner, outer)
        for inner, outer in itertools.combinations(rows, 2)
        if all(outer[side] >= (inner.length - 1) * inner[side] + row.length for side in (1, 2))
    ]
    best = max(choices, key=lambda pair: pair[0].length * pair[1].length)
    return _Boxes(row.length, *best, [each for each in others if each not in best])
