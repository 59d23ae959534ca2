"""Devices."""

from __future__ import annotations

import contextlib
import math
import os
from collections import abc
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from acceld import _default_device, errors, graphs, images, video
from acceld._connection._connection import encode_request
from acceld._data import _host, _sources
from acceld._data._shapes import shape_of
from acceld._session._bulk import Progress
from acceld._session._handle import Handle
from acceld._session._usage import Span
from acceld._stream._timeline import Timeline
from acceld.arrays import inline, nodes, scopes, transfers
from acceld.arrays.array import Array, shared_array, whole
from acceld.arrays.programs import recent_programs
from acceld.images import Image, Sampler
from acceld.programs import Program
from acceld.queues import Queue
from acceld.v1 import device_pb2, image_pb2, program_pb2, session_pb2

if TYPE_CHECKING:
    from acceld.sessions import Session


class DeviceInfo:
    """What a device is and can do."""

    def __init__(self, info: device_pb2.Device) -> None:
        self.info = info
        """The daemon's whole description, with the heaps and limits."""
        self.name: str = info.name
        """Such as "cuda:0"."""
        self.backend = _host.enum_name(device_pb2.BackendKind, "BACKEND_KIND_", info.backend)
        """Such as "cuda"."""
        self.model: str = info.model
        """Such as "NVIDIA H100 80GB HBM3"."""
        self.formats = [
            _host.enum_name(device_pb2.KernelFormat, "KERNEL_FORMAT_", each)
            for each in info.kernel_formats
        ]
        """What `Device.compile` takes."""
        self.features = [
            _host.enum_name(device_pb2.Feature, "FEATURE_", each) for each in info.features
        ]
        """What it can do that not every device can, such as "gemm" or "clusters"."""
        self.image_formats = {
            _host.enum_name(image_pb2.ImageFormat, "IMAGE_FORMAT_", each.format): [
                *(_host.enum_name(image_pb2.ImageUsage, "IMAGE_USAGE_", x) for x in each.usage),
                *["filterable"] * each.filterable,
            ]
            for each in info.image_formats
        }
        """For each format of its images, which of "storage", "sampled" and "filterable" it is."""

    def __repr__(self) -> str:
        return f"<acceld.{type(self).__name__} {self.name}: {self.model}>"


_MAX_UNSTAGED_BYTES, _MAX_MODEL_BYTES = 32 << 20, 1 << 30


class Device(DeviceInfo, Queue):
    """A device that a session has open. It is also the queue that operations use by default.

    `synchronize` covers all its queues.
    """

    def __init__(self, session: Session, opened: session_pb2.OpenDeviceResponse) -> None:
        DeviceInfo.__init__(self, opened.device)
        Queue.__init__(
            self, session._impl, session._impl.stream.register(opened.queue, opened.id), None
        )
        self.session = session
        self._recent_programs = recent_programs(self._session_impl, self._timeline)
        self._binding_alignment: int = max(self.info.limits.storage_offset_alignment, 16)
        # Stands for all buffers that kernels can write unseen, once there is one.
        self._exposed: Span | None = None
        # How many its own queue had before the last `array` that waited and succeeded.
        self._known_failures = 0
        self._uploads: Timeline | None = None
        _default_device.note_opened(self)

    def empty(
        self,
        shape: Any,
        dtype: DTypeLike = np.float32,
        *,
        memory: str = "device_local",
        wait: bool = True,
    ) -> Array:
        """An array that may hold this session's old bytes.

        `memory` is "device_local", or one that can be mapped: "host_visible", "host_cached" or
        "unified". Without `wait` there is no round trip, and a shortage fails the array's users.
        """
        return self._allocate(shape, dtype, memory, wait, zero=False)

    def zeros(
        self,
        shape: Any,
        dtype: DTypeLike = np.float32,
        *,
        memory: str = "device_local",
        wait: bool = True,
    ) -> Array:
        """Like `empty`, but all zeros."""
        return self._allocate(shape, dtype, memory, wait, zero=True)

    def array(
        self,
        data: Any,
        dtype: DTypeLike | None = None,
        *,
        memory: str = "device_local",
        progress: Progress | None = None,
        cache: bool = False,
    ) -> Array:
        """A copy of a NumPy array, a buffer, a CPU tensor with DLPack, a list or an `Array`.

        Up to 64 KiB in device-local memory take no round trip, and a shortage then fails its users.
        `progress` and `cache` are as for `Array.numpy` and `Array.write`.
        """
        wanted = None if dtype is None else _host.device_dtype(dtype)
        if isinstance(data, Array) and transfers.is_near(
            data, self, data.dtype if wanted is None else wanted
        ):
            copy = self.empty(data.shape, data.dtype, memory=memory, wait=False)
            copy[...] = data
            return copy
        values = _host.to_numpy(data, dtype)
        if scopes.is_tracing():
            return Array._of(nodes.host(values, self), may_be_scalar=False)
        is_plain = memory == "device_local" and progress is None and not cache
        is_small = is_plain and values.nbytes <= inline.MAX_BYTES
        if is_small and not self._expects_refusal() and (place := inline.upload(self, values)):
            return Array._at(place)
        failures = len(self._timeline.failures)
        array = self.empty(values.shape, values.dtype, memory=memory, wait=False)
        try:
            array.write(values, progress=progress, cache=cache)
        except BaseException:
            array.free()  # The traceback would keep it.
            raise
        self._known_failures = failures
        return array

    def image(
        self,
        pixels: Any,
        format: str | None = None,
        *,
        kind: str = "2d",
        levels: int = 1,
        usage: str | abc.Sequence[str] = (),
    ) -> Image:
        """An image whose first level has a copy of `pixels`, such as (height, width, 4) of uint8.

        By default the format follows from their type and channels. The rest is as for
        `empty_image`.
        """
        return images.upload(self, pixels, format, kind, levels, usage)

    def empty_image(
        self,
        shape: Any,
        format: str = "rgba8",
        *,
        kind: str = "2d",
        levels: int = 1,
        usage: str | abc.Sequence[str] = (),
    ) -> Image:
        """An image of (height, width) texels, all zeros.

        The kinds "3d", "array", "cube" and "cube_array" have the slices or layers as a first axis.
        `levels` counts the mip levels. `usage` is "storage" or "sampled", and by default all that
        `image_formats` lists.
        """
        return images.allocate(self, shape, format, kind, levels, usage)

    def sampler(
        self,
        filter: str = "nearest",
        address: str = "clamp",
        *,
        mip_filter: str | None = None,
        texel_coordinates: bool = False,
    ) -> Sampler:
        """`filter` is "nearest" or "linear", and so is `mip_filter`, which follows it by default.

        `address` is "clamp", "repeat", "mirror" or "border". With `texel_coordinates`, which only
        CUDA and OpenCL have, coordinates count texels instead of going from 0 to 1.
        """
        return Sampler(filter, address, mip_filter or filter, texel_coordinates)

    def decoder(
        self,
        codec: str,
        shape: Any,
        *,
        extradata: bytes | None = None,
        matrix: str | None = None,
        full_range: bool = False,
        max_frames: int = 20,
    ) -> video.Decoder:
        """A decoder of "h264", "vp8", "vp9" or "av1", for frames of (height, width) pixels.

        `extradata`, `matrix` ("bt601" or "bt709") and `full_range` are what the container says of
        the stream. The session is charged for `max_frames` frames, which it decodes ahead.
        """
        return video.Decoder(
            self,
            shape,
            max_frames,
            codec=codec,
            extradata=extradata or b"",
            matrix=video.matrix_number(matrix),
            full_range=full_range,
        )

    def encoder(
        self,
        codec: str,
        shape: Any,
        *,
        bitrate: int | None = None,
        frame_rate: float = 30,
        max_frames: int = 20,
    ) -> video.Encoder:
        """An encoder, likewise. `bitrate` is in bits per second, by default a quarter per pixel."""
        rates = {"bitrate": int(bitrate or 0), "frame_rate": float(frame_rate)}
        return video.Encoder(self, shape, max_frames, codec=codec, **rates)

    def shared(self, name: str) -> Array:
        """A read-only array of what some session of the tenant has offered with `Array.share`."""
        request = {"device": self._timeline.device, "name": name}
        return shared_array(*Handle.create(self, "buffer", "OpenSharedBuffer", request))

    def compile(
        self,
        source: str | bytes | os.PathLike[str],
        format: str | None = None,
        *,
        target: str | None = None,
        name: str = "",
        options: abc.Sequence[str] = (),
        defines: abc.Mapping[str, object] | None = None,
        headers: abc.Mapping[str, str | bytes | os.PathLike[str]] | None = None,
        include_dirs: _sources.Folders = (),
        constants: abc.Mapping[str | int, object] | None = None,
        instantiate: abc.Sequence[str] = (),
        timeout: float | None = None,
    ) -> Program:
        """Compiles source text, or loads a binary. A `Path` is read, and its ending is the format.

        The files that a `Path` includes are found beside it, or in `include_dirs`. `headers` has
        the text or the `Path` of any other, by its name in the source. `constants` are a shader's
        specialization constants, and `instantiate` lists C++ templates such as "reduce<float>".
        `name` is the file name in the compiler's messages. Slang is translated to `target`, or else
        to the best that works on the device. For an ONNX model, `headers` are files of external
        weights, and `constants` fix open lengths by their names.
        """
        request, _staged = self._load_request(
            source,
            format,
            target=target,
            name=name,
            options=options,
            defines=defines,
            headers=headers,
            include_dirs=include_dirs,
            constants=constants,
            instantiate=instantiate,
        )
        return Program(*Handle.create(self, "program", "LoadProgram", request, timeout))

    def validate(
        self,
        source: str | bytes | os.PathLike[str],
        format: str | None = None,
        *,
        timeout: float | None = None,
        **options: Any,
    ) -> errors.Error | None:
        """What `compile` would raise for these arguments, or None. None of the program runs."""
        request, _staged = self._load_request(source, format, **options)
        verdict = self._session_impl.call("Validate", request, timeout)
        return errors.from_message(verdict.error) if verdict.HasField("error") else None

    def queue(self) -> Queue:
        """A new queue, whose work is ordered with other queues' only through `after`."""
        session_impl, device = self._session_impl, self._timeline.device
        queue: Queue = session_impl.call(
            "CreateQueue",
            {"device": device},
            then=lambda created: Queue(
                session_impl, session_impl.stream.register(created.id, device), self
            ),
        )
        return queue

    def record(self) -> contextlib.AbstractContextManager[graphs.Graph]:
        """In this context, the thread's operations on the device go into a graph, and do not run.

        So do the expressions that it writes. Allocations, `write` and `numpy` still happen at once.
        """
        return graphs.record(self)

    def read_output(self) -> str:
        """What the kernels that have ended printed since the last call, or the last MiB of that.

        It works on a lost device too, whose output has the text of a failed assert.
        """
        output = self._session_impl.call("ReadOutput", {"device": self._timeline.device})
        gap = f"[{output.dropped_bytes} bytes are missing]\n" if output.dropped_bytes else ""
        return gap + bytes(output.text).decode(errors="replace")

    def close(self) -> None:
        """Ends its worker now, even inside a kernel, and frees everything on it."""
        if self._timeline.abandoned is not None:
            return
        request = {"device": self._timeline.device}

        def abandon(_: object) -> None:
            reason = errors.DeviceLost(f"device {self.name} was closed")
            self._session_impl.stream.abandon(self._timeline.device, reason)

        try:
            # What is batched should go first, but an endless kernel may be blocking the stream.
            try:
                self._session_impl.call("CloseDevice", request, timeout=1, then=abandon)
            except (errors.Timeout, errors.ConnectionBroken):
                self._session_impl.stream.outage.check()
                self._session_impl.call_at_once("CloseDevice", request, then=abandon)
        except errors.UnknownObject:
            self._session_impl.run(abandon)

    def _expects_refusal(self) -> bool:
        """Whether an allocation may well fail. Any recent failure could have been a shortage."""
        timeline = self._timeline
        has_failed = len(timeline.failures) != self._known_failures
        is_gone = (
            timeline.abandoned or self._session_impl.stream.lost(timeline.device)
        ) is not None
        return has_failed or is_gone or self.session._has_memory_limit

    def _upload_queue(self) -> Timeline | None:
        """One for small uploads alone, unless the device is at its limit of queues."""
        if self._uploads is None:
            stream, device = self._session_impl.stream, self._timeline.device

            def own(created: session_pb2.Created) -> None:
                self._uploads = timeline = stream.register(created.id, device)
                stream.retire_with(self, timeline)

            with contextlib.suppress(errors.LimitExceeded):
                self._session_impl.call("CreateQueue", {"device": device}, then=own)
        return self._uploads

    def _load_request(
        self, source: _sources.Text, format: str | None, **options: Any
    ) -> tuple[dict[str, Any], Array | None]:
        """A large model goes in an array, which must outlast the call."""
        format = format or _sources.format_of(source)
        if format is None:
            raise errors.InvalidArgument(
                f"give a format; {self.name} takes {', '.join(self.formats)}"
            )
        fields = _sources.encode(source, format, **options)
        size = len(fields["code"]) + sum(map(len, fields["headers"].values()))
        if format != "onnx" or size <= _MAX_UNSTAGED_BYTES:
            return {"device": self._timeline.device, "source": fields}, None
        if size > _MAX_MODEL_BYTES:
            raise errors.LimitExceeded(f"the model has {size >> 20} MiB; the limit is 1 GiB")
        encoded = _host.message(program_pb2.ProgramSource, **fields)
        staged = self.array(np.frombuffer(encoded, np.uint8))
        source_range = staged._placed().fields_in(self)
        return {"device": self._timeline.device, "staged_source": source_range}, staged

    def _allocate(self, shape: Any, dtype: DTypeLike, memory: str, wait: bool, zero: bool) -> Array:
        lengths, element = shape_of(shape), _host.device_dtype(dtype)
        if scopes.is_tracing():
            # Each call must have an array of its own.
            zeros = nodes.host(np.zeros((), element), self)
            return Array._of(nodes.broadcast(zeros, lengths), may_be_scalar=False)
        request = {
            "device": self._timeline.device,
            "size": min(math.prod(lengths) * element.itemsize, (1 << 64) - 1),
            "memory_type": _host.enum_value(device_pb2.MemoryType, "MEMORY_TYPE_", memory),
            "uninitialized": not zero,
        }
        if self._timeline.abandoned is not None:
            raise errors.fresh(self._timeline.abandoned)
        if wait:
            buffer, _ = Handle.create(self, "buffer", "AllocateBuffer", request)
        else:
            buffer = Handle.allocate(self, encode_request("AllocateBuffer", request))
        return whole(buffer, lengths, element)
