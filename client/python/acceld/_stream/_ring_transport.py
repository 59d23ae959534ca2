"""A command stream through shared memory.

As with gRPC, one of the library's threads sends batches and another receives events. But a thread
that waits does both itself, for the first milliseconds, as long as nothing unusual happens. Since
Ctrl-C can stop it anywhere, it changes nothing except through `Guard.commit`.

Only one thread should sleep on the doorbell, since another could take its ring. So the receiver
listens only while no thread has driven the stream lately, or while a sync point has a watcher.
Otherwise it looks at the ring from time to time.
"""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import operator
import os
import platform
import select
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from acceld._shared_memory import _rings, _sockets
from acceld._shared_memory._rings import SOCKET_ERRORS, Rings
from acceld._shared_memory._sockets import HEADER, Socket
from acceld._stream._outbox import Outbox
from acceld._stream._timeline import Timeline
from acceld._util import _atomic
from acceld._util._atomic import Guard, Step
from acceld._util._background import start_thread

# Gives the steps that apply an Events message, and those that must all give false first. None if
# only the library's threads can apply it.
Planner = Callable[[bytes], tuple[list[Step], list[Step]] | None]

# How long a wait drives the stream. Beyond that, passing through other threads adds little to it.
_DRIVE_SECONDS = 0.01
# How long it polls without giving way to other threads.
_EAGER_SECONDS = 50e-6
# How long after a wait the receiver leaves the doorbell alone, and how often it looks meanwhile.
_STANDBY_SECONDS = 0.05
_STANDBY_MILLISECONDS = 5
# As in the daemon.
_MIN_CORES_TO_POLL = 6


def is_supported() -> bool:
    """See `rings` and `_atomic.run`."""
    return platform.machine() == "x86_64" and sys.maxsize > 1 << 32 and _atomic.HAS_GIL


def _should_poll() -> bool:
    if (setting := os.environ.get("ACCELD_POLLING")) in ("on", "off"):
        return setting == "on"
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores >= _MIN_CORES_TO_POLL


class _Turn:
    """Keeps other threads out until a time, and not for good, since its own may be interrupted.

    If two threads take it together, that only makes them slower.
    """

    until = 0.0


# Only one thread can have the interpreter's lock anyway.
_polling = _Turn()


class RingTransport:
    """One attachment of a stream."""

    def __init__(
        self, doorbell: Socket, memory: mmap.mmap, guard: Guard, outbox: Outbox, plan: Planner
    ) -> None:
        doorbell.setblocking(False)
        self._doorbell = doorbell
        self._rings = Rings(memory, doorbell)
        self._guard = guard
        self._outbox = outbox
        self._plan = plan
        self._polls = _should_poll()
        self._is_open = True
        # The receiver has bytes that it has not applied, which later events must not overtake.
        self._is_receiving = False
        # Not empty while the receiver listens. It is a list so that a step can look at it.
        self._listening: list[None] = []
        self._awaited: set[Timeline] = set()
        self._driving = _Turn()
        self._driven_at = -math.inf
        # With these, the receiver and a driving thread wake each other.
        self._receivers_end, self._drivers_end = _sockets.socket_pair()
        self._drivers_wakes = select.epoll()
        self._drivers_wakes.register(doorbell, select.EPOLLIN | select.EPOLLRDHUP)
        self._drivers_wakes.register(self._drivers_end, select.EPOLLIN)

    @staticmethod
    def attach(
        doorbell: Socket, guard: Guard, outbox: Outbox, plan: Planner
    ) -> RingTransport | None:
        """Waits for the daemon's answer. None if it refuses, or the memory cannot be had."""
        with _sockets.answer_on(doorbell) as (_, descriptor):
            if descriptor is not None:
                with contextlib.suppress(OSError, ValueError):
                    memory = mmap.mmap(descriptor, _rings.MEMORY_BYTES)
                    return RingTransport(doorbell, memory, guard, outbox, plan)
        return None

    # For any thread.

    def drive(self, is_done: Callable[[], bool], timeout: float) -> float:
        """Sends what there is, and applies events until `is_done`. It may give up sooner.

        Unless it is done, it returns how much of `timeout` it has taken.
        """
        start = now = self._driven_at = time.monotonic()
        if self._outbox.entries:
            self._send()
        if start < self._driving.until:
            return 0
        seconds = _DRIVE_SECONDS if timeout > _DRIVE_SECONDS else timeout if timeout > 0 else 0
        deadline = self._driving.until = start + seconds
        if polls := self._polls and start >= _polling.until:
            _polling.until = deadline
        has_events, version = self._rings.has_events, self._guard.version
        seen = None
        while True:
            if version[0] is not seen:
                seen = version[0]
                if is_done():
                    break
            if has_events():
                if not self._receive():
                    _rings.ring(self._drivers_end)
                    break
            elif (now := time.monotonic()) >= deadline:
                break
            elif not polls:
                if not self._sleep(deadline - now):
                    break
            elif now - start < _EAGER_SECONDS:
                self._rings.poll()
            else:
                os.sched_yield()  # It also lets other threads have the interpreter's lock.
        if polls:
            _polling.until = 0
        self._driving.until = 0
        return now - start if now < deadline else seconds

    def expect(self, timelines: Iterable[Timeline]) -> None:
        """Has the receiver listen for as long as one of them `is_awaited`."""
        self._awaited.update(timelines)
        if not self._listening:
            _rings.ring(self._drivers_end)

    def _send(self) -> None:
        outbox, guard = self._outbox, self._guard
        while outbox.entries:
            version = guard.version[0]
            batch, steps = outbox.plan_batch()
            if batch:
                message = HEADER.pack(_sockets.BATCH, len(batch)) + batch
                if (writing := self._rings.writing(message)) is None:
                    return outbox.hurry()
                steps += writing
            if not (steps and version and self._is_open):
                return outbox.hurry()
            try:  # noqa: SIM105, since this is on the path of a wait
                guard.commit(version, steps)
            except SOCKET_ERRORS:
                pass
        return None

    def _receive(self) -> bool:
        """False if the next message is left to the receiver."""
        guard = self._guard
        version = guard.version[0]
        message = self._rings.peek()
        if guard.version[0] is not version:
            return True
        if not (message and version and self._is_open) or self._is_receiving:
            return False
        kind, body, removal = message
        if kind != _sockets.EVENTS or (plan := self._plan(body)) is None:
            return False
        steps, unless = plan
        steps.append(removal)
        guard.commit(version, steps, unless)
        return guard.version[0] is not version

    def _sleep(self, seconds: float) -> bool:
        """False if the doorbell is the receiver's, or the daemon has gone."""
        if self._listening:
            return False
        if not self._rings.ask_for_doorbell():
            return True
        for descriptor, events in self._drivers_wakes.poll(seconds, 2):
            if events != select.EPOLLIN:
                return False
            source = self._doorbell if descriptor == self._doorbell.fileno() else self._drivers_end
            # If the receiver has begun to listen meanwhile, the ring may have been meant for it.
            steps = (
                _atomic.ignoring(map(source.recv, (64,))),
                (operator.not_, self._listening),
                _rings.ringing(self._drivers_end),
            )
            try:  # noqa: SIM105, since this is on the path of a wait
                _atomic.run(steps)
            except SOCKET_ERRORS:
                pass
        return True

    # For the library's threads.

    def start_sending(self, batches: Iterator[bytes]) -> None:
        start_thread("batches", functools.partial(self._send_all, batches))

    def responses(self) -> Iterator[bytes]:
        """The Events that no waiting thread has taken. Apply each before asking for the next."""
        unparsed, is_connected = bytearray(), True
        try:
            while True:
                if self._rings.has_events():
                    with self._guard:
                        self._is_receiving = True
                        unparsed += self._rings.take()
                    yield from _parse(unparsed)
                    self._is_receiving = bool(unparsed)
                    self._wake_driver()
                elif not is_connected:
                    raise _sockets.hang_up_error()
                if is_connected:
                    is_connected = self._await_events()
        finally:
            self._is_open = False
            self._doorbell.shut_down()

    def _send_all(self, batches: Iterator[bytes]) -> None:
        for batch in batches:
            rest, waited = HEADER.pack(_sockets.BATCH, len(batch)) + batch, 0.0
            while rest:
                if not self._is_open:
                    return
                free = self._rings.free_bytes()
                if free and (writing := self._rings.writing(rest[:free])):
                    with contextlib.suppress(*SOCKET_ERRORS):
                        _atomic.run(writing)
                    rest, waited = rest[free:], 0.0
                else:
                    # The daemon has a whole ring to work on, so there is no hurry.
                    pause = min(max(waited / 4, 50e-6), 0.02)
                    time.sleep(pause)
                    waited += pause

    def _await_events(self) -> bool:
        """False once the doorbell has been shut down."""
        wakes = select.poll()
        wakes.register(self._receivers_end, select.POLLIN)
        # Cleared first, so that `expect` either rings or has added its timeline by the next line.
        self._listening.clear()
        is_standing_by = time.monotonic() - self._driven_at < _STANDBY_SECONDS
        if not self._is_awaited() and is_standing_by and not self._is_receiving:
            wakes.register(self._doorbell, select.POLLRDHUP)
            ready = wakes.poll(_STANDBY_MILLISECONDS)
        else:
            self._listening.append(None)
            self._wake_driver()
            wakes.register(self._doorbell, select.POLLIN | select.POLLRDHUP)
            ready = wakes.poll(None if self._rings.ask_for_doorbell() else 0)
        for descriptor, events in ready:
            if events != select.POLLIN:
                return False
            source = (
                self._doorbell if descriptor == self._doorbell.fileno() else self._receivers_end
            )
            with contextlib.suppress(*SOCKET_ERRORS):
                source.recv(4096)
        return True

    def _wake_driver(self) -> None:
        if self._driving.until:
            _rings.ring(self._receivers_end)

    def _is_awaited(self) -> bool:
        while self._awaited:
            # Removed first, so that another thread's `expect` is not undone.
            if (timeline := self._awaited.pop()).is_awaited:
                self._awaited.add(timeline)
                return True
        return False


def _parse(unparsed: bytearray) -> Iterator[bytes]:
    """Removes the whole messages, and gives the Events. Raises the error that ends the stream."""
    while len(unparsed) >= HEADER.size:
        kind, size = HEADER.unpack_from(unparsed)
        if len(unparsed) < HEADER.size + size:
            return
        body = bytes(unparsed[HEADER.size : HEADER.size + size])
        del unparsed[: HEADER.size + size]
        if kind != _sockets.EVENTS:
            raise _sockets.error_in(body)
        yield body
