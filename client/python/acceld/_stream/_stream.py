"""A session's command stream, and what the daemon has said on it. Thread-safe.

The lock is only for the library's own threads: see `_atomic`.
"""

from __future__ import annotations

import functools
import itertools
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from acceld import _wire, errors
from acceld._connection._connection import Connection, Metadata
from acceld._connection._outage import Outage, SessionCountdown
from acceld._shared_memory import _sockets
from acceld._stream import _callers, _ring_transport, _waits
from acceld._stream._outbox import Creation, Outbox
from acceld._stream._results import Results
from acceld._stream._timeline import Failure, Timeline
from acceld._stream._unreported import Report, Unreported, cause_of
from acceld._stream._waits import Point, Waits
from acceld._util._atomic import Guard, Step
from acceld._util._background import start_thread
from acceld.v1 import command_pb2


def encode(**command: Any) -> bytes:
    return bytes(command_pb2.Command(**command).SerializeToString())


class Stream:
    def __init__(
        self,
        connection: Connection,
        metadata: Metadata,
        shared_memory: _sockets.SharedMemoryTransport | None,
        max_batch_commands: int,
        outage: Outage,
    ) -> None:
        """After a break it attaches again, for as long as `outage` allows."""
        self.outage = outage
        self._lock = Guard()
        self._unreported = Unreported()
        self.outbox = Outbox(self._lock, max_batch_commands, self._unreported.note_creator, outage)
        self._waits = Waits(self.outbox, outage)
        self.watch = self._waits.watch
        self.check = self.outbox.check
        self._queues: dict[int, Timeline] = {}
        self._gates: dict[int, Timeline] = {}
        self._open_gates = 0
        self._lost_devices: dict[int, errors.Error] = {}
        self.results = Results()
        self._ids = itertools.count(1)
        self._has_failed = False
        self.is_inherited = False
        self._greeting: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._connection = connection
        self._metadata = metadata
        self._shared_memory = shared_memory
        self._detach: Callable[[], object] | None = None
        self.doorbell: _sockets.Socket | None = None
        """Of the latest attachment, if that is through shared memory."""
        self._has_had_rings = self._has_broken = False
        start_thread("events", self._keep_attached)

    # For any thread.

    @property
    def has_open_gate(self) -> bool:
        return self._open_gates > 0

    @property
    def may_have_failed_bytes(self) -> bool:
        """False only if all work is known to have succeeded."""
        queues = self._queues.copy().values()
        # Ctrl-C would be lost in the closing of an unfinished generator.
        return any([each.ended < each.submitted for each in queues]) or self._has_failed

    @property
    def has_unreported(self) -> bool:
        return bool(self._unreported)

    def lost(self, device: int) -> errors.Error | None:
        return self._lost_devices.get(device)

    def create(self, field: int, request: bytes, ids: list[int]) -> int:
        """Batches that Command, with a new id before `request`, and returns the id.

        In the same step it adds the id to `ids`, which is empty.
        """
        entry = Creation(field, request, ids, _callers.current.number)
        self.outbox.add_numbered(entry, map(ids.append, self._ids), 0)
        return ids[0]

    def create_gate(self, owner: object, request: bytes) -> Timeline:
        """It is destroyed when `owner` is collected."""
        gate = Timeline(0, 0)
        ids: list[int] = []
        caller = _callers.current.number

        def create() -> bytes:
            gate.id = ids[0]
            self._gates[gate.id] = gate
            self._open_gates += 1
            self.outbox.note_creator(gate.id, caller)
            return _wire.create(_wire.CREATE_GATE, gate.id, request)

        def destroy() -> bytes:
            if self._gates.pop(gate.id, None) is None:
                return b""
            self._open_gates -= not gate.ended
            return encode(destroy_gate={"gate": gate.id})

        self.outbox.add_when_collected(owner, destroy)
        self.outbox.add_numbered(create, map(ids.append, self._ids), 0)
        gate.id = ids[0]
        return gate

    def retire_with(self, owner: object, timeline: Timeline) -> None:
        """Destroys a queue once `owner` has been collected, and the queue's work has ended."""

        def retire() -> bytes:
            timeline.retiring = True
            self._waits.expect((timeline,))
            return self._destroy_if_idle(timeline)

        self.outbox.add_when_collected(owner, retire)

    def submit(self, timeline: Timeline, request: bytes, point: object, implied_bytes: int) -> int:
        """Batches a SubmitRequest, and returns the value for `point`, which may be None."""
        key = -1 if point is None else self.outbox.note_point(point)
        return self.outbox.add_numbered(
            (timeline, request + _callers.current.field, key, implied_bytes),
            timeline.values,
            len(request) + implied_bytes,
        )

    def hurry(self, point: Point) -> None:
        """Sends the commands so far at once, without waiting for that point, which is the last."""
        self._waits.drive((point,), 0, False)
        self.outbox.hurry()

    def wait(
        self, points: Sequence[Point], timeout: float | None, any_one: bool = False
    ) -> int | None:
        """The index of the deciding point, or None at the timeout. Raises that point's error."""
        if self.is_inherited:
            self.check()
        spent = self._waits.drive(points, timeout, any_one)
        timeline, value = points[0]
        if value <= timeline.ended and len(points) == 1 and not timeline.failures:
            return 0
        index = self._waits.sleep(points, timeout, _always if any_one else Timeline.error_at, spent)
        if index is None:
            return None
        if index == _waits.ALL_ENDED:
            return 0
        if any_one:
            index = next(i for i, (each, value) in enumerate(points) if each.has_ended(value))
        timeline, value = points[index]
        if error := timeline.error_at(value):
            self.raise_report(Report(error, cause_of(error, timeline), timeline, value))
        return index

    def await_end(self, point: Point, timeout: float | None) -> bool:
        """Whether it has ended in time, however it did."""
        self.check()
        spent = self._waits.drive((point,), timeout, False)
        return self._waits.sleep((point,), timeout, _never, spent) is not None

    def await_idle(self, covers: Callable[[Timeline], bool], timeout: float | None) -> bool:
        """Waits for those queues, and for the rejections of all commands so far."""
        self.check()
        latest = [(each, each.submitted) for each in self._queues.copy().values() if covers(each)]
        spent = self._waits.drive(latest, timeout, False)
        latest.append(self.outbox.receipt())
        return self._waits.sleep(latest, timeout, _never, spent) is not None

    def raise_error(self, error: errors.Error) -> NoReturn:
        """Raises the error of a call, which may be that of earlier work."""
        timeline = self._queues.get(error.detail.reported.timeline)
        if (cause := cause_of(error, timeline)) is None:
            raise errors.fresh(error)
        self.raise_report(Report(error, cause))

    def raise_report(self, report: Report) -> NoReturn:
        """The error counts as reported only if it is raised. Frames above should not catch it."""
        if self.outbox.closed:
            raise errors.fresh(report.error)
        self.outbox.add_and_raise(
            functools.partial(self._note_raised, report, _callers.current.number),
            functools.partial(errors.fresh, report.error),
        )

    def disown(self, reason: errors.Error) -> None:
        """For the copy that a forked child has."""
        self.is_inherited = True
        self.outbox.closed = reason
        self._waits.transport = self._lock.version[0] = None

    def _plan(self, message: bytes) -> tuple[list[Step], list[Step]] | None:
        """The steps of `_apply`, for events that tell only of success. It is a `Planner`."""
        events = command_pb2.Events.FromString(message)
        if events.failures or events.rejections or events.lost_devices:
            return None
        if (steps := self.outbox.plan_accepted(events.accepted)) is None:
            return None
        if reads := events.reads:
            if (arrivals := self.results.plan(reads)) is None:
                return None
            steps += arrivals
        unless: list[Step] = []
        for point in events.ended:
            timeline = self._queues.get(point.timeline)
            if timeline is None or timeline.retiring:
                return None
            if (value := point.value) > timeline.ended:
                unless.append((len, timeline.watchers))
                steps.append((setattr, timeline, "ended", value))
        return steps, unless

    # For the library's threads.

    def await_greeting(self, timeout: float) -> None:
        countdown = SessionCountdown(self.outage, timeout)
        while not countdown.take(self._greeting):
            self.check()
            if countdown.has_run_out():
                raise errors.Unavailable("the daemon did not answer on the command stream")

    def register(self, timeline: int, device: int) -> Timeline:
        with self._lock:
            return self._queues.setdefault(timeline, Timeline(timeline, device))

    def first_unreported(self, caller: int, covers: Callable[[Timeline], bool]) -> Report | None:
        with self._lock:
            return self._unreported.first_for(caller, covers)

    def abandon(self, device: int, reason: errors.Error) -> None:
        """Fails the unfinished points of a device that has been closed."""
        with self._lock:
            self._unmap_staging()
            self._lost_devices.pop(device, None)
            self._unreported.forget_loss(device)
            for timeline in [each for each in self._queues.values() if each.device == device]:
                timeline.abandoned = reason
                del self._queues[timeline.id]
                timeline.wake_all()

    def close(self, reason: errors.Error) -> None:
        self.outbox.close(reason)
        self._unmap_staging()
        self._greeting.put(False)
        for timeline in (self._queues | self._gates).values():
            timeline.wake_all()
        if (detach := self._detach) is not None:
            detach()

    def _unmap_staging(self) -> None:
        if self._shared_memory is not None:
            self._shared_memory.staging.clear()

    def _note_raised(self, report: Report, caller: int) -> bytes:
        self._unreported.note_raised(report.cause, self._queues.values())
        detail, timeline = report.error.detail, report.timeline
        if not detail.origin.timeline and not detail.object:
            return b""
        self._has_failed = True
        if timeline is not None and timeline.id in self._queues:
            named: dict[str, Any] = {"seen": {"timeline": timeline.id, "value": report.value}}
        elif detail.origin.timeline:
            named = {"origin": detail.origin}
        else:
            named = {"object": detail.object}
        return encode(resume_queue={"caller": caller, **named})

    def _destroy_if_idle(self, timeline: Timeline) -> bytes:
        if timeline.ended < timeline.batched or self._queues.pop(timeline.id, None) is None:
            return b""
        return encode(destroy_queue={"queue": timeline.id})

    def _apply(self, events: command_pb2.Events) -> None:
        """Failures come first, since other threads act on an ended point at once."""
        for run in events.failures:
            timeline = self._queues.get(run.timeline) or self._gates.get(run.timeline)
            # After a break, the daemon repeats what may be known already.
            if timeline and run.last > timeline.ended:
                self._has_failed = True
                if run.first <= timeline.ended:
                    run.first, run.error.detail.inherited = timeline.ended + 1, True
                timeline.failures.append(
                    Failure(run.last, run.first, run.error.SerializeToString())
                )
                if timeline.device:
                    self._unreported.add_failure(timeline, run)
        for rejection in events.rejections:
            self._unreported.add_rejection(rejection)
        for device in events.lost_devices:
            self._lost_devices[device.object] = errors.from_message(device.error)
            self._unmap_staging()
        if reads := events.reads:
            self.results.add(reads)
        for point in events.ended:
            if timeline := self._queues.get(point.timeline):
                timeline.advance(point.value)
                if timeline.retiring and timeline.ended >= timeline.batched:
                    self.outbox.add(functools.partial(self._destroy_if_idle, timeline))
            elif (gate := self._gates.get(point.timeline)) and point.value > gate.ended:
                self._open_gates -= 1
                gate.advance(point.value)
        self.outbox.accepted(events.accepted)

    def _note_attaching(self, detach: Callable[[], object]) -> None:
        self._detach = detach
        if self.outbox.closed:
            detach()

    def _open_rings(self) -> Iterator[bytes] | None:
        if self._shared_memory is None or not _ring_transport.is_supported():
            return None
        if (doorbell := self._shared_memory.ask(_sockets.COMMANDS)) is None:
            return None
        self._note_attaching(doorbell.shut_down)
        transport = _ring_transport.RingTransport.attach(
            doorbell, self._lock, self.outbox, self._plan
        )
        if transport is None:
            doorbell.shut_down()
            return None
        transport.start_sending(self.outbox.batches())
        self._waits.transport, self.doorbell, self._has_had_rings = transport, doorbell, True
        transport.expect([*(self._queues | self._gates).values(), self.outbox.receipts])
        return transport.responses()

    def _open_call(self) -> Iterator[bytes]:
        call = self._connection.start("Execute", self.outbox.batches(), self._metadata)
        self._note_attaching(call.cancel)
        return self._connection.responses(call)

    def _open(self) -> Iterator[bytes]:
        if (responses := self._open_rings()) is None and self._has_had_rings:
            # Only gRPC tells why. If the daemon has come back just now, it has rings again.
            self._connection.ask("RenewLease", b"", self._metadata)
            responses = self._open_rings()
        return responses or self._open_call()

    def _attach(self) -> None:
        self._waits.transport = self.doorbell = None
        self.check()
        for count, message in enumerate(self._open()):
            events = command_pb2.Events.FromString(message)
            with self._lock:
                self._apply(events)
            if not count:
                self.outage.note_attached()
                if self._greeting.empty():
                    self._greeting.put(True)

    def _is_transient(self, error: errors.Error) -> bool:
        if isinstance(error, errors.StreamReplaced):
            # An earlier attachment of our own can arrive late, and fence a later one.
            return self._has_broken
        # A session that cannot be resumed for now stays parked.
        is_postponed = error.retryable and self.outage.error is not None
        return is_postponed or isinstance(error, errors.ConnectionBroken)

    def _keep_attached(self) -> None:
        reason: errors.Error = errors.Unavailable("the daemon ended the command stream")
        try:
            while True:
                try:
                    return self._attach()
                except errors.Error as error:
                    if not self._is_transient(error):
                        raise
                    if (pause := self.outage.note_failed_try(error)) is None:
                        raise
                self._has_broken = True
                self._unmap_staging()
                time.sleep(pause)
        except errors.Error as error:
            reason = errors.fresh(error)
        finally:
            self.close(reason)
            self._detach = self._waits.transport = None


def _always(timeline: Timeline, value: int) -> bool:
    return True


def _never(timeline: Timeline, value: int) -> bool:
    return False
