"""gRPC for a forked child, through a fresh process of its own.

The gRPC that a child inherits has lost its threads, and shares its descriptors with the parent.
grpcio's fork support is no way out: it must be set before grpcio is imported, adds a second to each
fork, and ends the child in builds that lack it, such as conda-forge's.

The child sends the relay one socket for each call, on which both exchange pickled messages.
Shutting that down cancels the call. The relay ends when the child does.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing import spawn
from typing import Any, NamedTuple

import grpc

from acceld._connection._channels import Call, DirectChannel, Metadata, Requests, Settings

# It leaves out the package's __init__, which would import NumPy.
_PROGRAM = """
import sys, types
sys.modules["acceld"] = types.ModuleType("acceld")
sys.modules["acceld"].__path__, sys.path[:] = sys.argv[1:2], sys.argv[2:]
from acceld._connection._relay import serve
serve()
"""


class _Header(NamedTuple):
    channel: int
    settings: Settings
    # None closes the channel.
    path: str | None
    metadata: Metadata = ()
    timeout: float | None = None
    # None if a stream of requests follows, which ends with None.
    request: bytes | None = None


class _Failure(grpc.RpcError):  # type: ignore[misc]
    """Its arguments are a code, the details and the trailers."""

    def code(self) -> Any:
        return self.args[0]

    def details(self) -> Any:
        return self.args[1]

    def trailing_metadata(self) -> Any:
        return self.args[2]


def _start(run: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=run, args=arguments, name="acceld-relay", daemon=True).start()


class _Pipe:
    """One end of a call's socket."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self.socket = end

    def send(self, message: object) -> None:
        self.socket.sendall(pickle.dumps(message), getattr(socket, "MSG_NOSIGNAL", 0))

    def messages(self) -> Iterator[Any]:
        """Until the other end is shut down."""
        with (
            contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),
            self.socket.makefile("rb") as file,
        ):
            while True:
                yield pickle.load(file)

    def shut_down(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self.socket.close()


class Relay:
    """The process, which starts on first use, and again if it has been killed. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control = socket.socket(socket.AF_UNIX)
        self._channel_ids = itertools.count()

    def channel(self, settings: Settings) -> _RelayedChannel:
        return _RelayedChannel(self, next(self._channel_ids), settings)

    def disown(self) -> None:
        """For the copy that a further child has, which would keep the process from ending."""
        self._control.close()

    def _open_pipe(self) -> _Pipe:
        near, far = socket.socketpair()
        with self._lock, far:
            if self._process is None or self._process.poll() is not None:
                self._launch()
            with contextlib.suppress(OSError):  # The call then fails, and is tried again.
                socket.send_fds(self._control, [b"."], [far.fileno()])
        return _Pipe(near)

    def _launch(self) -> None:
        self._control.close()
        self._control, far = socket.socketpair()
        self._control.setblocking(True)
        paths = [os.path.dirname(os.path.dirname(__file__)), *map(str, sys.path)]
        with far:
            self._process = subprocess.Popen(
                [spawn.get_executable(), "-c", _PROGRAM, *paths],
                stdin=far.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Out of the reach of Ctrl-C.
            )


class _RelayedCall:
    def __init__(self, pipe: _Pipe, header: _Header, requests: Requests) -> None:
        self._pipe = pipe
        self._is_cancelled = False
        if isinstance(requests, bytes):
            self._send(iter([header._replace(request=requests)]))
        else:
            _start(self._send, itertools.chain([header], requests, [None]))

    def __iter__(self) -> Iterator[bytes]:
        for message in self._pipe.messages():
            if not isinstance(message, bytes):
                self._pipe.shut_down()
                if message is None:
                    return
                raise _Failure(*message)
            yield message
        if self._is_cancelled:
            raise _Failure(grpc.StatusCode.CANCELLED, "the call was cancelled", ())
        raise _Failure(grpc.StatusCode.UNAVAILABLE, "this process's relay has ended", ())

    def cancel(self) -> None:
        self._is_cancelled = True
        self._pipe.shut_down()

    def _send(self, messages: Iterator[object]) -> None:
        with contextlib.suppress(OSError):  # The reader finds out why.
            for message in messages:
                self._pipe.send(message)


class _RelayedChannel:
    def __init__(self, relay: Relay, channel_id: int, settings: Settings) -> None:
        self._relay = relay
        self._id = channel_id
        self._settings = settings
        self._is_closed = False

    def ask(self, path: str, request: bytes, metadata: Metadata, timeout: float | None) -> bytes:
        return b"".join(self._call(path, request, metadata, timeout))

    def start(self, path: str, requests: Requests, metadata: Metadata, answers_once: bool) -> Call:
        return self._call(path, requests, metadata, None)

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._relay._open_pipe().send(_Header(self._id, self._settings, None))

    def _call(
        self, path: str, requests: Requests, metadata: Metadata, timeout: float | None
    ) -> Call:
        if self._is_closed:
            raise ValueError("the channel has been closed")
        header = _Header(self._id, self._settings, path, metadata, timeout)
        try:
            return _RelayedCall(self._relay._open_pipe(), header, requests)
        except OSError as fault:
            why = f"a forked process needs a relay, which did not start: {fault}"
            raise _Failure(grpc.StatusCode.UNAVAILABLE, why, ()) from None


class _Server:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # None for one that has been closed, since its calls may arrive later.
        self._channels: dict[int, DirectChannel | None] = {}

    def serve_call(self, pipe: _Pipe) -> None:
        messages = pipe.messages()
        with contextlib.suppress(OSError, StopIteration, ValueError):
            try:
                for response in self._responses(pipe, next(messages), messages):
                    pipe.send(response)
                pipe.send(None)
            except grpc.RpcError as failure:
                trailers = [tuple(each) for each in failure.trailing_metadata() or ()]
                pipe.send((failure.code(), failure.details(), trailers))
        pipe.shut_down()

    def _responses(self, pipe: _Pipe, header: _Header, messages: Iterator[Any]) -> Iterator[bytes]:
        with self._lock:
            if header.channel not in self._channels:
                self._channels[header.channel] = DirectChannel(header.settings)
            channel = self._channels[header.channel]
            if header.path is None:
                self._channels[header.channel] = None
        if channel is None:
            raise ValueError("the channel has been closed")
        if header.path is None:
            channel.close()
        elif header.timeout is not None and header.request is not None:
            yield channel.ask(header.path, header.request, header.metadata, header.timeout)
        else:
            stream = itertools.takewhile(lambda message: message is not None, messages)
            requests = stream if header.request is None else header.request
            call = channel.start(header.path, requests, header.metadata, answers_once=False)
            _start(_cancel_at_hang_up, pipe, call)
            yield from call


def _cancel_at_hang_up(pipe: _Pipe, call: Call) -> None:
    poll = select.poll()
    poll.register(pipe.socket, select.POLLHUP)
    poll.poll()
    call.cancel()


def serve() -> None:
    """The relay's own program. Its standard input is the socket that calls arrive on."""
    server, control = _Server(), socket.socket(fileno=0)
    with contextlib.suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            _start(server.serve_call, _Pipe(socket.socket(fileno=descriptors[0])))
    os._exit(0)
