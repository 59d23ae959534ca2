"""Commands on their way to the daemon, in batches."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from acceld import _wire

# Gives the operation's sync point, or None if nobody has kept it.
Interest = Callable[[], object]

_MAX_BATCH_BYTES = 1 << 20
_MAX_WAITING_BATCHES = 4
# How long a batch that nobody waits for may stay unsent.
_LINGER_SECONDS = 0.001
_COALESCE = _wire.number(8, 1)


class Outbox:
    """Callers hold `changed`'s lock, except where a method says otherwise."""

    def __init__(self, changed: threading.Condition, max_batch_commands: int) -> None:
        self._changed = changed
        self._max_commands = max_batch_commands
        self._open: list[tuple[bytes, Interest | None]] = []
        self._open_bytes = 0
        self._sealed: deque[bytes] = deque()
        # Those that the daemon is not known to have, which come before the sealed ones.
        self._sent: deque[bytes] = deque()
        # A finalizer may run anywhere, even under the lock, and this queue is made for that.
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._deferred: deque[Callable[[], None]] = deque()
        self._closed = False
        self.sequence = 0

    def is_full(self) -> bool:
        return len(self._sealed) >= _MAX_WAITING_BATCHES and not self._closed

    def add(self, command: bytes, interest: Interest | None = None, implied_bytes: int = 0) -> None:
        """Takes a Command or, with `interest`, a SubmitRequest."""
        if self._closed:
            return
        if not self._open:
            self._wakes.put(None)
        self._open.append((command, interest))
        self._open_bytes += len(command) + implied_bytes
        if len(self._open) >= self._max_commands or self._open_bytes >= _MAX_BATCH_BYTES:
            self._seal()

    def defer(self, action: Callable[[], None]) -> None:
        """Has `action` run under the lock, before any later command. Needs no lock."""
        if not self._closed:
            self._deferred.append(action)
            self._wakes.put(None)

    def run_deferred(self) -> None:
        while self._deferred:
            self._deferred.popleft()()

    def flush(self, even_if_empty: bool = False) -> int:
        """Sends what there is, and returns the last sequence number."""
        self.run_deferred()
        if self._open or even_if_empty:
            self._seal()
        return self.sequence

    def close(self) -> None:
        self._closed = True
        self._deferred.clear()
        self._wakes.put(None)

    def _seal(self) -> None:
        parts = [_wire.number(1, self.sequence + 1)]
        for command, interest in self._open:
            if interest is not None:
                command = _wire.nested(1, command + _COALESCE if interest() is None else command)
            parts.append(_wire.nested(2, command))
        batch = b"".join(parts)
        # No call comes before the append, so Ctrl-C cannot fall between these steps.
        self._open = []
        self._open_bytes = 0
        self.sequence += 1
        self._sealed.append(batch)
        self._wakes.put(None)

    def accepted(self, sequence: int) -> None:
        """The daemon has the batches up to this one."""
        while len(self._sent) + len(self._sealed) > max(self.sequence - sequence, 0):
            (self._sent or self._sealed).popleft()

    def batches(self) -> Iterator[bytes]:
        """For a new call, which begins with all that is not accepted. Ends the last one's."""
        self._sealed.extendleft(reversed(self._sent))
        self._sent.clear()
        previous, self._wakes = self._wakes, queue.SimpleQueue()
        previous.put(None)
        return self._feed(self._wakes)

    def _feed(self, wakes: queue.SimpleQueue[None]) -> Iterator[bytes]:
        """For gRPC's sending thread, which takes the lock itself."""
        lingering_since = None
        while not self._closed:
            with self._changed:
                if wakes is not self._wakes:
                    return
                self.run_deferred()
                if self._sealed or not self._open:
                    lingering_since = None
                elif lingering_since is None:
                    lingering_since = time.monotonic()
                elif time.monotonic() - lingering_since >= _LINGER_SECONDS:
                    self._seal()
                    lingering_since = None
                if self.is_full():
                    self._changed.notify_all()
                batch = self._sealed.popleft() if self._sealed else None
                if batch is not None:
                    self._sent.append(batch)
            if batch is not None:
                yield batch
                continue
            with contextlib.suppress(queue.Empty):
                wakes.get(timeout=None if lingering_since is None else _LINGER_SECONDS)
