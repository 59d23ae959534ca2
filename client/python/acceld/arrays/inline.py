"""Small reads and writes as operations on the device's own queue, which need no call of their own.

A transfer follows only the work that uses its buffer, and an operation all earlier work on its
queue. So this is for when the difference is no more than the library's automatic operations.
"""

from __future__ import annotations

from acceld import _wire
from acceld._timeline import Timeline
from acceld._usage import Use
from acceld.arrays.places import Place
from acceld.sync import SyncPoint

MAX_BYTES = 64 << 10


def can_reach(place: Place) -> bool:
    """Whether the next operation would follow all work that uses it, and no other of the user's."""
    usage = place.usage
    timeline = usage.timeline
    if place.end - place.start > MAX_BYTES or usage.is_exposed or place.lease.stream.has_open_gate:
        return False
    if (usage.other_writes and _is_unfinished(usage.other_writes)) or (
        usage.other_reads and _is_unfinished(usage.other_reads)
    ):
        return False
    last = timeline.last_of_user()
    return last <= timeline.ended or last <= usage.last_use[0]


def _is_unfinished(uses: dict[Timeline, Use]) -> bool:
    return any(not each.has_ended(min(use[0], each.submitted)) for each, use in uses.copy().items())


def begin_read(place: Place) -> SyncPoint | None:
    """Asks for all bytes that it spans, unless that needs a transfer."""
    results = place.lease.stream.results
    if not (can_reach(place) and results.has_room()):
        return None
    device = place.buffer.device
    point = device._send(device._queue_field + _wire.read(place.range, results.received), 0)
    device._timeline.note_automatic(point._value)
    results.expect(device._timeline, point._value)
    return point


def finish_read(place: Place, point: SyncPoint | None) -> bytes | None:
    """Waits for the bytes. Without them, the caller must make a transfer."""
    if point is None:
        return None
    point.wait(None)
    return place.lease.stream.results.take(place.usage.timeline, point._value)
