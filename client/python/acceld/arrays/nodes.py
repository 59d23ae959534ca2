"""Expressions. A node's value never changes, and once it is computed the node stands for a place.

Operations are named as in tensor.proto. Those that only the client knows are below.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from acceld import errors
from acceld._data import _shapes
from acceld._data._shapes import Shape
from acceld._session import _usage
from acceld.arrays import dtypes, numbers, scopes
from acceld.arrays.dtypes import DType
from acceld.arrays.places import Place

if TYPE_CHECKING:
    from acceld.devices import Device

# Its source is a NumPy array, which nothing else has.
HOST = "host"
# In a trace. The source of one is the place of the first call's array, and that of the other a
# function that gives the number for each call.
ARGUMENT, NUMBER = "argument", "number"
# The value of its operand, in memory of its own.
COPY = "copy"
# The value of its first operand, which is wrong if the second is true. Its source says why.
CHECKED = "checked"
CLIENTS_OPERATIONS = {HOST, ARGUMENT, NUMBER, COPY, CHECKED}

_HEAVY_BYTES = 1 << 22

_serials = itertools.count()


class Node:
    __slots__ = (
        "__weakref__",
        "device",
        "dtype",
        "fields",
        "operands",
        "operation",
        "outcomes",
        "owner",
        "scope",
        "serial",
        "shape",
        "source",
        "users",
        "was_evaluated",
        "weight",
    )

    def __init__(
        self,
        operation: str,
        operands: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        fields: tuple[tuple[str, Any], ...] = (),
        source: Any = None,
        device: Device | None = None,
    ) -> None:
        self.operation = operation
        self.operands = operands
        self.shape = shape
        self.dtype = dtype
        # Further ones of its TensorNode.
        self.fields = fields
        self.source = source
        # Threads may compute it at the same time. The first entry counts.
        self.outcomes: list[Place | errors.Error] = []
        # The storage of the arrays that have it as their contents.
        self.owner: Callable[[], Any] | None = None
        # None if its value can never be overwritten.
        self.users: dict[int, weakref.ref[Node]] | None = {}
        self.serial = next(_serials)
        # Whether it has been computed as part of another, without being kept.
        self.was_evaluated = False
        # At least the sum of `own_weight` over all nodes that it needs.
        self.weight = 1
        for operand in operands:
            self.weight += operand.weight
            if (other := operand.device) is not device and other is not None:
                device = other if device is None else one_device(device, other)
        self.device: Device | None = device
        self.scope = scope = scopes.current.get() and scopes.of(device)
        if scope is None or not scope._is_trace:
            for operand in operands:
                if operand.users is not None:
                    _usage.add_weakly(operand.users, self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str:
        return dtypes.kind(self.dtype)

    @property
    def place(self) -> Place | None:
        """Raises the error that kept it from being computed."""
        if not self.outcomes:
            return None
        if isinstance(outcome := self.outcomes[0], errors.Error):
            raise errors.fresh(outcome)
        return outcome

    def own_weight(self) -> int:
        """It counts for more if it keeps much memory."""
        if self.outcomes or self.operation == HOST:
            return 1 + min(math.prod(self.shape) * self.dtype.itemsize // _HEAVY_BYTES, 16)
        return 1

    def settle(self, outcome: Place | errors.Error) -> None:
        """Gives it its value, unless it has one, and lets go of what that was computed from."""
        if type(outcome) is Place:
            _usage.add_weakly(outcome.usage.readers, self)
        self.outcomes.append(outcome)
        if type(first := self.outcomes[0]) is Place:
            self.device = first.buffer.device
        self.operands, self.source, self.weight = (), None, self.own_weight()


def one_device(a: Device | None, b: Device | None) -> Device | None:
    if a is None or b is None or a is b:
        return a or b
    raise errors.InvalidArgument(
        f"the arrays are on {a.name} and {b.name}: bring them together with x.to_device(device)"
    )


def in_order(outputs: Sequence[Node]) -> dict[Node, tuple[Node, ...] | None]:
    """All that they need, each after its operands, which are None for one that has its value.

    It has no recursion, since chains are long.
    """
    ordered: dict[Node, tuple[Node, ...] | None] = {}
    # Below the operands of a node is a pair of it and those.
    unvisited: list[Any] = [*reversed(outputs)]
    while unvisited:
        node = unvisited.pop()
        if type(node) is tuple:
            ordered[node[0]] = node[1]
        elif node not in ordered:
            # In this order, since another thread may be settling it.
            operands = node.operands
            if node.outcomes:
                ordered[node] = None
            elif operands:
                unvisited.append((node, operands))
                unvisited += operands[::-1]
            else:
                ordered[node] = ()
    return ordered


def stored(place: Place) -> Node:
    """What is there now."""
    node = Node("input", (), place.layout.shape, place.dtype, (), None, place.buffer.device)
    # This is what `settle` comes to for a new node.
    _usage.add_weakly(place.usage.readers, node)
    node.outcomes.append(place)
    if place.end - place.start >= _HEAVY_BYTES:
        node.weight = node.own_weight()
    return node


def failed(shape: Shape, dtype: DType, error: errors.Error, device: Device | None) -> Node:
    node = Node("input", (), shape, dtype, device=device)
    node.settle(error)
    return node


def host(values: NDArray[Any], device: Device | None = None) -> Node:
    """What `values` holds now."""
    if values.ndim == 0 and dtypes.is_number(values.dtype):
        return Node("constant", (), (), values.dtype, source=values.tobytes(), device=device)
    node = Node(HOST, (), values.shape, values.dtype, (), (np.array(values, order="C"), {}), device)
    node.weight = node.own_weight()
    return node


def constant(value: Any, dtype: DType, shape: Shape = (), device: Device | None = None) -> Node:
    """`value` is a number, which may be a traced one."""
    if numbers.is_traced(value):
        known, key = value._calculation.nodes, (value._position, dtype)
        if key not in known:
            known[key] = number(operator.itemgetter(value._position), dtype)
        return broadcast(copy(known[key], device), shape)
    element = dtypes.scalar(numbers.concrete(value), dtype).tobytes()
    return Node("constant", (), shape, dtype, source=element, device=device)


def constant_operand(value: Any, dtype: DType) -> Node:
    """A `constant` that expressions may share, so it must not be computed or given to an array."""
    # As keys, 0.0 and -0.0 are the same.
    if type(value) is int or (type(value) is float and value):
        return _shared_constant(value, dtype)
    return constant(value, dtype)


@functools.lru_cache(maxsize=1024, typed=True)
def _shared_constant(value: float, dtype: DType) -> Node:
    node = constant(value, dtype)
    node.scope = node.users = None
    return node


def number(supply: Callable[[Sequence[Any]], Any], dtype: DType) -> Node:
    """In a trace, what `supply` gives for the values of each call's `Calculation`."""
    return Node(NUMBER, (), (), dtype, source=supply)


def iota(shape: Shape, dtype: DType = dtypes.INT32, device: Device | None = None) -> Node:
    return Node("iota", (), shape, dtype, (("shape", shape),), device=device)


def copy(x: Node, device: Device | None = None) -> Node:
    return Node(COPY, (x,), x.shape, x.dtype, device=device)


def checked(x: Node, is_bad: Node, fault: str) -> Node:
    """`x`, which cannot be read if any element of `is_bad` is true."""
    if not is_bad.size:
        return x
    if is_bad.shape:
        fields = (("axes", tuple(range(is_bad.ndim))),)
        is_bad = Node("max", (is_bad,), (), dtypes.BOOL, fields)
    return Node(CHECKED, (x, is_bad), x.shape, x.dtype, source=fault)


def apply(operation: str, *operands: Node, dtype: DType | None = None) -> Node:
    """An elementwise operation. By default the result has the type of the last operand."""
    shape = _shapes.broadcast(*[each.shape for each in operands])
    return Node(operation, operands, shape, operands[-1].dtype if dtype is None else dtype)


def cast(x: Node, dtype: DType) -> Node:
    if x.dtype is dtype or x.dtype == dtype:
        return x
    dtypes.promote(x.dtype, dtype)  # It refuses other types than numbers.
    return Node("cast", (x,), x.shape, dtype)


def bitcast(x: Node, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    if dtypes.BOOL in (x.dtype, dtype):
        return cast(x, dtype)
    return Node("bitcast", (x,), x.shape, dtype)


def reshape(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else Node("reshape", (x,), shape, x.dtype, (("shape", shape),))


def flatten(x: Node) -> Node:
    return reshape(x, (x.size,))


def broadcast(x: Node, shape: Shape) -> Node:
    if shape == x.shape:
        return x
    _shapes.check_broadcast(x.shape, shape)
    if x.operation == "constant" and (element := x.source) is not None:
        return Node("constant", (), shape, x.dtype, source=element, device=x.device)
    return Node("broadcast", (x,), shape, x.dtype, (("shape", shape),))


def transpose(x: Node, order: Shape) -> Node:
    if order == tuple(range(x.ndim)):
        return x
    shape = tuple(x.shape[axis] for axis in order)
    return Node("transpose", (x,), shape, x.dtype, (("axes", order),))


def window(x: Node, shape: Shape, starts: Shape, steps: Shape) -> Node:
    if shape == x.shape and set(steps) <= {1}:
        return x
    fields = (("shape", shape), ("starts", starts), ("steps", steps))
    return Node("slice", (x,), shape, x.dtype, fields)


def pad(x: Node, background: Node, shape: Shape, starts: Shape, steps: Shape) -> Node:
    """The inverse of `window`."""
    if shape == x.shape and set(steps) <= {1}:
        return x
    fields = (("shape", shape), ("starts", starts), ("steps", steps))
    return Node("pad", (x, background), shape, x.dtype, fields)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    if not parts:
        raise errors.InvalidArgument("there is nothing to concatenate")
    first, dtype = parts[0].shape, dtypes.result_type(each.dtype for each in parts)
    axis = _shapes.axis_of(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for part in parts:
        if part.ndim != len(first) or part.shape != (*before, part.shape[axis], *after):
            raise errors.InvalidArgument(f"cannot join {first} and {part.shape} along axis {axis}")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    operands = tuple(cast(part, dtype) for part in parts)
    return Node("concatenate", operands, shape, dtype, (("axes", (axis,)),))


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    axis = _shapes.axis_of(axis, parts[0].ndim + 1) if parts else 0
    return concatenate([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def gather(x: Node, indices: Node, axis: int) -> Node:
    """An index that is outside takes the nearest element."""
    dtypes.kind(x.dtype)
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if 0 in shape:
        return constant(0, x.dtype, shape, one_device(x.device, indices.device))
    if not x.size:
        raise errors.InvalidIndex(f"no index is inside axis {axis} of {x.shape}")
    return Node("gather", (x, indices), shape, x.dtype, (("axes", (axis,)),))


def scatter(x: Node, indices: Node, updates: Node, axis: int) -> Node:
    """An index that is outside writes nothing."""
    if not (x.size and indices.size):
        return x
    return Node("scatter", (x, indices, updates), x.shape, x.dtype, (("axes", (axis,)),))
