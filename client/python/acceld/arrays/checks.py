"""Errors that only a kernel can find, such as an index outside its axis.

A kernel cannot fail, so it writes a boolean. The client follows the bytes that depend on it, as the
daemon does with failed bytes, and reads the boolean when they are read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from acceld import errors
from acceld._session import _bulk
from acceld._session._usage import Check, Effects, Mark, Span
from acceld.arrays import dtypes, elementwise, inline, nodes, programs, scopes
from acceld.arrays.places import Place

if TYPE_CHECKING:
    from acceld.queues import Queue

_Result = TypeVar("_Result")

# Checks are joined in groups of this size, so that one program serves for all.
_GROUP = 8
_MAX_MARKS = 32


def on(spans: Iterable[Span]) -> set[Check]:
    """Those that the bytes depend on, and that are not known to have passed."""
    found = set()
    for span in spans:
        for mark in span.usage.marks.copy():
            if mark.check.has_passed:
                span.usage.marks.discard(mark)
            elif mark.start < span.end and span.start < mark.end:
                found.add(mark.check)
    return found


def before(queue: Queue, effects: Effects) -> set[Check]:
    """Marks what an operation writes, and returns the checks that it has marked that with."""
    reads, writes, replaced, own = effects
    inherited = on(reads) | {each for each in on(writes) if not each.was_raised}
    if len(inherited) >= _GROUP:
        inherited = set(join(queue, inherited))
    checks = inherited.union(own)
    mark((*writes, *replaced), checks)
    return checks


def after(queue: Queue, effects: Effects, checks: set[Check]) -> None:
    """Takes the other marks off what it has written."""
    _, writes, replaced, _ = effects
    for span in replaced:
        clear(span, checks)
    for span in writes:
        clear(span, checks | {each for each in on([span]) if not each.was_raised})
    for span in (*writes, *replaced):
        if len(marks := span.usage.marks.copy()) > _MAX_MARKS:
            whole = Span(
                span.usage, min(each.start for each in marks), max(each.end for each in marks)
            )
            mark([whole], join(queue, {each.check for each in marks}))
            span.usage.marks.difference_update(marks)


def mark(spans: Sequence[Span], checks: Collection[Check]) -> None:
    for span in spans if checks else ():
        if span.start < span.end:
            span.usage.marks.update([Mark(span.start, span.end, check) for check in checks])


def clear(span: Span, kept: Collection[Check] = ()) -> None:
    marks = span.usage.marks
    for old in marks.copy():
        if old.check not in kept and old.start < span.end and span.start < old.end:
            ends = (old._replace(end=span.start), old._replace(start=span.end))
            marks.update([each for each in ends if each.start < each.end])
            marks.discard(old)


def join(queue: Queue | None, checks: Collection[Check]) -> list[Check]:
    """A new check for each device, which passes if all of those there do."""
    joined = []
    for device in {each.place.device for each in checks}:
        left = [each for each in checks if each.place.device is device]
        faults = frozenset().union(*(each.faults for each in left))
        own = queue if queue is not None and queue.device is device else None
        flags = [each.place for each in left]
        result = scopes.within(None, _any_of, flags[:_GROUP], own)
        for at in range(_GROUP, len(flags), _GROUP - 1):
            result = scopes.within(None, _any_of, [result, *flags[at : at + _GROUP - 1]], own)
        joined.append(Check(result, faults))
    return joined


def _any_of(flags: list[Place], queue: Queue | None) -> Place:
    flags = flags + flags[:1] * (_GROUP - len(flags))
    inputs = [nodes.Node(nodes.ARGUMENT, (), (), dtypes.BOOL, source=each) for each in flags]
    result = functools.reduce(elementwise.logical("or"), inputs)
    program = programs.Program(nodes.in_order([result]), [result], flags[0].device)
    return program.launch(flags, queue)[0]


def _note_raised(span: Span) -> None:
    """Its reader has had an error, so a kernel may now write it anew."""
    for check in on([span]):
        check.was_raised = True


def read_checked(span: Span, read: Callable[[], _Result]) -> _Result:
    """If the work that made a check has failed, the check counts as raised with that error."""
    try:
        # Asking for the booleans first saves a round trip.
        asked = _ask(span)
        result = read()
        _judge(span, *asked)
    except errors.Error:
        _note_raised(span)
        raise
    return result


def verify(span: Span) -> None:
    """Waits for the checks of those bytes, and raises if one has failed."""
    if span.usage.marks:
        _judge(span, *_ask(span))


def _ask(span: Span) -> tuple[set[Check], list[tuple[Check, int]]]:
    """The checks of those bytes, and the reads that tell whether all have passed."""
    pending = on([span])
    joined = join(None, pending) if len(pending) > 2 else pending
    return pending, [(check, inline.begin_read(check.place)) for check in joined]


def _judge(span: Span, pending: set[Check], reads: list[tuple[Check, int]]) -> None:
    for check, value in reads:
        flag: bytes | _bulk.Bytes | None = inline.finish_read(check.place, value)
        if flag is None:
            flag = np.empty(1, np.uint8)
            _bulk.read(_bulk.Target(check.place.session_impl, check.place.buffer.id, 0), flag)
        if flag[0]:
            _note_raised(span)
            is_index = check.faults != {elementwise.NEGATIVE_POWER}
            raise (errors.InvalidIndex if is_index else errors.InvalidArgument)(
                f"the array has no value, since {' or '.join(sorted(check.faults)[:4])}"
            )
    for check in pending:
        check.has_passed = True
