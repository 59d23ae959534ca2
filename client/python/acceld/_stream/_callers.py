"""A number for each of the user's threads, so that each is told of failures for itself."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref

from acceld.v1 import command_pb2

_numbers = itertools.count(1)
_alive: dict[int, weakref.ref[_Life]] = {}


class _Life:
    """Collected when its thread ends."""


class _Caller(threading.local):
    def __init__(self) -> None:
        self.number = next(_numbers)
        # As the field of a SubmitRequest.
        self.field: bytes = command_pb2.SubmitRequest(caller=self.number).SerializeToString()
        self._life = _Life()
        _alive[self.number] = weakref.ref(self._life, functools.partial(_alive.pop, self.number))


current = _Caller()


def is_alive(number: int) -> bool:
    return number in _alive
