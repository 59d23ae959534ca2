"""A session's command stream, and what the daemon has said on it. Thread-safe."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from acceld import errors
from acceld._connection import Connection, Metadata
from acceld._outbox import Interest, Outbox
from acceld._retries import Backoff
from acceld._timeline import Failure, Timeline
from acceld.v1 import command_pb2

Point = tuple[Timeline, int]

# On Windows, Ctrl-C does not interrupt a wait on a lock.
_WAIT_SLICE_SECONDS = 0.1
_MAX_REJECTIONS = 1024


def encode(**command: Any) -> bytes:
    return bytes(command_pb2.Command(**command).SerializeToString())


class Stream:
    def __init__(
        self, connection: Connection, metadata: Metadata, max_batch_commands: int, patience: float
    ) -> None:
        """After a break it attaches again, for up to `patience` seconds."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._outbox = Outbox(self._changed, max_batch_commands)
        self._timelines: dict[int, Timeline] = {}
        self._lost_devices: dict[int, errors.Error] = {}
        # Failed commands without a sync point that the user has not been told of, by object.
        self._rejections: deque[tuple[int, errors.Error]] = deque(maxlen=_MAX_REJECTIONS)
        # Objects whose failure was raised lately, perhaps before their rejection has been read.
        self._seen_objects: deque[int] = deque(maxlen=_MAX_REJECTIONS)
        self._watchers: dict[Callable[[], None], Point] = {}
        self._last_id = 0
        self._accepted = -1
        self._closed: errors.Error | None = None
        self._last_rejection = 0
        self._connection = connection
        self._metadata = metadata
        self._call: Any = None
        threading.Thread(
            target=self._keep_attached, args=(patience,), name="acceld-events", daemon=True
        ).start()

    @property
    def closed(self) -> bool:
        return self._closed is not None

    def check(self) -> None:
        """Raises why it has closed, if it has."""
        if self._closed:
            raise errors.fresh(self._closed)

    def await_greeting(self, timeout: float) -> None:
        with self._lock:
            if not self._await(lambda: self._accepted >= 0, timeout):
                raise errors.Unavailable("the daemon did not answer on the command stream")

    def close(self, reason: errors.Error) -> None:
        with self._lock:
            self._closed = self._closed or reason
            self._outbox.close()
            self._notify()
        if self._call is not None:
            self._call.cancel()

    def register(self, timeline: int, device: int) -> Timeline:
        with self._lock:
            return self._timelines.setdefault(timeline, Timeline(timeline, device))

    def abandon(self, device: int, reason: errors.Error) -> None:
        """Fails the unfinished points of a device that has been closed."""
        with self._lock:
            self._lost_devices.pop(device, None)
            for timeline in [each for each in self._timelines.values() if each.device == device]:
                timeline.abandoned = reason
                del self._timelines[timeline.id]
            self._notify()

    def create(self, command: Callable[[int], bytes], gate: bool = False) -> int:
        """Batches the command that creates an object, and returns the id that it was given."""
        with self._lock:
            self._make_room()
            self._last_id += 1
            if gate:
                self.register(self._last_id, 0)
            self._outbox.add(command(self._last_id))
            return self._last_id

    def submit(
        self, timeline: Timeline, request: bytes, interest: Interest, implied_bytes: int
    ) -> int:
        """Batches a SubmitRequest, and returns its value."""
        with self._lock:
            self._make_room()
            timeline.submitted += 1
            if timeline.abandoned is None:
                self._outbox.add(request, interest, implied_bytes)
            return timeline.submitted

    def release(self, device: Timeline, command: bytes) -> None:
        """Batches a command that releases an object on that queue's device. Safe in a finalizer."""
        self._outbox.defer(lambda: None if device.abandoned else self._outbox.add(command))

    def retire(self, timeline: Timeline) -> None:
        """Destroys a gate, or a queue once its work has ended. Safe in a finalizer."""

        def mark() -> None:
            timeline.retiring = True
            self._destroy_if_retired(timeline)

        self._outbox.defer(mark)

    def flush(self) -> int:
        """Sends what is batched, and returns the last sequence number."""
        with self._lock:
            self.check()
            return self._outbox.flush()

    def wait(
        self, points: Sequence[Point], timeout: float | None, any_one: bool = False
    ) -> int | None:
        """The index of the deciding point, or None at the timeout. Raises that point's error."""
        decider = 0

        def decided() -> bool:
            nonlocal decider
            ended = [timeline.has_ended(value) for timeline, value in points]
            for index, (timeline, value) in enumerate(points):
                if ended[index] and (any_one or timeline.error_at(value)):
                    decider = index
                    return True
            return all(ended)

        with self._lock:
            if not self._await(decided, timeout):
                return None
            timeline, value = points[decider]
            if error := timeline.error_at(value):
                raise self._report(error, timeline, value)
            return decider

    def watch(self, point: Point, wake: Callable[[], None]) -> None:
        """Calls `wake`, under the lock, once `point` has ended or never will."""
        with self._lock:
            self._outbox.flush()
            self._watchers[wake] = point
            self._notify()

    def unwatch(self, wake: Callable[[], None]) -> None:
        with self._lock:
            self._watchers.pop(wake, None)

    def synchronize(self, covers: Callable[[Timeline], bool], timeout: float | None) -> bool:
        """Waits for those queues, and raises the first error that nothing else has raised."""
        with self._lock:
            latest = [
                (each, each.submitted)
                for each in self._timelines.values()
                if each.device and covers(each)
            ]
            sequence = self._outbox.flush()
            # Rejections come with the acknowledgement, which an empty batch brings at once.
            if self._accepted < sequence:
                self._outbox.flush(even_if_empty=True)

            def ended() -> bool:
                return self._accepted >= sequence and all(
                    each.has_ended(value) for each, value in latest
                )

            if not self._await(ended, timeout):
                return False
            self.check()
            for timeline, value in latest:
                failure = None if timeline.retiring else timeline.unseen_failure()
                if failure and failure.first <= value:
                    raise self._report(errors.fresh(failure.error), timeline, failure.last)
            if self._rejections:
                raise self._rejections.popleft()[1]
            return True

    def lost(self, device: int) -> errors.Error | None:
        return self._lost_devices.get(device)

    def seen(self, error: errors.Error) -> None:
        """Notes that `error`, from some other call, is being raised."""
        reported = error.detail.reported
        with self._lock:
            self._report(error, self._timelines.get(reported.timeline), reported.value)

    def _report(self, error: errors.Error, timeline: Timeline | None, value: int) -> errors.Error:
        if failed := error.detail.object:
            self._seen_objects.append(failed)
            for rejection in [each for each in self._rejections if each[0] == failed]:
                self._rejections.remove(rejection)
        if timeline is not None and value > timeline.forgiven:
            timeline.forgiven = timeline.submitted
            if timeline.device and timeline.abandoned is None:
                self._outbox.add(
                    encode(resume_queue={"seen": {"timeline": timeline.id, "value": value}})
                )
        return error

    def _make_room(self) -> None:
        while self._outbox.is_full():
            self._changed.wait(_WAIT_SLICE_SECONDS)
        self.check()
        self._outbox.run_deferred()

    def _await(self, done: Callable[[], bool], timeout: float | None) -> bool:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._outbox.flush()
        while not done():
            self.check()
            left = deadline - time.monotonic()
            if not left > 0:
                return False
            self._changed.wait(min(left, _WAIT_SLICE_SECONDS))
        return True

    def _notify(self) -> None:
        self._changed.notify_all()
        for wake, (timeline, value) in list(self._watchers.items()):
            if self._closed or timeline.has_ended(value):
                del self._watchers[wake]
                wake()

    def _destroy_if_retired(self, timeline: Timeline) -> None:
        busy = timeline.device and timeline.ended < timeline.submitted
        if not timeline.retiring or busy or self._timelines.pop(timeline.id, None) is None:
            return
        if not timeline.device:
            self._outbox.add(encode(destroy_gate={"gate": timeline.id}))
            return
        if failure := timeline.unseen_failure():
            self._rejections.append((timeline.id, failure.error))
        self._outbox.add(encode(destroy_queue={"queue": timeline.id}))

    def _apply(self, events: command_pb2.Events) -> None:
        self._accepted = events.accepted
        self._outbox.accepted(events.accepted)
        # After a break, the daemon restates what may be known already.
        for failure in events.failures:
            timeline = self._timelines.get(failure.timeline)
            if timeline and failure.last > timeline.ended:
                first = max(failure.first, timeline.ended + 1)
                error = errors.fresh(errors.from_message(failure.error), first > failure.first)
                timeline.failures.append(Failure(failure.last, first, error))
        for point in events.ended:
            if timeline := self._timelines.get(point.timeline):
                timeline.ended = point.value
                self._destroy_if_retired(timeline)
        for rejection in events.rejections:
            if rejection.number <= self._last_rejection:
                continue
            self._last_rejection = rejection.number
            error = errors.from_message(rejection.error)
            # Whatever else names an unknown id has raced with the closing of its device.
            if rejection.object not in self._seen_objects and (
                error.detail.object or not isinstance(error, errors.UnknownObject)
            ):
                self._rejections.append((rejection.object, error))
        for device in events.lost_devices:
            self._lost_devices[device.object] = errors.from_message(device.error)

    def _attach(self) -> Iterator[command_pb2.Events]:
        with self._connection.translated():
            with self._lock:
                self.check()
                execute = self._connection.method("Execute")
                self._call = execute(self._outbox.batches(), metadata=self._metadata)
            yield from self._call

    def _keep_attached(self, patience: float) -> None:
        reason: errors.Error = errors.Unavailable("the daemon ended the command stream")
        passing: tuple[type[errors.Error], ...] = (errors.ConnectionBroken,)
        backoff, broken_at = Backoff(), None
        try:
            while True:
                try:
                    for events in self._attach():
                        broken_at = None
                        with self._lock:
                            self._apply(events)
                            self._notify()
                    return
                except passing:
                    if broken_at is None:
                        backoff, broken_at = Backoff(), time.monotonic()
                    if time.monotonic() - broken_at >= patience:
                        raise
                # An earlier attachment of our own can arrive late, and fence a later one.
                passing = (errors.ConnectionBroken, errors.StreamReplaced)
                time.sleep(backoff.next())
        except errors.Error as error:
            reason = error.with_traceback(None)
        finally:
            self.close(reason)
