"""Waiting for sync points, in time that is linear in their number. It takes no lock."""

from __future__ import annotations

import functools
import queue
from collections.abc import Callable, Sequence

from acceld._countdown import Countdown
from acceld._outbox import Outbox
from acceld._timeline import Timeline

Point = tuple[Timeline, int]

ALL_ENDED = -1


def wait(
    outbox: Outbox,
    points: Sequence[Point],
    timeout: float | None,
    decides: Callable[[Timeline, int], object],
) -> int | None:
    """The index of a point that has ended and `decides`, or ALL_ENDED, or None at the timeout."""
    pending = set()
    for index, (timeline, value) in enumerate(points):
        if not timeline.has_ended(value):
            pending.add(index)
        elif decides(timeline, value):
            return index
    if not pending:
        return ALL_ENDED
    outbox.hurry()
    if timeout == 0:
        outbox.check()
        return None
    news: queue.SimpleQueue[int] = queue.SimpleQueue()
    watchers = [functools.partial(news.put, index) for index in pending]
    for watcher in watchers:
        timeline, value = points[watcher.args[0]]
        timeline.watch(value, watcher)
    outcome = _await_news(outbox, points, pending, news, Countdown(timeout), decides)
    # After an exception they stay until their points end, and do no harm.
    for watcher in watchers:
        timeline, value = points[watcher.args[0]]
        timeline.unwatch(value, watcher)
    return outcome


def _await_news(
    outbox: Outbox,
    points: Sequence[Point],
    pending: set[int],
    news: queue.SimpleQueue[int],
    countdown: Countdown,
    decides: Callable[[Timeline, int], object],
) -> int | None:
    while pending:
        if news.empty():
            outbox.check()
            if countdown.has_run_out():
                return None
        if (index := countdown.take(news)) is not None:
            timeline, value = points[index]
            if timeline.has_ended(value):
                if decides(timeline, value):
                    return index
                pending.discard(index)
    return ALL_ENDED
