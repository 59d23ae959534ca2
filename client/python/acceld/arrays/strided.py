"""Reading and replacing the elements of a node that a layout picks, as if the node were stored."""

from __future__ import annotations

import math
from typing import NamedTuple

from acceld import errors
from acceld._data import _shapes
from acceld._data._shapes import Shape
from acceld.arrays import elementwise, nodes
from acceld.arrays.layouts import Layout
from acceld.arrays.nodes import Node


class _Window(NamedTuple):
    """A slice of the node, once that has the shape `whole`."""

    whole: Shape
    shape: Shape
    starts: Shape
    steps: Shape
    # The layout's axes, in the order in which the slice has them.
    order: Shape


def read(base: Node, layout: Layout) -> Node:
    base = _as_elements_of(base, layout)
    if not layout.size:
        return nodes.constant(0, layout.dtype, layout.shape, base.device)
    if layout.is_contiguous and layout.size == base.size:
        return nodes.reshape(base, layout.shape)
    distinct = layout._replace(shape=tuple(n if stride else 1 for n, stride in layout.axes))
    if (window := _window(base.size, distinct)) is None:
        picked = nodes.gather(nodes.flatten(base), _positions(distinct), 0)
    else:
        whole = nodes.reshape(base, window.whole)
        part = nodes.window(whole, window.shape, window.starts, window.steps)
        part = nodes.reshape(part, distinct.transposed(window.order).shape)
        picked = nodes.transpose(part, _shapes.inverse(window.order))
    return nodes.broadcast(picked, layout.shape)


def write(base: Node, layout: Layout, value: Node) -> Node:
    """`base` with `value`, which has the layout's shape and type, in those elements."""
    old = _as_elements_of(base, layout)
    if layout.is_contiguous and layout.size == base.size:
        new = value
    elif (window := _window(base.size, layout)) is None:
        new = nodes.scatter(nodes.flatten(old), _positions(layout), value, 0)
    else:
        part = nodes.reshape(nodes.transpose(value, window.order), window.shape)
        whole = nodes.reshape(old, window.whole)
        new = nodes.pad(part, whole, window.whole, window.starts, window.steps)
    return nodes.bitcast(nodes.reshape(new, base.shape), base.dtype)


def can_describe(base: Node, layout: Layout) -> bool:
    item = base.dtype.itemsize
    return layout.dtype.itemsize == item and not math.gcd(layout.offset, *layout.strides) % item


def _as_elements_of(base: Node, layout: Layout) -> Node:
    if not can_describe(base, layout):
        raise errors.InvalidType(
            f"a jitted function cannot take elements of {base.dtype} as {layout.dtype}, which has "
            "another size: make that view outside the function"
        )
    return nodes.bitcast(base, layout.dtype)


def _window(size: int, layout: Layout) -> _Window | None:
    """Factors `size` so that each axis of the layout stays within one factor, if that can be."""
    item = layout.dtype.itemsize
    order = layout.memory_order()[1]
    offset, block, factors = layout.offset // item, size, []
    for length, stride in layout.transposed(order).axes:
        if length > 1:
            inner = math.gcd(block, stride // item)
            count, start, step = block // inner, offset // inner, stride // item // inner
            if not 0 <= start + (length - 1) * step < count:
                return None
            factors.append((count, length, start, step))
            offset, block = offset % inner, inner
    if block > 1 or not factors:
        factors.append((block, 1, offset, 1))
    whole, shape, starts, steps = zip(*factors, strict=True)
    return _Window(whole, shape, starts, steps, order)


def _positions(layout: Layout) -> Node:
    item, rank = layout.dtype.itemsize, len(layout.shape)
    positions = nodes.constant(layout.offset // item, nodes.iota(()).dtype)
    for axis, (length, stride) in enumerate(layout.axes):
        counts = nodes.iota((length,) + (1,) * (rank - axis - 1))
        positions = elementwise.add(positions, elementwise.multiply(counts, stride // item))
    return positions
