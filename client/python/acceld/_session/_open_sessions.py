"""What becomes of the open sessions when the process exits or forks."""

from __future__ import annotations

import atexit
import os
import weakref
from typing import TYPE_CHECKING

from acceld import errors
from acceld._connection import _forks
from acceld._util._countdown import Countdown

if TYPE_CHECKING:
    from acceld._session._impl import SessionImpl

# For a daemon that does not answer. It frees the session later, once the connection has gone.
_EXIT_SECONDS = 2.0

_sessions: set[SessionImpl] = set()
# A child must never collect these: gRPC's finalizers would wait for threads that it does not have.
_inherited: list[SessionImpl] = []


class _Exit:
    """Closes the sessions after every `atexit` handler, which may still want to use them.

    Handlers run in reverse order, so none can be sure to be the last. But the interpreter drops
    them all together afterwards, while other threads still run.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        sessions, countdown = _sessions.copy(), Countdown(_EXIT_SECONDS)
        for session in sessions:
            session.close_soon()
        for session in sessions:
            session.await_closed(countdown)


_exits: weakref.WeakSet[_Exit] = weakref.WeakSet()


def add(session: SessionImpl) -> None:
    _sessions.add(session)
    # Not on import, since multiprocessing drops the handlers that a child has inherited.
    if not _exits:
        _exits.add(atexit.register(_Exit()))  # type: ignore[arg-type]


def remove(session: SessionImpl) -> None:
    _sessions.discard(session)


def _in_child() -> None:
    sessions = list(_sessions)
    _sessions.clear()
    _inherited.extend(sessions)
    for session in sessions:
        session.disown(
            errors.Error(
                f"session {session.id} belongs to the process that this one was forked from: "
                "open one here with acceld.connect(), and make its arrays and programs again"
            )
        )
    if endpoints := [session.connection.endpoint for session in sessions]:
        _forks.close_inherited_sockets(lambda peer: any(each.is_at(peer) for each in endpoints))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
