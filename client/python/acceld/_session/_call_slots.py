"""Waiting for the daemon to take another call of this session. For the library's threads.

The daemon refuses a call before it does anything, if the session or its tenant has too many. Other
processes count towards the tenant's limit, so the only way to find a free slot is to try again.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable

from acceld import errors

# A call that has made no progress for this long may be waiting for a gate.
STALL_SECONDS = 0.2
# All that wait try about this often, together.
_TRIES_PER_SECOND = 300
_MAX_PAUSES = 5


def is_refusal(error: errors.Error) -> bool:
    """The detail cannot tell: the limits on sessions and workers give the same one."""
    return isinstance(error, errors.LimitExceeded) and "calls in progress" in str(error)


class ActiveCall:
    """A call in progress that can give up its slot, and begin again later."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self.cancel = cancel
        self.progressed_at = time.monotonic()
        self.is_evicted = False


class Slots:
    def __init__(self) -> None:
        self.active_calls: set[ActiveCall] = set()
        self._freed = threading.Condition(threading.Lock())
        # How many wait, by whether they have been evicted.
        self._waiting = {False: 0, True: 0}
        # The global generator is the user's, whose sequence must not change.
        self._random = random.Random()

    def note_freed(self) -> None:
        if any(self._waiting.values()):
            with self._freed:
                self._freed.notify()

    def wait(self, was_evicted: bool) -> None:
        """Until it is worth another try. A call that was evicted lets the others go first."""
        with self._freed:
            self._waiting[was_evicted] += 1
            least = 2 * STALL_SECONDS if was_evicted else 0.01
            pause = min(least + self._waiting[was_evicted] / _TRIES_PER_SECOND, 1.0)
            for _ in range(_MAX_PAUSES):
                self._freed.wait(pause * self._random.uniform(0.5, 1))
                if not (was_evicted and self._waiting[False]):
                    break
            self._waiting[was_evicted] -= 1

    def evict_stalled(self) -> None:
        """Otherwise calls that wait for a gate could keep out the very call that leads to it."""
        for active in self.active_calls.copy():
            if time.monotonic() - active.progressed_at >= STALL_SECONDS:
                active.is_evicted = True
                active.cancel()
