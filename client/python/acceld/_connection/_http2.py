"""An HTTP/2 connection to the daemon itself, which has one stream at a time (RFC 9113 and 7541).

One thread sends the stream's data, and another receives. It asks for headers without compression,
which gRPC's own server heeds, so it refuses any other server.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
from collections import deque
from collections.abc import Iterable, Iterator

DATA, HEADERS, RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE, CONTINUATION = (
    0,
    1,
    3,
    4,
    6,
    7,
    8,
    9,
)
END_STREAM, _ACK, END_HEADERS = 1, 1, 4

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_TABLE_SIZE, _INITIAL_WINDOW, _MAX_FRAME, _BINARY_METADATA = 1, 4, 5, 0xFE03
_FIRST_WINDOW, _FIRST_MAX_FRAME, _MAX_WINDOW = 65_535, 16_384, 2**31 - 1
# As for gRPC's channels: a ping after 5 s of silence, and the end after 10 more.
_PING_SECONDS, _SILENT_PERIODS = 5, 3
_READ_BYTES = 1 << 16

_pack_header = struct.Struct("!IBI").pack
_unpack_header = struct.Struct("!IBI").unpack_from
_HEADER_BYTES = 9


def _header(size: int, kind: int, flags: int, stream: int) -> bytes:
    return _pack_header(size << 8 | kind, flags, stream)


def _frame(kind: int, payload: bytes = b"", flags: int = 0, stream: int = 0) -> bytes:
    return _header(len(payload), kind, flags, stream) + payload


def _literal(text: bytes) -> bytes:
    if (size := len(text)) < 127:
        return bytes([size]) + text
    length, size = bytearray([127]), size - 127
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([*length, size]) + text


def decode_headers(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Leaves out those whose names are in the static table, since gRPC's own are not."""
    position = 0

    def number(bits: int) -> int:
        nonlocal position
        value, position = block[position] & (mask := (1 << bits) - 1), position + 1
        shift, has_more = 0, value == mask
        while has_more:
            value += (block[position] & 127) << shift
            has_more, position, shift = block[position] >= 128, position + 1, shift + 7
        return value

    def text() -> bytes:
        nonlocal position
        size = number(7)
        position += size
        return block[position - size : position]

    while position < len(block):
        if (first := block[position]) >= 128 or first >> 5 == 1:
            number(7 if first >= 128 else 5)
        elif number(6 if first >= 64 else 4):
            text()
        else:
            yield text(), text()


class Connection:
    """Its methods raise OSError once it is broken."""

    def __init__(self, address: tuple[str, int]) -> None:
        self._socket = socket.create_connection(address, _PING_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # With a timeout of Python's, every call would poll first.
        self._socket.settimeout(None)
        period = struct.pack("ll", _PING_SECONDS, 0)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, period)
        self._unparsed = bytearray()
        self._writing = threading.Lock()
        # Frames without data, which wait here while another thread is in the middle of one.
        self._queued: deque[bytes] = deque()
        self._credit = threading.Condition()
        self._window = self._stream_window = self._initial_window = _FIRST_WINDOW
        self._max_frame = _FIRST_MAX_FRAME
        self._stream = -1
        self._received = self._frames_sent = 0
        self._is_grpc = False
        self.is_usable = True

    def greet(self) -> bool:
        """Whether the other end is gRPC's own server."""
        own = {_TABLE_SIZE: 0, _INITIAL_WINDOW: _MAX_WINDOW, _BINARY_METADATA: 1}
        settings = b"".join(struct.pack("!HI", *each) for each in own.items())
        credit = _frame(_WINDOW_UPDATE, struct.pack("!I", _MAX_WINDOW - _FIRST_WINDOW))
        self._socket.sendall(_PREFACE + _frame(_SETTINGS, settings) + credit)
        self._handle(*self._next_frame(periods=1))
        return self._is_grpc

    def catch_up(self) -> None:
        """Between streams. It finds out whether the daemon has closed the connection."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._read(socket.MSG_DONTWAIT)
                while (frame := self._parse()) is not None:
                    self._handle(*frame)

    def begin(self, headers: Iterable[tuple[str, str]]) -> None:
        block = b"".join(b"\0" + _literal(k.encode()) + _literal(v.encode()) for k, v in headers)
        if len(block) > _FIRST_MAX_FRAME:
            raise ConnectionError("the metadata is too long")
        self._stream += 2
        self._stream_window = self._initial_window
        self._queue(_frame(HEADERS, block, END_HEADERS, self._stream))

    def send(self, head: bytes, body: bytes | memoryview = b"") -> None:
        """It waits while the daemon takes no more."""
        rest = memoryview(body)
        while head or rest:
            if self._sendable() <= 0:
                self._await_credit()
            # New settings hold from their acknowledgement on, which must not overtake the frame.
            with self._writing:
                with self._credit:
                    size = max(min(len(head) + len(rest), self._sendable()), 0)
                    self._window -= size
                    self._stream_window -= size
                taken = max(size - len(head), 0)
                self._write(_header(size, DATA, 0, self._stream) + head[:size], rest[:taken])
            self._queue()
            head, rest = head[size:], rest[taken:]

    def end(self) -> None:
        self._queue(_frame(DATA, b"", END_STREAM, self._stream))

    def receive(self) -> tuple[int, int, bytes]:
        """The kind, flags and payload of the stream's next frame."""
        while True:
            kind, flags, stream, payload = self._next_frame(_SILENT_PERIODS)
            self._handle(kind, flags, stream, payload)
            if stream == self._stream and kind != _WINDOW_UPDATE:
                return kind, flags, payload

    def shut_down(self) -> None:
        """For any thread. The other two then raise."""
        with self._credit:
            self.is_usable = False
            self._credit.notify_all()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        # Only now can no thread be using its descriptor.
        if (own := getattr(self, "_socket", None)) is not None:
            own.close()

    def _sendable(self) -> int:
        return min(self._window, self._stream_window, self._max_frame)

    def _await_credit(self) -> None:
        with self._credit:
            while self._sendable() <= 0:
                if not self.is_usable:
                    raise ConnectionError("the connection has been closed")
                self._credit.wait()

    def _write(self, head: bytes, body: memoryview) -> None:
        sent = self._socket.sendmsg((head, body))
        if sent < len(head) + len(body):
            self._socket.sendall(head[sent:])
            self._socket.sendall(body[max(sent - len(head), 0) :])
        self._frames_sent += len(body) >= _FIRST_MAX_FRAME // 2

    def _queue(self, *frames: bytes) -> None:
        self._queued += frames
        while self._queued and self._writing.acquire(blocking=False):
            try:
                while self._queued:
                    self._socket.sendall(self._queued.popleft())
            finally:
                self._writing.release()

    def _read(self, flags: int = 0) -> None:
        if not (data := self._socket.recv(_READ_BYTES, flags)):
            raise ConnectionError("the daemon has closed the connection")
        self._unparsed += data

    def _parse(self) -> tuple[int, int, int, bytes] | None:
        unparsed = self._unparsed
        if len(unparsed) < _HEADER_BYTES:
            return None
        first, flags, stream = _unpack_header(unparsed)
        if len(unparsed) < (end := _HEADER_BYTES + (first >> 8)):
            return None
        payload = bytes(unparsed[_HEADER_BYTES:end])
        del unparsed[:end]
        return first & 255, flags, stream, payload

    def _next_frame(self, periods: int) -> tuple[int, int, int, bytes]:
        silent = 0
        while (frame := self._parse()) is None:
            sent = self._frames_sent
            try:
                self._read()
                silent = 0
            except BlockingIOError:
                # A ping waits behind an upload, whose progress also shows that the peer is there.
                silent = silent + 1 if sent == self._frames_sent else 0
                if silent == periods:
                    raise TimeoutError("the connection has fallen silent") from None
                self._queue(_frame(_PING, bytes(8)))
        return frame

    def _handle(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == DATA:
            self._received += len(payload)
            if self._received > _MAX_WINDOW // 2:
                credit, self._received = struct.pack("!I", self._received), 0
                self._queue(*(_frame(_WINDOW_UPDATE, credit, 0, each) for each in (0, stream)))
        elif kind == _WINDOW_UPDATE:
            with self._credit:
                self._window += int.from_bytes(payload, "big") * (stream == 0)
                self._stream_window += int.from_bytes(payload, "big") * (stream == self._stream)
                self._credit.notify()
        elif kind == _PING and not flags & _ACK:
            self._queue(_frame(_PING, payload, _ACK))
        elif kind == _SETTINGS and not flags & _ACK and len(payload) % 6 == 0:
            self._apply(dict(struct.iter_unpack("!HI", payload)))
        elif kind == _GOAWAY:
            self.is_usable = False

    def _apply(self, settings: dict[int, int]) -> None:
        with self._credit:
            initial = settings.get(_INITIAL_WINDOW, self._initial_window)
            self._stream_window += initial - self._initial_window
            self._initial_window = initial
            self._max_frame = settings.get(_MAX_FRAME, self._max_frame)
            self._credit.notify()
        self._is_grpc |= settings.get(_BINARY_METADATA) == 1
        self._queue(_frame(_SETTINGS, flags=_ACK))
