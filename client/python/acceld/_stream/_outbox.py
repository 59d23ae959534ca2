"""Commands on their way to the daemon, in batches.

Any thread adds entries, without a lock. The library's threads turn them into batches, in order.
Over shared memory a waiting thread does that too, through `plan_batch`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from acceld import _wire, errors
from acceld._connection._outage import Outage, SessionCountdown
from acceld._stream._timeline import Timeline
from acceld._util import _atomic
from acceld._util._atomic import Guard, Step
from acceld._util._background import Job
from acceld._util._countdown import SLICE_SECONDS

# A queue, a SubmitRequest, its key from `note_point`, and the bytes that the daemon reads for it.
Operation = tuple[Timeline, bytes, int, int]
# Runs under the lock when its turn has come, and gives a Command, or no bytes.
Action = Callable[[], bytes]


class Pure(functools.partial[bytes]):
    """An action that changes nothing, so that any thread may run it, and more than once."""

    __slots__ = ()


class Creation(NamedTuple):
    """A Command that creates an object, whose id is `ids[0]` once this is an entry."""

    field: int
    request: bytes
    ids: list[int]
    caller: int


Entry = Operation | Creation | Action | weakref.ref[Any]

_MAX_BATCH_BYTES = 1 << 20
_MAX_LOAD = 2 * _MAX_BATCH_BYTES
# How long a batch that nobody waits for may stay unsent.
_LINGER_SECONDS = 0.001

_is_wanted = operator.attrgetter("is_wanted")


class Outbox:
    def __init__(
        self,
        lock: Guard,
        max_batch_commands: int,
        note_creator: Callable[[int, int], None],
        outage: Outage,
    ) -> None:
        """`note_creator` gets an id and its caller, at least whenever the caller changes."""
        self._lock = lock
        self._outage = outage
        self._writes_changed = threading.Condition(lock)  # type: ignore[arg-type]
        self._note_creator = note_creator
        self._creator = 0
        self._max_commands = max_batch_commands
        self.entries: list[Entry] = []
        self._append = self.entries.append
        # By the id of the weak reference that is the entry, which the value keeps.
        self._finalizers: dict[int, tuple[Action, object, object]] = {}
        # The sync points of operations, for as long as the user keeps them.
        self._kept_points: dict[int, weakref.ref[Any]] = {}
        self._forget_point = self._kept_points.pop
        self._point_keys = itertools.count()
        self._writes: set[Job[Any]] = set()
        self._sealed: deque[bytes] = deque()
        # Those that the daemon is not known to have, which come before the sealed ones.
        self._sent: list[bytes] = []
        self._is_sealing = False
        # The sender has a batch that it may not have written yet.
        self._is_sending = False
        self._sequence = 0
        self._accepted = 0
        # Roughly the bytes that wait to be sent. A command counts for its share of a batch, too.
        self._load = 0
        self._command_load = _MAX_BATCH_BYTES // max_batch_commands
        self._waiting_for_capacity: deque[Callable[[None], None]] = deque()
        # The first wakes the sender only if it is idle, and the second only if it lingers.
        self._wakes: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._hurries: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._sender_is_idle = False
        self._is_urgent = False
        self._attachment = 0
        # Its points end when the daemon has accepted what was added before them.
        self.receipts = Timeline(0, 0)
        self._receipt_sequences: deque[tuple[int, int]] = deque()
        # See `retain_briefly`. Whoever allocates clears it first, so that frees keep their order.
        self.retained: list[object] = []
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

    def add_numbered(self, entry: Entry, numbers: Iterator[Any], size: int) -> int:
        """Waits while too much is unsent. Entries keep the order of their numbers."""
        if self._load > _MAX_LOAD or self.closed:
            self._await_capacity()
        self._load += size + self._command_load
        number = _atomic.append_numbered(self._append, entry, numbers)
        if self._sender_is_idle:
            self._wakes.put(None)
        return number

    def add_each(
        self,
        timeline: Timeline,
        requests: Iterator[bytes],
        size: int,
        notes: Iterator[Any],
        log: deque[tuple[None, int, Any]],
    ) -> None:
        """Adds SubmitRequests of about `size` bytes in all, which a built-in hands over only once.

        `log` gets the value of each, and the next of `notes`. None is lost or overtaken on the way.
        """
        if self._load > _MAX_LOAD or self.closed:
            self._await_capacity()
        self._load += size + self._command_load
        repeat = itertools.repeat
        entries = zip(repeat(timeline), requests, repeat(-1), repeat(0), strict=False)
        steps = zip(map(self._append, entries), timeline.values, notes, strict=False)
        _atomic.drain(log.extend, steps)
        if self._sender_is_idle:
            self._wakes.put(None)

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

    def retain_briefly(self, owner: object) -> None:
        """Keeps it from being collected until the sender has next lingered, or any call is made."""
        self.retained[:] = (owner,)
        if self.closed:
            self.retained.clear()
        elif self._sender_is_idle:
            self._wakes.put(None)

    def hurry(self) -> None:
        """Sends what there is, without lingering."""
        if self.entries:
            self._is_urgent = True
            self._wake_sender()

    def receipt(self) -> tuple[Timeline, int]:
        """A point that ends once the daemon has accepted all entries so far. Call `hurry`."""
        if not self.entries and not self._is_sealing and self._accepted == self._sequence:
            return self.receipts, 0
        value = _atomic.append_numbered(self._append, self._count_receipt, self.receipts.values)
        return self.receipts, value

    def close(self, reason: errors.Error) -> None:
        self.closed = self.closed or reason
        self._finalizers.clear()
        self.retained.clear()
        self._wake_sender()
        self.receipts.wake_all()

    def plan_batch(self) -> tuple[bytes, list[Step]]:
        """A batch of the first entries, if they make one, and the steps that count it as sent.

        Without steps, the next entry is left to the sender. See `Guard`.
        """
        # Taken first: an entry that follows an abandoned write is then left out, or blocked.
        entries = self.entries[: self._max_commands]
        if self._sealed or self._is_sending or self._waiting_for_capacity:
            return b"", []
        if self._writes and self._has_abandoned_write():
            return b"", []
        commands: list[bytes] = []
        batched: dict[Timeline, int] = {}
        finalized: dict[int, object] = {}
        count = size = 0
        entry: Any
        for entry in entries:
            if (kind := type(entry)) is tuple:
                timeline = entry[0]
                batched[timeline] = batched.get(timeline, timeline.batched) + 1
                command = self._encode_operation(entry)
                size += entry[3]
            elif kind is Creation and entry.caller == self._creator:
                command = _encode_creation(entry)
            elif kind is weakref.ref:
                finalizer = None if id(entry) in finalized else self._finalizers.get(id(entry))
                command = b""
                if finalizer is not None:
                    if type(finalizer[0]) is not Pure:
                        break
                    finalized[id(entry)] = finalizer
                    command = _batched(finalizer[0]())
            else:
                break
            count += 1
            if command:
                commands.append(command)
                if (size := size + len(command)) >= _MAX_BATCH_BYTES:
                    break
        if not count:
            return b"", []
        steps: list[Step] = [
            (operator.delitem, self.entries, slice(count)),
            (setattr, self, "_load", 0),
        ]
        for timeline, value in batched.items():
            steps.append((setattr, timeline, "batched", value))
        if finalized:
            steps.append(
                _atomic.ignoring(map(self._finalizers.pop, finalized, itertools.repeat(0)))
            )
        if not commands:
            return b"", steps
        sequence = self._sequence + 1
        batch = _wire.batch(sequence, commands)
        steps += (setattr, self, "_sequence", sequence), (self._sent.append, batch)
        return batch, steps

    def plan_accepted(self, sequence: int) -> list[Step] | None:
        """The steps of `accepted`, or None if that has more to do."""
        if self._sealed or self._receipt_sequences:
            return None
        count = len(self._sent) - self._sequence + sequence
        return [
            (setattr, self, "_accepted", sequence),
            (operator.delitem, self._sent, slice(count if count > 0 else 0)),
        ]

    def _wake_sender(self) -> None:
        self._hurries.put(None)
        self._wakes.put(None)

    def _await_capacity(self) -> None:
        ready: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._waiting_for_capacity.append(ready.put)
        self._wake_sender()
        countdown = SessionCountdown(self._outage, None)
        while not (self.closed or countdown.has_run_out()):
            with contextlib.suppress(queue.Empty):
                return ready.get(timeout=SLICE_SECONDS)
        self.check()

    # For the library's threads.

    def flush(self) -> int:
        """Sends what there is, and returns the last sequence number."""
        self.retained.clear()
        with self._lock:
            while not self._seal():
                self._writes_changed.wait(SLICE_SECONDS)
                self.check()
            if self._sealed:
                self._wake_sender()
            return self._sequence

    def await_abandoned_writes(self) -> None:
        with self._lock:
            while self._has_abandoned_write():
                self._writes_changed.wait(SLICE_SECONDS)
                self.check()

    def begin_write(self, job: Job[Any]) -> None:
        """From the moment that it is abandoned until `end_write`, later work is blocked."""
        with self._lock:
            self._writes.add(job)

    def end_write(self, job: Job[Any]) -> None:
        with self._lock:
            self._writes.discard(job)
            self._writes_changed.notify_all()

    def note_creator(self, object_id: int, caller: int) -> None:
        """For an action that creates an object."""
        self._creator = caller
        self._note_creator(object_id, caller)

    def accepted(self, sequence: int) -> None:
        """The daemon has the batches up to this one. The caller holds the lock."""
        self._accepted = sequence
        unaccepted = max(self._sequence - sequence, 0)
        del self._sent[: max(len(self._sent) + len(self._sealed) - unaccepted, 0)]
        while len(self._sealed) > unaccepted:
            self._sealed.popleft()
        while self._receipt_sequences and self._receipt_sequences[0][0] <= sequence:
            self.receipts.advance(self._receipt_sequences.popleft()[1])

    def batches(self) -> Iterator[bytes]:
        """For a new call, which begins with all that is not accepted. Ends the last one's."""
        with self._lock:
            self._sealed.extendleft(reversed(self._sent))
            self._sent.clear()
            self._attachment += 1
            self._wake_sender()
            return self._feed(self._attachment)

    def _count_receipt(self) -> bytes:
        self.receipts.batched += 1
        return b""

    def _has_abandoned_write(self) -> bool:
        return bool(self._writes) and not all(map(_is_wanted, self._writes.copy()))

    def _seal(self) -> bool:
        """Puts the entries into batches, unless they are blocked."""
        # Counted first: an entry that follows an abandoned write is then left out, or blocked.
        count = len(self.entries)
        if self._has_abandoned_write():
            return False
        self._is_sealing = True
        receipts = self.receipts.batched
        commands: list[bytes] = []
        size = 0
        entries: list[Any] = self.entries[:count]
        del self.entries[:count]
        for entry in entries:
            if type(entry) is tuple:
                entry[0].batched += 1
                command = self._encode_operation(entry)
                size += entry[3]
            else:
                command = self._run(entry)
            if command:
                commands.append(command)
                size += len(command)
            if commands and (len(commands) >= self._max_commands or size >= _MAX_BATCH_BYTES):
                self._add_batch(commands)
                commands, size = [], 0
        if commands:
            self._add_batch(commands)
        if self.receipts.batched > receipts:
            self._receipt_sequences.append((self._sequence, self.receipts.batched))
            if self._accepted < self._sequence:
                self._add_batch([])  # The daemon answers an empty one at once.
            else:
                self.accepted(self._accepted)
        self._is_sealing = False
        return True

    def _encode_operation(self, operation: Operation) -> bytes:
        timeline, request, key, _ = operation
        if timeline.abandoned is not None:
            return b""
        return _wire.batched_submit(
            request if key in self._kept_points else request + _wire.COALESCE
        )

    def _run(self, entry: Creation | Action | weakref.ref[Any]) -> bytes:
        if isinstance(entry, Creation):
            self.note_creator(entry.ids[0], entry.caller)
            return _encode_creation(entry)
        if not isinstance(entry, weakref.ref):
            return _batched(entry())
        finalizer = self._finalizers.pop(id(entry), None)
        return _batched(finalizer[0]()) if finalizer else b""

    def _add_batch(self, commands: list[bytes]) -> None:
        self._sequence += 1
        self._sealed.append(_wire.batch(self._sequence, commands))

    def _next_batch(self, is_due: bool) -> bytes | None:
        if not self._sealed:
            is_full = len(self.entries) >= self._max_commands or self._waiting_for_capacity
            if is_due or is_full or self._is_urgent or not self.entries:
                self._is_urgent = False
                if not self.entries or self._seal():
                    self._load = 0
                    while self._waiting_for_capacity:
                        self._waiting_for_capacity.popleft()(None)
            if not self._sealed:
                return None
        self._sent.append(self._sealed.popleft())
        return self._sent[-1]

    def _feed(self, attachment: int) -> Iterator[bytes]:
        """For the sending thread, which has written each batch when it asks for the next."""
        due, sequence = None, 0
        while True:
            with self._lock:
                if self.closed or attachment != self._attachment:
                    # It may have taken a wake-up that was meant for its successor.
                    self._wake_sender()
                    return
                # A thread that sends its own batches will soon add more, and should wake nobody.
                if is_in_use := sequence != self._sequence:
                    due = None
                batch = self._next_batch(due is not None and time.monotonic() >= due)
                self._is_sending, sequence = batch is not None, self._sequence
            if batch is not None:
                due = None
                yield batch
                continue
            self._sender_is_idle = True
            if self.entries or is_in_use or self.retained:
                self._sender_is_idle = False
                due = due or time.monotonic() + _LINGER_SECONDS
                with contextlib.suppress(queue.Empty):
                    self._hurries.get(timeout=_LINGER_SECONDS)
                self.retained.clear()
            else:
                due = None
                self._wakes.get()
                self._sender_is_idle = False
            for wakes in (self._hurries, self._wakes):
                with contextlib.suppress(queue.Empty):
                    while not wakes.empty():
                        wakes.get_nowait()


def _batched(command: bytes) -> bytes:
    return command and _wire.batched(command)


def _encode_creation(entry: Creation) -> bytes:
    return _wire.batched(_wire.create(entry.field, entry.ids[0], entry.request))
