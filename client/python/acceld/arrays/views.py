"""What an array is: a layout over a storage, which is a buffer or a pending node."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from acceld import _default_device, errors
from acceld._data import _host
from acceld._data._shapes import Shape
from acceld._session import _usage
from acceld._session._handle import Handle
from acceld.arrays import dtypes, elementwise, evaluation, hazards, layouts, nodes, scopes, strided
from acceld.arrays.dtypes import DType
from acceld.arrays.layouts import Layout
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place

if TYPE_CHECKING:
    from acceld.devices import Device

_View = TypeVar("_View", bound="View")


class Storage:
    """The elements that an array and its views share. Once it has a buffer, it keeps that."""

    __slots__ = ("__weakref__", "buffer", "nbytes", "node")

    def __init__(self, nbytes: int, buffer: Handle | None = None) -> None:
        self.nbytes = nbytes
        self.buffer = buffer
        # Its contents until that is computed, and afterwards the node whose place it has taken.
        self.node: Node | None = None

    @property
    def pending(self) -> Node | None:
        node = self.node
        return None if node is None or node.outcomes else node

    def set_node(self, node: Node) -> None:
        if node.owner is not None or node.outcomes:
            node = nodes.copy(node)
        node.owner = weakref.ref(self)
        self.node = node
        if node.scope is None or not node.scope._is_trace:
            if node.scope is not None:
                _usage.add_weakly(node.scope._expressions, node)
            if node.weight > evaluation.MAX_UNCHECKED_WEIGHT:
                evaluation.limit_length(node)


class _Origin(NamedTuple):
    """The element that `x[i]` was read from, and both nodes as they were then."""

    element: View
    element_node: Node | None
    own_node: Node | None


class View:
    """The part of `Array` that the rest of the package works with.

    As in NumPy, `x[i]` of a vector is a scalar, which keeps its value when `x` changes. As the
    target of a kernel, a fill or a copy it can only mean the element, so it becomes a view then.
    """

    __slots__ = (
        "__weakref__",
        "_is_scalar",
        "_layout",
        "_origin",
        "_place",
        "_present",
        "_storage",
    )

    def __init__(self, storage: Storage, layout: Layout, is_scalar: bool = False) -> None:
        self._storage = storage
        self._layout = layout
        # Whether NumPy would have given an immutable scalar, which `+=` replaces.
        self._is_scalar = is_scalar
        self._origin: _Origin | None = None
        # Known once it is stored.
        self._place: Place | None = None
        # The last node of its stored contents. It stands for them while it is among their readers.
        self._present: Node | None = None

    @classmethod
    def _at(cls: type[_View], place: Place, is_scalar: bool = False) -> _View:
        """For a place that is a whole buffer."""
        view = cls(Storage(place.end, place.buffer), place.layout, is_scalar)
        view._place = place
        return view

    @classmethod
    def _of(cls: type[_View], node: Node, may_be_scalar: bool = True) -> _View:
        layout = layouts.dense(node.shape, node.dtype)
        storage = Storage(math.prod(node.shape) * node.dtype.itemsize)
        storage.set_node(node)
        return cls(storage, layout, may_be_scalar and not node.shape)

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """NumPy's type of its elements."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return self._layout.size

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all its elements."""
        return self._layout.nbytes

    @property
    def strides(self) -> Shape:
        """In bytes, as in NumPy."""
        return self._layout.strides

    @property
    def device(self) -> Device:
        """The device that holds it. For one that was made without any, the default device."""
        trace = scopes.trace()
        return self._own_device() or (trace and trace.device) or _default_device.default_device()

    @property
    def _buffer(self) -> Handle:
        return self._placed().buffer

    def _own_device(self) -> Device | None:
        if (buffer := self._storage.buffer) is not None:
            return buffer.device
        assert self._storage.node is not None
        return self._storage.node.device

    def _describe(self) -> str:
        device = self._own_device()
        return f"<acceld.Array {self._layout}{f' on {device.name}' if device else ''}>"

    def _viewed(self: _View, layout: Layout) -> _View:
        view = type(self)(self._storage, layout)
        if (origin := self._origin) is not None:
            moved = layout._replace(offset=origin.element._layout.offset + layout.offset)
            view._origin = origin._replace(element=origin.element._viewed(moved))
        return view

    def _element(self: _View, layout: Layout) -> _View:
        """The scalar that it has there."""
        element = self._viewed(layout)
        scalar = self._of(element._node())
        scalar._origin = _Origin(element, element._storage.node, scalar._storage.node)
        # Such a value was copied at once, and is not flushed when its origin changes.
        buffer = None if scopes.is_tracing() else element._storage.buffer
        if buffer is not None and (buffer.usage.is_exposed or buffer.usage.outside_writers):
            scalar._stored()
        return scalar

    def _node(self) -> Node:
        """Its present value."""
        if (place := self._place) is not None and scopes.current.get() is None:
            usage, node = place.usage, self._present
            if usage.is_exposed or usage.outside_writers:
                return hazards.present_contents(place)
            if node is None or id(node) not in usage.readers:
                node = self._present = nodes.stored(place)
            return node
        storage, trace = self._storage, scopes.trace()
        if (node := storage.pending) is not None:
            evaluation.check_scope(node)
            is_local = node.scope is scopes.of(node.device)
            if is_local or (node.device is None and node.scope is None):
                if trace is not None and not is_local:
                    trace.inlined[storage] = node
                if trace is not None or strided.can_describe(node, self._layout):
                    return strided.read(node, self._layout)
        place = self._stored()
        if trace is not None and place.buffer in trace.updated:
            return strided.read(trace.updated[place.buffer], self._layout)
        return hazards.present_contents(place)

    def _stored(self, device: Device | None = None, fuse: bool = True) -> Place:
        """Has it computed if need be, on `device` if it has none."""
        if self._place is not None:
            return self._place
        storage, place = self._storage, None
        while storage.buffer is None:
            node = storage.node
            assert node is not None
            place = evaluation.compute(node, device, fuse)
            if storage.node is node:
                storage.buffer = place.buffer
        layout = self._layout
        is_whole = place is not None and place.buffer is storage.buffer and place.layout == layout
        if place is None or not is_whole or place.dtype is not layout.dtype:
            place = Place(storage.buffer, layout)
        if self._origin is None:
            self._place = place
        return place

    def _as_target(self: _View) -> _View:
        """Itself, after a scalar has become a view of the element that it was read from."""
        while (origin := self._origin) is not None and self._storage.node is origin.own_node:
            self._storage, self._layout = origin.element._storage, origin.element._layout
            self._origin, self._is_scalar = origin.element._origin, False
        return self

    def _placed(self, device: Device | None = None, writes: bool = False) -> Place:
        """Where an operation finds it."""
        if (place := self._place) is not None and place.argument:
            return place
        if (origin := self._origin) is not None and self._storage.node is origin.own_node:
            element = origin.element
            if writes:
                self._as_target()
            elif self._storage.pending and element._storage.node is origin.element_node:
                return element._placed(device)
        if writes:
            self._check_writable()
        return self._stored(device)

    def _check_writable(self) -> None:
        if self._layout.repeats_elements:
            raise errors.InvalidArgument(f"{self._describe()} is a broadcast, and so read-only")


def has_views(data: Any) -> bool:
    """Whether it is a nested list with arrays of devices in it."""
    if not isinstance(data, list | tuple) or {bool, int, float}.issuperset(map(type, data)):
        return False
    return any(isinstance(each, View) or has_views(each) for each in data)


def operand(value: Any) -> Any:
    """A node with its present value, or else the Python number that it is."""
    if dtypes.is_python_number(value):
        return value
    if isinstance(value, View):
        return value._node()
    if isinstance(value, np.generic) and dtypes.is_number(dtype := np.dtype(value.__class__)):
        return nodes.constant(value, dtype)
    try:
        is_mixed = has_views(value)
    except RecursionError:
        raise errors.InvalidArgument(
            "cannot make an array of the list: its recursion is too deep"
        ) from None
    return nodes.stack([*map(node_of, value)]) if is_mixed else nodes.host(_host.to_numpy(value))


def node_of(value: Any) -> Node:
    return elementwise.as_node(operand(value))


def describe(value: Any) -> str:
    """For a message. Unlike `repr`, it reads nothing."""
    return value._describe() if isinstance(value, View) else f"{value!r:.80}"


def place_of(value: Any, what: str, device: Device | None = None, writes: bool = False) -> Place:
    if not isinstance(value, View):
        raise errors.InvalidArgument(
            f"{what} must be on the device, but it is a {type(value).__name__}: "
            "pass device.array(x)"
        )
    return value._placed(device, writes)
