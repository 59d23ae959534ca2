"""Which of the daemon's devices PyTorch's indices stand for, and the link to each."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading

import acceld
from acceld import _default_device
from acceld.v1 import device_pb2

from acceld_torch._link import Link

_lock = threading.RLock()
_links: dict[int, Link] = {}


class _Choice:
    session: acceld.Session | None = None
    # The first is the one that was asked for, and the others are its backend's.
    devices: tuple[acceld.DeviceInfo, ...] = ()


def _runs_torch(device: acceld.DeviceInfo) -> bool:
    return device_pb2.FEATURE_TORCH in device.info.features


def _already_open() -> acceld.Device | None:
    """The program's own, so that its kernels take tensors."""
    if not _default_device.open_devices():
        return None
    with contextlib.suppress(acceld.InvalidArgument):
        if _runs_torch(device := acceld.default_device()):
            return device
    return None


def _refusal(session: acceld.Session, device: acceld.DeviceInfo) -> str:
    able = [each.name for each in session.devices() if _runs_torch(each)]
    state = session._impl.call_at_once("GetServerInfo", {}).torch or "the daemon is too old for it"
    advice = f". Set $ACCELD_DEVICE to one that does: {', '.join(able)}" if able else ""
    return f"{device.name} at {session.address} does not run PyTorch (PyTorch: {state}){advice}"


def _choose() -> tuple[acceld.Session, tuple[acceld.DeviceInfo, ...]]:
    first: acceld.DeviceInfo
    if (opened := _already_open()) is not None:
        session, first = opened.session, opened
    else:
        wanted = os.environ.get("ACCELD_DEVICE") or "auto"
        session = acceld.connect(device=wanted, name=os.path.basename(sys.argv[0])[:64])
        selector = {"name": session._placement.get(wanted, wanted)}
        best = session._impl.call_at_once("ListDevices", {"selector": selector}).devices[0]
        first = acceld.DeviceInfo(best)
    if not _runs_torch(first):
        raise acceld.Unsupported(_refusal(session, first))
    others = [
        each
        for each in session.devices()
        if each.info.backend == first.info.backend and each.name != first.name
    ]
    return session, (acceld.DeviceInfo(first.info), *others)


def _chosen() -> tuple[acceld.Session, tuple[acceld.DeviceInfo, ...]]:
    with _lock:
        session = _Choice.session
        if session is None or session._impl.stream.outbox.closed:
            if session is not None and session._impl.stream.is_inherited:
                session._impl.stream.check()
            session, _Choice.devices = _choose()
            _Choice.session = session
        return session, _Choice.devices


def info(index: int) -> acceld.DeviceInfo:
    """It connects, but opens no device."""
    try:
        session, devices = _chosen()
    except acceld.Error as error:
        raise RuntimeError(f"cannot use acceld:{index}: {error}") from error
    if not 0 <= index < len(devices):
        names = ", ".join(each.name for each in devices)
        raise RuntimeError(f"there is no acceld:{index}; {session.address} has {names}")
    return devices[index]


def _open(index: int) -> acceld.Device:
    name = info(index).name
    return _chosen()[0].device(name)


@functools.cache
def _count_once(*circumstances: object) -> int:
    with contextlib.suppress(acceld.Error):
        _chosen()
    return len(_Choice.devices)


def count() -> int:
    """PyTorch asks in every backward pass, even on the CPU, so this tries to connect only once."""
    return len(_Choice.devices) or _count_once(
        os.environ.get("ACCELD_ADDRESS"), *map(id, _default_device.open_devices())
    )


def get(index: int) -> Link:
    if (link := _links.get(index)) is None:
        link = _links.setdefault(index, Link(index, functools.partial(_open, index), get))
    return link


def is_any_open() -> bool:
    return any(link.is_open for link in list(_links.values()))


def is_inherited() -> bool:
    """Whether this is a forked child of the process that has the session."""
    return _Choice.session is not None and _Choice.session._impl.stream.is_inherited


@atexit.register
def _stop() -> None:
    for link in list(_links.values()):
        link.stop()
