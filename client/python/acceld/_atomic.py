"""Steps that neither Ctrl-C nor another thread can split.

A signal handler can run, and raise, between any two bytecode instructions of the user's thread. So
that thread takes no lock and never calls gRPC. It only adds to queues, which the library's own
threads act on. Where two things must happen together, one call into the interpreter's C code does
both.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

_Entry = TypeVar("_Entry")

_lock = threading.RLock()


def _next_under_lock(steps: Iterator[Any]) -> Any:
    with _lock:
        return next(steps)


# Without the interpreter's lock, other threads run during a call into C too.
_next: Callable[[Iterator[Any]], Any] = (
    next if getattr(sys, "_is_gil_enabled", lambda: True)() else _next_under_lock
)


def append_numbered(append: Callable[[_Entry], None], entry: _Entry, numbers: Iterator[int]) -> int:
    """Appends `entry` and takes the next number, or does neither. Both must be built-ins."""
    number: int = _next(zip(numbers, map(append, (entry,))))[0]  # noqa: B905
    return number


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
