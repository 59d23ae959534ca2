"""Arrays in a device's memory."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import _bulk, _host, _host_data, _indexing, _layouts, _wire, errors
from acceld._bulk import Progress
from acceld._handle import Handle
from acceld.mappings import Mapping, shows_memory_of
from acceld.regions import Region, check_copy, dense_strides
from acceld.sync import After, SyncPoint, duration_of, encode_waits, listed

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.v1 import session_pb2


class Array(Region):
    """A contiguous array on a device. Its memory is freed once it and its views are collected."""

    __slots__ = ("_argument", "_range")

    def __init__(
        self, buffer: Handle, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0
    ) -> None:
        super().__init__(buffer, shape, dtype, offset)
        # As a BufferRange, and as the field of a Launch that has it as an Argument.
        self._range = (
            _wire.number(1, buffer.id) + _wire.number(2, offset) + _wire.number(3, self.nbytes)
        )
        self._argument = _wire.nested_twice(7, 1, self._range)

    @overload
    def __getitem__(self, index: int | slice) -> Array: ...
    @overload
    def __getitem__(self, index: Any) -> Any: ...
    def __getitem__(self, index: Any) -> Any:
        """A view. Without gaps it is an `Array`, as one row or consecutive rows are."""
        if isinstance(index, slice) and index.step not in (None, 1):
            raise errors.InvalidArgument("rows with a step are not contiguous: write x[::2, ...]")
        view = super().__getitem__(index)
        if not isinstance(view, Region) or view.strides != dense_strides(
            view.shape, self.dtype.itemsize
        ):
            return view
        return Array(self._buffer, view.shape, self.dtype, view._offset)

    def reshape(self, *shape: Any) -> Array:
        """A view with another shape, as in NumPy."""
        return Array(self._buffer, _indexing.reshaped(self.size, *shape), self.dtype, self._offset)

    def view(self, dtype: DTypeLike) -> Array:
        """A view of the same bytes as another type. That changes the length of the last axis."""
        wanted = _host.checked_dtype(dtype)
        shape = self.shape
        if wanted.itemsize != self.dtype.itemsize:
            last, rest = divmod(math.prod(shape[-1:]) * self.dtype.itemsize, wanted.itemsize)
            if rest:
                raise errors.InvalidArgument(f"a row of {self!r} is not a whole number of {wanted}")
            shape = (*shape[:-1], last)
        return Array(self._buffer, shape, wanted, self._offset)

    def numpy(
        self,
        out: NDArray[Any] | None = None,
        *,
        after: After = None,
        progress: Progress | None = None,
    ) -> NDArray[Any]:
        """Its contents, once the work that uses it has ended. Raises that work's error.

        `progress(moved, total)` is called from this thread, about ten times a second.
        """
        result = np.empty(self.shape, self.dtype) if out is None else self._checked_out(out)
        if result.flags.c_contiguous:
            points = listed(after)
            _bulk.read(self._target(points), _host.bytes_of(result), progress)
        else:
            result[...] = self.numpy(after=after, progress=progress)
        return result if out is None else out

    def write(
        self,
        data: Any,
        *,
        after: After = None,
        progress: Progress | None = None,
        cache: bool = False,
    ) -> None:
        """Replaces its contents, once the work that uses it has ended.

        `data` has its shape, or that with axes joined or split, or is `bytes` of its size. Floats
        may be rounded; any other value that its type cannot hold is refused.
        With `cache`, the daemon keeps the bytes, and sending them again costs only their hash.
        """
        points, contents = listed(after), self._contents(data)
        if shows_memory_of(self.device, contents):
            contents = contents.copy()  # The write could change them before they have been sent.
        _bulk.write(self._target(points), contents, progress, cache)

    def fill(self, value: Any, *, after: After = None) -> SyncPoint:
        """`Queue.fill` on its device's own queue."""
        return self.device.fill(self, value, after=after)

    def map(self) -> Mapping:
        """Its contents as a NumPy array that can be written back. It must not be device-local."""
        return Mapping(self)

    def address(self) -> int:
        """Its address on the device, for pointers that are stored there."""
        info = self.device._lease.call(
            "GetBuffer", {"buffer": self._buffer.id, "with_address": True}
        )
        return int(info.address) + self._offset

    def share(self, name: str) -> Array:
        """Offers its present contents to the tenant's sessions, and returns them, read-only.

        The name lasts while any session holds that, or what `Device.shared` gives. This array stays
        as it is.
        """
        request = {
            "range": self._span_in(self.device),
            "name": name,
            "layout": _layouts.encode(self.shape, self.dtype),
        }
        return shared_array(*Handle.create(self.device, "buffer", "ShareBuffer", request))

    def ticket(self, lifetime: float = 60) -> str:
        """A secret that lets another daemon overwrite it once, beginning within `lifetime` s."""
        request = {"range": self._span_in(self.device), "lifetime": duration_of(lifetime)}
        return str(self.device._lease.call("CreateTicket", request).ticket)

    def send_to(self, target: Array | str) -> None:
        """Has its daemon send it to an array of its shape and type, or to such an array's `ticket`.

        That may be in any session, on one of this daemon's `--peers`.
        """
        if isinstance(target, Region):
            check_copy(self, target)
            target = target._as_array("send to a whole array, and copy from there")
        ticket = target.ticket() if isinstance(target, Array) else target
        request = {"range": self._span_in(self.device), "ticket": ticket}
        self.device._lease.call("SendBuffer", request)

    def free(self) -> None:
        """Frees its memory now, for all views of it. Work already submitted is safe."""
        self._buffer.release()

    def _is_contiguous(self) -> bool:
        return True

    def _as_array(self, remedy: str) -> Array:
        return self

    def _argument_in(self, device: Device) -> bytes:
        self._buffer.id_in(device)
        return self._argument

    def _range_in(self, device: Device) -> bytes:
        """As a BufferRange message."""
        self._buffer.id_in(device)
        return self._range

    def _target(self, after: After) -> _bulk.Target:
        lease = self.device._lease
        return _bulk.Target(lease, self._buffer.id, self._offset, waits=encode_waits(lease, after))

    def _checked_out(self, out: Any) -> NDArray[Any]:
        if not (
            isinstance(out, np.ndarray)
            and (out.shape, out.dtype) == (self.shape, self.dtype)
            and out.flags.writeable
        ):
            raise errors.InvalidArgument(
                f"`out` must be a writable NumPy array, and {self.shape} of {self.dtype}"
            )
        if not out.flags.c_contiguous and _may_overlap_itself(out):
            raise errors.InvalidArgument(
                f"the strides {out.strides} of `out` make elements overlap"
            )
        return _host_data.plain(out)

    def _contents(self, data: Any) -> _bulk.Bytes:
        """The bytes that it would hold for `data`."""
        if _host_data.is_bytes(data):
            if len(data) != self.nbytes:
                raise errors.InvalidArgument(
                    f"cannot put {len(data)} bytes into {self!r}, which has {self.nbytes}"
                )
            return np.frombuffer(data, np.uint8)
        return _host.bytes_of(_host.values_for(data, self.shape, self.dtype))


def _may_overlap_itself(array: NDArray[Any]) -> bool:
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            return True
        extent += stride * (length - 1)
    return False


def shared_array(buffer: Handle, opened: session_pb2.SharedBuffer) -> Array:
    try:
        return Array(buffer, *_layouts.decode(opened.layout, opened.buffer.size))
    except errors.Error:
        buffer.release()  # The traceback would keep it.
        raise


def shape_of(shape: Any) -> tuple[int, ...]:
    """A shape as NumPy takes one."""
    result = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if any(length < 0 for length in result):
        raise errors.InvalidArgument(f"the shape {result} has a negative length")
    return result
