"""Reductions, running sums and differences. A reduction is over one axis, several or all."""

from __future__ import annotations

import operator
from typing import Any

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, elementwise, nodes, reductions, views
from acceld.arrays.array import Array, tensor
from acceld.functions.manipulation import along, broadcast_to, concat


def sum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """Integers and booleans are summed in 64 bits, unless `dtype` says otherwise."""
    return tensor(x).sum(axis, keepdims, dtype=dtype)


def prod(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """Like `sum`."""
    return tensor(x).prod(axis, keepdims, dtype=dtype)


def mean(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """Integers and booleans give float64."""
    return tensor(x).mean(axis, keepdims, dtype=dtype)


def var(x: Any, /, axis: Any = None, *, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The sum of the squared distances from the mean, over their number less `correction`."""
    return tensor(x).var(axis, ddof=correction, keepdims=keepdims)


def std(x: Any, /, axis: Any = None, *, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The square root of `var`."""
    return tensor(x).std(axis, ddof=correction, keepdims=keepdims)


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """A NaN among them gives NaN."""
    return tensor(x).max(axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Like `max`."""
    return tensor(x).min(axis, keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first maximum or NaN."""
    return tensor(x).argmax(axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first minimum or NaN."""
    return tensor(x).argmin(axis, keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return tensor(x).all(axis, keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return tensor(x).any(axis, keepdims)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return tensor(x).astype(dtypes.BOOL).sum(axis, keepdims)


def _running(operation: str, x: Any, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    node = views.node_of(x)
    node = node if node.ndim else nodes.flatten(node)
    if axis is None and node.ndim > 1:
        raise errors.InvalidArgument(f"an array of {node.shape} needs an axis")
    axis = _shapes.axis_of(axis or 0, node.ndim)
    node = reductions.scan(operation, node, axis, dtype)
    if include_initial:
        shape = (*node.shape[:axis], 1, *node.shape[axis + 1 :])
        node = nodes.concatenate(
            [nodes.constant(operation == "prod", node.dtype, shape), node], axis
        )
    return Array._of(node)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sums. With `include_initial` they begin with 0."""
    return _running("sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running products. With `include_initial` they begin with 1."""
    return _running("prod", x, axis, dtype, include_initial)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences of neighbours, `n` times over."""
    array = tensor(x)
    axis = _shapes.axis_of(axis, array.ndim)
    if operator.index(n) < 0:
        raise errors.InvalidArgument(f"the order {n} is negative")
    if n and (prepend is not None or append is not None):
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [tensor(each) for each in (prepend, array, append) if each is not None]
        array = concat([each if each.ndim else broadcast_to(each, edge) for each in parts], axis)
    subtract = elementwise.not_equal if array.dtype == dtypes.BOOL else elementwise.subtract
    for _ in range(n):
        later, earlier = along(array, axis, slice(1, None)), along(array, axis, slice(-1))
        array = Array._of(subtract(later._node(), earlier._node()))
    return array
