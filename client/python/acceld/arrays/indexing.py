"""NumPy's indexing: views by integers and slices, and copies by arrays of integers and masks."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from typing import Any, NamedTuple, TypeVar

import numpy as np

from acceld import errors
from acceld._data import _host_data, _shapes
from acceld._data._shapes import Shape
from acceld.arrays import (
    assignment,
    elementwise,
    nodes,
    numbers,
    reading,
    reductions,
    scopes,
    views,
)
from acceld.arrays.dtypes import BOOL, INT32
from acceld.arrays.layouts import Layout
from acceld.arrays.nodes import Node
from acceld.arrays.views import View

_ALL = slice(None)
_View = TypeVar("_View", bound=View)


class _Variable(NamedTuple):
    """An integer that may differ in each call of a jitted function."""

    number: Any
    dtype: Any = INT32
    shape: Shape = ()


class Pick(NamedTuple):
    """Indices or a mask for those axes of a view: a node, NumPy's array or a `_Variable`."""

    axes: Shape
    array: Any


class Selection(NamedTuple):
    """An index, as a view and the elements that are then picked from that."""

    layout: Layout
    picks: list[Pick]
    # If so, the picked axes stay where they are. Otherwise they come first.
    is_adjacent: bool
    # Whether NumPy gives a scalar, if all picks are single integers.
    is_element: bool


def select(layout: Layout, index: Any) -> Selection:
    parts = [*map(_normalized, index if isinstance(index, tuple) else (index,))]
    ellipses = sum(part is ... for part in parts)
    missing = len(layout.shape) - sum(map(_axes_taken, parts))
    if missing < 0 or ellipses > 1:
        raise errors.InvalidIndex(
            f"the array has only {len(layout.shape)} axes, and an index may have one `...`"
        )
    basic: list[Any] = []
    picks, advanced, axis = [], [], 0
    for position, part in enumerate(parts if ellipses else [*parts, ...]):
        if part is ...:
            basic += [_ALL] * missing
            axis += missing
        elif type(part) is int:
            basic.append(part)
            advanced.append(position)
        elif part is None or type(part) is slice:
            basic.append(part)
            axis += 1
        else:
            # A single boolean is a mask over a new axis.
            count = _axes_taken(part)
            basic += [_ALL] * count or [None]
            picks.append(Pick(tuple(range(axis, axis + (count or 1))), part))
            advanced.append(position)
            axis += count or 1
    view = layout.sliced(basic)
    for axes, array in picks:
        # As in NumPy, an empty axis of a mask matches any.
        if array.dtype == BOOL and any(
            length not in (0, view.shape[axis])
            for length, axis in zip(array.shape, axes, strict=False)
        ):
            raise errors.InvalidIndex(
                f"a mask of {array.shape} does not match {layout.shape} there"
            )
    is_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    return Selection(view, picks, is_adjacent, not ellipses and len(view.shape) == len(picks))


def _normalized(part: Any) -> Any:
    if part is None or part is ... or type(part) in (int, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        if numbers.is_traced(part) and (trace := scopes.trace()) and trace.has_variable_indices:
            return _Variable(part)
        return operator.index(part)
    array: Any
    if isinstance(part, View) or views.has_views(part):
        array = views.node_of(part)
    elif isinstance(part, bool | np.bool_ | list | tuple | range) or hasattr(part, "__array__"):
        array = _host_data.read(part, None)
        if not array.size and not isinstance(part, np.ndarray):
            array = array.astype(INT32)
    elif hasattr(part, "__index__") and not isinstance(part, float):
        return operator.index(part)
    else:
        raise errors.InvalidIndex(f"{part!r:.80} is not an index")
    if array.dtype.kind not in "biu":
        raise errors.InvalidIndex(f"indices must be integers or booleans, not {array.dtype}")
    return array


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return 1 if type(part) in (int, slice) or part.dtype != BOOL else len(part.shape)


def true_positions(mask: Node) -> Node:
    """In row-major order. Their number is read from the device, which waits for its work."""
    if not mask.size:
        return nodes.constant(0, INT32, (0,), mask.device)
    counts = reductions.scan("sum", nodes.cast(mask, BOOL), None, INT32)
    ranks = nodes.iota((reading.last_of(counts),))
    return reductions.searchsorted(counts, ranks, right=True, result=INT32)


def _positions(array: Any, length: int, is_alone: bool) -> Any:
    """Indices as int32, which are not negative unless they are the only ones."""
    if isinstance(array, _Variable):
        if not -length <= array.number < length:
            raise errors.InvalidIndex(f"index {array.number} is outside an axis of length {length}")
        return nodes.constant(numbers.derived(int, [array.number]) % length, INT32)
    if isinstance(array, np.ndarray):
        if array.dtype == BOOL:
            return np.flatnonzero(array).astype(INT32)
        for extreme in (int(array.min()), int(array.max())) if array.size else ():
            if not -length <= extreme < length:
                raise errors.InvalidIndex(f"index {extreme} is outside an axis of length {length}")
        return (array.astype(np.int64) % max(length, 1)).astype(INT32)
    if array.dtype == BOOL:
        return true_positions(array)
    is_outside = elementwise.add(
        elementwise.less(array, -length), elementwise.greater_equal(array, length)
    )
    positions = nodes.cast(array, INT32)
    if array.kind == "i" and not is_alone:
        is_negative = elementwise.less(positions, 0)
        positions = elementwise.where(is_negative, elementwise.add(positions, length), positions)
    return nodes.checked(positions, is_outside, f"an index was outside an axis of length {length}")


class _Table(NamedTuple):
    """A view with its picked axes joined into one, and the indices along that."""

    node: Node
    axis: int
    indices: Node
    # Of the view's axes, before they were joined.
    order: Shape


def _table(x: Node, picks: list[Pick], is_adjacent: bool) -> _Table:
    picked = [axis for pick in picks for axis in pick.axes]
    others = [axis for axis in range(x.ndim) if axis not in picked]
    first = picked[0] if is_adjacent else 0
    order = (*others[:first], *picked, *others[first:])
    lengths = [math.prod(x.shape[axis] for axis in pick.axes) for pick in picks]
    parts = [
        _positions(pick.array, length, len(picks) == 1)
        for pick, length in zip(picks, lengths, strict=True)
    ]
    try:
        _shapes.broadcast(*(part.shape for part in parts))
    except errors.InvalidArgument as fault:
        raise errors.InvalidIndex(f"indices: {fault}") from None
    terms = []
    for at, part in enumerate(parts):
        node = part if type(part) is Node else nodes.host(np.asarray(part))
        scale = math.prod(lengths[at + 1 :])
        terms.append(node if scale == 1 else elementwise.multiply(node, scale))
    kept = [x.shape[axis] for axis in others]
    shape = (*kept[:first], math.prod(lengths), *kept[first:])
    table = nodes.reshape(nodes.transpose(x, order), shape)
    return _Table(table, first, functools.reduce(elementwise.add, terms), order)


def picked(view: _View, selection: Selection) -> _View:
    table = _table(view._viewed(selection.layout)._node(), selection.picks, selection.is_adjacent)
    is_basic = all(isinstance(pick.array, _Variable) for pick in selection.picks)
    is_view = is_basic and not selection.is_element
    result = view._of(nodes.gather(table.node, table.indices, table.axis), not is_view)
    if is_view and (trace := scopes.trace()) is not None:
        trace.false_views.append((weakref.ref(result._storage), view._storage))
    return result


def assign(view: View, index: Any, value: Any) -> None:
    layout, picks, is_adjacent, _ = select(view._layout, index)
    view._check_writable()
    target = view._viewed(layout)
    if picks:
        updates = assignment.converted(value, layout.dtype)
        value = _updated(target._node(), picks, is_adjacent, updates)
    assignment.assign(target, value)
    view._origin = None


def _updated(old: Node, picks: list[Pick], is_adjacent: bool, updates: Node) -> Node:
    axes, mask = picks[0]
    after = old.shape[axes[-1] + 1 :]
    # If every picked element gets the same, nothing needs to count them.
    is_uniform = math.prod(updates.shape[: max(updates.ndim - len(after), 0)]) == 1
    is_one_mask = len(picks) == 1 and mask.dtype == BOOL and mask.size > 0
    if is_one_mask and is_uniform and (is_adjacent or updates.size == 1):
        updates = nodes.reshape(updates, assignment.fitted_shape(updates.shape, after))
        mask = mask if type(mask) is Node else nodes.host(mask)
        return elementwise.where(nodes.reshape(mask, mask.shape + (1,) * len(after)), updates, old)
    table, axis, indices, order = _table(old, picks, is_adjacent)
    shape = table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
    updates = nodes.reshape(updates, assignment.fitted_shape(updates.shape, shape))
    if indices.size and not table.shape[axis]:
        raise errors.InvalidIndex(f"no index is inside an empty axis of {old.shape}")
    new = nodes.scatter(table, indices, updates, axis)
    new = nodes.reshape(new, tuple(old.shape[each] for each in order))
    return nodes.transpose(new, _shapes.inverse(order))


def take(x: Node, indices: Any, axis: Any, mode: str) -> Node:
    x, axis = (nodes.flatten(x), 0) if axis is None else (x, _shapes.axis_of(axis, x.ndim))
    array: Any
    if numbers.is_traced(indices) and isinstance(indices, int | np.integer):
        array = _Variable(indices) if mode == "raise" else views.node_of(indices)
    else:
        array = _normalized(indices)
        array = np.asarray(array) if type(array) is int else array
    if getattr(array, "dtype", BOOL).kind not in "iu":
        raise errors.InvalidType("`take` needs integers as indices")
    length = x.shape[axis]
    if mode == "raise":
        array = _positions(array, length, is_alone=True)
    elif mode not in ("clip", "wrap"):
        raise errors.InvalidArgument(f'the mode is "raise", "clip" or "wrap", not {mode!r}')
    node = array if type(array) is Node else nodes.host(np.asarray(array))
    if mode == "wrap":
        wide = node if node.dtype.itemsize >= 4 else nodes.cast(node, INT32)
        node = elementwise.remainder(wide, max(length, 1))
    return nodes.gather(x, elementwise.maximum(node, 0) if mode == "clip" else node, axis)
