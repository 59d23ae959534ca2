"""Nodes as the API's tensor programs, which devices load and launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from acceld import _elements, _host, _wire, errors
from acceld._dtypes import scalar_name
from acceld._handle import release_with
from acceld._lease import Lease
from acceld._shapes import Shape
from acceld._timeline import Timeline
from acceld._usage import Check
from acceld.arrays import dtypes, nodes, places
from acceld.arrays.dtypes import DType
from acceld.arrays.layouts import Layout
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place
from acceld.sync import After
from acceld.v1 import program_pb2, tensor_pb2

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue

_MAX_KEPT_PROGRAMS = 256
_FORMATS = {name: format for format, name in _elements.NAMES.items()}

# A TensorNode's operation, type, operands and further fields.
_Step = tuple[str, DType, tuple[int, ...], tuple[tuple[str, Any], ...]]


class Description(NamedTuple):
    """A TensorProgram, in a form that is quick to build and to look up."""

    steps: tuple[_Step, ...]
    outputs: tuple[int, ...]
    fuse: bool
    tune: bool


class Loaded:
    """A program, until this is collected. Unlike a handle, it does not keep its device open."""

    def __init__(self, lease: Lease, device: Timeline, description: program_pb2.Program) -> None:
        release_with(self, lease, device, "program", [description.id])
        self.description = description
        self.identity = _wire.kernel(description.id, 0)
        last = description.kernels[0].bindings[-1]
        self.workspace = last.min_bytes if last.type == program_pb2.Binding.TYPE_WORKSPACE else None


def load(lease: Lease, device: Timeline, program: tensor_pb2.TensorProgram) -> Loaded:
    source = {"format": "KERNEL_FORMAT_TENSOR", "name": "tensors", "tensor_program": program}
    request = {"device": device.device, "source": source}
    own = functools.partial(Loaded, lease, device)
    loaded: Loaded = lease.call("LoadProgram", request, then=own)
    return loaded


def recent_programs(lease: Lease, device: Timeline) -> Callable[[Description], Loaded]:
    """Loads programs on one device, and keeps the latest loaded."""

    @functools.lru_cache(_MAX_KEPT_PROGRAMS)
    def load_described(description: Description) -> Loaded:
        return load(lease, device, _message(description))

    return load_described


def _message(description: Description) -> tensor_pb2.TensorProgram:
    program = tensor_pb2.TensorProgram(
        outputs=description.outputs, unfused=not description.fuse, untuned=not description.tune
    )
    for operation, dtype, operands, fields in description.steps:
        dtypes.kind(dtype)
        given = dict(fields)
        if "element" in given:
            given |= _constant_fields(given.pop("element"), dtype)
        program.nodes.add(
            operation=_host.enum_value(tensor_pb2.TensorOperation, "TENSOR_OPERATION_", operation),
            number_format=_FORMATS[scalar_name(dtype) or ""],
            operands=operands,
            **given,
        )
    return program


def _constant_fields(element: bytes, dtype: DType) -> dict[str, Any]:
    if dtypes.is_bfloat16(dtype):
        element, dtype = bytes(2) + element, dtypes.FLOAT32
    value = np.frombuffer(element, dtype)[0].item()
    if dtype.kind in "iu":
        return {"integer": value - (value >> 63 << 64 if value > 0 else 0)}
    return {"value": float(value)}


def lead_of(place: Place) -> int:
    """The bytes before it that must be bound too."""
    return place.start and place.start % place.device._binding_alignment


def _input_fields(layout: Layout, first: int) -> tuple[tuple[str, Any], ...]:
    """`first` is the offset of its first element in the binding."""
    if not first and layout.is_contiguous:
        return (("shape", layout.shape),)
    item = layout.dtype.itemsize
    if any(each % item for each in (first, *layout.strides)):
        raise errors.InvalidArgument(
            f"the elements of {layout} are not at multiples of {item} bytes: pass x.copy()"
        )
    steps = tuple(stride // item for stride in layout.strides)
    return ("shape", layout.shape), ("starts", (first // item,)), ("steps", steps)


def _argument(place: Place) -> bytes:
    lead = lead_of(place)
    if place.argument and not lead:
        return place.argument
    size = place.end - place.start + lead
    return _wire.buffer_argument(_wire.buffer_range(place.buffer.id, place.start - lead, size))


class Program:
    """Computes some nodes from their inputs, as one operation."""

    def __init__(
        self,
        ordered: dict[Node, tuple[Node, ...] | None],
        outputs: Sequence[Node],
        device: Device,
        fuse: bool = True,
        tune: bool = True,
    ) -> None:
        self.device = device
        # Each is a place, or a node whose value the host has or a call gives.
        self.inputs: list[Place | Node] = []
        self._steps: list[_Step] = []
        self._known: dict[Hashable, int] = {}
        self._check: int | None = None
        self._subjects: frozenset[str] = frozenset()
        positions: dict[Node, int] = {}
        for node, operands in ordered.items():
            given = None if operands is None else tuple(positions[each] for each in operands)
            positions[node] = self._add(node, given)
        self._outputs: list[tuple[Shape, DType]] = [(each.shape, each.dtype) for each in outputs]
        results = [positions[each] for each in outputs]
        if self._check is not None:
            results.append(self._check)
            self._outputs.append(((), dtypes.BOOL))
        self._count = len(outputs)
        self.loaded = device._recent_programs(
            Description(tuple(self._steps), tuple(results), fuse, tune)
        )
        self._steps, self._known = [], {}

    def prepare(self, inputs: Sequence[Place]) -> tuple[bytes, list[Place]]:
        """A Launch message, and the new places that it writes."""
        written = [places.allocate(self.device, *each) for each in self._outputs]
        if self.loaded.workspace is not None:
            written.append(places.allocate(self.device, (self.loaded.workspace,), dtypes.UINT8))
        arguments = [*map(_argument, inputs), *(each.argument for each in written)]
        return self.loaded.identity + b"".join(arguments), written

    def launch(
        self, inputs: Sequence[Place], queue: Queue | None = None, after: After = None
    ) -> list[Place]:
        """Its outputs. With a `queue`, the caller orders it with other queues' work."""
        if queue is not None and queue._lease is not self.device._lease:
            self.device._lease.refuse_as_foreign("the array")
        body, written = self.prepare(inputs)
        outputs = written[: self._count]
        checks = () if self._check is None else (Check(written[self._count], self._subjects),)
        (queue or self.device)._submit(
            _wire.LAUNCH,
            body,
            after,
            (self.loaded, inputs, written),
            (inputs, (), outputs, checks),
            is_automatic=True,
        )
        return outputs

    def _add(self, node: Node, operands: tuple[int, ...] | None) -> int:
        # In this order, since another thread may be settling it.
        source = node.source
        if (operands is None or source is None) and (place := node.place) is not None:
            return self._add_input((place.buffer, place.layout), place, place)
        assert operands is not None
        operation, fields = node.operation, node.fields
        if operation == nodes.COPY:
            return operands[0]
        if operation == nodes.CHECKED:
            self._subjects |= {source}
            either = () if self._check is None else (self._check, operands[1])
            self._check = self._add_step(("or", dtypes.BOOL, either, ())) if either else operands[1]
            return operands[0]
        if operation == nodes.ARGUMENT:
            return self._add_input(node, node, source)
        if operation in (nodes.HOST, nodes.NUMBER):
            self.inputs.append(node)
            return self._add_step(("input", node.dtype, (), (("shape", node.shape),)))
        if operation == "constant":
            fields = (("shape", node.shape), ("element", source))
        return self._add_step((operation, node.dtype, operands, fields))

    def _add_input(self, key: Hashable, given: Place | Node, place: Place) -> int:
        """An array that is used twice is one input."""
        if key not in self._known:
            nodes.one_device(self.device, place.device)
            fields = _input_fields(place.layout, place.layout.offset - place.start + lead_of(place))
            self.inputs.append(given)
            self._known[key] = self._add_step(("input", place.dtype, (), fields))
        return self._known[key]

    def _add_step(self, step: _Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1


def run(node: Node, queue: Queue | None = None, after: After = None) -> Place:
    """Computes a node whose inputs are all places, without keeping the result in it."""
    assert node.device is not None
    program = Program(nodes.in_order([node]), [node], node.device)
    inputs = [each for each in program.inputs if isinstance(each, Place)]
    return program.launch(inputs, queue, after)[0]
