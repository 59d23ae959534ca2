"""Commands on their way to the daemon, in batches.

Any thread adds entries, without a lock. The library's threads turn them into batches, in order.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from acceld import _atomic, _wire, errors
from acceld._background import Job
from acceld._countdown import SLICE_SECONDS
from acceld._timeline import Timeline

# A queue, a SubmitRequest, its key from `note_point`, and the bytes that the daemon reads for it.
Operation = tuple[Timeline, bytes, int, int]
# Runs under the lock when its turn has come, and gives a Command, or no bytes.
Action = Callable[[], bytes]
Entry = Operation | Action | weakref.ref[Any]

_MAX_BATCH_BYTES = 1 << 20
_MAX_LOAD = 2 * _MAX_BATCH_BYTES
# How long a batch that nobody waits for may stay unsent.
_LINGER_SECONDS = 0.001


class Outbox:
    def __init__(self, lock: threading.Lock, max_batch_commands: int) -> None:
        self._lock = lock
        self._writes_changed = threading.Condition(lock)
        self._max_commands = max_batch_commands
        self._entries: deque[Entry] = deque()
        self._append = self._entries.append
        # By the id of the weak reference that is the entry, which the value keeps.
        self._finalizers: dict[int, tuple[Action, object, object]] = {}
        # The sync points of unsent operations, for as long as the user keeps them.
        self._kept_points: dict[int, weakref.ref[Any]] = {}
        self._forget_point = self._kept_points.pop
        self._point_keys = itertools.count()
        self._writes: set[Job[Any]] = set()
        self._sealed: deque[bytes] = deque()
        # Those that the daemon is not known to have, which come before the sealed ones.
        self._sent: deque[bytes] = deque()
        self._is_sealing = False
        self._sequence = 0
        self._accepted = 0
        # Roughly the bytes that wait to be sent. A command counts for its share of a batch, too.
        self._load = 0
        self._command_load = _MAX_BATCH_BYTES // max_batch_commands
        self._waiting_for_room: deque[Callable[[None], None]] = deque()
        self._wakes: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._sender_is_idle = False
        self._is_urgent = False
        self._attachment = 0
        # Its points end when the daemon has accepted what was added before them.
        self._receipts = Timeline(0, 0)
        self._receipt_sequences: deque[tuple[int, int]] = deque()
        self.closed: errors.Error | None = None

    # For any thread.

    def check(self) -> None:
        """Raises why it has closed, if it has."""
        if self.closed:
            raise errors.fresh(self.closed)

    def add(self, entry: Entry) -> None:
        self._append(entry)
        self._wakes.put(None)

    def note_point(self, point: object) -> int:
        """Returns the key for its operation, which may be coalesced once `point` is collected.

        A reference in each entry would set off the cycle collector in a loop of launches. That runs
        finalizers, in which Ctrl-C is lost.
        """
        key = next(self._point_keys)
        self._kept_points[key] = weakref.ref(point, functools.partial(self._forget_point, key))
        return key

    def add_numbered(self, entry: Entry, numbers: Iterator[int], size: int) -> int:
        """Waits for room. Entries keep the order of their numbers."""
        if self._load > _MAX_LOAD or self.closed:
            self._await_room()
        self._load += size + self._command_load
        number = _atomic.append_numbered(self._append, entry, numbers)
        if self._sender_is_idle:
            self._wakes.put(None)
        return number

    def add_and_raise(self, action: Action, make_error: Callable[[], errors.Error]) -> NoReturn:
        """Does both or neither."""
        self._wakes.put(None)
        _atomic.append_and_raise(self._append, action, make_error)

    def add_when_collected(self, owner: object, action: Action) -> Entry:
        """Adding the result runs `action` earlier instead.

        Unlike `__del__` this runs no Python code, in which Ctrl-C would be lost with the command.
        """
        wake = weakref.ref(owner, self._wakes.put)
        entry = weakref.ref(owner, self._append)
        self._finalizers[id(entry)] = (action, entry, wake)
        return entry

    def hurry(self) -> None:
        """Sends what there is, without lingering."""
        if self._entries:
            self._is_urgent = True
            self._wakes.put(None)

    def receipt(self) -> tuple[Timeline, int]:
        """A point that ends once the daemon has accepted all entries so far. Call `hurry`."""
        if not self._entries and not self._is_sealing and self._accepted == self._sequence:
            return self._receipts, 0
        value = _atomic.append_numbered(self._append, self._count_receipt, self._receipts.values)
        return self._receipts, value

    def close(self, reason: errors.Error) -> None:
        self.closed = self.closed or reason
        self._finalizers.clear()
        self._wakes.put(None)
        self._receipts.wake_all()

    def _await_room(self) -> None:
        room: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._waiting_for_room.append(room.put)
        self._wakes.put(None)
        while not self.closed:
            with contextlib.suppress(queue.Empty):
                return room.get(timeout=SLICE_SECONDS)
        self.check()

    # For the library's threads.

    def flush(self) -> int:
        """Sends what there is, and returns the last sequence number."""
        with self._lock:
            while not self._seal():
                self._writes_changed.wait(SLICE_SECONDS)
                self.check()
            if self._sealed:
                self._wakes.put(None)
            return self._sequence

    def await_abandoned_writes(self) -> None:
        with self._lock:
            while self._has_abandoned_write():
                self._writes_changed.wait(SLICE_SECONDS)
                self.check()

    def begin_write(self, job: Job[Any]) -> None:
        """From the moment that it is abandoned until `end_write`, later work is held back."""
        with self._lock:
            self._writes.add(job)

    def end_write(self, job: Job[Any]) -> None:
        with self._lock:
            self._writes.discard(job)
            self._writes_changed.notify_all()

    def accepted(self, sequence: int) -> None:
        """The daemon has the batches up to this one. The caller holds the lock."""
        self._accepted = sequence
        while len(self._sent) + len(self._sealed) > max(self._sequence - sequence, 0):
            (self._sent or self._sealed).popleft()
        while self._receipt_sequences and self._receipt_sequences[0][0] <= sequence:
            self._receipts.advance(self._receipt_sequences.popleft()[1])

    def batches(self) -> Iterator[bytes]:
        """For a new call, which begins with all that is not accepted. Ends the last one's."""
        with self._lock:
            self._sealed.extendleft(reversed(self._sent))
            self._sent.clear()
            self._attachment += 1
            self._wakes.put(None)
            return self._feed(self._attachment)

    def _count_receipt(self) -> bytes:
        self._receipts.batched += 1
        return b""

    def _has_abandoned_write(self) -> bool:
        return bool(self._writes) and not all(job.is_wanted for job in self._writes)

    def _seal(self) -> bool:
        """Puts the entries into batches, unless they are held back."""
        # Counted first: an entry that follows an abandoned write is then left out, or held back.
        count = len(self._entries)
        if self._has_abandoned_write():
            return False
        self._is_sealing = True
        receipts = self._receipts.batched
        commands: list[bytes] = []
        size = 0
        for _ in range(count):
            entry = self._entries.popleft()
            if isinstance(entry, tuple):
                timeline, request, key, implied_bytes = entry
                if self._forget_point(key, None) is None:
                    request += _wire.COALESCE
                timeline.batched += 1
                if timeline.abandoned is not None:
                    continue
                commands.append(_wire.batched_submit(request))
                size += len(request) + implied_bytes
            elif command := self._run(entry):
                commands.append(_wire.batched(command))
                size += len(command)
            if len(commands) >= self._max_commands or size >= _MAX_BATCH_BYTES:
                self._add_batch(commands)
                commands, size = [], 0
        if commands:
            self._add_batch(commands)
        if self._receipts.batched > receipts:
            self._receipt_sequences.append((self._sequence, self._receipts.batched))
            if self._accepted < self._sequence:
                self._add_batch([])  # The daemon answers an empty one at once.
            else:
                self.accepted(self._accepted)
        self._is_sealing = False
        return True

    def _run(self, entry: Action | weakref.ref[Any]) -> bytes:
        if not isinstance(entry, weakref.ref):
            return entry()
        finalizer = self._finalizers.pop(id(entry), None)
        return finalizer[0]() if finalizer else b""

    def _add_batch(self, commands: list[bytes]) -> None:
        self._sequence += 1
        self._sealed.append(_wire.batch(self._sequence, commands))

    def _next_batch(self, is_due: bool) -> bytes | None:
        if not self._sealed:
            is_full = len(self._entries) >= self._max_commands or self._waiting_for_room
            if is_due or is_full or self._is_urgent or not self._entries:
                self._is_urgent = False
                if not self._entries or self._seal():
                    self._load = 0
                    while self._waiting_for_room:
                        self._waiting_for_room.popleft()(None)
            if not self._sealed:
                return None
        self._sent.append(self._sealed.popleft())
        return self._sent[-1]

    def _feed(self, attachment: int) -> Iterator[bytes]:
        """For gRPC's sending thread."""
        due = None
        while True:
            with self._lock:
                if self.closed or attachment != self._attachment:
                    # It may have taken a wake-up that was meant for its successor.
                    self._wakes.put(None)
                    return
                batch = self._next_batch(due is not None and time.monotonic() >= due)
            if batch is not None:
                due = None
                yield batch
                continue
            self._sender_is_idle = True
            if self._entries:
                self._sender_is_idle = False
                due = due or time.monotonic() + _LINGER_SECONDS
            else:
                due = None
            try:
                self._wakes.get(timeout=None if due is None else _LINGER_SECONDS)
                while not self._wakes.empty():
                    self._wakes.get_nowait()
            except queue.Empty:
                pass
            self._sender_is_idle = False
