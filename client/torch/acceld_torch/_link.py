"""One device's part of the session. The extension module calls these methods: see link.h."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import acceld
import numpy as np
import torch
from acceld import _wire, errors
from acceld._session import _bulk
from acceld._session._handle import Handle
from acceld.arrays import inline
from acceld.v1 import command_pb2, device_pb2

from acceld_torch._extension import native

# A buffer's id, an offset and a size.
Range = tuple[int, int, int]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# The daemon skips a caller's work after a failure until that caller has been told. This one never
# is, so nothing runs before the failed buffers have been recovered.
_CALLER = command_pb2.SubmitRequest(caller=2**32 - 1).SerializeToString()
_MAX_MARKS = 16_384
_LATE = (
    "\nThe error was found after its call had returned, and the calls since then were skipped. "
    "Set ACCELD_TORCH_BLOCKING=1 to have it raised in its own line."
)
_EXCEPTIONS: dict[str, type[Exception]] = {
    "IndexError": IndexError,
    "LinAlgError": torch.linalg.LinAlgError,
    "NotImplementedError": NotImplementedError,
    "TypeError": TypeError,
    "ValueError": ValueError,
}


def _exception_for(error: acceld.Error, note: str = "") -> Exception:
    if isinstance(error, acceld.OutOfMemory):
        return torch.OutOfMemoryError(f"{error}{note}")
    return _EXCEPTIONS.get(error.detail.torch.exception, RuntimeError)(f"{error}{note}")


def _reports_errors(
    method: Callable[Concatenate[Link, _Parameters], _Result],
) -> Callable[Concatenate[Link, _Parameters], _Result]:
    """Raises PyTorch's exceptions, for the method's own errors and for those of earlier calls."""

    @functools.wraps(method)
    def call(link: Link, /, *arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        try:
            result = method(link, *arguments, **named)
        except acceld.Error as error:
            failure = link._recover(error)
        else:
            if (failure := link._check()) is None:
                return result
        assert failure is not None
        raise failure

    return call


class _Open:
    """What lasts until the device is lost."""

    def __init__(self, device: acceld.Device) -> None:
        self.device = device
        self.stream = device._session_impl.stream
        self.timeline = device._timeline
        self.prefix: bytes = device._queue_field + _CALLER
        # Every batch names it, so that one which fails stops all later ones.
        self.chain = device.zeros(1, np.int32)._placed().buffer
        self.buffers: dict[int, Handle] = {}
        # The value of each request that is not known to have succeeded, and its first call.
        self.sent: deque[tuple[None, int, int | None]] = deque()
        self.known_failures = len(self.timeline.failures)

    def recovery(self, buffer: Handle) -> bytes:
        whole = command_pb2.BufferRange(buffer=buffer.id).SerializeToString()
        return self.prefix + _wire.operation(_wire.RECOVER, _wire.recover(whole))

    def loss(self) -> acceld.Error | None:
        lost = self.stream.lost(self.timeline.device)
        return lost or self.timeline.abandoned or self.stream.outbox.closed


class Link:
    def __init__(
        self, index: int, open_device: Callable[[], acceld.Device], other: Callable[[int], Link]
    ) -> None:
        self._open_device = open_device
        self._other = other
        self._remote = native.Remote.at(index)
        requests = native.Requests(self._remote)
        self._take, self._first_call = requests.take, requests.first_call
        self._lock = threading.RLock()
        self._state: _Open | None = None
        self._watcher: threading.Thread | None = None
        self._marks: dict[int, acceld.SyncPoint] = {}
        self._mark_numbers = itertools.count()

    @property
    def is_open(self) -> bool:
        return self._state is not None

    @_reports_errors
    def open(self) -> acceld.Device:
        with self._lock:
            state = self._state or _Open(self._open_device())
            self._state = state
            is_cuda = state.device.info.backend == device_pb2.BACKEND_KIND_CUDA
            self._remote.attach(state.prefix, _wire.torch_buffer(state.chain.id), is_cuda)
            if self._watcher is None:
                self._watcher = threading.Thread(None, self._watch, "acceld-torch", daemon=True)
                self._watcher.start()
            return state.device

    def stop(self) -> None:
        """Its thread must not ask for the interpreter's lock once that is being torn down."""
        if self._watcher is not None and self._watcher.is_alive():
            self._remote.stop()
            self._watcher.join(5)

    def buffer(self, buffer_id: int) -> Handle:
        """For a kernel that follows the calls so far. Any buffer stands for one of no bytes."""
        self._remote.seal()
        state = self._submit()
        return state.buffers[buffer_id] if buffer_id else state.chain

    @_reports_errors
    def allocate(self, size: int) -> tuple[int, bytes]:
        state = self._submit()
        try:
            buffer = state.device.empty(size, np.uint8)._placed().buffer
        except acceld.OutOfMemory as refusal:
            return 0, str(refusal).encode()
        state.buffers[buffer.id] = buffer
        return buffer.id, _wire.torch_buffer(buffer.id)

    @_reports_errors
    def free(self, buffer_id: int) -> None:
        if (buffer := self._submit().buffers.pop(buffer_id, None)) is not None:
            buffer.release()

    @_reports_errors
    def memory_info(self) -> tuple[int, int]:
        device = self._submit().device
        session = device._session_impl
        capacity = session.call("FindRoom", {"selector": {"name": device.name}})
        # That is what a new session would have, beside a worker of its own.
        free = capacity.free_bytes + device.info.worker_overhead_bytes
        own = device.session.info().budget
        if own.HasField("available_bytes"):
            free = min(free, own.available_bytes)
        return free, device.info.heaps[0].size_bytes

    @_reports_errors
    def send(self) -> None:
        self._hurry()

    @_reports_errors
    def read(self, source: Range, target: Any) -> None:
        state = self._submit()
        buffer_id, offset, size = source
        if size <= inline.MAX_BYTES and (data := self._read_inline(state, source)) is not None:
            memoryview(target)[:] = data
        else:
            place = _bulk.Target(state.device._session_impl, buffer_id, offset)
            _bulk.read(place, np.frombuffer(target, np.uint8))

    @_reports_errors
    def write(self, source: Any, target: Range) -> None:
        place = _bulk.Target(self._submit().device._session_impl, *target[:2])
        _bulk.write(place, np.frombuffer(source, np.uint8))

    @_reports_errors
    def copy_from(self, index: int, source: Range, target: Range) -> None:
        """The other device is idle. It goes on once the source has been read."""
        state, other = self._submit(), self._other(index)._submit()
        body = _wire.copy(_wire.buffer_range(*source), *target[:2])
        copied = state.device._send(
            state.device._queue_field + _wire.operation(_wire.COPY, body), 0
        )
        other.device.barrier(after=copied)

    @_reports_errors
    def synchronize(self) -> None:
        state = self._submit()
        if self._read_inline(state, (state.chain.id, 0, 1)) is None:
            state.stream.await_end((state.timeline, state.timeline.submitted), None)

    @_reports_errors
    def is_idle(self) -> bool:
        timeline = self._hurry().timeline
        return timeline.submitted <= timeline.ended

    @_reports_errors
    def mark(self, is_timed: bool) -> int:
        number = next(self._mark_numbers)
        self._marks[number] = self._submit().device.barrier(timed=is_timed)
        self._marks.pop(number - _MAX_MARKS, None)
        return number

    @_reports_errors
    def has_passed(self, mark: int) -> bool:
        return self._await(mark, 0)

    @_reports_errors
    def await_mark(self, mark: int) -> None:
        self._await(mark, None)

    @_reports_errors
    def milliseconds_between(self, first: int, second: int) -> float:
        if not self._marks.keys() >= {first, second}:
            raise RuntimeError(f"only the latest {_MAX_MARKS} events keep their times")
        start, end = (self._marks[each].timestamps(None)[1] for each in (first, second))
        return (end - start) / 1e6

    def _await(self, mark: int, timeout: float | None) -> bool:
        """A mark that has been forgotten came before the oldest that is kept."""
        point = self._marks.get(mark) or self._marks[min(self._marks)]
        return point._owner._session_impl.stream.await_end(point._point(), timeout)

    def _submit(self) -> _Open:
        """Hands the sealed batches to the session."""
        if (state := self._state) is None:
            raise RuntimeError("the device has been lost")
        requests, first_calls = iter(self._take, None), iter(self._first_call, -1)
        size = self._remote.sealed_bytes()
        state.stream.outbox.add_each(state.timeline, requests, size, first_calls, state.sent)
        return state

    def _hurry(self) -> _Open:
        state = self._submit()
        state.stream.hurry((state.timeline, state.timeline.submitted))
        return state

    def _watch(self) -> None:
        while self._remote.await_leftovers():
            # The user's next call meets the same error.
            with contextlib.suppress(acceld.Error, RuntimeError):
                self._hurry()

    @staticmethod
    def _read_inline(state: _Open, source: Range) -> bytes | None:
        stream, timeline = state.stream, state.timeline
        results = stream.results
        if not results.can_accept():
            return None
        request = _wire.read(_wire.buffer_range(*source), results.received)
        value = stream.submit(timeline, state.device._queue_field + request, None, 0)
        results.expect((timeline, value))
        stream.wait(((timeline, value),), None)
        return results.take((timeline.id, value), None)

    def _check(self) -> Exception | None:
        """The error of a batch that has failed, if there is one."""
        if (state := self._state) is None:
            return None
        # Failures are noted before the points that they end.
        ended = state.timeline.ended
        if len(state.timeline.failures) != state.known_failures:
            return self._recover(None)
        if len(state.sent) > 64:
            with self._lock:
                while state.sent and state.sent[0][1] <= ended:
                    state.sent.popleft()
        return None

    def _recover(self, met: acceld.Error | None) -> Exception | None:
        """Lets later calls run, after an error that has been `met` or a failure on the queue."""
        with self._lock:
            state = self._state
            if state is None or isinstance(met, errors.ConnectionBroken):
                return met and _exception_for(met)
            if state.loss() is None and not isinstance(met, acceld.DeviceLost):
                try:
                    return self._recover_buffers(state, met)
                except acceld.Error as error:
                    met = error
            loss = state.loss() or (met if isinstance(met, acceld.DeviceLost) else None)
            if loss is None or state.stream.is_inherited:
                return met and _exception_for(met)
            self._remote.lose(str(loss))
            self._state = None
            with contextlib.suppress(acceld.Error):
                state.device.close()
            return RuntimeError(f"{loss}. Its tensors are lost, but new ones can be made.")

    def _recover_buffers(self, state: _Open, met: acceld.Error | None) -> Exception | None:
        stream, timeline = state.stream, state.timeline
        stream.await_end((timeline, timeline.submitted), None)
        if (loss := state.loss()) is not None:
            raise loss
        known = len(timeline.failures)
        recovery = [state.recovery(buffer) for buffer in state.buffers.copy().values()]
        failure = met and _exception_for(met)
        for _, value, first_call in list(state.sent):
            if first_call is None or (error := timeline.error_at(value)) is None:
                continue
            is_own = not error.detail.inherited
            call = first_call + (error.detail.torch.call if is_own else 0)
            if self._remote.fail(call, str(error), [*recovery, state.recovery(state.chain)]):
                # So that the session does not raise it again.
                with contextlib.suppress(acceld.Error):
                    stream.wait(((timeline, value),), 0)
                failure = _exception_for(error, _LATE)
                break
        else:
            self._remote.fail(None, "", recovery if met else [])
        state.known_failures = known
        return failure
