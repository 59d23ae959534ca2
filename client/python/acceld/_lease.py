"""The inside of a session: its token, its stream, and the thread that keeps it alive."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from acceld import errors
from acceld._connection import Connection, Metadata
from acceld._endpoint import Endpoint
from acceld._retries import Retries
from acceld._stream import Stream

# For calls that do no work of their own, so that a dead daemon is an error and not a hang.
CALL_TIMEOUT = 30.0


class Lease:
    """Its threads keep it alive, so `Session` is a separate object that can be collected."""

    def __init__(
        self,
        endpoint: Endpoint,
        request: dict[str, Any],
        max_batch_commands: int,
        patience: float | None,
    ) -> None:
        self.connection = Connection(endpoint)
        try:
            grant = self.connection.call("CreateSession", request, endpoint.metadata, CALL_TIMEOUT)
        except BaseException:
            self.connection.close()
            raise
        self.id: int = grant.id
        self.token: str = grant.token
        self.metadata: Metadata = (("acceld-session", grant.token), *endpoint.metadata)
        self._process = os.getpid()
        self._closing = threading.Lock()
        self._stop: queue.SimpleQueue[None] = queue.SimpleQueue()
        batch_commands = max(1, min(max_batch_commands, grant.limits.max_batch_commands))
        seconds = grant.lease.ToTimedelta().total_seconds()
        self.patience: float = seconds if patience is None else patience
        self.write_ids = itertools.count(1)
        self.stream = Stream(self.connection, self.metadata, batch_commands, self.patience)
        _open_leases.add(self)
        threading.Thread(
            target=self._keep, args=(seconds / 4,), name="acceld-lease", daemon=True
        ).start()

    @contextlib.contextmanager
    def ordered(self) -> Iterator[Metadata]:
        """Metadata for calls that follow the commands batched so far."""
        try:
            yield (*self.metadata, ("acceld-after-batch", str(self.stream.flush())))
        except errors.Error as error:
            self.stream.seen(error)
            raise

    def call(self, name: str, fields: dict[str, Any] | bytes, timeout: float | None = None) -> Any:
        with self.ordered() as metadata:
            return self._persist(name, fields, metadata, timeout)

    def call_at_once(self, name: str, fields: dict[str, Any]) -> Any:
        """For a call that must get through even when the stream is held back."""
        return self._persist(name, fields, self.metadata, CALL_TIMEOUT)

    def _persist(
        self,
        name: str,
        fields: dict[str, Any] | bytes,
        metadata: Metadata,
        timeout: float | None,
        retries: Retries | None = None,
    ) -> Any:
        return (retries or Retries(self.patience, self.stream.check)).run(
            lambda key, left: self.connection.call(name, fields, metadata + key, left), timeout
        )

    def close_soon(self) -> None:
        """Safe in a finalizer."""
        self._stop.put(None)

    def close(self) -> None:
        # A forked child has a copy of this object, but the session is still its parent's.
        if os.getpid() != self._process:
            return
        self.close_soon()
        with self._closing:
            # If the daemon cannot be told soon, the lease runs out.
            brief = Retries(0 if self.stream.closed else min(self.patience, 1), lambda: None)
            self.stream.close(errors.SessionEnded("the session has been closed"))
            with contextlib.suppress(errors.Error):
                self._persist("CloseSession", {}, self.metadata, CALL_TIMEOUT, brief)
            self.connection.close()

    def _keep(self, period: float) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                self._stop.get(timeout=period)
                break
            with contextlib.suppress(errors.Error):
                # A session whose stream has closed is of no more use, and may as well run out.
                self.stream.check()
                self._persist("RenewLease", {}, self.metadata, 2 * period)
        self.close()


_open_leases: weakref.WeakSet[Lease] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for lease in list(_open_leases):
        lease.close()
