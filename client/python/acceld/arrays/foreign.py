"""Other libraries' arrays that are in a session's buffers, such as acceld_torch's tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# By the class. Each gives an `Array` of the same memory, or else the value itself.
_viewers: dict[type, Callable[[Any], Any]] = {}


def register(kind: type, viewer: Callable[[Any], Any]) -> None:
    _viewers[kind] = viewer


def as_view(value: Any) -> Any:
    """For an operation that is submitted at once, while `value` keeps the memory."""
    for kind, viewer in _viewers.items():
        if isinstance(value, kind):
            return viewer(value)
    return value
