"""What the client knows of one queue or gate. The stream's lock guards it."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from acceld import errors


class Failure(NamedTuple):
    """A run of values that failed. The error is that of `first`."""

    last: int
    first: int
    error: errors.Error


class Timeline:
    __slots__ = (
        "abandoned",
        "device",
        "ended",
        "failures",
        "forgiven",
        "id",
        "retiring",
        "submitted",
    )

    def __init__(self, timeline_id: int, device: int) -> None:
        self.id = timeline_id
        # 0 for a gate.
        self.device = device
        self.submitted = 0 if device else 1
        self.ended = 0
        # Failures up to here belong to a halt that the user has been told of.
        self.forgiven = 0
        self.failures: list[Failure] = []
        # Set once its device has been closed.
        self.abandoned: errors.Error | None = None
        self.retiring = False

    def has_ended(self, value: int) -> bool:
        return value <= self.ended or self.abandoned is not None

    def _failure_reaching(self, value: int) -> Failure | None:
        index = bisect_left(self.failures, value, key=lambda failure: failure.last)
        return self.failures[index] if index < len(self.failures) else None

    def error_at(self, value: int) -> errors.Error | None:
        """None unless `value` has ended, and failed."""
        if value > self.ended:
            return self.abandoned and errors.fresh(self.abandoned)
        failure = self._failure_reaching(value)
        if failure is None or value < failure.first:
            return None
        return errors.fresh(failure.error, inherited=value > failure.first)

    def unseen_failure(self) -> Failure | None:
        """The first that the user has not been told of."""
        return self._failure_reaching(self.forgiven + 1)
