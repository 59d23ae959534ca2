"""Video decoders and encoders, whose frames are images on the device."""

from __future__ import annotations

import collections
import dataclasses
import heapq
import operator
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _wire, errors, images
from acceld._data import _host
from acceld._data._shapes import shape_of
from acceld._session._handle import Handle
from acceld._session._usage import NO_EFFECTS, Effects
from acceld.arrays import scopes
from acceld.arrays.array import Array
from acceld.images import Image
from acceld.sync import SyncPoint
from acceld.v1 import command_pb2, video_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

_MAX_PACKET_BYTES = (2 << 20) - 256
_HEADER_BYTES = 8
# A first read has the header, and all of most packets.
_FIRST_READ_BYTES = 64 << 10
# How many packets are on their way to the host while the next frame is sent.
_PACKETS_AHEAD = 2


@dataclasses.dataclass(frozen=True)
class Packet:
    """One compressed frame, as a container stores it."""

    data: bytes
    """Its bytes."""
    timestamp: int
    """When it is shown, in any unit. Only the order matters here."""
    key: bool
    """Whether decoding can begin with it."""


class _Codec:
    def __init__(self, device: Device, shape: Any, max_frames: int, **fields: Any) -> None:
        scopes.refuse_while_tracing("make a video codec")
        lengths = shape_of(shape)
        if len(lengths) < 2 or lengths[2:] not in ((), (4,)):
            raise errors.InvalidArgument(f"frames have the shape (height, width), not {lengths}")
        if operator.index(max_frames) < 1:
            raise errors.InvalidArgument(f"max_frames is {max_frames}; it must be at least 1")
        description = _host.message(
            video_pb2.CodecDescription,
            height=lengths[0],
            width=lengths[1],
            max_frames=max_frames,
            **fields,
        )
        request = {
            "device": device._timeline.device,
            "codec": video_pb2.CodecDescription.FromString(description),
        }
        self._handle = Handle.create(device, "buffer", "AllocateBuffer", request)[0]
        self._shape = lengths[:2]
        self._max_frames = max_frames
        self._next_number = 0
        self._lock = threading.Lock()

    @property
    def device(self) -> Device:
        """The device that has it."""
        return self._handle.device

    def free(self) -> None:
        """Frees it now. Work already submitted is safe."""
        self._handle.release()

    def _take_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _submit(self, kind: int, body: bytes, effects: Effects) -> SyncPoint:
        if scopes.current.get() is not None:
            raise errors.InvalidArgument("a codec's work cannot be recorded or traced")
        return self.device._submit(kind, body, None, (self._handle, effects), effects)

    def _frame_in(self, image: Any) -> int:
        if not isinstance(image, Image):
            raise errors.InvalidArgument(f"a frame is an image, not a {type(image).__name__}")
        image._check_whole("a frame is a whole image")
        if image._level != 0:
            raise errors.InvalidArgument("a frame is the first level of an image")
        return image._buffer.id_in(self.device)


class Decoder(_Codec):
    """Turns packets into images. It comes from `Device.decoder`."""

    def frames(
        self, packets: Iterable[Packet], out: Image | None = None
    ) -> Iterator[tuple[int, Image]]:
        """Takes packets in their stream's order, and gives (timestamp, image) in that of display.

        The first must be a key frame. Nothing waits for the decoder: if a packet is corrupt, it is
        the use of its image that raises, and of those up to the next key frame. Each image is new,
        unless all go to `out`.
        """
        if not self._lock.acquire(blocking=False):
            raise errors.InvalidArgument("the decoder has not finished its last packets")
        try:
            in_flight: list[tuple[int, int]] = []
            for packet in packets:
                heapq.heappush(in_flight, self._send(packet))
                if len(in_flight) == self._max_frames:
                    yield self._receive(*heapq.heappop(in_flight), out)
            self._step(flush=True)
            while in_flight:
                yield self._receive(*heapq.heappop(in_flight), out)
        finally:
            # The gap keeps later packets from continuing these.
            self._take_number()
            self._lock.release()

    def _step(self, effects: Effects = NO_EFFECTS, **step: Any) -> None:
        body = _host.message(command_pb2.Decode, decoder=self._handle.id, **step)
        self._submit(_wire.DECODE, body, effects)

    def _send(self, packet: Packet) -> tuple[int, int]:
        if not isinstance(packet, Packet) or packet.timestamp is None:
            raise errors.InvalidArgument("each packet must be an acceld.Packet with a timestamp")
        data, number = bytes(packet.data), self._take_number()
        if len(data) > _MAX_PACKET_BYTES:
            raise errors.LimitExceeded(
                f"frame {number} has {len(data)} bytes; the limit is {_MAX_PACKET_BYTES}"
            )
        self._step(send={"number": number, "key": bool(packet.key), "data": data})
        return packet.timestamp, number

    def _receive(self, timestamp: int, number: int, out: Image | None) -> tuple[int, Image]:
        image = (
            images.allocate(self.device, self._shape, "rgba8", "2d", 1, ()) if out is None else out
        )
        target = self._frame_in(image)
        effects = ((), (), (image.level(0)._levels_place(),), ())
        self._step(effects, receive={"number": number, "image": target})
        return timestamp, image


@dataclasses.dataclass
class _Frame:
    number: int
    timestamp: int
    sent: SyncPoint


class Encoder(_Codec):
    """Turns images into packets. It comes from `Device.encoder`."""

    def __init__(self, device: Device, shape: Any, max_frames: int, **fields: Any) -> None:
        super().__init__(device, shape, max_frames, encoder=True, **fields)
        self._sent: collections.deque[_Frame] = collections.deque()
        self._asked: collections.deque[tuple[_Frame, Array]] = collections.deque()
        self._spare: list[Array] = []
        self._ready: list[Packet] = []

    def encode(
        self, image: Image, timestamp: int | None = None, *, key: bool = False
    ) -> list[Packet]:
        """Adds a frame, and returns the packets of earlier frames that are ready.

        The timestamp is passed on to its packet, and by default counts the frames. If the work that
        was to write an earlier image has failed, this raises that error once. The video then lacks
        that frame, and no packet is lost.
        """
        with self._lock:
            source = self._frame_in(image)
            if (image.format, image.shape[:-1]) != ("rgba8", self._shape):
                raise errors.InvalidArgument(
                    f"the frames are rgba8 images of {self._shape}, not {image!r}"
                )
            number = self._take_number()
            effects = ((image._levels_place(),), (), (), ())
            sent = self._step(effects, send={"number": number, "key": key, "image": source})
            self._sent.append(_Frame(number, number if timestamp is None else timestamp, sent))
            return self._collect(self._max_frames - 1, _PACKETS_AHEAD)

    def flush(self) -> list[Packet]:
        """Returns the remaining packets. If it raises a frame's error, call it again."""
        with self._lock:
            self._step(flush=True)
            return self._collect(0, 0)

    def _step(self, effects: Effects = NO_EFFECTS, **step: Any) -> SyncPoint:
        body = _host.message(command_pb2.Encode, encoder=self._handle.id, **step)
        return self._submit(_wire.ENCODE, body, effects)

    def _collect(self, left_sent: int, left_asked: int) -> list[Packet]:
        while len(self._sent) > left_sent:
            self._ask(self._sent.popleft())
            if len(self._asked) > _PACKETS_AHEAD:
                self._read(*self._asked.popleft())
        while len(self._asked) > left_asked:
            self._read(*self._asked.popleft())
        ready, self._ready = self._ready, []
        return ready

    def _ask(self, frame: _Frame) -> None:
        # No codec makes a frame larger than its pixels, apart from its headers.
        capacity = 4 * self._shape[0] * self._shape[1] + _FIRST_READ_BYTES
        buffer = (
            self._spare.pop()
            if self._spare
            else self.device.empty(capacity, np.uint8, memory="host_cached")
        )
        place = buffer._placed(self.device, True)
        self._step(
            ((), (), (place,), ()),
            receive={"number": frame.number, "range": place.fields_in(self.device)},
        )
        self._asked.append((frame, buffer))

    def _read(self, frame: _Frame, buffer: Array) -> None:
        self._spare.append(buffer)
        try:
            data = buffer[:_FIRST_READ_BYTES].numpy().tobytes()
        except errors.Error:
            frame.sent.wait(None)  # Its error would be the cause.
            raise
        size, key = np.frombuffer(data, "<u4", 2).tolist()
        end = _HEADER_BYTES + size
        if end > len(data):
            data += buffer[len(data) : end].numpy().tobytes()
        self._ready.append(Packet(data[_HEADER_BYTES:end], frame.timestamp, bool(key)))


def matrix_number(name: str | None) -> int:
    return (
        0 if name is None else _host.enum_value(video_pb2.CodecDescription.Matrix, "MATRIX_", name)
    )
