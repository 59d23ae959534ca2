"""`view[...] = value`, whether the view is stored, pending or traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from acceld import errors
from acceld._data import _host_data, _shapes
from acceld._data._shapes import Shape
from acceld.arrays import dtypes, evaluation, layouts, nodes, scopes, strided, views
from acceld.arrays.copies import Copier
from acceld.arrays.dtypes import DType
from acceld.arrays.nodes import Node
from acceld.arrays.views import View


def converted(value: Any, dtype: DType) -> Node:
    """As NumPy converts what is assigned to an array of that type."""
    if isinstance(value, View) or views.has_views(value):
        return nodes.cast(views.node_of(value), dtype)
    if isinstance(value, int | float) and dtypes.is_number(dtype):
        return nodes.constant(value, dtype)
    try:
        if isinstance(value, list | tuple | str | bytes):
            if not dtype.names and not isinstance(value, str | bytes):
                _host_data.read(value, None)  # It refuses what would lose its meaning.
            return nodes.host(np.array(value, dtype))
        values = _host_data.read(value, None)
        if dtypes.is_bfloat16(dtype) and dtype.names:
            return nodes.cast(nodes.host(values), dtype)
        if values.dtype.hasobject or (values.dtype.kind == "c" and dtype.kind != "c"):
            raise errors.InvalidType(f"{dtype} cannot hold values of {values.dtype}")
        with np.errstate(all="ignore"):
            return nodes.host(values.astype(dtype, copy=False))
    except OverflowError as fault:
        raise errors.Overflow(str(fault)) from None


def fitted_shape(shape: Shape, wanted: Shape) -> Shape:
    """`shape` without the leading ones that `wanted` has no axes for."""
    extra = max(len(shape) - len(wanted), 0)
    shape = shape[extra:] if set(shape[:extra]) == {1} else shape
    _shapes.check_broadcast(shape, wanted)
    return shape


def assign(target: View, value: Any) -> None:
    """`value` is a node of the target's type, or anything that a user may assign."""
    storage, layout = target._storage, target._layout
    target._check_writable()
    if isinstance(value, View) and value._storage is storage and value._layout == layout:
        return
    if not (type(value) is Node or (isinstance(value, View) and value.dtype == layout.dtype)):
        value = converted(value, layout.dtype)
    shape = fitted_shape(value.shape, layout.shape)
    if not layout.size:
        return
    if (trace := scopes.trace()) is not None:
        _assign_traced(trace, target, _expanded(value, shape, layout.shape))
    elif not _replace_pending(target, value, shape):
        _write(target, value, shape)
    target._origin = None


def _expanded(value: Node | View, shape: Shape, wanted: Shape) -> Node:
    node = value._node() if isinstance(value, View) else value
    return nodes.broadcast(nodes.reshape(node, shape), wanted)


def _device_of(value: Node | View) -> Any:
    return value._own_device() if isinstance(value, View) else value.device


def _replace_pending(target: View, value: Node | View, shape: Shape) -> bool:
    """An array that is replaced as a whole can stay pending."""
    storage, layout = target._storage, target._layout
    old = storage.pending
    if old is None or layout.nbytes != storage.nbytes or not strided.can_describe(old, layout):
        return False
    device = _device_of(value)
    if old.device not in (None, device or old.device) or old.scope is not scopes.of(
        old.device or device
    ):
        return False
    new = strided.write(old, layout, _expanded(value, shape, layout.shape))
    storage.set_node(new if new.device else nodes.copy(new, old.device))
    if old.outcomes:  # Another thread has just stored it.
        storage.node = old
        return False
    return True


def _write(target: View, value: Node | View, shape: Shape) -> None:
    place = target._stored(_device_of(value))
    device, copier = place.device, Copier(place.device)
    if isinstance(value, View):
        source = value._placed(device)
    elif value.operation == "constant":
        copier.fill(place, value.source)
        return
    else:
        (source,) = evaluation.run([value], evaluation.Options(fallback=device))
    fitted = source.layout.reshaped(shape)
    assert fitted is not None
    copier.copy(source.viewed(fitted.broadcast(place.shape)), place)


def _assign_traced(trace: scopes.Trace, target: View, value: Node) -> None:
    storage, layout = target._storage, target._layout
    trace.false_views = [each for each in trace.false_views if each[0]() is not None]
    trace.needs_views |= any(storage in (copy(), base) for copy, base in trace.false_views)
    if (old := storage.pending) is not None and old.scope is trace:
        storage.set_node(strided.write(old, layout, value))
        return
    place = target._stored(value.device or trace.device)
    if (whole := trace.updated.get(place.buffer)) is None:
        elements = layouts.dense((storage.nbytes // layout.dtype.itemsize,), layout.dtype)
        whole = nodes.stored(place.viewed(elements))
    trace.updated[place.buffer] = strided.write(whole, layout, value)
