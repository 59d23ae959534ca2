"""Steps that neither Ctrl-C nor another thread can split.

A signal handler can run, and raise, between any two bytecode instructions of the user's thread. So
that thread takes no lock and never calls gRPC. It only adds to queues, which the library's own
threads act on. Where several things must happen together, one call into the interpreter's C code
does them all.
"""

from __future__ import annotations

import functools
import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from typing import Any, NoReturn, TypeVar

_Entry = TypeVar("_Entry")

# A built-in function, and its arguments.
Step = tuple[Any, ...]

HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()

_lock = threading.RLock()
_exhaust = deque[object](maxlen=0).extend


def _next_under_lock(steps: Iterator[Any]) -> Any:
    with _lock:
        return next(steps)


# Without the interpreter's lock, other threads run during a call into C too.
_next: Callable[[Iterator[Any]], Any] = next if HAS_GIL else _next_under_lock


def append_numbered(append: Callable[[_Entry], None], entry: _Entry, numbers: Iterator[int]) -> int:
    """Appends `entry` and takes the next number, or does neither. Both must be built-ins."""
    number: int = _next(zip(numbers, map(append, (entry,))))[0]  # noqa: B905
    return number


def drain(extend: Callable[[Iterator[Any]], None], steps: Iterator[Any]) -> None:
    """Goes through all of `steps`, which are of built-ins, with nothing in between."""
    _next(map(extend, (steps,)))


def append_and_raise(
    append: Callable[[_Entry], None], entry: _Entry, make_error: Callable[[], BaseException]
) -> NoReturn:
    """Appends `entry` and raises, or does neither."""
    # A generator that has ended raises whatever is thrown into it, and runs no instruction.
    ended = (None for _ in ())
    list(ended)
    # The error leaves its list. Otherwise its traceback would be a cycle, which keeps arrays alive.
    errors = iter([make_error()].pop, None)
    raising_the_error = zip(map(append, (entry,)), map(ended.throw, errors), strict=True)
    next(raising_the_error)
    raise AssertionError("unreachable")


def run(steps: Sequence[Step]) -> None:
    """Takes the steps in order, and stops after one whose result is true.

    No signal handler runs between them. With HAS_GIL no other thread does, up to a system call.
    """
    any(_results(steps))


def _results_of_partials(steps: Sequence[Step]) -> Iterator[object]:
    return map(functools.partial.__call__, list(starmap(functools.partial, steps)))


_results: Callable[[Sequence[Step]], Iterator[object]] = _results_of_partials
if sys.version_info >= (3, 11):
    _results = functools.partial(starmap, operator.call)


def ignoring(calls: Iterator[object]) -> Step:
    """A step that goes through a `map` of a built-in, whatever its results."""
    return _exhaust, calls


class Guard:
    """A lock for the library's threads, which lets any thread change what it guards.

    Such a thread notes `version[0]`, reads without the lock, and works out its steps. `commit`
    takes them only if nothing can have changed meanwhile. So the thread never holds anything that
    others wait for.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A new object after each change, and None while the lock is held.
        self.version: list[object] = [object()]

    def acquire(self, blocking: bool = True) -> bool:
        if not self._lock.acquire(blocking):
            return False
        self.version[0] = None
        return True

    def release(self, *exception: object) -> None:
        self.version[0] = object()
        self._lock.release()

    __enter__ = acquire
    __exit__ = release

    def commit(self, version: object, steps: Sequence[Step], unless: Sequence[Step] = ()) -> None:
        """`version` is not None. Nothing happens either if a step of `unless` gives true."""
        has_changed = (operator.ne, self.version, [version])
        change = (operator.setitem, self.version, 0, object())
        any(_results((has_changed, *unless, change, *steps)))
