"""The failures that nothing has raised yet, for `synchronize`. The stream's lock guards them."""

from __future__ import annotations

import itertools
import operator
from bisect import bisect_right
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from acceld import errors
from acceld._stream import _callers
from acceld._stream._timeline import Timeline
from acceld.v1 import command_pb2, error_pb2

# Beyond this, failures are only counted.
MAX_KEPT = 1 << 14
# The caller of a failure that any thread may be told of.
_NOBODY = 0

Cause = Hashable
# Who submitted the work, and to which queue. Rejections have none.
_Group = tuple[int, Timeline | None]


class Report(NamedTuple):
    """An error to raise."""

    error: errors.Error
    cause: Cause
    # The point that failed, if the error is that of a wait.
    timeline: Timeline | None = None
    value: int = 0


class _LeftOut(NamedTuple):
    """The cause of the error that says how many others were not kept."""

    caller: int
    number: int


def cause_of(error: errors.Error, timeline: Timeline | None) -> Cause:
    """What is the same for all errors that stem from one failure. None if that is unknown."""
    detail = error.detail
    if detail.origin.timeline:
        return detail.origin.timeline, detail.origin.value
    if detail.object:
        return detail.object, 0
    if timeline is None:
        return None
    if isinstance(error, errors.DeviceLost):
        return "loss", timeline.device, detail.reason
    return timeline.id, str(error)


class Unreported:
    def __init__(self) -> None:
        # Each with its place among all, oldest first.
        self._groups: dict[_Group, OrderedDict[Cause, tuple[int, Report]]] = {}
        self._groups_of: dict[Cause, list[_Group]] = {}
        self._places = itertools.count()
        self._left_out: Counter[int] = Counter()
        # For causes that were raised lately, the work that had not ended by then. If that turns out
        # to have failed for the same cause, it is not reported again.
        self._raised: OrderedDict[Cause, dict[int, int]] = OrderedDict()
        # The first id and the caller of each run of objects that one thread has created.
        self._creators: list[tuple[int, int]] = []
        self._last_rejection = 0

    def __bool__(self) -> bool:
        return bool(self._groups or self._left_out)

    def note_creator(self, object_id: int, caller: int) -> None:
        if not self._creators or self._creators[-1][1] != caller:
            self._creators.append((object_id, caller))
            if len(self._creators) > 8 * MAX_KEPT:
                del self._creators[: 4 * MAX_KEPT]

    def add_failure(self, timeline: Timeline, run: command_pb2.Events.Failure) -> None:
        error = errors.from_message(run.error)
        cause = cause_of(error, timeline)
        acknowledged = self._raised.get(cause, {}).get(timeline.id, 0)
        if run.last > acknowledged:
            value = max(run.first, acknowledged + 1)
            error = errors.fresh(error, inherited=value > run.first)
            self._add(run.caller, Report(error, cause, timeline, value))

    def add_rejection(self, rejection: command_pb2.Events.Rejection) -> None:
        # After a break, the daemon repeats what may be known already.
        if rejection.number <= self._last_rejection:
            return
        caller = self._creator_of(rejection.object)
        if skipped := rejection.number - self._last_rejection - 1:
            self._left_out[caller] += skipped
        self._last_rejection = rejection.number
        error = errors.fresh(errors.from_message(rejection.error))
        # Whatever else names an unknown id has raced with the closing of its device.
        if isinstance(error, errors.UnknownObject) and not error.detail.object:
            return
        cause = cause_of(error, None) or ("rejection", rejection.number)
        if cause not in self._raised:
            self._add(caller, Report(error, cause))

    def note_raised(self, cause: Cause, queues: Iterable[Timeline]) -> None:
        if isinstance(cause, _LeftOut):
            self._left_out -= Counter({cause.caller: cause.number})
            return
        self._remove(cause)
        self._raised[cause] = {q.id: q.batched for q in queues if q.ended < q.batched}
        self._raised.move_to_end(cause)
        if len(self._raised) > MAX_KEPT:
            self._raised.popitem(last=False)

    def forget_loss(self, device: int) -> None:
        """For a device that the user has closed."""
        self._remove(("loss", device, error_pb2.ERROR_REASON_DEVICE_LOST))

    def first_for(self, caller: int, covers: Callable[[Timeline], bool]) -> Report | None:
        """The oldest on those queues, or on none, that is not another living thread's."""

        def may_tell(submitter: int) -> bool:
            return submitter == caller or not _callers.is_alive(submitter)

        oldest = [
            next(iter(reports.values()))
            for (submitter, queue), reports in self._groups.items()
            if may_tell(submitter) and (queue is None or queue.retiring or covers(queue))
        ]
        if oldest:
            report = min(oldest, key=operator.itemgetter(0))[1]
            # The failure itself says more than the work that was skipped because of it.
            alike = (
                self._groups[group][report.cause][1]
                for group in self._groups_of[report.cause]
                if may_tell(group[0])
            )
            return next((each for each in alike if not each.error.detail.inherited), report)
        for submitter, count in self._left_out.items():
            if may_tell(submitter):
                message = f"{count} more errors were left out, since too many waited to be raised"
                return Report(errors.Error(message), _LeftOut(submitter, count))
        return None

    def _creator_of(self, object_id: int) -> int:
        index = bisect_right(self._creators, object_id, key=operator.itemgetter(0))
        return self._creators[index - 1][1] if index else _NOBODY

    def _add(self, caller: int, report: Report) -> None:
        if report.cause not in self._groups_of and len(self._groups_of) >= MAX_KEPT:
            if not report.error.detail.inherited:
                self._left_out[caller] += 1
            return
        group = (caller, report.timeline)
        reports = self._groups.setdefault(group, OrderedDict())
        if report.cause not in reports:
            reports[report.cause] = (next(self._places), report)
            self._groups_of.setdefault(report.cause, []).append(group)

    def _remove(self, cause: Cause) -> None:
        for group in self._groups_of.pop(cause, ()):
            del self._groups[group][cause]
            if not self._groups[group]:
                del self._groups[group]
