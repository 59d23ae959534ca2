"""Just enough HTTP/2 to leave gRPC calls unfinished, which no gRPC library does."""

import contextlib
import socket
import struct

DATA, HEADERS, SETTINGS = 0, 1, 4


def frame(kind, payload=b"", stream=0, flags=0):
    return len(payload).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, stream) + payload


def dial(address):
    if address.startswith("unix:"):
        client = socket.socket(socket.AF_UNIX)
        client.connect(address.removeprefix("unix:"))
    else:
        client = socket.create_connection(address.split(":"))
    client.settimeout(60)
    return client


def greeting(window=65535):
    """With a `window` of 0, the daemon can send no message."""
    settings = frame(SETTINGS, struct.pack("!HI", 4, window))
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + frame(SETTINGS, flags=1)


def call(number, method, data=b"", **metadata):
    """Begins a connection's call of that number, from 0, and never ends it."""
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "test"}
    fields |= {"content-type": "application/grpc", "te": "trailers", **metadata}
    block = "".join(f"\0{len(key):c}{key}{len(text):c}{text}" for key, text in fields.items())
    stream = 2 * number + 1
    headers = frame(HEADERS, block.encode(), stream, flags=4)
    return headers + (frame(DATA, data, stream) if data else b"")


def await_end(client):
    """Returns once the daemon has closed the connection."""
    with contextlib.suppress(ConnectionError):
        while client.recv(1 << 16):
            pass
