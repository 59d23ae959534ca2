"""Bulk bytes to and from a device, striped over several connections."""

from __future__ import annotations

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acceld import _wire, errors
from acceld._connection import Metadata
from acceld._lease import Lease
from acceld._retries import Retries

Bytes = NDArray[np.uint8]
# Called with the bytes moved so far, and the total.
Progress = Callable[[int, int], object]

_CHUNK_BYTES = 2 << 20
# More only contend for the interpreter's lock.
_MAX_STRIPES = 3
_MIN_STRIPE_BYTES = 4 << 20
# As in the C++ client, so that both find the same entries.
_CACHED_PIECE_BYTES = 16 << 20
_PROGRESS_SECONDS = 0.1


@dataclass(frozen=True)
class Target:
    """A place in a buffer, or in a mapping."""

    lease: Lease
    id: int
    offset: int
    is_mapping: bool = False
    # Encoded as the request's field.
    waits: bytes = b""


def write(
    target: Target, data: Bytes, progress: Progress | None = None, cache: bool = False
) -> None:
    with target.lease.ordered() as metadata:
        transfer = _Transfer(target, data, metadata)
        if cache:
            transfer.run(transfer.write_cached, progress, _CACHED_PIECE_BYTES)
        else:
            transfer.run(transfer.write, progress)


def read(target: Target, into: Bytes, progress: Progress | None = None) -> None:
    with target.lease.ordered() as metadata:
        transfer = _Transfer(target, into, metadata)
        transfer.run(transfer.read, progress)


class _Transfer:
    def __init__(self, target: Target, data: Bytes, metadata: Metadata) -> None:
        self._target = target
        self._data = data
        self._metadata = metadata
        self._connection = target.lease.connection
        self._lock = threading.Lock()
        self._moved = 0
        self._calls: list[Any] = []
        self._cancelled = False

    def run(
        self,
        move: Callable[[int, int, Bytes], None],
        progress: Progress | None,
        part_bytes: int = 0,
    ) -> None:
        """Calls `move(channel, start, part)` for all parts, and `progress` from this thread."""
        total = self._data.size
        stripes = min(max(total // max(_MIN_STRIPE_BYTES, part_bytes), 1), _MAX_STRIPES)
        part_bytes = part_bytes or -(-total // (stripes * _CHUNK_BYTES)) * _CHUNK_BYTES or 1
        starts = deque(range(0, max(total, 1), part_bytes))

        def work(channel: int) -> None:
            while True:
                with self._lock:
                    if not starts or self._cancelled:
                        return
                    start = starts.popleft()
                move(channel, start, self._data[start : start + part_bytes])

        # Leaving the pool waits for its threads, so that none writes to the array afterwards.
        with futures.ThreadPoolExecutor(stripes, "acceld-transfer") as pool:
            try:
                if total <= _CHUNK_BYTES:
                    work(0)  # It cannot hold commands up, and is not worth another connection.
                else:
                    self._supervise({pool.submit(work, 1 + i) for i in range(stripes)}, progress)
            finally:
                self._cancel()
        if progress is not None:
            progress(total, total)

    def _supervise(self, running: set[futures.Future[None]], progress: Progress | None) -> None:
        while running:
            done, running = futures.wait(running, _PROGRESS_SECONDS, futures.FIRST_EXCEPTION)
            for stripe in done:
                stripe.result()
            if running and progress is not None:
                progress(self._moved, self._data.size)

    def _cancel(self) -> None:
        with self._lock:
            self._cancelled = True
        for call in self._calls:
            call.cancel()

    def _track(self, call: Any) -> Any:
        with self._lock:
            self._calls.append(call)
            if self._cancelled:
                call.cancel()
        return call

    def _count(self, size: int) -> None:
        with self._lock:
            self._moved += size

    def _request(self, start: int, size: int) -> bytes:
        """The fields that all three kinds of request begin with."""
        target = self._target
        place = _wire.number(1, target.id) + _wire.number(2, target.offset + start)
        return _wire.nested(1, place + _wire.number(3, size)) + target.waits

    def _retries(self) -> Retries:
        def check() -> None:
            self._target.lease.stream.check()
            if self._cancelled:
                raise errors.Error("the transfer was cancelled")

        return Retries(self._target.lease.patience, check)

    def _ask(self, name: str, channel: int, request: Any, metadata: Metadata) -> Any:
        with self._connection.translated():
            method = self._connection.method(name, channel)
            return self._track(method.future(request, metadata=metadata)).result()

    def write(self, channel: int, start: int, part: Bytes, whole_fields: bytes = b"") -> None:
        """After a break it goes on from what has landed. `whole_fields` suit only all of `part`."""
        lease, retries = self._target.lease, self._retries()
        name = "FlushMapping" if self._target.is_mapping else "WriteBuffer"
        write_id = landed = counted = 0

        def requests(fields: bytes, begin: int) -> Iterator[bytes]:
            nonlocal counted
            for at in range(begin, max(part.size, begin + 1), _CHUNK_BYTES):
                chunk = part[at : at + _CHUNK_BYTES]
                yield b"".join((fields, _wire.header(3, chunk.size), chunk.data))
                fields = b""
                with self._lock:
                    self._moved += max(at + chunk.size - counted, 0)
                    counted = max(counted, at + chunk.size)

        def attempt(*_: object) -> None:
            nonlocal write_id, landed
            if write_id:
                stop = _wire.number(1, write_id)
                if size := self._ask("StopWrite", channel, stop, lease.metadata).size:
                    landed += size
                    retries.progressed()
            write_id = next(lease.write_ids)
            fields = self._request(start + landed, part.size - landed) + _wire.number(5, write_id)
            fields += b"" if landed else whole_fields
            self._ask(name, channel, requests(fields, landed), self._metadata)

        retries.run(attempt)

    def write_cached(self, channel: int, start: int, part: Bytes) -> None:
        digest = hashlib.sha256(part.data).digest()
        request = self._request(start, part.size) + _wire.nested(3, digest)
        answer = self._retries().run(
            lambda key, _: self._ask("WriteFromCache", channel, request, self._metadata + key)
        )
        if answer.found:
            self._count(part.size)
        else:
            self.write(channel, start, part, _wire.nested(4, digest))

    def read(self, channel: int, start: int, part: Bytes) -> None:
        name = "InvalidateMapping" if self._target.is_mapping else "ReadBuffer"
        retries = self._retries()
        filled = 0

        def attempt(key: Metadata, _: object) -> None:
            nonlocal filled
            request = self._request(start + filled, part.size - filled)
            with self._connection.translated():
                method = self._connection.method(name, channel, parse=False)
                for response in self._track(method(request, metadata=self._metadata + key)):
                    chunk = np.frombuffer(_wire.find(response, 1), np.uint8)
                    part[filled : filled + chunk.size] = chunk
                    filled += chunk.size
                    self._count(chunk.size)
                    retries.progressed()

        retries.run(attempt)
        if filled != part.size:
            raise errors.Error(f"the daemon sent {filled} bytes of {part.size}")
