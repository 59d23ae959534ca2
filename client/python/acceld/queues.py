"""Queues, and the operations that go on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _gemm, _wire, errors, images
from acceld._data import _host, _scalars
from acceld._data._dtypes import is_extended
from acceld._session._impl import SessionImpl
from acceld._session._usage import NO_EFFECTS, Effects, Span
from acceld._stream._timeline import Timeline
from acceld.arrays import assignment, hazards, nodes, numbers, scopes, transfers, views
from acceld.arrays.copies import Copier
from acceld.arrays.places import Place
from acceld.arrays.views import View
from acceld.images import Image
from acceld.sync import DEFAULT_TIMEOUT, After, SyncPoint, duration_of, encode_waits, listed
from acceld.v1 import command_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

# A larger command would break the stream's message limit, and with it the session.
_MAX_COMMAND_BYTES = 2 << 20


class Queue:
    """Runs operations in order. None makes a round trip: each returns its sync point at once.

    They are sent in batches: when one is full, on any wait, or within about a millisecond.
    `after` gives points to wait for, and `timed` asks for `SyncPoint.elapsed`. An operation that
    runs for longer than its `time_limit`, in seconds, ends the device with `TimeLimitExceeded`.
    """

    def __init__(
        self, session_impl: SessionImpl, timeline: Timeline, device: Device | None
    ) -> None:
        self._session_impl = session_impl
        self._timeline = timeline
        # None where this is the device itself, which would otherwise be a cycle.
        self._device = device
        self._queue_field = _wire.target_id(timeline.id)
        if device is not None:
            session_impl.stream.retire_with(self, timeline)

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return self._device or self  # type: ignore[return-value]

    def copy(
        self,
        source: View | Image,
        target: View | Image,
        *,
        after: After = None,
        timed: bool = False,
    ) -> SyncPoint:
        """Copies `source` to `target`, which has its type and shape. They may overlap.

        Axes may be joined or split, one axis of uint8 stands for the bytes of anything, and one of
        the two may be on another device. Either may be an image or a region of one, which must not
        overlap the other.
        """
        if not (isinstance(source, View) and isinstance(target, View)):
            if isinstance(source, Image) or isinstance(target, Image):
                return images.copy_texels(self, source, target, after, timed)
            raise errors.InvalidArgument("both must be on a device: see Array.write and numpy")
        origin, place = source._place, target._place
        if origin and place and scopes.current.get() is None and _are_alike(self, origin, place):
            body = _wire.copy(origin.range, place.buffer.id, place.start)
            effects = ((origin,), (), (place,), ())
            return self._submit(_wire.COPY, body, after, effects, effects, timed)
        if scopes.is_tracing():
            transfers.assign_exactly(target, source)
            return SyncPoint(self)
        return self._copy(source, target, after, timed, False)

    def fill(
        self, target: View | Image, value: Any, *, after: After = None, timed: bool = False
    ) -> SyncPoint:
        """Sets every element, of 1, 2, 4 or 8 bytes, to `value`. Any array can be filled with 0.

        For an image, `value` is as for `Image.fill`.
        """
        if isinstance(target, Image):
            return images.clear(self, target, value, after, timed)
        _check_target(target)
        place = target._place
        is_usual = type(value) in (int, float) and scopes.current.get() is None
        if is_usual and place and place.argument and place.session_impl is self._session_impl:
            body = _wire.fill(place.range, _pattern_of(value, place.dtype))
            effects = ((), (), (place,), ())
            return self._submit(_wire.FILL, body, after, effects, effects, timed)
        if isinstance(value, View) and value.size == 1 and value.dtype == target.dtype:
            repeated = value._layout.sliced([0] * value.ndim).broadcast(target.shape)
            return self.copy(value._viewed(repeated), target, after=after, timed=timed)
        if scopes.is_tracing():
            if not numbers.is_traced(value) or target.dtype.kind != "f":
                element = _pattern_of(numbers.concrete(value), target.dtype) or bytes(
                    target.itemsize
                )
                value = nodes.host(np.frombuffer(element, target.dtype).reshape(()))
            assignment.assign(target._as_target(), value)
            return SyncPoint(self)
        pattern = _pattern_of(value, target.dtype)
        return Copier(self, after, timed, False).fill(target._placed(self.device, True), pattern)

    def update(
        self, target: View, data: Any, *, after: After = None, timed: bool = False
    ) -> SyncPoint:
        """Like `target.write(data)` for up to 64 KiB, but in the queue's order."""
        _check_target(target)
        if isinstance(data, View) and transfers.is_near(data, self.device, target.dtype):
            return self.copy(data, target, after=after, timed=timed)
        if scopes.is_tracing():
            transfers.assign_exactly(target, data)
            return SyncPoint(self)
        contents = transfers.contents_for(target._layout, data).tobytes()
        return Copier(self, after, timed, False).update(target._placed(self.device, True), contents)

    def gemm(
        self,
        a: View,
        b: View,
        out: View,
        *,
        alpha: float = 1,
        beta: float = 0,
        tf32: bool = False,
        format: str | None = None,
        after: After = None,
        timed: bool = False,
        time_limit: float | None = None,
    ) -> SyncPoint:
        """`out = alpha * a @ b + beta * out` through the vendor's library, for matrices or stacks.

        Inputs are float32, float16 or bfloat16; `format="bf16"` takes any 16-bit elements as that.
        `out` is the same, or float32. `tf32` lets float32 be rounded for tensor cores.
        """
        if not all(isinstance(each, View) for each in (a, b, out)):
            raise errors.InvalidArgument("gemm takes matrices on the device: pass device.array(x)")
        device = self.device
        left, right, result = a._placed(device), b._placed(device), out._placed(device, True)
        body = _gemm.encode(device, left, right, result, format, alpha=alpha, beta=beta, tf32=tf32)
        written = ((), (result,)) if result.argument and not beta else ((result,), ())
        effects = ((left, right), *written, ())
        return self._submit(_wire.GEMM, body, after, effects, effects, timed, time_limit)

    def recover(self, target: View, *, after: After = None) -> SyncPoint:
        """Lets `target` be read and used again after work that was to write it has failed.

        Its bytes stay as they are, and may be old or half written. For a view with gaps this covers
        its whole `span`.
        """
        place = views.place_of(target, "the target", self.device, writes=True)
        body = _wire.recover(place.range_in(self.device))
        return self._submit(_wire.RECOVER, body, after, place, ((), (), (place,), ()))

    def barrier(self, *, after: After = None, timed: bool = False) -> SyncPoint:
        """A point that ends when `after` and all earlier operations have."""
        return self._submit(_wire.BARRIER, b"", after, None, NO_EFFECTS, timed)

    def synchronize(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Waits for all its work, and raises the first error that has not been raised yet.

        An expression that nothing has needed yet is not work. `evaluate` makes it that.
        """
        own = self._timeline
        whole_device = self._device is None
        stream = self._session_impl.stream
        if not self._session_impl.synchronize(
            lambda each: each.device == own.device if whole_device else each is own, timeout
        ):
            raise errors.Timeout(f"work on {self.device.name} has not ended after {timeout} s")
        if gone := own.abandoned or stream.lost(own.device):
            raise errors.fresh(gone)

    def _copy(
        self, source: View, target: View, after: After, timed: bool, is_automatic: bool
    ) -> SyncPoint:
        origin, place = source._placed(self.device), target._placed(self.device, True)
        transfers.check_copy(origin, place)
        return Copier(self, after, timed, is_automatic).copy(origin, place)

    def _submit(
        self,
        kind: int,
        body: bytes,
        after: After,
        operands: object,
        effects: Effects,
        timed: bool = False,
        time_limit: float | None = None,
        implied_bytes: int = 0,
        is_automatic: bool = False,
    ) -> SyncPoint:
        """`operands` are what `body` names, which must not be collected before it is batched."""
        if scopes.current.get() is not None and (scope := scopes.of(self.device)) is not None:
            scopes.refuse_while_tracing("launch a kernel or submit other work")
            if timed or time_limit is not None:
                raise errors.InvalidArgument("give `timed` and `time_limit` to the graph's replay")
            point: SyncPoint = scope._add(kind, body, after, operands, effects)
            return point
        request = self._queue_field + _wire.operation(kind, body)
        if timed or time_limit is not None:
            limit = None if time_limit is None else duration_of(time_limit)
            request += _host.message(command_pb2.SubmitRequest, timed=timed, time_limit=limit)
        if after is not None:
            after = listed(after)
            request += encode_waits(self._session_impl, after)
        if len(request) > _MAX_COMMAND_BYTES:
            raise errors.InvalidArgument(
                f"the operation has {len(request)} bytes; use Array.write for bulk data"
            )
        if not is_automatic:
            use = [hazards.LATEST]
            note = (
                hazards.note_on_own_queue if self._device is None else hazards.note_on_other_queue
            )
            if note(self, effects, use):
                point = SyncPoint(self)
                stream = self._session_impl.stream
                use[0] = point._value = stream.submit(self._timeline, request, point, implied_bytes)
                return point
        point = hazards.submit(self, request, implied_bytes, effects, is_automatic)
        if is_automatic and after is None:
            self._timeline.note_automatic(point._value)
        return point

    def _launch_unhindered(self, body: bytes, inputs: Sequence[Span], new: Sequence[Span]) -> bool:
        """For a tensor program on the device's own queue. False if that takes `_submit`."""
        if scopes.current.get() is not None or len(body) > _MAX_COMMAND_BYTES // 2:
            return False
        use, timeline = [hazards.LATEST], self._timeline
        if not hazards.note_automatic(inputs, new, use):
            return False
        request = self._queue_field + _wire.operation(_wire.LAUNCH, body)
        use[0] = value = self._session_impl.stream.submit(timeline, request, None, 0)
        timeline.note_automatic(value)
        return True

    def _send(self, request: bytes, implied_bytes: int) -> SyncPoint:
        point = SyncPoint(self)
        point._value = self._session_impl.stream.submit(
            self._timeline, request, point, implied_bytes
        )
        return point


def _check_target(target: Any) -> None:
    if not isinstance(target, View):
        raise errors.InvalidArgument(f"the target is a {type(target).__name__}, not on a device")


def _are_alike(queue: Queue, a: Place, b: Place) -> bool:
    """Whether one Copy on that queue does for the two."""
    if not (
        a.argument
        and b.argument
        and a.usage is not b.usage
        and a.session_impl is b.session_impl is queue._session_impl
    ):
        return False
    return a.dtype is b.dtype and a.layout.shape == b.layout.shape


def _pattern_of(value: Any, dtype: np.dtype[Any]) -> bytes:
    """One element. No bytes stand for zeros."""
    if (packers := _scalars.PACKERS_BY_DTYPE.get(dtype)) and (packer := packers.get(type(value))):
        try:
            return packer(value)
        except _scalars.PACKING_ERRORS:
            pass  # The general way says why.
    if type(value) is int and value == 0 and not is_extended(dtype):
        return b""
    element = _host.to_numpy(value, dtype)
    if element.size != 1:
        raise errors.InvalidArgument(f"a fill takes one value, not {element.shape}: use `write`")
    pattern = element.astype(dtype, copy=False).tobytes()
    return pattern if any(pattern) else b""
