"""What the client knows of one queue or gate.

It changes only under the stream's guard. Any thread may read it, take a value and watch one.
"""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from acceld import errors
from acceld.v1 import error_pb2

Watcher = Callable[[], object]

_LAST_VALUE = 1 << 62


class Failure(NamedTuple):
    """A run of values that failed."""

    last: int
    first: int
    # The encoded Error message of `first`.
    error: bytes


class Timeline:
    __slots__ = (
        "_automatic",
        "abandoned",
        "batched",
        "device",
        "ended",
        "failures",
        "id",
        "retiring",
        "values",
        "watchers",
    )

    def __init__(self, timeline_id: int, device: int) -> None:
        self.id = timeline_id
        # 0 for a gate.
        self.device = device
        # Those that no operation has taken yet.
        self.values = iter(range(1, _LAST_VALUE + 1))
        # The last value that is in a batch.
        self.batched = 0
        self.ended = 0
        self.failures: list[Failure] = []
        # Set once its device has been closed.
        self.abandoned: errors.Error | None = None
        self.retiring = False
        # The library itself has put the operations after the first of these up to the second.
        self._automatic = (0, 0)
        self.watchers: dict[int, set[Watcher]] = {}

    @property
    def submitted(self) -> int:
        """The last value that has been taken."""
        taken: int = _LAST_VALUE - self.values.__length_hint__()  # type: ignore[attr-defined]
        return taken

    def note_automatic(self, value: int) -> None:
        """The library has put that operation on the queue, and it waits for no other queue."""
        before, last = self._automatic
        self._automatic = (before if last == value - 1 else value - 1, value)

    def last_of_user(self) -> int:
        """No later operation is the user's own."""
        before, last = self._automatic
        submitted = self.submitted
        return before if last == submitted else submitted

    @property
    def is_awaited(self) -> bool:
        """Whether something is to happen as soon as it advances."""
        is_leaving = self.retiring and self.ended < self.batched and self.abandoned is None
        return is_leaving or any(self.watchers.values())

    def has_ended(self, value: int) -> bool:
        return value <= self.ended or self.abandoned is not None

    def error_at(self, value: int) -> errors.Error | None:
        """None unless `value` has ended, and failed."""
        if value > self.ended:
            return self.abandoned and errors.fresh(self.abandoned)
        failures = self.failures
        index = bisect_left(failures, value, key=operator.itemgetter(0)) if failures else 0
        if index == len(failures) or not failures[index].first <= value <= failures[index].last:
            return None
        error = error_pb2.Error.FromString(failures[index].error)
        error.detail.inherited |= value > failures[index].first
        return errors.from_message(error)

    def watch(self, value: int, watcher: Watcher) -> None:
        """Calls `watcher` once `value` has ended, or after `wake_all`. It may be called twice."""
        self.watchers.setdefault(value, set()).add(watcher)
        if self.has_ended(value):
            watcher()

    def unwatch(self, value: int, watcher: Watcher) -> None:
        if watchers := self.watchers.get(value):
            watchers.discard(watcher)
            # Another thread may be about to add to an empty set, unless the value has ended.
            if not watchers and self.has_ended(value):
                self.watchers.pop(value, None)

    def advance(self, ended: int) -> None:
        before = self.ended
        if ended <= before:
            return
        self.ended = ended
        if ended - before <= len(self.watchers):
            self._wake(range(before + 1, ended + 1))
        elif self.watchers:
            self._wake([value for value in self.watchers.copy() if value <= ended])

    def wake_all(self) -> None:
        self._wake(list(self.watchers.copy()))

    def _wake(self, values: range | list[int]) -> None:
        for value in values:
            if watchers := self.watchers.pop(value, None):
                for watcher in watchers.copy():
                    watcher()
