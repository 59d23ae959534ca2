"""Keeps a forked child away from its parent's gRPC, and gives it channels of its own."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acceld._connection._channels import Channel, DirectChannel, Settings

if TYPE_CHECKING:
    from acceld._connection._relay import Relay

_lock = threading.Lock()
# Here, or in an ancestor.
_grpc_has_started = False
_grpc_is_inherited = False
_relay: Relay | None = None
# Dropping them would warn that their processes still run.
_inherited_relays: list[Relay] = []


def open_channel(settings: Settings) -> Channel:
    global _grpc_has_started, _relay
    with _lock:
        if _grpc_is_inherited:
            # It is slow to import, and few programs need it.
            from acceld._connection._relay import Relay

            _relay = _relay or Relay()
            return _relay.channel(settings)
        _grpc_has_started = True
        return DirectChannel(settings)


def close_inherited_sockets(leads_to_daemon: Callable[[Any], bool]) -> None:
    """Closes those whose peers pass the test, which would keep a killed parent's session alive."""
    with contextlib.suppress(OSError), open(os.devnull, "rb") as null:
        for descriptor, peer in _peers():
            if leads_to_daemon(peer):
                # The number stays taken, since gRPC still has it.
                os.dup2(null.fileno(), descriptor, inheritable=False)


def _peers() -> Iterator[tuple[int, Any]]:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                # With this flag, Python leaves the socket's mode as it is.
                view = socket.socket(-1, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, descriptor)
                try:
                    peer = view.getpeername()
                finally:
                    view.detach()
                yield descriptor, peer


def _has_grpc_thread() -> bool:
    """Whether some other library has started gRPC."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes().startswith((b"event_engine", b"grpc_")):
                return True
    return False


def _before_fork() -> None:
    global _grpc_has_started
    _grpc_has_started = _grpc_has_started or _has_grpc_thread()


def _in_child() -> None:
    global _grpc_is_inherited, _lock, _relay
    _lock = threading.Lock()
    _grpc_is_inherited = _grpc_has_started
    if _relay is not None:
        _relay.disown()
        _inherited_relays.append(_relay)
        _relay = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
