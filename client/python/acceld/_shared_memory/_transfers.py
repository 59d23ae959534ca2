"""A write or a read whose bytes this process copies to or from the worker's staging memory.

The daemon lends slots of that memory, and packets pass them to and fro. A packet orders the memory
accesses around it, so this is right on any processor.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import socket
import struct
import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._shared_memory import _sockets
from acceld._shared_memory._sockets import HEADER, SharedMemoryTransport, Socket

# Gets a position in the transfer, the slot for the bytes from there on, and a function. Any thread
# may call that, to give the slot back.
Copier = Callable[[int, NDArray[np.uint8], Callable[[], None]], None]

_MAX_REQUEST_BYTES = 4000
_SLOT = struct.Struct("=QQQ")
# One thread copies much more slowly than a device, above all into pages that are new.
_MAX_THREADS = 6
_MIN_BYTES_PER_THREAD = 2 << 20
_HUGE_PAGE_BYTES = 2 << 20
_PREPARED_BYTES = 16 << 20
_MADV_POPULATE_WRITE = 23


def threads_for(size: int) -> int:
    cores = len(os.sched_getaffinity(0))
    return max(min(size // _MIN_BYTES_PER_THREAD, cores // 2, _MAX_THREADS), 1)


def prepare_pages(into: NDArray[np.uint8], start: int, size: int) -> None:
    """For each chunk of a read: has Linux provide a huge page some way ahead of it.

    Otherwise two threads would meet each such page together, and both would zero one.
    """
    address = into.__array_interface__["data"][0]
    ahead = start + _PREPARED_BYTES
    page = ahead + -(address + ahead) % _HUGE_PAGE_BYTES
    if page < ahead + size and page + _HUGE_PAGE_BYTES <= into.size:
        # It changes no byte, and fails harmlessly before Linux 5.14.
        _madvise()(address + page, _HUGE_PAGE_BYTES, _MADV_POPULATE_WRITE)


@functools.cache
def _madvise() -> Callable[[int, int, int], object]:
    try:
        import ctypes  # Some builds of Python lack it.

        function = ctypes.CDLL(None).madvise
    except (ImportError, OSError, AttributeError):
        return lambda *_: None
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function


class Transfer:
    """One call. For the library's threads."""

    def __init__(self, transport: SharedMemoryTransport, connection: Socket) -> None:
        self._transport = transport
        self._connection = connection
        self._is_cancelled = False
        # No further copy may begin.
        self._has_stopped = False
        # The body of the daemon's last message.
        self._end: bytes | None = None
        self._faults: list[Exception] = []
        self._copying = 0
        self._changed = threading.Condition(threading.Lock())

    @staticmethod
    def start(
        transport: SharedMemoryTransport,
        request: bytes,
        after_batch: int,
        writes: bool,
        is_mapping: bool,
    ) -> Transfer | None:
        """`request` is a WriteBufferRequest without data. None if it must use gRPC."""
        packet = struct.pack("=QII", after_batch, writes, is_mapping) + request
        if (
            len(packet) > _MAX_REQUEST_BYTES
            or (connection := transport.ask(_sockets.TRANSFER)) is None
        ):
            return None
        transfer = Transfer(transport, connection)
        transfer._send(packet)
        return transfer

    def cancel(self) -> None:
        """It does not hang up yet, since the daemon would lend the slots to others at once."""
        self._is_cancelled = self._has_stopped = True
        self._connection.shut_down(socket.SHUT_RD)

    def run(self, copy: Copier, threads: int, start: Callable[[Callable[[], None]], None]) -> bool:
        """False if it was refused, and has moved nothing. `start` has another thread run a task."""
        try:
            with _sockets.answer_on(self._connection) as (packet, descriptor):
                staging = None if descriptor is None else self._map(descriptor)
            if staging is not None:
                for _ in range(threads - 1):
                    start(functools.partial(self._serve, staging, copy, None))
                self._serve(staging, copy, packet)
                with self._changed:
                    self._changed.wait_for(lambda: not self._copying)
            elif packet and HEADER.unpack_from(packet)[0] == _sockets.END:
                self._end = packet[HEADER.size :]
            elif not self._is_cancelled:
                return False
        finally:
            self._connection.shut_down()
        if self._faults:
            raise self._faults.pop(0)
        if self._end is None:
            cancelled = errors.Error("the transfer was cancelled")
            raise cancelled if self._is_cancelled else _sockets.hang_up_error()
        if self._end:
            raise _sockets.error_in(self._end)
        return True

    def _map(self, descriptor: int) -> NDArray[np.uint8] | None:
        """Mappings are kept, since touching a page for the first time costs more than its copy."""
        try:
            identity = os.fstat(descriptor).st_ino
            if (staging := self._transport.staging.get(identity)) is None:
                staging = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
                self._transport.staging[identity] = staging
        except OSError:
            return None
        return staging

    def _serve(self, staging: NDArray[np.uint8], copy: Copier, packet: bytes | None) -> None:
        """Once one thread has left this, no other begins a copy."""
        with self._changed:
            self._copying += 1
        try:
            while not self._has_stopped and (packet := packet or self._receive()):
                if HEADER.unpack_from(packet)[0] != _sockets.SLOT:
                    self._end = packet[HEADER.size :]
                    break
                position, offset, size = _SLOT.unpack_from(packet, HEADER.size)
                give_back = functools.partial(self._send, struct.pack("=Q", position))
                copy(position, staging[offset : offset + size], give_back)
                packet = None
        except Exception as fault:
            self._faults.append(fault)
        self._has_stopped = True
        self._connection.shut_down(socket.SHUT_RD)
        with self._changed:
            self._copying -= 1
            self._changed.notify()

    def _receive(self) -> bytes:
        while True:
            # This is raised once, and before the packets that are left.
            with contextlib.suppress(ConnectionResetError):
                return self._connection.recv(_sockets.MAX_PACKET_BYTES)

    def _send(self, packet: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # Receiving finds out why.
            self._connection.send(packet, socket.MSG_NOSIGNAL)
