"""The client's side of the daemon's RingChannel: a ring of batches, and one of events.

Python has no atomics, so this is for x86-64 alone. There, an aligned word is loaded or stored
whole, and other cores see loads and stores in the program's order, except that a load may pass an
earlier store. So only "set my word, then look at yours" needs a fence.
"""

from __future__ import annotations

import contextlib
import mmap
import operator
import socket
import threading

from acceld._shared_memory._sockets import HEADER, Socket
from acceld._util import _atomic
from acceld._util._atomic import Step

_CAPACITY = 1 << 20
# A ring's four words each have a cache line, before its bytes.
_RING_BYTES = 4 * 64 + _CAPACITY
MEMORY_BYTES = 2 * _RING_BYTES
# Indices of words.
_EVENTS_WRITTEN, _EVENTS_READ, _CLIENT_SLEEPS, _DAEMON_WANTS_SPACE = range(0, 32, 8)
_BATCHES_WRITTEN, _BATCHES_READ, _DAEMON_SLEEPS = (_RING_BYTES // 8 + at for at in (0, 8, 16))
_HEADER_BYTES = HEADER.size
_POLLS = (None,) * 100

# What a socket that does not block raises, if it has nothing to do or its peer has gone. Any other
# OSError may be a signal handler's.
SOCKET_ERRORS = (BlockingIOError, ConnectionError)


def _fence() -> tuple[Step, Step]:
    """They can be used again. No load passes the locked instruction that taking a lock needs."""
    lock = threading.Lock()
    lock.acquire()
    return (lock.release,), (next, map(operator.not_, iter(lock.acquire, False)))


def ringing(doorbell: Socket) -> Step:
    """It may raise SOCKET_ERRORS. If the socket is full, its peer has been woken already."""
    return doorbell.send, b"\0", socket.MSG_NOSIGNAL


def ring(doorbell: Socket) -> None:
    with contextlib.suppress(*SOCKET_ERRORS):
        _atomic.run((ringing(doorbell),))


class Rings:
    """Any thread may look, but only one at a time may write, and one read."""

    def __init__(self, memory: mmap.mmap, doorbell: Socket) -> None:
        view = memoryview(memory)
        self._doorbell = doorbell
        self._words = view.cast("Q")
        self._events = view[_RING_BYTES - _CAPACITY : _RING_BYTES]
        self._batches = view[MEMORY_BYTES - _CAPACITY :]
        daemon_sleeps = view[8 * _DAEMON_SLEEPS :][:1]
        self._fence = _fence()
        self._waking = (*self._fence, (operator.eq, daemon_sleeps, b"\0"), ringing(doorbell))
        self._asking = ((operator.setitem, self._words, _CLIENT_SLEEPS, 1), *self._fence)

    def free_bytes(self) -> int:
        words = self._words
        return _CAPACITY - words[_BATCHES_WRITTEN] + words[_BATCHES_READ]

    def writing(self, data: bytes) -> tuple[Step, ...] | None:
        """The last steps of a run, which may end with SOCKET_ERRORS. None if it does not fit."""
        words = self._words
        written = words[_BATCHES_WRITTEN]
        if (end := written + len(data)) - words[_BATCHES_READ] > _CAPACITY:
            return None
        publish = (operator.setitem, words, _BATCHES_WRITTEN, end)
        start, stop = written % _CAPACITY, end % _CAPACITY
        if start < stop:
            return (
                (operator.setitem, self._batches, slice(start, stop), data),
                publish,
                *self._waking,
            )
        first = _CAPACITY - start
        return (
            (operator.setitem, self._batches, slice(start, None), data[:first]),
            (operator.setitem, self._batches, slice(stop), data[first:]),
            publish,
            *self._waking,
        )

    def poll(self) -> None:
        """Returns when events come, or after a few microseconds."""
        words = self._words
        read = words[_EVENTS_READ]
        for _ in _POLLS:
            if words[_EVENTS_WRITTEN] != read:
                break

    def has_events(self) -> bool:
        words = self._words
        return words[_EVENTS_WRITTEN] != words[_EVENTS_READ]

    def peek(self) -> tuple[int, bytes, Step] | None:
        """The next message's kind and body, and the step that removes it.

        None unless it is in one piece, and most of the ring is empty. So a ring that fills up
        always gets a `take`, which tells the daemon that it can write again. If another thread
        reads meanwhile, the result means nothing.
        """
        words = self._words
        read = words[_EVENTS_READ]
        waiting = words[_EVENTS_WRITTEN] - read
        start = read % _CAPACITY + _HEADER_BYTES
        if not _HEADER_BYTES <= waiting <= _CAPACITY // 4 or start > _CAPACITY:
            return None
        kind, size = HEADER.unpack_from(self._events, start - _HEADER_BYTES)
        if _HEADER_BYTES + size > waiting or start + size > _CAPACITY:
            return None
        removal = (operator.setitem, words, _EVENTS_READ, read + _HEADER_BYTES + size)
        return kind, self._events[start : start + size].tobytes(), removal

    def take(self) -> bytes:
        """Removes all the bytes of events that there are."""
        words = self._words
        read, written = words[_EVENTS_READ], words[_EVENTS_WRITTEN]
        start, size = read % _CAPACITY, written - read
        data = self._events[start : start + size].tobytes()
        data += self._events[: size - len(data)]
        _atomic.run(((operator.setitem, words, _EVENTS_READ, written), *self._fence))
        if words[_DAEMON_WANTS_SPACE]:
            words[_DAEMON_WANTS_SPACE] = 0
            ring(self._doorbell)
        return data

    def ask_for_doorbell(self) -> bool:
        """Has the daemon ring for its next events. False if some have come already."""
        _atomic.run(self._asking)
        return not self.has_events()
