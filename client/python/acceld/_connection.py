"""Calls to one daemon."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf import message_factory

from acceld import errors
from acceld._endpoint import Endpoint
from acceld.v1 import service_pb2

Metadata = tuple[tuple[str, str], ...]

_METHODS = service_pb2.DESCRIPTOR.services_by_name["Acceld"].methods_by_name
_OPTIONS = (
    # Otherwise channels to one address share a connection.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    # A connection that has fallen silent must be replaced well within the default lease.
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    # Recent versions of gRPC go by this one instead, which is a minute by default.
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def encode_request(method: str, fields: dict[str, Any]) -> bytes:
    try:
        request = message_factory.GetMessageClass(_METHODS[method].input_type)(**fields)
    except (TypeError, ValueError) as fault:
        raise errors.InvalidArgument(f"{method}: {fault}") from None
    return bytes(request.SerializeToString())


class Connection:
    """Channel 0 carries commands; each other has a connection of its own, for bulk bytes."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.address = endpoint.address
        self._lock = threading.Lock()
        self._channels: list[grpc.Channel] = []
        self._closed = False

    def method(self, name: str, channel: int = 0, parse: bool = True) -> Any:
        """A gRPC callable that takes encoded requests."""
        with self._lock:
            if self._closed:
                raise errors.SessionEnded("the session has been closed")
            while len(self._channels) <= channel:
                self._channels.append(self.endpoint.channel(_OPTIONS))
            method = _METHODS[name]
            sides = (method.client_streaming, method.server_streaming)
            kind = "_".join("stream" if streams else "unary" for streams in sides)
            response = message_factory.GetMessageClass(method.output_type)
            return getattr(self._channels[channel], kind)(
                f"/acceld.v1.Acceld/{name}",
                response_deserializer=response.FromString if parse else None,
            )

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Turns gRPC's errors into the package's."""
        try:
            yield
        except (grpc.RpcError, ValueError) as failure:
            if self._closed:
                raise errors.SessionEnded("the session has been closed") from None
            if isinstance(failure, ValueError):
                raise
            raise errors.from_call(failure, self.address) from None

    def call(
        self,
        name: str,
        fields: dict[str, Any] | bytes,
        metadata: Metadata = (),
        timeout: float | None = None,
    ) -> Any:
        """A unary call. Ctrl-C cancels it."""
        request = fields if isinstance(fields, bytes) else encode_request(name, fields)
        with self.translated():
            return self.method(name)(request, metadata=metadata, timeout=timeout)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for channel in self._channels:
            channel.close()
