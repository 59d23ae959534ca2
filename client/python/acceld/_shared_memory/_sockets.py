"""Finding the transport's socket beside a daemon's Unix socket, and sending it requests."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import struct
import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._connection._endpoint import Endpoint
from acceld.v1 import error_pb2

COMMANDS, MAPPING, TRANSFER, NATIVE = range(4)
# A message begins with its kind and its size.
HEADER = struct.Struct("=II")
BATCH, EVENTS, END, SLOT = range(1, 5)
MAX_PACKET_BYTES = 1 << 16

_VERSION = 1


class Socket(socket.socket):
    """It is closed when collected, so that no thread can lose its descriptor to another."""

    __slots__ = ()
    # It is no Python code, in which Ctrl-C would be lost.
    __del__ = socket.SocketType.close

    def shut_down(self, how: int = socket.SHUT_RDWR) -> None:
        with contextlib.suppress(OSError):
            self.shutdown(how)

    def has_hung_up(self) -> bool:
        """At either end."""
        events = select.poll()
        events.register(self, select.POLLRDHUP)
        return bool(events.poll(0))


def socket_pair() -> tuple[Socket, Socket]:
    """Neither blocks."""
    first, second = (Socket(fileno=each.detach()) for each in socket.socketpair())
    first.setblocking(False)
    second.setblocking(False)
    return first, second


class SharedMemoryTransport:
    """One session's access to it. For the library's threads."""

    def __init__(self, path: str, tokens: bytes) -> None:
        self._path = path
        self._tokens = tokens
        # Mappings of the workers' staging memory, by inode. Clear it when one of those has ended.
        self.staging: dict[int, NDArray[np.uint8]] = {}

    @staticmethod
    def find(endpoint: Endpoint, session_token: str) -> SharedMemoryTransport | None:
        if sys.platform != "linux" or (path := endpoint.socket_path) is None:
            return None
        return SharedMemoryTransport(
            os.path.realpath(path), f"{session_token} {endpoint.token}".encode()
        )

    def ask(self, purpose: int, mapping: int = 0) -> Socket | None:
        """A connection that has had the request. The daemon refuses by hanging up."""
        try:
            # In a folder such as /tmp, another user could have put something there to get tokens.
            if os.stat(self._path).st_uid != os.lstat(self._path + ".lane").st_uid:
                return None
            connection = Socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            # It fails, instead of waiting, if the daemon has too many callers.
            connection.setblocking(False)
            connection.connect(self._path + ".lane")
            request = struct.pack("=IIQ", _VERSION, purpose, mapping)
            connection.send(request + self._tokens, socket.MSG_NOSIGNAL)
            connection.setblocking(True)
        except OSError:
            return None
        return connection


@contextlib.contextmanager
def answer_on(connection: Socket) -> Iterator[tuple[bytes, int | None]]:
    """The first packet, which is empty after a refusal, and its descriptor for the block."""
    packet, descriptor = b"", None
    with contextlib.suppress(OSError):
        packet, extras, _, _ = connection.recvmsg(
            MAX_PACKET_BYTES, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC
        )
        if extras and len(extras[0][2]) == 4:
            (descriptor,) = struct.unpack("=i", extras[0][2])
    try:
        yield packet, descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


def error_in(end: bytes) -> errors.Error:
    """For the body of an END message."""
    return errors.from_message(error_pb2.Error.FromString(end))


def hang_up_error() -> errors.Error:
    return errors.ConnectionBroken("cannot reach acceld: it has closed the shared-memory transport")
