"""gRPC channels that carry encoded messages. The relay imports this, so it needs nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import grpc

from acceld._util._background import can_start_threads

Metadata = tuple[tuple[str, str], ...]
Requests = bytes | Iterator[bytes]


class Settings(NamedTuple):
    address: str
    options: tuple[tuple[str, int | str], ...]
    # For TLS: the authorities, the key and the certificate, in PEM.
    pems: tuple[bytes | None, bytes | None, bytes | None] | None


class Call(Protocol):
    """Its responses. A failure is a `grpc.RpcError`."""

    def __iter__(self) -> Iterator[bytes]: ...

    def cancel(self) -> object: ...


class Channel(Protocol):
    """Thread-safe. Once it is closed, calls raise ValueError."""

    def ask(self, path: str, request: bytes, metadata: Metadata, timeout: float | None) -> bytes:
        """A unary call, which is quicker than `start` but cannot be cancelled."""

    def start(self, path: str, requests: Requests, metadata: Metadata, answers_once: bool) -> Call:
        """A call of any kind: on the wire, a unary one is a stream of one message."""

    def close(self) -> None:
        """Cancels its calls."""


class _UnaryCall:
    """It wakes its thread once, where a stream would for each step."""

    def __init__(self, future: Any) -> None:
        self._future = future

    def __iter__(self) -> Iterator[bytes]:
        if self._future.code() is not grpc.StatusCode.OK:
            raise self._future
        yield self._future.result()

    def cancel(self) -> object:
        return self._future.cancel()


class _BlockingCall:
    """It needs no thread, as a future does, but only closing its channel cancels it."""

    def __init__(self, ask: Callable[[], bytes]) -> None:
        self._ask = ask

    def __iter__(self) -> Iterator[bytes]:
        yield self._ask()

    def cancel(self) -> None:
        pass


class DirectChannel:
    def __init__(self, settings: Settings) -> None:
        if settings.pems is None:
            self._channel = grpc.insecure_channel(settings.address, settings.options)
        else:
            credentials = grpc.ssl_channel_credentials(*settings.pems)
            self._channel = grpc.secure_channel(settings.address, credentials, settings.options)
        self._methods: dict[tuple[str, str], Any] = {}

    def ask(self, path: str, request: bytes, metadata: Metadata, timeout: float | None) -> bytes:
        response: bytes = self._method("unary_unary", path)(request, timeout, metadata)
        return response

    def start(self, path: str, requests: Requests, metadata: Metadata, answers_once: bool) -> Call:
        if answers_once and isinstance(requests, bytes):
            method = self._method("unary_unary", path)
            if not can_start_threads():
                return _BlockingCall(lambda: method(requests, None, metadata))
            return _UnaryCall(method.future(requests, None, metadata))
        kind = "unary_stream" if isinstance(requests, bytes) else "stream_stream"
        call: Call = self._method(kind, path)(requests, None, metadata)
        return call

    def close(self) -> None:
        self._channel.close()

    def _method(self, kind: str, path: str) -> Any:
        if (kind, path) not in self._methods:
            self._methods[kind, path] = getattr(self._channel, kind)(path)
        return self._methods[kind, path]
