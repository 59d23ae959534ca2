"""Functions that rearrange elements. They give views wherever NumPy's do."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from acceld import errors
from acceld._data import _shapes
from acceld._data._shapes import Shape
from acceld.arrays import assignment, dtypes, nodes, reductions, views
from acceld.arrays.array import Array, tensor


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of those shapes give together."""
    return _shapes.broadcast(*map(_shapes.shape_of, shapes))


def broadcast_to(x: Any, /, shape: Any) -> Array:
    """A read-only view that repeats it along new axes, and along those of length 1."""
    array = tensor(x)
    return array._viewed(array._layout.broadcast(_shapes.shape_of(shape)))


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Views of them that have one shape."""
    given = [*map(tensor, arrays)]
    shape = _shapes.broadcast(*(each.shape for each in given))
    return tuple(broadcast_to(each, shape) for each in given)


def concat(arrays: Iterable[Any], /, axis: int | None = 0) -> Array:
    """Joined along an axis that they have, or with None flattened and joined."""
    parts = [*map(views.node_of, arrays)]
    if axis is None:
        parts, axis = [*map(nodes.flatten, parts)], 0
    return Array._of(nodes.concatenate(parts, axis))


concatenate = concat


def stack(arrays: Iterable[Any], /, axis: int = 0) -> Array:
    """Joined along a new axis."""
    return Array._of(nodes.stack([*map(views.node_of, arrays)], axis))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Its parts along that axis."""
    return tuple(moveaxis(x, axis, 0))


def expand_dims(x: Any, /, axis: Any = 0) -> Array:
    """A view with new axes of length 1 at those places."""
    array = tensor(x)
    rank = array.ndim + len(_shapes.integers(axis))
    new = _shapes.axes_of(axis, rank)
    return array[(*(None if each in new else slice(None) for each in range(rank)), ...)]


def squeeze(x: Any, /, axis: Any = None) -> Array:
    """A view without those axes of length 1."""
    return tensor(x).squeeze(axis)


def flip(x: Any, /, axis: Any = None) -> Array:
    """A view that is reversed along those axes, or all."""
    array = tensor(x)
    return array._viewed(array._layout.flipped(_shapes.axes_of(axis, array.ndim)))


def moveaxis(x: Any, source: Any, destination: Any, /) -> Array:
    """A view with those axes at other places."""
    array = tensor(x)
    moved, places = (_shapes.axes_of(each, array.ndim) for each in (source, destination))
    if len(moved) != len(places):
        raise errors.InvalidArgument(f"{source} and {destination} name different numbers of axes")
    order = [axis for axis in range(array.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return array.transpose(order)


def permute_dims(x: Any, /, axes: Any = None) -> Array:
    """A view with the axes in that order."""
    return tensor(x).transpose(axes)


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    return tensor(x).mT


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """With another shape. It is a view if its strides allow that, and `copy` is not true."""
    return tensor(x).reshape(shape, copy=copy)


def along(x: Array, axis: int, index: Any) -> Array:
    """`x` with that index for one axis."""
    return x[(*[slice(None)] * axis, index)]


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Array:
    """Each element that many times. For counts on a device, it waits for their sum."""
    array = tensor(x).reshape(-1) if axis is None else tensor(x)
    axis = _shapes.axis_of(axis or 0, array.ndim)
    before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        (count,) = _shapes.shape_of(repeats)
        repeated = broadcast_to(expand_dims(array, axis + 1), (*before, length, count, *after))
        return Array._of(nodes.reshape(repeated._node(), (*before, length * count, *after)))
    if not isinstance(repeats, Array):
        return array.take(np.repeat(np.arange(length), repeats), axis)
    if repeats.dtype.kind not in "iu":
        raise errors.InvalidType(f"the counts must be integers, not {repeats.dtype}")
    counts = broadcast_to(repeats, (length,)).astype(dtypes.INT64)
    least, total = stack([counts.min(), counts.sum()]).tolist() if length else (0, 0)
    if least < 0:
        raise errors.InvalidArgument(f"an element cannot be repeated {least} times")
    ends, places = counts.cumsum()._node(), nodes.iota((total,), dtypes.INT64)
    sources = reductions.searchsorted(ends, places, right=True, result=dtypes.INT32)
    return Array._of(nodes.gather(array._node(), sources, axis))


def roll(x: Any, /, shift: Any, axis: Any = None) -> Array:
    """With the elements moved along those axes. Those that pass the end come in at the start."""
    array = tensor(x)
    if axis is None:
        return roll(array.reshape(-1), shift, 0).reshape(array.shape)
    shifts, axes = (np.array(_shapes.integers(each), object) for each in (shift, axis))
    for distance, each in np.broadcast(shifts, axes):
        at = _shapes.axis_of(each, array.ndim)
        if cut := -distance % max(array.shape[at], 1):
            array = concat([along(array, at, slice(cut, None)), along(array, at, slice(cut))], at)
    return array.copy()


def tile(x: Any, repetitions: Any, /) -> Array:
    """The whole array that many times along each axis."""
    node, counts = views.node_of(x), _shapes.shape_of(repetitions)
    rank = max(node.ndim, len(counts))
    node = nodes.reshape(node, (1,) * (rank - node.ndim) + node.shape)
    for axis, count in enumerate((1,) * (rank - len(counts)) + counts):
        if count != 1:
            shape = node.shape
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            node = nodes.broadcast(nodes.reshape(node, (outer, 1, inner)), (outer, count, inner))
            node = nodes.reshape(node, (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))
    return Array._of(node, may_be_scalar=False)


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """NumPy's, with the mode "constant" and one value, "edge", "reflect", "symmetric" or "wrap"."""
    array = tensor(x)
    if isinstance(pad_width, dict):
        by_axis = {_shapes.axis_of(axis, array.ndim): each for axis, each in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    pairs = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2)).tolist()
    widths = [_shapes.shape_of(pair) for pair in pairs]
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, width in enumerate(widths):
            sources = np.pad(np.arange(array.shape[axis]), width, mode)  # type: ignore[call-overload]
            array = array.take(sources, axis)
        return array
    background = assignment.converted(constant_values, array.dtype)
    if mode != "constant" or background.shape:
        raise errors.InvalidArgument(
            f"padding takes no mode {mode!r} with {background.shape} values"
        )
    shape = tuple(map(operator.add, array.shape, map(sum, widths)))
    if not array.size:
        return Array._of(nodes.copy(nodes.broadcast(background, shape), array._own_device()))
    starts = tuple(width[0] for width in widths)
    return Array._of(nodes.pad(array._node(), background, shape, starts, (1,) * array.ndim))
