"""Products of vectors, matrices and tensors, of nodes."""

from __future__ import annotations

import math
import operator
from typing import Any

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, elementwise, nodes
from acceld.arrays.nodes import Node


def matmul(a: Any, b: Any) -> Node:
    a, b = elementwise.as_node(a), elementwise.as_node(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise errors.InvalidArgument(f"cannot multiply {a.shape} by {b.shape}")
    dtype = dtypes.promote(a.dtype, b.dtype)
    batch = _shapes.broadcast(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    computed = dtypes.INT32 if dtype == dtypes.BOOL else dtype
    operands = (
        nodes.cast(a if rows else nodes.reshape(a, (1, a.size)), computed),
        nodes.cast(b if columns else nodes.reshape(b, (b.size, 1)), computed),
    )
    product = Node("matmul", operands, batch + (rows or (1,)) + (columns or (1,)), computed)
    return nodes.cast(nodes.reshape(product, batch + rows + columns), dtype)


def tensordot(a: Node, b: Node, axes: Any) -> Node:
    if isinstance(axes, tuple | list):
        left, right = (_shapes.axes_of(each, x.ndim) for each, x in zip(axes, (a, b), strict=True))
    else:
        count = operator.index(axes)
        left, right = (
            _shapes.axes_of(range(-count, 0), a.ndim),
            _shapes.axes_of(range(count), b.ndim),
        )
    summed = [a.shape[axis] for axis in left]
    if summed != [b.shape[axis] for axis in right]:
        raise errors.InvalidArgument(f"the axes {axes} of {a.shape} and {b.shape} differ")
    a = nodes.transpose(a, (*(axis for axis in range(a.ndim) if axis not in left), *left))
    b = nodes.transpose(b, (*right, *(axis for axis in range(b.ndim) if axis not in right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    product = matmul(
        nodes.reshape(a, (math.prod(rows), depth)), nodes.reshape(b, (depth, math.prod(columns)))
    )
    return nodes.reshape(product, rows + columns)


def dot(a: Node, b: Node) -> Node:
    if not a.ndim or not b.ndim:
        return elementwise.multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))
