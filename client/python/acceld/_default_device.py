"""The device for arrays that have none when their values are needed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from acceld import errors
from acceld._session import _usage

if TYPE_CHECKING:
    from acceld.devices import Device


class _State:
    def __init__(self) -> None:
        self.opened: dict[int, weakref.ref[Device]] = {}
        self.chosen: Device | None = None
        self.connect: Callable[[], Device] | None = None


_state = _State()


def connect_with(connect: Callable[[], Device]) -> None:
    """Sets how to get a device when none is open."""
    _state.connect = connect


def note_opened(device: Device) -> None:
    _usage.add_weakly(_state.opened, device)


def open_devices() -> list[Device]:
    return [each for each in _usage.living(_state.opened) if _is_usable(each)]


def set_default_device(device: Device | None) -> None:
    """Chooses the device for arrays that are made without one, and meet none that has one."""
    _state.chosen = device


def default_device() -> Device:
    """The one given to `set_default_device`, or else the only one that is open.

    If none is open, it connects to $ACCELD_ADDRESS and opens $ACCELD_DEVICE, or else the best.
    """
    if (chosen := _state.chosen) is not None and _is_usable(chosen):
        return chosen
    devices = open_devices()
    if len(devices) == 1:
        return devices[0]
    if devices or _state.connect is None:
        raise errors.InvalidArgument(
            f"no operand is on a device, and {len(devices)} are open: pass `device`, or call "
            "acceld.set_default_device"
        )
    _state.chosen = device = _state.connect()
    return device


def _is_usable(device: Device) -> bool:
    stream, timeline = device._session_impl.stream, device._timeline
    return not (stream.outbox.closed or timeline.abandoned or stream.lost(timeline.device))
