"""Ownership of the daemon's objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acceld import errors
from acceld._stream import encode

if TYPE_CHECKING:
    from acceld.devices import Device

_RELEASES = {
    "buffer": "free_buffer",
    "graph": "destroy_graph",
    "mapping": "unmap_buffer",
    "program": "unload_program",
}


class Handle:
    """An object on a device, which is released when this is collected, or before."""

    __slots__ = ("_release", "device", "id")

    def __init__(self, device: Device, kind: str, object_id: int, owned: bool = True) -> None:
        self.device = device
        self.id = object_id
        # A list, since popping from one is atomic.
        self._release = [encode(**{_RELEASES[kind]: {kind: object_id}})] if owned else []

    @property
    def released(self) -> bool:
        return not self._release

    def release(self) -> None:
        try:
            command = self._release.pop()
        except IndexError:
            return
        self.device._lease.stream.release(self.device._timeline, command)

    __del__ = release

    def id_in(self, device: Device) -> int:
        """Its id, for a command to `device`. In another session that would name something else."""
        if device._lease is not self.device._lease:
            raise errors.InvalidArgument("the object belongs to another session")
        return self.id
