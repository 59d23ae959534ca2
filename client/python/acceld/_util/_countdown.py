"""Timeouts that leave out the time for which this process was stopped."""

from __future__ import annotations

import math
import queue
import time
from typing import TypeVar

_Item = TypeVar("_Item")

# On Windows, Ctrl-C does not interrupt a wait on a lock.
SLICE_SECONDS = 0.1
# After a longer step the process has been in a debugger, or another thread has kept the
# interpreter's lock. The awaited answer may well have come, and has yet to be read.
_LONGEST_STEP_SECONDS = 0.5


class Countdown:
    """It must be looked at about once a slice. None never runs out."""

    __slots__ = ("_left", "_looked_at")

    def __init__(self, seconds: float | None) -> None:
        self._left = math.inf if seconds is None else seconds
        self._looked_at = time.monotonic()

    def has_run_out(self) -> bool:
        now = time.monotonic()
        self._left -= min(now - self._looked_at, _LONGEST_STEP_SECONDS)
        self._looked_at = now
        return not self._left > 0

    def take(self, items: queue.SimpleQueue[_Item]) -> _Item | None:
        """The next item, or None if none comes within a slice."""
        try:
            return items.get(timeout=min(SLICE_SECONDS, max(0, self._left)))
        except queue.Empty:
            return None


FOR_EVER = Countdown(None)
