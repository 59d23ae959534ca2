"""What the client remembers about each buffer's users, so that lazy evaluation cannot be seen.

Any thread may change these records. Each change is one step of the interpreter: see `_atomic`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from acceld._stream._timeline import Timeline

_Member = TypeVar("_Member")

# The value of an operation on its timeline. It is a list, since it is recorded before it is known.
Use = list[int]
_NEVER: Use = [0]


def add_weakly(members: dict[int, weakref.ref[_Member]], member: _Member) -> None:
    """Unlike in a `WeakSet`, its removal runs no Python code, in which Ctrl-C would be lost."""
    key = id(member)
    members[key] = weakref.ref(member, functools.partial(members.pop, key))


def living(members: dict[int, weakref.ref[_Member]]) -> list[_Member]:
    return [member for each in members.copy().values() if (member := each()) is not None]


class Check:
    """A boolean on a device, which is true if an operation met a bad value such as an index."""

    __slots__ = ("faults", "has_passed", "place", "was_raised")

    def __init__(self, place: Any, faults: frozenset[str]) -> None:
        self.place = place
        # What may have been wrong.
        self.faults = faults
        self.has_passed = False
        self.was_raised = False


class Mark(NamedTuple):
    """Bytes that are wrong unless `check` passes."""

    start: int
    end: int
    check: Check


class Usage:
    """The record of one buffer. It does not keep the buffer."""

    __slots__ = (
        "automatic_read",
        "automatic_write",
        "is_exposed",
        "last_use",
        "marks",
        "other_reads",
        "other_writes",
        "outside_writers",
        "readers",
        "timeline",
        "upload",
    )

    def __init__(self, timeline: Timeline) -> None:
        # Of the device's own queue.
        self.timeline = timeline
        # The nodes of pending expressions that stand for its present contents.
        self.readers: dict[int, weakref.ref[Any]] = {}
        self.marks: set[Mark] = set()
        # The last operations that the library itself put on the device's own queue.
        self.automatic_read = self.automatic_write = _NEVER
        # The last of any kind there.
        self.last_use = _NEVER
        # The last operations on each other queue.
        self.other_reads: dict[Timeline, Use] = {}
        self.other_writes: dict[Timeline, Use] = {}
        # Of its first contents, if that is on another queue. The device's own queue follows it.
        self.upload: tuple[Timeline, Use] | None = None
        # Whether kernels can write it without having it as an argument.
        self.is_exposed = False
        # Each tells whether something that no queue orders, such as a mapping, can still write it.
        self.outside_writers: set[Callable[[], bool]] = set()

    def has_outside_writer(self) -> bool:
        for is_open in self.outside_writers.copy():
            if is_open():
                return True
            self.outside_writers.discard(is_open)
        return False


class Span:
    """Bytes of a buffer."""

    __slots__ = ("end", "start", "usage")

    def __init__(self, usage: Usage, start: int, end: int) -> None:
        self.usage = usage
        self.start = start
        self.end = end

    def overlaps(self, other: Span) -> bool:
        return self.usage is other.usage and self.start < other.end and other.start < self.end


# What an operation only reads, what it may both read and write, what it replaces entirely, and the
# checks that it makes. A plain tuple is the cheapest to build for each launch.
Effects = tuple[Sequence[Span], Sequence[Span], Sequence[Span], Sequence[Check]]
NO_EFFECTS: Effects = ((), (), (), ())
