"""Queues, and the operations that go on them."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _gemm, _host, _scalars, _wire, errors
from acceld._dtypes import is_extended
from acceld._lease import Lease
from acceld._timeline import Timeline
from acceld.arrays import Array
from acceld.regions import Region, check_copy, encode_strided_copy
from acceld.sync import DEFAULT_TIMEOUT, After, SyncPoint, duration_of, encode_waits, listed
from acceld.v1 import command_pb2

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.graphs import Graph

# Fields of a SubmitRequest.
LAUNCH, COPY, FILL, UPDATE, BARRIER, REPLAY, STRIDED_COPY, GEMM = 3, 4, 5, 6, 7, 10, 11, 12
RECOVER = 15

# A larger command would break the stream's message limit, and with it the session.
_MAX_COMMAND_BYTES = 2 << 20

recording: ContextVar[Graph | None] = ContextVar("recording", default=None)


class Queue:
    """Runs operations in order. None makes a round trip: each returns its sync point at once.

    They are sent in batches: when one is full, on any wait, or within about a millisecond.
    `after` gives points to wait for, and `timed` asks for `SyncPoint.elapsed`. An operation that
    runs for longer than its `time_limit`, in seconds, ends the device with `TimeLimitExceeded`.
    """

    def __init__(self, lease: Lease, timeline: Timeline, device: Device | None) -> None:
        self._lease = lease
        self._timeline = timeline
        # None where this is the device itself, which would otherwise be a cycle.
        self._device = device
        self._queue_field = _wire.number(1, timeline.id)
        if device is not None:
            lease.stream.retire_with(self, timeline)

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return self._device or self  # type: ignore[return-value]

    def copy(
        self, source: Region, target: Region, *, after: After = None, timed: bool = False
    ) -> SyncPoint:
        """Copies `source` to `target`, which has its type and shape.

        Without gaps, axes may be joined or split, one axis of uint8 stands for the bytes of
        anything, and one of the two may be on another device.
        """
        if not (isinstance(source, Region) and isinstance(target, Region)):
            raise errors.InvalidArgument("both must be on a device: see Array.write and numpy")
        check_copy(source, target)
        if not (isinstance(source, Array) and isinstance(target, Array)):
            if not (source._is_contiguous() and target._is_contiguous()):
                body = encode_strided_copy(self.device, source, target)
                return self._submit(STRIDED_COPY, body, after, (source, target), timed)
            source, target = source.span(), target.span()
        place = _wire.number(2, target._buffer.id_in(self.device)) + _wire.number(3, target._offset)
        body = _wire.nested(1, source._range_in(self.device)) + place
        return self._submit(COPY, body, after, (source, target), timed)

    def fill(
        self, target: Array, value: Any, *, after: After = None, timed: bool = False
    ) -> SyncPoint:
        """Sets every element, of 1, 2, 4 or 8 bytes, to `value`. Any array can be filled with 0."""
        target = _contiguous(target)
        pattern = _pattern_of(value, target.dtype)
        body = _wire.nested(1, target._range_in(self.device))
        return self._submit(
            FILL, body + _wire.nested(2, pattern if any(pattern) else b""), after, target, timed
        )

    def update(
        self, target: Array, data: Any, *, after: After = None, timed: bool = False
    ) -> SyncPoint:
        """Like `target.write(data)` for up to 64 KiB, but in the queue's order."""
        target = _contiguous(target)
        place = _wire.number(1, target._buffer.id_in(self.device)) + _wire.number(2, target._offset)
        return self._submit(
            UPDATE, place + _wire.nested(3, target._contents(data).tobytes()), after, target, timed
        )

    def gemm(
        self,
        a: Region,
        b: Region,
        out: Region,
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
        body = _gemm.encode(self.device, a, b, out, format, alpha=alpha, beta=beta, tf32=tf32)
        return self._submit(GEMM, body, after, (a, b, out), timed, time_limit)

    def recover(self, target: Region, *, after: After = None) -> SyncPoint:
        """Lets `target` be read and used again after work that was to write it has failed.

        Its bytes stay as they are, and may be old or half written. For a view with gaps this covers
        its whole `span`.
        """
        body = _wire.nested(1, target.span()._range_in(self.device))
        return self._submit(RECOVER, body, after, target, False)

    def barrier(self, *, after: After = None, timed: bool = False) -> SyncPoint:
        """A point that ends when `after` and all earlier operations have."""
        return self._submit(BARRIER, b"", after, None, timed)

    def synchronize(self, timeout: float | None = DEFAULT_TIMEOUT) -> None:
        """Waits for all its work, and raises the first error that has not been raised yet."""
        own = self._timeline
        whole_device = self._device is None
        stream = self._lease.stream
        if not self._lease.synchronize(
            lambda each: each.device == own.device if whole_device else each is own, timeout
        ):
            raise errors.Timeout(f"work on {self.device.name} has not ended after {timeout} s")
        if gone := own.abandoned or stream.lost(own.device):
            raise errors.fresh(gone)

    def _is_recording(self) -> bool:
        graph = recording.get()
        # A task that was started during a recording still has it in its context afterwards.
        return graph is not None and graph._is_open and graph.device is self.device

    def _submit(
        self,
        kind: int,
        body: bytes,
        after: After,
        operands: object,
        timed: bool,
        time_limit: float | None = None,
        implied_bytes: int = 0,
    ) -> SyncPoint:
        """`operands` are what `body` names, which must not be collected before it is batched."""
        graph = recording.get()
        if graph is not None and self._is_recording():
            if timed or time_limit is not None:
                raise errors.InvalidArgument("give `timed` and `time_limit` to the graph's replay")
            return graph._add(kind, body, after, operands)
        request = self._queue_field + _wire.nested(kind, body)
        if timed or time_limit is not None:
            limit = None if time_limit is None else duration_of(time_limit)
            request += _host.message(command_pb2.SubmitRequest, timed=timed, time_limit=limit)
        if after is not None:
            after = listed(after)
            request += encode_waits(self._lease, after)
        if len(request) > _MAX_COMMAND_BYTES:
            raise errors.InvalidArgument(
                f"the operation has {len(request)} bytes; use Array.write for bulk data"
            )
        point = SyncPoint(self)
        point._value = self._lease.stream.submit(self._timeline, request, point, implied_bytes)
        return point


def _contiguous(target: Region) -> Array:
    if not isinstance(target, Region):
        raise errors.InvalidArgument(f"the target is a {type(target).__name__}, not on a device")
    return target._as_array("copy an array to it instead")


def _pattern_of(value: Any, dtype: np.dtype[Any]) -> bytes:
    """One element."""
    if packer := _scalars.PACKERS_BY_DTYPE.get(dtype, {}).get(type(value)):
        try:
            return packer(value)
        except _scalars.PACKING_ERRORS:
            pass  # The general way says why.
    if type(value) is int and value == 0 and not is_extended(dtype):
        return b""
    element = _host.to_numpy(value, dtype)
    if element.size != 1:
        raise errors.InvalidArgument(f"a fill takes one value, not {element.shape}: use `write`")
    return element.astype(dtype, copy=False).tobytes()
