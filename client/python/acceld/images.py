"""Images and samplers."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import _wire, errors
from acceld._data import _host, _texels
from acceld._data._shapes import Shape, shape_of
from acceld._data._texels import Texel
from acceld._session import _bulk
from acceld._session._handle import Handle
from acceld.arrays import layouts, places, reading, scopes
from acceld.arrays.array import Array
from acceld.arrays.places import Place
from acceld.arrays.views import View
from acceld.sync import After, SyncPoint
from acceld.v1 import command_pb2, image_pb2

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue

_BYTES = np.dtype(np.uint8)


class Sampler:
    """How a kernel reads between and beyond an image's texels. It comes from `Device.sampler`."""

    def __init__(self, filter: str, address: str, mip_filter: str, texel_coordinates: bool) -> None:
        kind = image_pb2.Sampler
        self._message = kind(
            filter=_host.enum_value(kind.Filter, "FILTER_", filter),  # type: ignore[arg-type]
            mip_filter=_host.enum_value(kind.Filter, "FILTER_", mip_filter),  # type: ignore[arg-type]
            address=_host.enum_value(kind.Address, "ADDRESS_", address),  # type: ignore[arg-type]
            texel_coordinates=bool(texel_coordinates),
        )
        self._text = f"{filter}, {address}"

    def __repr__(self) -> str:
        return f"<acceld.Sampler {self._text}>"


class Image:
    """Texels that kernels sample, load and store. It comes from `Device.image` or `empty_image`.

    Its axes are NumPy's: the slices or layers if it has any, the rows, the columns, and the
    channels if there are several. `level`, `sampled` and slicing give views of the same texels.
    """

    def __init__(
        self, buffer: Handle, texel: Texel, kind: str, size: Sequence[int], levels: int
    ) -> None:
        self._buffer = buffer
        self._texel = texel
        self._kind = kind
        # These three are along z, y and x. The first is of level 0, and the others of the view.
        self._whole = tuple(size)
        self._origin: Shape = (0, 0, 0)
        self._size = self._whole
        # Which of those the view's shape has.
        self._axes: Shape = (1, 2) if kind == "2d" else (0, 1, 2)
        self._level = 0
        self._levels = levels
        self._all_levels = levels
        self._sampler: Sampler | None = None
        # As a kernel's argument, once it has been one.
        self._argument: tuple[bytes, Place] | None = None

    @property
    def device(self) -> Device:
        """The device that has it."""
        return self._buffer.device

    @property
    def format(self) -> str:
        """Such as "rgba8"."""
        return self._texel.format

    @property
    def kind(self) -> str:
        """One of "2d", "3d", "array", "cube" and "cube_array"."""
        return self._kind

    @property
    def levels(self) -> int:
        """The number of its mip levels."""
        return self._levels

    @property
    def shape(self) -> Shape:
        """That of `numpy()`."""
        return (*(self._size[axis] for axis in self._axes), *self._texel.axis)

    @property
    def dtype(self) -> np.dtype[Any]:
        """A channel as it is stored, such as uint8 for "rgba8"."""
        return self._texel.dtype

    def __repr__(self) -> str:
        return f"<acceld.Image {self.kind} {self.format} {self.shape} on {self.device.name}>"

    def level(self, index: int) -> Image:
        """One mip level alone. Without this, an image is read and written at its first."""
        if not -self._levels <= operator.index(index) < self._levels:
            raise errors.InvalidIndex(f"{self!r} has no level {index}; it has {self._levels}")
        self._check_whole("take the level first")
        level = self._level + index % self._levels
        return self._with(_level=level, _levels=1, _size=self._size_of(level))

    def sampled(self, sampler: Sampler) -> Image:
        """It together with a sampler, as one argument of a kernel."""
        if not isinstance(sampler, Sampler):
            raise errors.InvalidArgument(f"{sampler!r} is not from device.sampler")
        return self._with(_sampler=sampler)

    def __getitem__(self, index: Any) -> Image:
        """A region, for copies, `fill`, `numpy` and `write`: `image[16:32, :64]`."""
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) > len(self._axes):
            raise errors.InvalidIndex(f"a region of {self!r} has all channels of its texels")
        origin, size, axes = list(self._origin), list(self._size), list(self._axes)
        for axis, part in zip(self._axes, parts, strict=False):
            try:
                chosen = range(size[axis])[part]
            except (IndexError, TypeError, ValueError):
                chosen = range(0)
            if isinstance(chosen, int):
                chosen = range(chosen, chosen + 1)
                axes.remove(axis)
            if not chosen or chosen.step != 1:
                raise errors.InvalidIndex(
                    f"{part!r} is no run of texels along an axis of {size[axis]} in {self!r}"
                )
            origin[axis] += chosen.start
            size[axis] = len(chosen)
        return self._with(_origin=tuple(origin), _size=tuple(size), _axes=tuple(axes), _levels=1)

    def __setitem__(self, index: Any, data: Any) -> None:
        region = self[index]
        if isinstance(data, Image) and data._buffer is self._buffer:  # They may overlap.
            source, data = data, self.device.empty(data.shape, data.dtype)
            self.device.copy(source, data)
        if isinstance(data, Image | View):
            self.device.copy(data, region)
        elif np.shape(data) in ((), self._texel.axis):
            region.fill(data)
        else:
            region.write(data)

    def numpy(self, out: NDArray[Any] | None = None, *, after: After = None) -> NDArray[Any]:
        """Its texels, once the work that uses it has ended. Raises that work's error."""
        if (place := self._contiguous()) is not None:
            return Array._at(place).numpy(out, after=after)
        packed = Array._at(places.allocate(self.device, self.shape, self.dtype))
        _at_once(self, self, packed, after)
        return packed.numpy(out)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise errors.InvalidArgument("an image on a device cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def write(self, pixels: Any, *, after: After = None) -> None:
        """Replaces its texels, once the work that uses it has ended. It is like `Array.write`."""
        if not isinstance(pixels, Image | View):
            if not isinstance(pixels, bytes):
                pixels = _values_for(self, pixels)
            if (place := self._contiguous()) is not None:
                return Array._at(place).write(pixels, after=after)
            packed = Array._at(places.allocate(self.device, self.shape, self.dtype))
            packed.write(pixels)
            pixels = packed
        return _at_once(self, pixels, self, after).wait(None)

    def fill(self, value: Any, *, after: After = None) -> SyncPoint:
        """Sets every texel to a number for each channel, or to one for all, of type `dtype`."""
        return self.device.fill(self, value, after=after)

    def recover(self, *, after: After = None) -> SyncPoint:
        """`Queue.recover` for its levels."""
        return self.device.recover(Array._at(self._levels_place()), after=after)

    def free(self) -> None:
        """Frees its memory now, for all views of it. Work already submitted is safe."""
        self._buffer.release()

    def _with(self, **changes: Any) -> Image:
        view = copy.copy(self)
        vars(view).update(changes, _argument=None)
        return view

    def _description(self) -> tuple[object, ...]:
        return self._kind, self.format, self._whole, self._all_levels, self._level

    def _size_of(self, level: int) -> Shape:
        depth, height, width = (max(length >> level, 1) for length in self._whole)
        return (depth if self._kind == "3d" else self._whole[0], height, width)

    def _bytes_before(self, level: int) -> int:
        texels = sum(math.prod(self._size_of(each)) for each in range(level))
        return texels * self._texel.channels * self.dtype.itemsize

    def _check_whole(self, remedy: str) -> None:
        if self._size != self._size_of(self._level) or len(self._axes) < 2 + (self._kind != "2d"):
            raise errors.InvalidArgument(f"{self!r} is a region of an image: {remedy}")

    def _levels_place(self) -> Place:
        start, end = (self._bytes_before(self._level + each) for each in (0, self._levels))
        return Place(self._buffer, layouts.dense((end - start,), _BYTES, start))

    def _contiguous(self) -> Place | None:
        """Its texels as an array, unless they have gaps."""
        whole = self._size_of(self._level)
        first, last = (
            int(np.ravel_multi_index(at, whole))
            for at in (self._origin, tuple(np.add(self._origin, self._size) - 1))
        )
        if last + 1 - first != math.prod(self._size):
            return None
        start = self._bytes_before(self._level) + first * self._texel.channels * self.dtype.itemsize
        return Place(self._buffer, layouts.dense(self.shape, self.dtype, start))

    def _region(self, device: Device) -> dict[str, Any]:
        """The fields of an ImageRegion."""
        image = self._buffer.id_in(device)
        origin, size = self._origin[::-1], self._size[::-1]
        return {"image": image, "level": self._level, "origin": origin, "size": size}

    def _encode(self, device: Device) -> tuple[bytes, Place]:
        """A field of a Launch, and the bytes that it stands for."""
        image = self._buffer.id_in(device)
        if self._argument is None:
            self._check_whole("a kernel takes whole levels, so copy it to an image of its own")
            message = image_pb2.ImageArgument(image=image, level=self._level)
            if self._levels < self._all_levels:
                message.levels = self._levels
            if self._sampler is not None:
                message.sampler.CopyFrom(self._sampler._message)
            field = _wire.argument(_wire.IMAGE, message.SerializeToString())
            self._argument = field, self._levels_place()
        return self._argument


class Plan:
    """An image that has no memory yet."""

    def __init__(
        self, shape: Any, format: str, kind: str, levels: int, usage: str | Sequence[str]
    ) -> None:
        texel = _texels.of_format(format)
        number = _host.enum_value(image_pb2.ImageKind, "IMAGE_KIND_", kind)
        lengths, axes = shape_of(shape), 2 if kind == "2d" else 3
        if len(lengths) < axes or lengths[axes:] not in ((), (texel.channels,)):
            names = "height, width" if kind == "2d" else "depth, height, width"
            raise errors.InvalidArgument(
                f"a {kind} {format} image has the shape ({names}), "
                f"not {lengths}{_hint(lengths, texel)}"
            )
        size = (1, *lengths[:axes])[-3:]
        description = _host.message(
            image_pb2.ImageDescription,
            kind=number,
            format=texel.number,
            **dict(zip(("depth", "height", "width"), size, strict=True)),
            levels=levels,
            usage=[
                _host.enum_value(image_pb2.ImageUsage, "IMAGE_USAGE_", each)
                for each in ([usage] if isinstance(usage, str) else usage)
            ],
        )
        self.description = image_pb2.ImageDescription.FromString(description)
        self._arguments = texel, kind, size, levels

    def image_in(self, buffer: Handle) -> Image:
        return Image(buffer, *self._arguments)


def allocate(
    device: Device, shape: Any, format: str, kind: str, levels: int, usage: str | Sequence[str]
) -> Image:
    scopes.refuse_while_tracing("make an image")
    plan = Plan(shape, format, kind, levels, usage)
    request = {"device": device._timeline.device, "image": plan.description}
    return plan.image_in(Handle.create(device, "buffer", "AllocateBuffer", request)[0])


def upload(
    device: Device,
    pixels: Any,
    format: str | None,
    kind: str,
    levels: int,
    usage: str | Sequence[str],
) -> Image:
    if isinstance(pixels, Image):
        format = format or pixels.format
    elif not isinstance(pixels, View):
        is_list = format is not None and isinstance(pixels, list | tuple)
        pixels = _host.to_numpy(pixels, _texels.of_format(str(format)).dtype if is_list else None)
    if format is None:
        channels = math.prod(pixels.shape[2 if kind == "2d" else 3 :])
        format = _texels.of_values(channels, pixels.dtype).format
    image = allocate(device, pixels.shape, format, kind, levels, usage)
    try:
        image.write(pixels)
    except BaseException:
        image.free()  # The traceback would keep it.
        raise
    return image


def copy_texels(queue: Queue, source: Any, target: Any, after: After, timed: bool) -> SyncPoint:
    """`Queue.copy`, where one side or both are images."""
    if not (isinstance(source, Image | View) and isinstance(target, Image | View)):
        raise errors.InvalidArgument("both must be on a device: see Image.write and numpy")
    is_bytes = any(
        isinstance(each, View) and each.dtype == _BYTES and each.ndim == 1
        for each in (source, target)
    )
    sizes = {math.prod(each.shape) * each.dtype.itemsize for each in (source, target)}
    alike = source.dtype == target.dtype and _squeezed(source.shape) == _squeezed(target.shape)
    if not (alike or (is_bytes and len(sizes) == 1)):
        raise errors.InvalidArgument(
            f"cannot copy {source.shape} of {source.dtype} to {target.shape} of {target.dtype}"
        )
    from_side, read = _side(queue.device, source, writes=False)
    to_side, written = _side(queue.device, target, writes=True)
    body = _host.message(command_pb2.ImageCopy, source=from_side, target=to_side)
    effects = ((read,), (written,), (), ())
    return queue._submit(_wire.IMAGE_COPY, body, after, effects, effects, timed)


def clear(queue: Queue, image: Image, value: Any, after: After, timed: bool) -> SyncPoint:
    """`Queue.fill` for an image."""
    channels = image._texel.channels
    if np.shape(value) not in ((), (channels,)):
        raise errors.InvalidArgument(
            f"a texel of {image!r} takes 1 or {channels} numbers, not {np.shape(value)}"
        )
    numbers = np.broadcast_to(value, channels)
    _check_not_fractions(image, numbers)
    texel = _host.values_for(numbers, (channels,), image.dtype) if numbers.any() else None
    body = _host.message(
        command_pb2.ClearImage,
        region=image._region(queue.device),
        texel=b"" if texel is None else texel.tobytes(),
    )
    effects = ((), (image._contiguous() or image._levels_place(),), (), ())
    return queue._submit(_wire.CLEAR_IMAGE, body, after, effects, effects, timed)


def _side(device: Device, side: Image | View, writes: bool) -> tuple[dict[str, Any], Place]:
    if isinstance(side, Image):
        return {"region": side._region(device)}, side._contiguous() or side._levels_place()
    place = side._placed(device, writes).contiguous("copy through x.copy()")
    return {"range": place.fields_in(device)}, place


def _at_once(image: Image, source: Any, target: Any, after: After) -> SyncPoint:
    """A copy that follows all work on the image, as a transfer does, and is never recorded."""
    _bulk.await_users(reading.target_of(image._levels_place()))
    point: SyncPoint = scopes.within(None, copy_texels, image.device, source, target, after, False)
    return point


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _hint(shape: Shape, texel: Texel) -> str:
    if shape[-1:] == (3,):
        return ". No format has three channels: add a fourth, as `np.dstack` does"
    return f". Its texels have {texel.channels} channels" if len(shape) > 2 else ""


def _check_not_fractions(image: Image, values: NDArray[Any]) -> None:
    if values.dtype.kind == "f" and image.dtype.kind != "f" and values.any():
        raise errors.InvalidArgument(
            f"{image!r} stores {image.dtype}, not {values.dtype}: scale the values to its range, "
            "round them and convert them with astype, or use a format of floats"
        )


def _values_for(image: Image, pixels: Any) -> NDArray[Any]:
    values = _host.to_numpy(pixels, image.dtype if isinstance(pixels, list | tuple) else None)
    if _squeezed(values.shape) != _squeezed(image.shape):
        raise errors.InvalidArgument(
            f"cannot put {values.shape} into {image!r}{_hint(values.shape, image._texel)}"
        )
    _check_not_fractions(image, values)
    return _host.values_for(values.reshape(image.shape), image.shape, image.dtype)
