"""NumPy's reductions, scans and sorts, of nodes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, elementwise, nodes
from acceld.arrays.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8, DType
from acceld.arrays.nodes import Node


def _reduce(operation: str, x: Node, axis: Any, keep: Any, dtype: DType | None = None) -> Node:
    if not isinstance(keep, int | np.bool_):
        raise errors.InvalidType(f"`keepdims` is {keep!r}: pass `dtype` and the like by keyword")
    dtypes.kind(x.dtype)
    axes = _shapes.axes_of(axis, x.ndim)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes)
    fields = (("axes", axes), ("keep_axes", bool(keep)))
    return Node(operation, (x,), shape, x.dtype if dtype is None else dtype, fields)


def _count(x: Node, axis: Any) -> int:
    return math.prod(x.shape[each] for each in _shapes.axes_of(axis, x.ndim))


def extreme(operation: str, x: Node, axis: Any, keep: bool) -> Node:
    """`operation` is max, min, argmax or argmin."""
    if not _count(x, axis):
        raise errors.InvalidArgument(f"{operation} has no answer over an empty axis of {x.shape}")
    return _reduce(operation, x, axis, keep, INT64 if operation.startswith("arg") else None)


def _accumulated(x: Node, dtype: DTypeLike | None) -> Node:
    return nodes.cast(x, dtypes.accumulator(x.dtype) if dtype is None else dtypes.dtype_of(dtype))


def total(operation: str, x: Node, axis: Any, keep: bool, dtype: DTypeLike | None = None) -> Node:
    """`operation` is sum or prod."""
    x = _accumulated(x, dtype)
    if x.dtype == BOOL:
        return truth("max" if operation == "sum" else "min", x, axis, keep)
    return _reduce(operation, x, axis, keep)


def truth(operation: str, x: Node, axis: Any, keep: bool) -> Node:
    """`operation` is min for NumPy's `all`, and max for `any`."""
    result = _reduce(operation, nodes.cast(x, BOOL), axis, keep)
    if _count(x, axis):
        return result
    return nodes.constant(operation == "min", BOOL, result.shape, x.device)


def _as_floats(x: Node, dtype: DTypeLike | None) -> Node:
    wanted = (x.dtype if x.kind == "f" else FLOAT64) if dtype is None else dtypes.dtype_of(dtype)
    if dtypes.kind(wanted) != "f":
        raise errors.InvalidType(f"a mean or a variance is computed in floats, not in {wanted}")
    return nodes.cast(x, wanted)


def mean(x: Node, axis: Any, keep: bool, dtype: DTypeLike | None = None) -> Node:
    return _reduce("mean", _as_floats(x, dtype), axis, keep)


def variance(
    x: Node, axis: Any, keep: bool, correction: Any, dtype: DTypeLike | None = None
) -> Node:
    x = _as_floats(x, dtype)
    wide = nodes.cast(x, dtypes.promote(x.dtype, FLOAT32))
    squares = elementwise.square(elementwise.subtract(wide, mean(wide, axis, True)))
    freedom = max(_count(x, axis) - float(correction), 0.0)
    return nodes.cast(elementwise.divide(_reduce("sum", squares, axis, keep), freedom), x.dtype)


def _along(operation: str, x: Node, axis: Any, dtype: DType | None = None, **fields: Any) -> Node:
    """With None for `axis` it flattens `x`. Booleans are computed as bytes."""
    if axis is None:
        x, axis = nodes.flatten(x), 0
    operand = nodes.cast(x, UINT8) if x.kind == "b" else x
    given = (("axes", (_shapes.axis_of(axis, x.ndim),)), *fields.items())
    if dtype is not None:
        return Node(operation, (operand,), x.shape, dtype, given)
    return nodes.cast(Node(operation, (operand,), x.shape, operand.dtype, given), x.dtype)


def scan(operation: str, x: Node, axis: Any, dtype: DTypeLike | None = None) -> Node:
    """`operation` is sum or prod."""
    x = _accumulated(x, dtype)
    if x.dtype == BOOL:
        return nodes.cast(scan(operation, x, axis, dtypes.INT32), BOOL)
    return _along(f"cumulative_{operation}", x, axis)


def sort(x: Node, axis: Any, descending: bool = False) -> Node:
    return _along("sort", x, axis, descending=bool(descending))


def argsort(x: Node, axis: Any, descending: bool = False) -> Node:
    return _along("argsort", x, axis, INT64, descending=bool(descending))


def searchsorted(table: Node, values: Any, right: bool, result: DType = INT64) -> Node:
    if table.ndim != 1:
        raise errors.InvalidArgument(f"the sorted array must have one axis, not {table.shape}")
    values = elementwise.as_node(values)
    dtype = dtypes.promote(dtypes.promote(table.dtype, values.dtype), BOOL)
    operands = tuple(
        nodes.cast(each, UINT8 if dtype == BOOL else dtype) for each in (table, values)
    )
    if not table.size:
        return nodes.constant(
            0, result, values.shape, nodes.one_device(table.device, values.device)
        )
    return Node("searchsorted", operands, values.shape, result, (("right", right),))
