"""The bytes of the reads on a session's stream, from their arrival until they are taken."""

from __future__ import annotations

import math
import operator
from collections import OrderedDict, deque
from collections.abc import Sequence

from acceld._stream._timeline import Timeline
from acceld._util import _atomic
from acceld._util._atomic import Step
from acceld.v1 import command_pb2

# Half of what the daemon takes of the largest, so that threads which race stay within its limit.
_MAX_UNFINISHED = 128
# An interrupted reader takes nothing. Beyond this the oldest is dropped, and must be read again.
_MAX_KEPT = 256


class Results:
    """For any thread. Results must come in their order, and may be repeated."""

    def __init__(self) -> None:
        # The highest number that has arrived.
        self.received = 0
        # By their queues and values.
        self._kept: OrderedDict[tuple[int, int], bytes] = OrderedDict()
        # All unfinished reads are among these.
        self._latest: deque[tuple[Timeline, int]] = deque(maxlen=_MAX_UNFINISHED)
        # A reader calls the first with its point, and the second once that has succeeded.
        self.expect, self.take = self._latest.append, self._kept.pop

    def add(self, results: Sequence[command_pb2.Events.ReadResult]) -> None:
        _atomic.run(self.plan(results, math.inf) or ())
        while len(self._kept) > _MAX_KEPT:
            self._kept.popitem(last=False)

    def plan(
        self, results: Sequence[command_pb2.Events.ReadResult], limit: float = _MAX_KEPT
    ) -> list[Step] | None:
        """The steps that keep them, or None if more than `limit` would then be kept."""
        if len(self._kept) + len(results) > limit:
            return None
        steps: list[Step] = []
        for result in results:
            # After a break, the daemon repeats what may be known already.
            if (number := result.number) > self.received:
                point = result.point
                key = (point.timeline, point.value)
                steps.append((operator.setitem, self._kept, key, result.data))
                steps.append((setattr, self, "received", number))
        return steps

    def can_accept(self) -> bool:
        if len(self._latest) < _MAX_UNFINISHED:
            return True
        timeline, value = self._latest[0]
        return timeline.has_ended(value)
