"""gRPC's streaming calls over plain TCP, without the library's threads and copies.

grpcio passes each message through three threads, and copies it twice under the interpreter's lock.
The command stream and uploads go this way instead, each call on a connection of its own. Everything
else, and anything through TLS or a proxy, is left to grpcio.
"""

from __future__ import annotations

import contextlib
import struct
import threading
import urllib.parse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import grpc

from acceld._connection import _http2
from acceld._connection._channels import Call, Metadata
from acceld._util._background import start_thread

_PREFIX = struct.Struct("!BI")
_MAX_IDLE_CONNECTIONS = 4
_CODES = {each.value[0]: each for each in grpc.StatusCode}


class LargeMessage(NamedTuple):
    """One that ends with the user's own bytes. They count only if it `is_wanted` afterwards."""

    head: bytes
    body: memoryview
    is_wanted: Callable[[], bool]


def whole_messages(messages: Iterator[bytes | LargeMessage]) -> Iterator[bytes]:
    for message in messages:
        if isinstance(message, bytes):
            yield message
            continue
        whole = b"".join(message[:2])
        if not message.is_wanted():
            return
        yield whole


class _Failure(grpc.RpcError):  # type: ignore[misc]
    def __init__(self, code: grpc.StatusCode, details: str, status: bytes = b"") -> None:
        self.code, self.details = lambda: code, lambda: details
        self.trailing_metadata = lambda: (("grpc-status-details-bin", status),) if status else ()


def _failure_in(trailers: dict[bytes, bytes]) -> _Failure | None:
    number = trailers.get(b"grpc-status", b"")
    if number == b"0":
        return None
    code = _CODES.get(int(number) if number.isdigit() else -1, grpc.StatusCode.UNKNOWN)
    details = urllib.parse.unquote(trailers.get(b"grpc-message", b""))
    # A first byte of 0 says that the rest is not in base64.
    return _Failure(code, details, trailers.get(b"grpc-status-details-bin", b"")[1:])


class _PlainCall:
    def __init__(
        self,
        connection: _http2.Connection,
        requests: bytes | Iterator[bytes | LargeMessage],
        release: Callable[[_http2.Connection, bool], None],
    ) -> None:
        self._connection = connection
        self._release = release
        self._lock = threading.Lock()
        self._has_ended = self._has_sent_all = False
        if isinstance(requests, bytes):
            # It must be short, since nobody receives meanwhile.
            self._send(iter([requests]))
        else:
            start_thread("requests", lambda: self._send(requests))

    def __iter__(self) -> Iterator[bytes]:
        unparsed, block = bytearray(), b""
        is_last = False
        try:
            while True:
                kind, flags, payload = self._connection.receive()
                if kind == _http2.DATA:
                    unparsed += payload
                    while len(unparsed) >= _PREFIX.size and len(unparsed) >= (
                        end := _PREFIX.size + _PREFIX.unpack_from(unparsed)[1]
                    ):
                        message = bytes(unparsed[_PREFIX.size : end])
                        del unparsed[:end]
                        yield message
                elif kind == _http2.RESET:
                    raise ConnectionError("the daemon has cancelled the call")
                elif kind == _http2.HEADERS:
                    block, is_last = payload, bool(flags & _http2.END_STREAM)
                elif kind == _http2.CONTINUATION:
                    block += payload
                if is_last and flags & _http2.END_HEADERS:
                    break
            trailers = dict(_http2.decode_headers(block))
        except (OSError, IndexError) as error:
            self.cancel()
            raise _Failure(grpc.StatusCode.UNAVAILABLE, str(error)) from None
        self._end(is_reusable=self._has_sent_all)
        if (failure := _failure_in(trailers)) is not None:
            raise failure

    def cancel(self) -> None:
        self._end(is_reusable=False)

    def _end(self, is_reusable: bool) -> None:
        with self._lock:
            has_ended, self._has_ended = self._has_ended, True
        if not has_ended:
            self._release(self._connection, is_reusable)

    def _send(self, requests: Iterator[bytes | LargeMessage]) -> None:
        send = self._connection.send
        # The receiver finds out why, and may have the daemon's own answer yet to read.
        with contextlib.suppress(OSError):
            for message in requests:
                if isinstance(message, bytes):
                    send(_PREFIX.pack(0, len(message)), message)
                    continue
                head, body, is_wanted = message
                send(_PREFIX.pack(0, len(head) + len(body)) + head, body[:-1])
                last = bytes(body[-1:])
                if not is_wanted():
                    return self.cancel()
                send(last)
            self._connection.end()
            self._has_sent_all = True
        return None


class PlainStreams:
    """Those of one daemon. Thread-safe."""

    def __init__(self, address: tuple[str, int] | None) -> None:
        self._lock = threading.Lock()
        self._address = address
        self._idle: list[_http2.Connection] = []
        self._busy: set[_http2.Connection] = set()

    def start(
        self, path: str, requests: bytes | Iterator[bytes | LargeMessage], metadata: Metadata
    ) -> Call | None:
        """None leaves the call to grpcio, which also says what is wrong."""
        try:
            if (connection := self._take()) is None:
                return None
        except OSError:
            return None
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "acceld"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        try:
            connection.begin((*headers.items(), *metadata))
        except OSError:
            self._release(connection, False)
            return None
        return _PlainCall(connection, requests, self._release)

    def move_to(self, address: tuple[str, int] | None) -> None:
        with self._lock:
            self._address = address
            self._idle.clear()

    def close(self) -> None:
        """Cancels its calls."""
        self.move_to(None)
        for connection in self._busy.copy():
            connection.shut_down()

    def _take(self) -> _http2.Connection | None:
        with self._lock:
            address = self._address
            connection = self._idle.pop() if self._idle else None
        if connection is not None:
            try:
                connection.catch_up()
            except OSError:
                connection.shut_down()
        if address is None:
            return None
        if connection is None or not connection.is_usable:
            connection = _http2.Connection(address)
            if not connection.greet():
                self.move_to(None)
        with self._lock:
            if self._address is None:
                return None
            self._busy.add(connection)
        return connection

    def _release(self, connection: _http2.Connection, is_reusable: bool) -> None:
        with self._lock:
            self._busy.discard(connection)
            if is_reusable and self._address and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
                return
        connection.shut_down()
