"""Small reads and writes as operations on the device's own queue, which need no call of their own.

A transfer follows only the work that uses its buffer, and an operation all earlier work on its
queue. So this is for when the difference is no more than the library's automatic operations.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from acceld import _wire
from acceld._session._usage import Use
from acceld._stream._timeline import Timeline
from acceld.arrays import places
from acceld.arrays.places import Place

if TYPE_CHECKING:
    from acceld.devices import Device

MAX_BYTES = 64 << 10


def can_reach(place: Place) -> bool:
    """Whether the next operation would follow all work that uses it, and no other of the user's."""
    usage = place.usage
    timeline = usage.timeline
    if (
        place.end - place.start > MAX_BYTES
        or usage.is_exposed
        or place.session_impl.stream.has_open_gate
    ):
        return False
    if (usage.other_writes and _is_unfinished(usage.other_writes)) or (
        usage.other_reads and _is_unfinished(usage.other_reads)
    ):
        return False
    last = timeline.last_of_user()
    return last <= timeline.ended or last <= usage.last_use[0]


def _is_unfinished(uses: dict[Timeline, Use]) -> bool:
    return any(not each.has_ended(min(use[0], each.submitted)) for each, use in uses.copy().items())


def begin_read(place: Place) -> int:
    """Asks for all bytes that it spans, and returns the read's value, or 0 for a transfer."""
    stream, timeline = place.session_impl.stream, place.usage.timeline
    results = stream.results
    if not (can_reach(place) and results.can_accept()):
        return 0
    request = place.buffer.device._queue_field + _wire.read(place.range, results.received)
    value = stream.submit(timeline, request, None, 0)
    timeline.note_automatic(value)
    results.expect((timeline, value))
    return value


def finish_read(place: Place, value: int) -> bytes | None:
    """Waits for the bytes. Without them, the caller must make a transfer."""
    if not value:
        return None
    stream, timeline = place.session_impl.stream, place.usage.timeline
    stream.wait(((timeline, value),), None)
    return stream.results.take((timeline.id, value), None)


def upload(device: Device, values: NDArray[Any]) -> Place | None:
    """A new place, without waiting. All later work follows its upload, on any queue.

    The upload itself must not wait for the user's work, which may never end. So while the device's
    own queue has some, it goes on another. None if that cannot be had.
    """
    stream, timeline = device._session_impl.stream, device._timeline
    queue = timeline if timeline.last_of_user() <= timeline.ended else device._upload_queue()
    if queue is None:
        return None
    place = places.allocate(device, values.shape, values.dtype)
    update = _wire.operation(_wire.UPDATE, _wire.update(place.buffer.id, 0, values.tobytes()))
    if queue is timeline:
        # For as long as its point is kept, it does not end together with later operations.
        place.buffer.upload = point = device._send(device._queue_field + update, 0)
        value = point._value
        place.usage.automatic_write = place.usage.last_use = [value]
    else:
        value = stream.submit(queue, _wire.target_id(queue.id) + update, None, 0)
        place.usage.upload = (queue, [value])
        barrier = _wire.operation(_wire.BARRIER, b"") + _wire.waits([(queue.id, value)])
        value = stream.submit(timeline, device._queue_field + barrier, None, 0)
    timeline.note_automatic(value)
    return place
