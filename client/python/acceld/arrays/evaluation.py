"""When and how pending nodes are computed. None of this takes a lock: see `_atomic`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from acceld import _default_device, errors
from acceld._data import _host
from acceld._session import _bulk, _usage
from acceld._session._usage import Usage
from acceld.arrays import inline, nodes, places, scopes, short
from acceld.arrays.copies import Copier
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place
from acceld.arrays.programs import Program
from acceld.sync import After

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue

# A chain is cut at this weight, at the next node that is no larger than its inputs, and at any node
# once it has several times that.
_LONG_CHAIN = 128
_OVERLONG_CHAIN = 8 * _LONG_CHAIN
MAX_UNCHECKED_WEIGHT = 2 * _LONG_CHAIN
_SMALL_SIZE = 1 << 20

_Ordered = dict[Node, tuple[Node, ...] | None]


class Options(NamedTuple):
    """As for `acceld.evaluate`."""

    fuse: bool = True
    tune: bool = True
    device: Device | None = None
    queue: Queue | None = None
    after: After = None
    # Only for nodes that have no device.
    fallback: Device | None = None


def check_scope(node: Node) -> None:
    """Refuses a node whose trace or recording has ended without giving it a value."""
    scope = node.scope
    if scope is None or (node.outcomes and not scope._is_trace):
        return
    if scope._is_trace and scope is not scopes.current.get():
        raise errors.InvalidType(
            "the array was made while a jitted function was traced, and has no value outside it: "
            "return it, or update an existing array in place"
        )
    if not scope._is_open:
        raise errors.InvalidArgument("the array belongs to a recording that was not finished")


def compute(node: Node, device: Device | None = None, fuse: bool = True) -> Place:
    """Gives it its value, without waiting. `device` is for a node that has none."""
    is_usual = fuse and node.scope is None and scopes.current.get() is None
    if not (node.outcomes or (is_usual and short.compute(node))):
        if node.scope is not None:
            check_scope(node)
            if node.scope._is_trace:
                scopes.refuse_while_tracing("read an array or pass it to a kernel")
        scopes.within(node.scope, _compute, node, device, fuse)
    place = node.place
    assert place is not None
    return place


def _compute(node: Node, device: Device | None, fuse: bool) -> None:
    node.settle(run([node], Options(fuse=fuse, fallback=device))[0])


def run(outputs: Sequence[Node], options: Options) -> list[Place]:
    """New places with their values."""
    ordered = nodes.in_order(outputs)
    if options.fuse and options.tune and (kept := _worth_keeping(ordered, outputs)):
        for each in kept:
            if not each.outcomes:
                each.settle(_run(nodes.in_order([each]), [each], Options())[0])
        ordered = nodes.in_order(outputs)
    return _run(ordered, outputs, options)


def _run(ordered: _Ordered, outputs: Sequence[Node], options: Options) -> list[Place]:
    while True:
        results = _launch(ordered, outputs, options)
        # Another thread that has settled one of them may also have changed what that was computed
        # from, before this launch.
        for node, operands in ordered.items():
            if operands and node.outcomes:
                break
        else:
            return results
        ordered = nodes.in_order(outputs)


def _launch(ordered: _Ordered, outputs: Sequence[Node], options: Options) -> list[Place]:
    fuse, tune, device, queue, after, fallback = options
    device = device_of(ordered, device or (queue.device if queue else None), fallback)
    first = outputs[0]
    is_plain = not first.operands or first.operation == nodes.COPY or 0 in first.shape
    if is_plain and len(outputs) == 1 and (result := _without_kernel(first, device, queue, after)):
        return [result]
    program = Program(ordered, outputs, device, fuse, tune)
    inputs = [
        each if isinstance(each, Place) else uploaded(each, device) for each in program.inputs
    ]
    results = program.launch(inputs, queue, after)
    for node, operands in ordered.items():
        if operands and node.device is not None:
            node.was_evaluated = True
    return results


def device_of(ordered: _Ordered, device: Device | None, fallback: Device | None = None) -> Device:
    for node in ordered:
        if (own := node.device) is not device and own is not None:
            device = own if device is None else nodes.one_device(device, own)
    return device or fallback or _default_device.default_device()


def _without_kernel(node: Node, device: Device, queue: Queue | None, after: After) -> Place | None:
    """Constants, copies and the host's values need no program, and so work for any type."""
    while node.operation == nodes.COPY and (operands := node.operands):
        (node,) = operands
    source, copier = node.source, Copier(queue or device, after)
    if node.operation == nodes.HOST and source is not None and after is None:
        if scopes.of(device) is None:
            return upload(source[0], device)
        original: Place | None = uploaded(node, device)
    else:
        original = node.place
    if original is None and node.size and (node.operation != "constant" or source is None):
        return None
    result = places.allocate(device, node.shape, node.dtype)
    if original is not None:
        copier.copy(original, result)
    elif node.size:
        copier.fill(result, source)
    return result


def upload(values: NDArray[Any], device: Device) -> Place:
    """A small array needs no round trip."""
    place = places.allocate(device, values.shape, values.dtype)
    if values.nbytes <= inline.MAX_BYTES:
        Copier(device).update(place, values.tobytes())
    else:
        data = _host.bytes_of(np.ascontiguousarray(values))
        _bulk.write(_bulk.Target(device._session_impl, place.buffer.id, 0), data)
    return place


def uploaded(node: Node, device: Device) -> Place:
    """The value of a node that the host has. It is sent once, and must not be written."""
    if (source := node.source) is None:
        return compute(node)
    values, known = source
    if device not in known:
        known[device] = scopes.within(None, upload, values, device)
    place: Place = known[device]
    return place


def is_held(node: Node) -> bool:
    """Whether it is the contents of an array that still exists."""
    storage = None if node.owner is None else node.owner()
    return storage is not None and storage.node is node


def _worth_keeping(ordered: _Ordered, outputs: Sequence[Node]) -> list[Node]:
    """The arrays whose work would be done a second time. A loop would repeat ever more of it."""
    repeated: set[Node] = set()
    kept = []
    for node, operands in ordered.items():
        if operands and (node.was_evaluated or (repeated and not repeated.isdisjoint(operands))):
            repeated.add(node)
            if is_held(node) and node not in outputs and node.scope is scopes.of(node.device):
                kept.append(node)
    return kept


def limit_length(node: Node) -> None:
    """Computes a node outside any trace, if it is at the end of a long chain."""
    ordered = nodes.in_order([node])
    node.weight = sum(each.own_weight() for each in ordered)
    largest = max(each.size for each, operands in ordered.items() if not operands)
    is_suitable = node.device is not None and node.size <= max(largest, _SMALL_SIZE)
    if node.weight > (_LONG_CHAIN if is_suitable else _OVERLONG_CHAIN):
        compute(node)


def flush(usage: Usage, scope: scopes.Scope | None = None) -> None:
    """Computes the arrays that still need the buffer's contents, which are about to change.

    An operation that is recorded changes them only for the expressions of that recording. An array
    that cannot be computed keeps the error for its own readers.
    """
    readers = _usage.living(usage.readers)
    unvisited = [user for each in readers for user in _usage.living(each.users or {})]
    seen: set[Node] = set()
    needed = []
    while unvisited:
        node = unvisited.pop()
        if node in seen or node.outcomes:
            continue
        seen.add(node)
        if node.scope is scope and is_held(node):
            needed.append(node)
        else:
            unvisited += _usage.living(node.users or {})
    for node in sorted(needed, key=operator.attrgetter("serial")):
        compute_or_fail(node)
    for reader in readers:
        if reader.scope is scope or (reader.scope is not None and not reader.scope._is_open):
            usage.readers.pop(id(reader), None)


def compute_or_fail(node: Node) -> None:
    try:
        compute(node)
    except errors.Error as error:
        if node.device is not None:
            node.device._session_impl.stream.check()
        node.settle(errors.fresh(error))
