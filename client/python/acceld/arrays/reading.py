"""Bringing values to the host."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._data import _host
from acceld._session import _bulk
from acceld._session._bulk import Progress
from acceld.arrays import checks, evaluation, inline, layouts, nodes, places, recycling, scopes
from acceld.arrays.copies import Copier
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place
from acceld.arrays.views import View
from acceld.sync import After, encode_waits, listed

# Gaps are read too, unless they have this many bytes and outweigh the elements.
_LARGE_GAPS = 1 << 20


def check_readable(node: Node | None) -> None:
    """`node` is what an array was computed from, if anything."""
    if scopes.current.get() is not None:
        scopes.refuse_while_tracing("read the value of an array")
    if node is not None and node.scope is not None and node.scope._is_open:
        evaluation.check_scope(node)
        raise errors.InvalidArgument(
            "an expression has no value while its graph is being recorded: read it after a replay"
        )


def target_of(place: Place, after: After = None) -> _bulk.Target:
    waits = encode_waits(place.session_impl, after)
    return _bulk.Target(place.session_impl, place.buffer.id, place.start, waits=waits)


def read_place(
    place: Place,
    out: NDArray[Any] | None = None,
    after: After = None,
    progress: Progress | None = None,
) -> NDArray[Any]:
    layout = place.layout
    if not place.argument and place.end - place.start - 2 * layout.nbytes > _LARGE_GAPS:
        packed = places.allocate(place.device, layout.shape, layout.dtype)
        scopes.within(None, Copier(place.device, after).copy, place, packed)
        return read_place(packed, out, None, progress)
    # An error that passes through a handler could be lost to Ctrl-C, so most reads have none.
    if place.usage.marks:
        return checks.read_checked(place, functools.partial(_fetch, place, out, after, progress))
    result = _fetch(place, out, after, progress)
    if place.usage.marks:
        checks.verify(place)
    return result


def _fetch(
    place: Place, out: NDArray[Any] | None, after: After, progress: Progress | None
) -> NDArray[Any]:
    shape, dtype, offset, strides = place.layout
    is_plain = after is None and progress is None
    arrived = inline.finish_read(place, inline.begin_read(place)) if is_plain else None
    result = np.empty(shape, dtype) if out is None else out
    if arrived and out is None and place.argument and dtype.isbuiltin == 1:
        # NumPy's own copy would let another thread have the interpreter's lock.
        result.data.cast("B")[:] = arrived
        return result
    spanned, first = place.end - place.start, offset - place.start
    is_direct = bool(place.argument) and result.flags.c_contiguous
    data = _host.bytes_of(result) if is_direct else np.empty(spanned, np.uint8)
    if arrived is None:
        _bulk.read(target_of(place, after), data, progress, out is None or not is_direct)
    else:
        data[:] = np.frombuffer(arrived, np.uint8)
    if not is_direct and spanned:
        result[...] = np.ndarray(shape, dtype, data, first, strides)
    return result


def read(
    view: View,
    out: NDArray[Any] | None = None,
    after: After = None,
    progress: Progress | None = None,
    fuse: bool = True,
) -> NDArray[Any]:
    storage, layout = view._storage, view._layout
    check_readable(storage.node)
    after = None if after is None else listed(after)
    node = storage.pending
    source = node.source if node is not None and node.operation == nodes.HOST else None
    if source is not None and layout.size and out is None and after is None and progress is None:
        data = _host.bytes_of(source[0])
        return np.ndarray(layout.shape, layout.dtype, data, layout.offset, layout.strides).copy()
    if not fuse:
        view._stored(fuse=False)
    place = view._stored() if view._origin is None else view._placed()
    result = read_place(place, out, after, progress)
    # A scalar is read from its origin, which another thread may have changed meanwhile.
    if view._origin is not None and view._placed().buffer is not place.buffer:
        return read(view, out, after, progress)
    if node is not None and node.outcomes == [place] and place.end <= inline.MAX_BYTES:
        recycling.offer(place)
    return result


def last_of(node: Node) -> int:
    """The last element of a vector of integers, which is then stored."""
    check_readable(node)
    place = evaluation.compute(node)
    offset = place.end - place.dtype.itemsize
    return int(read_place(place.viewed(layouts.dense((), place.dtype, offset))))


def for_printing(view: View) -> tuple[NDArray[Any], int | None]:
    """Only the elements that NumPy shows, and the threshold with which it leaves out the others."""
    options = np.get_printoptions()
    if view.size <= options["threshold"]:
        return read(view), None
    edge = max(int(options["edgeitems"]), 1)
    shown = np.zeros([min(length, 2 * edge + 1) for length in view.shape], view.dtype)

    def fill(index: tuple[slice, ...]) -> None:
        if len(index) == view.ndim:
            shown[index] = read(view._viewed(view._layout.sliced(index)))
        elif view.shape[len(index)] <= 2 * edge:
            fill((*index, slice(None)))
        else:
            fill((*index, slice(edge)))
            fill((*index, slice(-edge, None)))

    fill(())
    return shown, 0
