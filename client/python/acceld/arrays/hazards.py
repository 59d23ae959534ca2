"""What must happen around an operation, so that each expression keeps the values that it was given.

Users order their own work on several queues. They cannot see when the library computes an
expression, so it orders those automatic operations with the other queues by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from acceld import _wire, errors
from acceld._session._handle import Handle
from acceld._session._usage import Effects, Span, Usage, Use
from acceld._stream._timeline import Timeline
from acceld.arrays import checks, evaluation, nodes, scopes
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place
from acceld.sync import DEFAULT_TIMEOUT, SyncPoint

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue

# Stands for the value of an operation that is being submitted.
LATEST = 1 << 62
_MAX_WAITS = 256
_MAX_QUEUES = 64


def submit(
    queue: Queue, request: bytes, implied_bytes: int, effects: Effects, is_automatic: bool
) -> SyncPoint:
    reads, writes, replaced, own_checks = effects
    timeline, has_marks = queue._timeline, bool(own_checks)
    changed = (*writes, *replaced) if replaced else writes
    for span in changed:
        if span.usage.readers:
            evaluation.flush(span.usage)
    if queue._device is not None and queue._device._exposed is not None:
        changed = (*changed, queue._device._exposed)
    use: Use = [LATEST]
    waits: list[tuple[Timeline, Use]] = []
    elsewhere: list[Place] = []
    for spans, is_write in ((reads, False), (changed, True)):
        for span in spans:
            usage = span.usage
            if usage.marks:
                has_marks = True
            if usage.timeline is not timeline:
                ended = usage.timeline.ended
                if (upload := usage.upload) is not None:
                    if upload[0].has_ended(upload[1][0]):
                        usage.upload = None
                    else:
                        waits.append(upload)
                if usage.automatic_write[0] > ended:
                    waits.append((usage.timeline, usage.automatic_write))
                if is_write and usage.automatic_read[0] > ended:
                    waits.append((usage.timeline, usage.automatic_read))
                if is_automatic and isinstance(span, Place) and span.device is not queue.device:
                    # A copy between devices follows all work on the other one's buffer.
                    elsewhere.append(span)
                    waits += [(usage.timeline, [LATEST]), *_unfinished(usage.other_writes)]
                others = usage.other_writes if is_write else usage.other_reads
                others[timeline] = use
                if len(others) > _MAX_QUEUES:
                    _unfinished(others)
                continue
            usage.last_use = use
            if is_automatic:
                if usage.other_writes:
                    waits += _unfinished(usage.other_writes)
                if is_write:
                    waits += _unfinished(usage.other_reads) if usage.other_reads else ()
                    usage.automatic_write = use
                else:
                    usage.automatic_read = use
    if waits:
        _wait_in_queue(queue, waits)
    marked = checks.before(queue, effects) if has_marks else None
    point = queue._send(request, implied_bytes)
    use[0] = point._value
    for place in elsewhere:
        _wait_in_queue(place.device, [(timeline, use)])
        place.usage.automatic_read = [place.usage.timeline.submitted]
    if marked is not None:
        checks.after(queue, effects, marked)
    return point


# Most operations meet no pending expression, no unread check and no work that they must wait for.
# For those, each of the next three does what `submit` does before it sends one, and returns true.


def note_on_own_queue(queue: Queue, effects: Effects, use: Use) -> bool:
    reads, writes, replaced, _ = effects
    timeline = queue._timeline
    for span in reads:
        usage = span.usage
        if usage.marks or usage.timeline is not timeline:
            return False
        usage.last_use = use
    for span in (*writes, *replaced) if writes and replaced else writes or replaced:
        usage = span.usage
        if usage.readers or usage.marks or usage.timeline is not timeline:
            return False
        usage.last_use = use
    return True


def note_on_other_queue(queue: Queue, effects: Effects, use: Use) -> bool:
    reads, writes, replaced, _ = effects
    timeline = queue._timeline
    if queue._device is None or queue._device._exposed is not None:
        return False
    for span in reads:
        usage = span.usage
        is_busy = usage.upload or usage.automatic_write[0] > usage.timeline.ended
        if is_busy or usage.marks or timeline not in usage.other_reads:
            return False
        usage.other_reads[timeline] = use
    for span in (*writes, *replaced) if writes and replaced else writes or replaced:
        usage = span.usage
        ended = usage.timeline.ended
        is_busy = (
            usage.upload or usage.automatic_write[0] > ended or usage.automatic_read[0] > ended
        )
        if is_busy or usage.readers or usage.marks or timeline not in usage.other_writes:
            return False
        usage.other_writes[timeline] = use
    return True


def note_automatic(inputs: Sequence[Span], new_outputs: Sequence[Span], use: Use) -> bool:
    """For the own queue of their device."""
    for span in inputs:
        usage = span.usage
        if usage.marks or usage.other_writes:
            return False
        usage.last_use = usage.automatic_read = use
    for span in new_outputs:
        span.usage.last_use = span.usage.automatic_write = use
    return True


def _unfinished(uses: dict[Timeline, Use]) -> list[tuple[Timeline, Use]]:
    """It also forgets the queues that are gone."""
    found = []
    for timeline, use in uses.copy().items():
        if not timeline.has_ended(min(use[0], timeline.submitted)):
            found.append((timeline, use))
        elif timeline.retiring or timeline.abandoned:
            uses.pop(timeline, None)
    return found


def _wait_in_queue(queue: Queue, uses: Sequence[tuple[Timeline, Use]]) -> None:
    """By a barrier, since an operation that waited by itself would inherit unrelated failures."""
    latest: dict[Timeline, int] = {}
    for timeline, use in uses:
        latest[timeline] = max(latest.get(timeline, 0), min(use[0], timeline.submitted))
    points = [(each.id, value) for each, value in latest.items() if not each.has_ended(value)]
    for at in range(0, len(points), _MAX_WAITS):
        waits = _wire.waits(points[at : at + _MAX_WAITS])
        queue._send(queue._queue_field + _wire.operation(_wire.BARRIER, b"") + waits, 0)


def before_change(span: Span) -> None:
    """For a change that is on no queue, and follows all work that uses the buffer."""
    if span.usage.readers:
        evaluation.flush(span.usage)


def before_benchmark(device: Device, effects: Effects) -> None:
    """A benchmark follows all earlier work, and writes what its operation does."""
    for span in (*effects[1], *effects[2]):
        before_change(span)
    checks.before(device, effects)


def before_free(buffer: Handle) -> None:
    """It also ends the buffer for the expressions of a recording."""
    if buffer.usage.readers and not (
        buffer.released or buffer.device._session_impl.stream.outbox.closed
    ):
        evaluation.flush(buffer.usage)
        if (recording := scopes.of(buffer.device)) is not None:
            evaluation.flush(buffer.usage, recording)


def expose(place: Place) -> None:
    """From now on, any kernel may write its buffer."""
    device = place.device
    if device._exposed is None:
        device._exposed = Span(Usage(device._timeline), 0, 0)
    place.usage.is_exposed = True
    # Kernels on other queues, which reach it unseen, must follow the operation that made it.
    exposed = device._exposed.usage
    exposed.automatic_write = max(exposed.automatic_write, place.usage.automatic_write)
    if (upload := place.usage.upload) is not None:
        place.session_impl.stream.await_end((upload[0], upload[1][0]), None)
    before_change(place)


def add_outside_writer(place: Place, is_open: Callable[[], bool]) -> None:
    """While `is_open`, its buffer may change at any time."""
    place.usage.outside_writers.add(is_open)
    before_change(place)


def present_contents(place: Place) -> Node:
    """A node that keeps its value. Where writes cannot be seen coming, that takes a copy."""
    node, usage = nodes.stored(place), place.usage
    if not (usage.is_exposed or usage.outside_writers):
        return node
    device, has_outside_writer = place.device, usage.has_outside_writer()
    if not (usage.is_exposed or has_outside_writer) or scopes.is_tracing():
        return node
    is_recorded = node.scope is not None
    if (exposed := device._exposed) is not None and not is_recorded:
        _wait_in_queue(device, _unfinished(exposed.usage.other_writes))
    snapshot = nodes.copy(node)
    evaluation.compute(snapshot)
    if exposed is not None and not is_recorded:
        exposed.usage.automatic_read = usage.automatic_read
    if has_outside_writer and not is_recorded:
        await_reads(place)
    return snapshot


def await_reads(place: Place) -> None:
    """Waits until the automatic operations have read it, whether or not they succeed."""
    timeline = place.usage.timeline
    point = (timeline, min(place.usage.automatic_read[0], timeline.submitted))
    if not place.session_impl.stream.await_end(point, DEFAULT_TIMEOUT):
        raise errors.Timeout(
            f"{place!r} is mapped or has a ticket, so it must be read before it can change, but "
            f"earlier work has not ended after {DEFAULT_TIMEOUT} s"
        )
