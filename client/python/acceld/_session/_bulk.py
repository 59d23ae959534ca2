"""Bulk bytes to and from a device: through shared memory, or striped over several connections."""

from __future__ import annotations

import functools
import hashlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from acceld import _wire, errors
from acceld._connection._connection import Metadata, Requests, encode_request
from acceld._connection._plain_streams import LargeMessage, whole_messages
from acceld._session._impl import SessionImpl
from acceld._session._retries import Retries
from acceld._shared_memory import _transfers
from acceld._util._background import Job, can_start_threads
from acceld._util._countdown import SLICE_SECONDS
from acceld.v1 import error_pb2

Bytes = NDArray[np.uint8]
# Called with the bytes moved so far, and the total.
Progress = Callable[[int, int], object]

_Result = TypeVar("_Result")

_CHUNK_BYTES = 2 << 20
# More only contend for the interpreter's lock.
_MAX_STRIPES = 4
_MIN_STRIPE_BYTES = 4 << 20
# As in the C++ client, so that both find the same entries.
_CACHED_PIECE_BYTES = 16 << 20
# The daemon answers a read of up to 1 MiB with one message.
_ONE_MESSAGE_BYTES = 64 << 10
# Of a read, which wait for the user's thread to copy them.
_MAX_WAITING_CHUNKS = 16
_PROGRESS_SECONDS = 0.1
# With any other reason, it is the daemon that has ended a call.
_OUTCOME_UNKNOWN = (error_pb2.ERROR_REASON_UNSPECIFIED, error_pb2.ERROR_REASON_CANCELLED)


@dataclass(frozen=True)
class Target:
    """A place in a buffer, or in a mapping."""

    session: SessionImpl
    id: int
    offset: int
    is_mapping: bool = False
    # Encoded as the request's field.
    waits: bytes = b""


def write(
    target: Target, data: Bytes, progress: Progress | None = None, cache: bool = False
) -> None:
    """If it raises, none of the bytes lands after any later work."""
    _Write(target, data, cache).wait(progress)


def read(
    target: Target, into: Bytes, progress: Progress | None = None, is_private: bool = False
) -> None:
    """Nothing writes to `into` once this has raised, unless it `is_private`: dropped by then."""
    for start, chunk in _Read(target, into, is_private).wait(progress):
        _copy(into, start, chunk)


def has_failed_bytes(target: Target) -> bool:
    """For a whole mapping, once the work that uses it has ended. The failure stays unreported."""

    def probe(job: Job[Any]) -> bool:
        try:
            _Read(target, np.empty(0, np.uint8)).run(job)
        except errors.Error as error:
            if not error.detail.origin.timeline and not error.detail.object:
                raise
            return True
        return False

    return bool(target.session.run(probe))


def await_users(target: Target) -> None:
    """Waits for the work that uses a buffer."""
    _Read(target, np.empty(0, np.uint8)).wait(None)


def send(
    sender: SessionImpl, fields: dict[str, Any], receiver: SessionImpl, ticket: Callable[[], str]
) -> None:
    """Makes a SendBuffer call. No ticket survives a restart or parking, so it may take another."""
    outages = sender.stream.outage, receiver.stream.outage
    while True:
        before = [outage.interruptions for outage in outages]
        try:
            return _send_once(sender, {**fields, "ticket": ticket()}, receiver)
        except errors.ConnectionBroken:
            raise
        except (errors.Unavailable, errors.InvalidArgument, errors.PermissionDenied) as error:
            if error.detail.origin.timeline or error.detail.object:
                raise
            # The sender's daemon may have learnt of the other's restart before this process.
            receiver.call("RenewLease", {})
            if before == [outage.interruptions for outage in outages]:
                raise


def _send_once(sender: SessionImpl, fields: dict[str, Any], receiver: SessionImpl) -> None:
    """If it is interrupted, none of the bytes lands after later work.

    A cancelled call would not tell when its last byte had landed. So it goes on to its end, and the
    receiver's later work waits for that. Call `await_users` first, so that the end comes soon.
    """
    request = encode_request("SendBuffer", fields)

    def work(job: Job[None]) -> None:
        metadata, retries = (*sender.ordered(), sender.retry_key()), Retries(sender, None)
        receiver.stream.outbox.begin_write(job)
        try:
            if job.is_wanted:
                retries.run(
                    lambda: retries.ask("SendBuffer", request, metadata, is_evictable=False)
                )
        finally:
            receiver.stream.outbox.end_write(job)

    sender.run(work)


def _copy(into: Bytes, start: int, chunk: memoryview) -> None:
    into[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)


class _Transfer:
    """`wait` is for the user's thread, and the rest for the library's."""

    def __init__(self, target: Target, size: int, part_bytes: int = 0) -> None:
        self._target = target
        self._session = target.session
        self._size = size
        self._part_bytes = part_bytes
        self._after_batch = 0
        self._metadata: Metadata = ()
        self._lock = threading.Lock()
        self._moved = 0

    def wait(self, progress: Progress | None) -> Any:
        if progress is None:
            return self._session.run(self.run)
        shown_at = time.monotonic()

        def show() -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= _PROGRESS_SECONDS:
                progress(min(self._moved, self._size), self._size)
                shown_at = time.monotonic()

        result = self._session.run(self.run, show)
        progress(self._size, self._size)
        return result

    def run(self, job: Job[Any]) -> Any:
        raise NotImplementedError

    def _move(self, job: Job[Any], channel: int, start: int, end: int) -> None:
        raise NotImplementedError

    def _move_locally(self, job: Job[Any]) -> bool:
        """Moves all of it through shared memory, or returns False."""
        raise NotImplementedError

    def _follow_commands(self) -> None:
        self._after_batch = self._session.stream.outbox.flush()
        self._metadata = self._session.after(self._after_batch)

    def _through_shared_memory(
        self, retries: Retries, request: bytes, writes: bool, copy: _transfers.Copier, threads: int
    ) -> bool:
        """False if the daemon refuses that."""
        transport, is_mapping = self._session.shared_memory, self._target.is_mapping
        assert transport is not None
        call = _transfers.Transfer.start(transport, request, self._after_batch, writes, is_mapping)
        if call is None:
            return False
        with retries.cancellable(call.cancel):
            return call.run(copy, threads, self._session.pool.start)

    def _move_all(self, job: Job[Any]) -> None:
        """Returns or raises only when every stripe has ended."""
        if self._size and self._session.shared_memory is not None and self._move_locally(job):
            return None
        if self._size <= _CHUNK_BYTES:
            # It cannot delay commands, and is not worth another connection.
            return self._move(job, 0, 0, self._size)
        if not can_start_threads():
            # gRPC would need some for another connection, and for a call with several requests.
            for start in range(0, self._size, _CHUNK_BYTES):
                self._move(job, 0, start, min(start + _CHUNK_BYTES, self._size))
            return None
        stripes = min(max(self._size // max(_MIN_STRIPE_BYTES, self._part_bytes), 1), _MAX_STRIPES)
        part_bytes = self._part_bytes or -(-self._size // (stripes * _CHUNK_BYTES)) * _CHUNK_BYTES
        starts = deque(range(0, self._size, part_bytes))
        failures: list[Exception] = []
        ended: queue.SimpleQueue[None] = queue.SimpleQueue()

        def stripe(channel: int) -> None:
            try:
                while (start := self._take(starts)) is not None:
                    self._move(job, channel, start, min(start + part_bytes, self._size))
            except Exception as failure:
                # A traceback would be a cycle with gRPC's calls in it. Any thread might then run
                # their finalizers, in which Ctrl-C is lost.
                failures.append(
                    errors.fresh(failure) if isinstance(failure, errors.Error) else failure
                )
                job.cancel()
            ended.put(None)

        for channel in range(2, stripes + 1):
            self._session.pool.start(functools.partial(stripe, channel))
        stripe(1)
        for _ in range(stripes):
            self._await(ended.get, lambda: True)
        if failures:
            raise failures.pop(0)

    def _await(self, get: Callable[..., None], is_wanted: Callable[[], bool]) -> None:
        while is_wanted():
            try:
                return get(timeout=SLICE_SECONDS)
            except queue.Empty:
                if self._session.pool.closed:
                    self._session.stream.check()
        raise errors.Error("the transfer was cancelled")

    def _take(self, starts: deque[int]) -> int | None:
        with self._lock:
            return starts.popleft() if starts else None

    def _count(self, size: int) -> None:
        with self._lock:
            self._moved += size

    def _request(self, start: int, end: int) -> bytes:
        """The fields that all three kinds of request begin with."""
        target = self._target
        place = _wire.buffer_range(target.id, target.offset + start, end - start)
        return _wire.transfer(place) + target.waits


class _Read(_Transfer):
    def __init__(self, target: Target, into: Bytes, is_private: bool = False) -> None:
        super().__init__(target, into.size)
        self._is_private = is_private
        # Those of a small read, which are its result. A large one posts each as it comes.
        self._chunks: list[tuple[int, memoryview]] = []
        self._into = into
        self._is_large = into.size > _CHUNK_BYTES
        self._credits: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self, job: Job[Any]) -> list[tuple[int, memoryview]]:
        for _ in range(_MAX_WAITING_CHUNKS if self._is_large else 0):
            self._credits.put(None)
        self._follow_commands()
        self._move_all(job)
        return self._chunks

    def _move_locally(self, job: Job[Any]) -> bool:
        retries, request = Retries(self._session, job), self._request(0, self._size)
        threads = _transfers.threads_for(self._size) if self._is_private else 1

        def receive(start: int, slot: Bytes, give_back: Callable[[], None]) -> None:
            self._into[start : start + slot.size] = slot
            give_back()

        def copy(start: int, slot: Bytes, give_back: Callable[[], None]) -> None:
            if self._is_private:
                receive(start, slot, give_back)
                if threads > 1:
                    _transfers.prepare_pages(self._into, start, slot.size)
            else:
                job.post(functools.partial(receive, start, slot, give_back))
            self._count(slot.size)
            retries.note_activity()

        return retries.run(
            lambda: self._through_shared_memory(retries, request, False, copy, threads)
        )

    def _move(self, job: Job[Any], channel: int, start: int, end: int) -> None:
        name = "InvalidateMapping" if self._target.is_mapping else "ReadBuffer"
        retries = Retries(self._session, job)

        def attempt() -> None:
            nonlocal start
            request = self._request(start, end)
            once = 0 < end - start <= _ONE_MESSAGE_BYTES
            for response in retries.responses(
                name, request, self._metadata, channel, answers_once=once
            ):
                chunk = _wire.read_data(response)
                self._deliver(job, start, chunk[: max(end - start, 0)])
                start += len(chunk)
                retries.note_progress()

        retries.run(attempt)
        if start != end:
            raise errors.Error(f"the daemon's answer to a read ends at {start}, and not at {end}")

    def _deliver(self, job: Job[Any], start: int, chunk: memoryview) -> None:
        if not self._is_large:
            self._chunks.append((start, chunk))
        else:
            self._await(self._credits.get, lambda: job.is_wanted)
            job.post(functools.partial(self._receive, start, chunk))
        self._count(len(chunk))

    def _receive(self, start: int, chunk: memoryview) -> None:
        _copy(self._into, start, chunk)
        self._credits.put(None)


class _Write(_Transfer):
    def __init__(self, target: Target, data: Bytes, cache: bool) -> None:
        super().__init__(target, data.size, _CACHED_PIECE_BYTES if cache else 0)
        self._data = data
        self._cache = cache

    def run(self, job: Job[Any]) -> None:
        self._follow_commands()
        self._session.stream.outbox.begin_write(job)
        try:
            self._move_all(job)
        finally:
            self._session.stream.outbox.end_write(job)
            # The user may want to resize or unmap it at once.
            self._data = np.empty(0, np.uint8)

    def _move_locally(self, job: Job[Any]) -> bool:
        if self._cache:
            return False  # The daemon must see the bytes that it keeps.
        part = _Part(self, Retries(self._session, job), 0, 0, self._size)
        try:
            return part.write_locally(job)
        except BaseException:
            self._stop_for_good(part)
            raise

    def _move(self, job: Job[Any], channel: int, start: int, end: int) -> None:
        part = _Part(self, Retries(self._session, job), channel, start, end)
        try:
            digest = hashlib.sha256(self._data[start:end].data).digest() if self._cache else b""
            if not (digest and part.write_from_cache(digest)):
                part.write(job, digest)
        except BaseException:
            self._stop_for_good(part)
            raise

    def _stop_for_good(self, part: _Part) -> None:
        try:
            part.stop()
        except errors.Error as error:
            # Its bytes might still land, so there must be no later work.
            self._session.stream.close(errors.fresh(error))


class _Part:
    """A range of a write, which one call at a time sends."""

    def __init__(self, whole: _Write, retries: Retries, channel: int, start: int, end: int) -> None:
        self._whole = whole
        self._session = whole._session
        self._retries = retries
        self._channel = channel
        self._start = start
        self._end = end
        self._landed = self._counted = start
        # Of the call whose outcome is unknown, or 0.
        self._write_id = 0

    def write_from_cache(self, digest: bytes) -> bool:
        def attempt() -> bool:
            self.stop()
            request = self._whole._request(self._start, self._end)
            return bool(
                self._ask(
                    "WriteFromCache", lambda new: request + _wire.cached_write_fields(new, digest)
                ).found
            )

        found = self._retries.run(attempt)
        self._count_to(self._end if found else self._start)
        return found

    def write(self, job: Job[Any], digest: bytes) -> None:
        """After a break it goes on from what has landed."""
        name = "FlushMapping" if self._whole._target.is_mapping else "WriteBuffer"

        def requests(write_id: int) -> Requests:
            fields = self._whole._request(self._landed, self._end)
            fields += _wire.write_fields(write_id, digest if self._landed == self._start else b"")
            messages = self._messages(job, fields, self._landed)
            if self._end - self._landed > _CHUNK_BYTES:
                return messages
            return next(whole_messages(messages), b"")

        def attempt() -> None:
            self._skip_landed()
            self._ask(name, requests)

        self._retries.run(attempt)

    def write_locally(self, job: Job[Any]) -> bool:
        """As `write`, through shared memory. False if the daemon refuses that."""
        whole = self._whole

        def copy(position: int, slot: Bytes, give_back: Callable[[], None]) -> None:
            start = self._landed + position
            slot[:] = whole._data[start : start + slot.size]
            # The user may have gone on, and changed the data.
            if job.is_wanted:
                give_back()
                self._retries.note_activity()
                self._count_to(start + slot.size)

        def call(write_id: int) -> bool:
            request = whole._request(self._landed, self._end) + _wire.write_fields(write_id, b"")
            threads = _transfers.threads_for(self._end - self._landed)
            return whole._through_shared_memory(self._retries, request, True, copy, threads)

        def attempt() -> bool:
            self._skip_landed()
            return self._with_id(call)

        return self._retries.run(attempt)

    def stop(self) -> int:
        """Makes sure that no more of the last call lands, and returns how much of it has."""
        if not self._write_id:
            return 0
        # Later work waits for it, even after the user's thread has given up.
        retries = Retries(self._session, None, persists=True)
        arguments = ("StopWrite", _wire.target_id(self._write_id), self._session.metadata)
        size: int = retries.run(lambda: retries.ask(*arguments, is_evictable=False)).size
        self._write_id = 0
        return size

    def _skip_landed(self) -> None:
        if size := self.stop():
            self._landed += size
            self._retries.note_progress()

    def _ask(self, name: str, requests: Callable[[int], Requests]) -> Any:
        metadata, channel = self._whole._metadata, self._channel
        return self._with_id(lambda new: self._retries.ask(name, requests(new), metadata, channel))

    def _with_id(self, call: Callable[[int], _Result]) -> _Result:
        self._write_id = next(self._session.write_ids)
        try:
            response = call(self._write_id)
        except errors.Error as error:
            if error.detail.reason not in _OUTCOME_UNKNOWN:
                self._write_id = 0
            raise
        self._write_id = 0
        return response

    def _messages(self, job: Job[Any], fields: bytes, begin: int) -> Iterator[LargeMessage]:
        for at in range(begin, max(self._end, begin + 1), _CHUNK_BYTES):
            end = min(at + _CHUNK_BYTES, self._end)
            head = fields + _wire.write_data_header(end - at)
            # The user may have gone on, and changed the data.
            yield LargeMessage(head, self._whole._data[at:end].data, lambda: job.is_wanted)
            fields = b""
            self._retries.note_activity()
            self._count_to(end)

    def _count_to(self, position: int) -> None:
        with self._whole._lock:
            self._whole._moved += max(position - self._counted, 0)
            self._counted = max(self._counted, position)
