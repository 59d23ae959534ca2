"""Calls to one daemon. Only the library's own threads make them: see `_atomic`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import grpc
from google.protobuf import message_factory

from acceld import errors
from acceld._connection import _forks
from acceld._connection._channels import Call, Channel
from acceld._connection._channels import Metadata as Metadata
from acceld._connection._endpoint import Endpoint
from acceld._connection._plain_streams import LargeMessage, PlainStreams, whole_messages
from acceld._util._background import can_start_threads
from acceld.v1 import service_pb2

Requests = bytes | Iterator[bytes | LargeMessage]

_METHODS = service_pb2.DESCRIPTOR.services_by_name["Acceld"].methods
_REQUESTS = {each.name: message_factory.GetMessageClass(each.input_type) for each in _METHODS}
_RESPONSES = {each.name: message_factory.GetMessageClass(each.output_type) for each in _METHODS}
_PREFIX = "/acceld.v1.Acceld/"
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
        request = _REQUESTS[method](**fields)
    except (TypeError, ValueError) as fault:
        raise errors.InvalidArgument(f"{method}: {fault}") from None
    return bytes(request.SerializeToString())


def decode_response(method: str, response: bytes) -> Any:
    return _RESPONSES[method].FromString(response)


class Connection:
    """Channel 0 carries commands; each other has a connection of its own, for bulk bytes."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.address = endpoint.address
        self._lock = threading.Lock()
        self._channels: list[Channel] = []
        # To an earlier address. Their calls fail by themselves, and are then tried again.
        self._old_channels: list[Channel] = []
        self._streams = PlainStreams(endpoint.plain_address)
        self._closed = False

    def ask(
        self, name: str, request: bytes, metadata: Metadata, timeout: float | None = None
    ) -> Any:
        """A unary call, which only `close` cancels."""
        try:
            response = self._channel(0).ask(_PREFIX + name, request, metadata, timeout)
        except (grpc.RpcError, ValueError) as failure:
            raise self._translated(failure) from None
        return decode_response(name, response)

    def start(
        self,
        name: str,
        requests: Requests,
        metadata: Metadata,
        channel: int = 0,
        answers_once: bool = False,
    ) -> Call:
        # grpcio would need a thread for a stream of responses.
        is_plain = not isinstance(requests, bytes) or not (answers_once or can_start_threads())
        if is_plain and (call := self._streams.start(_PREFIX + name, requests, metadata)):
            return call
        if not isinstance(requests, bytes):
            requests = whole_messages(requests)
        try:
            return self._channel(channel).start(_PREFIX + name, requests, metadata, answers_once)
        except (grpc.RpcError, ValueError) as failure:
            raise self._translated(failure) from None

    def responses(self, call: Call) -> Iterator[bytes]:
        try:
            yield from call
        except grpc.RpcError as failure:
            # It is the call itself, which its traceback refers to, with all that these frames hold.
            raise self._translated(failure.with_traceback(None)) from None

    def move_to(self, endpoint: Endpoint) -> None:
        """Later calls go to that address, which the daemon has now."""
        with self._lock:
            self.endpoint, self.address = endpoint, endpoint.address
            self._old_channels += self._channels
            self._channels = []
            self._streams.move_to(endpoint.plain_address)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            # Their finalizers must run here, and not later on the user's thread.
            channels = self._channels + self._old_channels
            self._channels, self._old_channels = [], []
        self._streams.close()
        for channel in channels:
            channel.close()

    def _channel(self, number: int) -> Channel:
        with self._lock:
            if self._closed:
                raise ValueError("the connection has been closed")
            while len(self._channels) <= number:
                self._channels.append(_forks.open_channel(self.endpoint.settings(_OPTIONS)))
            return self._channels[number]

    def _translated(self, failure: Exception) -> errors.Error:
        if self._closed:
            return errors.SessionEnded("the session has been closed")
        if isinstance(failure, ValueError):
            return errors.InvalidArgument(str(failure))
        return errors.from_call(failure, self.address)
