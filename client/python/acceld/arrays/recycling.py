"""Using the buffer of a small result that has been read and dropped for the next result.

Allocating and freeing it would be a quarter of the time of a line such as `(x + 1).numpy()`. The
outbox keeps the place for about a millisecond at most, which is as long as a free may stay unsent.
"""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from acceld._data._shapes import Shape
from acceld._util import _atomic
from acceld.arrays.dtypes import DType
from acceld.arrays.places import Place

if TYPE_CHECKING:
    from acceld.devices import Device


def offer(place: Place) -> None:
    """It is a whole buffer from `places.allocate`, and a read has shown that this succeeded."""
    if _UNSHARED is not None:
        place.session_impl.stream.outbox.retain_briefly(place)


def take(device: Device, shape: Shape, dtype: DType) -> Place | None:
    """As `places.allocate`, for an output of the next operation on the device's own queue."""
    retained = device._session_impl.stream.outbox.retained
    try:
        place, counts = _pop_and_count(retained) if retained else (None, None)
    except IndexError:  # Another thread was first.
        return None
    if place is None or counts != _UNSHARED:
        return None
    buffer, usage = place.buffer, place.usage
    if buffer.device is not device or place.dtype is not dtype or place.layout.shape != shape:
        return None
    is_known_elsewhere = usage.is_exposed or usage.outside_writers or usage.marks
    if buffer.released or is_known_elsewhere or usage.other_reads or usage.other_writes:
        return None
    return place


def _pop_and_count(retained: list[Any]) -> tuple[Place, tuple[int, int, int]]:
    """Arrays and nodes refer to a place, other places to its buffer, and graphs to its usage."""
    place = retained.pop()
    return place, (
        sys.getrefcount(place),
        sys.getrefcount(place.buffer),
        sys.getrefcount(place.usage),
    )


def _imitation() -> SimpleNamespace:
    usage = object()
    return SimpleNamespace(buffer=SimpleNamespace(usage=usage), usage=usage)


# The counts of a place that nothing else knows, which differ between versions of Python.
_UNSHARED = (
    _pop_and_count([_imitation()])[1] if _atomic.HAS_GIL and hasattr(sys, "getrefcount") else None
)
