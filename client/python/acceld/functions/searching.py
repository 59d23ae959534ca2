"""Sorting, searching, picking and sets. Where a shape depends on values, the function waits."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, elementwise, indexing, nodes, reductions, views
from acceld.arrays.array import Array, tensor
from acceld.functions.manipulation import concat


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def sort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """A sorted copy. NaN is the greatest, and the sort is always stable."""
    return Array._of(reductions.sort(views.node_of(x), axis, descending))


def argsort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The indices that sort it."""
    return Array._of(reductions.argsort(views.node_of(x), axis, descending))


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Array:
    """Where each element of `x2` would go in the sorted vector `x1`."""
    if side not in ("left", "right"):
        raise errors.InvalidArgument(f'the side is "left" or "right", not {side!r}')
    table = views.node_of(x1 if sorter is None else take(x1, sorter))
    return Array._of(reductions.searchsorted(table, views.operand(x2), side == "right"))


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """The indices of the elements that are not zero, for each axis."""
    return tensor(x).nonzero()


def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Array:
    """The elements at `indices`. With the mode "clip" or "wrap", any index is allowed."""
    return tensor(x).take(indices, axis, mode=mode)


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Array:
    """From each line along `axis`, the elements at that line's own indices."""
    array, axis = (tensor(x).reshape(-1), 0) if axis is None else (tensor(x), axis)
    axis = _shapes.axis_of(axis, array.ndim)
    indices = indices if isinstance(indices, Array) else np.asarray(indices)
    if indices.ndim != array.ndim or indices.dtype.kind not in "iu":
        raise errors.InvalidIndex(f"the indices must be integers with {array.ndim} axes")
    lines = np.ix_(*(range(0 if at == axis else n) for at, n in enumerate(array.shape)))
    return array[(*lines[:axis], indices, *lines[axis + 1 :])]


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Where an element of `x1` equals any of `x2`."""
    values, table = tensor(x1), tensor(x2).reshape(-1)
    if not table.size:
        found = values != values
        return found | True if invert else found & False
    dtype = dtypes.promote(values.dtype, table.dtype)
    if dtypes.kind(dtype) == "f" and "f" not in map(dtypes.kind, (values.dtype, table.dtype)):
        # No type holds both, and a negative number equals no unsigned one.
        table, dtype = table[table >= 0], dtypes.UINT64
        if not table.size:
            return isin(values, table, invert=invert)
    ordered = sort(table.astype(dtype))
    found = ordered.take(searchsorted(ordered, values.astype(dtype)), mode="clip") == values
    return ~found if invert else found


def _runs(ordered: Array, equal_nan: bool) -> tuple[Array, Array]:
    """Where a sorted vector has a new value, as a mask and as positions."""
    later, earlier = ordered[1:], ordered[:-1]
    differs = (later != earlier) & (earlier == earlier) if equal_nan else later != earlier
    is_first = concat([np.ones(min(ordered.size, 1), bool), differs])
    return is_first, Array._of(indexing.true_positions(is_first._node()))


def unique(x: Any, equal_nan: bool) -> UniqueAll:
    """With `equal_nan`, all NaNs are one value."""
    array = tensor(x)
    flat = array.reshape(-1)
    order = argsort(flat)
    ordered = flat.take(order, mode="clip")
    is_first, starts = _runs(ordered, equal_nan)
    ranks = (is_first.cumsum() - 1)._node()
    inverse = Array._of(nodes.scatter(ranks, order._node(), ranks, 0)).reshape(array.shape)
    ends = concat([starts[1:], np.full(min(flat.size, 1), flat.size)])
    values, indices = (each.take(starts, mode="clip") for each in (ordered, order))
    counts = Array._of(elementwise.subtract(ends._node(), starts._node())).astype(dtypes.INT64)
    return UniqueAll(values, indices, inverse, counts)


def unique_all(x: Any, /) -> UniqueAll:
    """Its sorted values, where each is first, which each element is, and how often each occurs."""
    return unique(x, equal_nan=False)


def unique_counts(x: Any, /) -> UniqueCounts:
    """Part of `unique_all`."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    """Part of `unique_all`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Array:
    """Its sorted values. Each NaN counts as another."""
    ordered = sort(x, None)
    return ordered.take(_runs(ordered, equal_nan=False)[1], mode="clip")
