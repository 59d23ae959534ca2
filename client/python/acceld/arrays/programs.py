"""Nodes as the API's tensor programs, which devices load and launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _wire, errors
from acceld._data import _elements, _host
from acceld._data._dtypes import scalar_name
from acceld._data._shapes import Shape
from acceld._session._handle import release_with
from acceld._session._impl import SessionImpl
from acceld._session._usage import Check
from acceld._stream._timeline import Timeline
from acceld.arrays import dtypes, nodes, places
from acceld.arrays.dtypes import DType
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place
from acceld.sync import After
from acceld.v1 import program_pb2, tensor_pb2

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue

_MAX_KEPT_PROGRAMS = 256
_NO_FAULTS: frozenset[str] = frozenset()
_FORMATS = {name: format for format, name in _elements.NAMES.items()}

# A TensorNode's operation, type, operands and further fields.
Step = tuple[str, DType, tuple[int, ...], tuple[tuple[str, Any], ...]]


# A TensorProgram in a form that is quick to build and to look up: its steps, its outputs, and
# whether to fuse and to tune. An update is an output that has its input before it.
Description = tuple[tuple[Step, ...], tuple[int | tuple[int, int], ...], bool, bool]


class Loaded:
    """A program, until this is collected. Unlike a handle, it does not keep its device open."""

    def __init__(
        self, session_impl: SessionImpl, device: Timeline, description: program_pb2.Program
    ) -> None:
        release_with(self, session_impl, device, "program", [description.id])
        self.description = description
        self.identity = _wire.kernel(description.id, 0)
        last = description.kernels[0].bindings[-1]
        self.workspace = last.min_bytes if last.type == program_pb2.Binding.TYPE_WORKSPACE else None


def load(session_impl: SessionImpl, device: Timeline, program: tensor_pb2.TensorProgram) -> Loaded:
    source = {"format": "KERNEL_FORMAT_TENSOR", "name": "tensors", "tensor_program": program}
    request = {"device": device.device, "source": source}
    own = functools.partial(Loaded, session_impl, device)
    loaded: Loaded = session_impl.call("LoadProgram", request, then=own)
    return loaded


def recent_programs(session_impl: SessionImpl, device: Timeline) -> Callable[[Description], Loaded]:
    """Loads programs on one device, and keeps the latest loaded."""

    @functools.lru_cache(_MAX_KEPT_PROGRAMS)
    def load_described(description: Description) -> Loaded:
        return load(session_impl, device, _message(description))

    return load_described


def _message(description: Description) -> tensor_pb2.TensorProgram:
    steps, outputs, fuse, tune = description
    program = tensor_pb2.TensorProgram(unfused=not fuse, untuned=not tune)
    for output in outputs:
        if isinstance(output, int):
            program.outputs.append(output)
        else:
            program.updates.add(input=output[0], value=output[1])
    for operation, dtype, operands, fields in steps:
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


def input_fields(place: Place) -> tuple[tuple[str, Any], ...]:
    layout = place.layout
    # The offset of its first element in the binding.
    first = layout.offset and layout.offset - place.start + lead_of(place)
    if not first and place.argument:
        return (("shape", layout.shape),)
    item = layout.dtype.itemsize
    if any(each % item for each in (first, *layout.strides)):
        raise errors.InvalidArgument(
            f"the elements of {layout} are not at multiples of {item} bytes: pass x.copy()"
        )
    steps = tuple(stride // item for stride in layout.strides)
    return ("shape", layout.shape), ("starts", (first // item,)), ("steps", steps)


def _bind(place: Place) -> bytes:
    start = place.start - lead_of(place)
    whole = _wire.buffer_range(place.buffer.id, start, place.end - start)
    place.binding = _wire.buffer_argument(whole)
    return place.binding


def _encode(
    device: Device, loaded: Loaded, inputs: Sequence[Place], written: list[Place]
) -> tuple[bytes, list[Place]]:
    """A Launch message, and all that it writes."""
    if loaded.workspace is not None:
        written = [*written, places.allocate(device, (loaded.workspace,), dtypes.UINT8)]
    arguments = [each.binding or _bind(each) for each in (*inputs, *written)]
    return loaded.identity + b"".join(arguments), written


def launch(
    device: Device,
    loaded: Loaded,
    inputs: Sequence[Place],
    outputs: list[Place],
    checks: Sequence[Check] = (),
    queue: Queue | None = None,
    after: After = None,
    targets: Sequence[Place] = (),
) -> None:
    """The outputs, and the places of the checks, are new. The targets are not."""
    results = [*outputs, checks[0].place] if checks else outputs
    body, written = _encode(device, loaded, inputs, [*results, *targets] if targets else results)
    is_usual = queue is None and after is None and not checks and not targets
    if not (is_usual and device._launch_unhindered(body, inputs, outputs)):
        operands, effects = (loaded, inputs, written), (inputs, (), [*outputs, *targets], checks)
        (queue or device)._submit(_wire.LAUNCH, body, after, operands, effects, is_automatic=True)


class Program:
    """Computes some nodes from their inputs, as one operation.

    It also writes each value of `in_place` to its key: an argument's node, or all of a buffer.
    `targets` has those keys, in the order in which a launch takes their places.
    """

    def __init__(
        self,
        ordered: dict[Node, tuple[Node, ...] | None],
        outputs: Sequence[Node],
        device: Device,
        fuse: bool = True,
        tune: bool = True,
        in_place: dict[Node | Place, Node] | None = None,
    ) -> None:
        self.device = device
        self._wholes = {x.buffer: x for x in in_place or () if isinstance(x, Place)}
        # Each is a place, or a node whose value the host has or a call gives.
        self.inputs: list[Place | Node] = []
        self._steps: list[Step] = []
        self._known: dict[Hashable, int] = {}
        self._check: int | None = None
        self._faults = _NO_FAULTS
        positions: dict[Node, int] = {}
        for node, operands in ordered.items():
            given = None if operands is None else tuple([positions[each] for each in operands])
            positions[node] = self._add(node, given)
        self._outputs: list[tuple[Shape, DType]] = [(each.shape, each.dtype) for each in outputs]
        results: list[int | tuple[int, int]] = [positions[each] for each in outputs]
        if self._check is not None:
            results.append(self._check)
            self._outputs.append(((), dtypes.BOOL))
        self.targets: list[Node | Place] = []
        if in_place:
            # Those whose old contents it does not read are plain outputs, and so come first.
            self.targets = sorted(in_place, key=self._known.__contains__)
            for target in self.targets:
                value = positions[in_place[target]]
                results.append((self._known[target], value) if target in self._known else value)
        self.loaded = device._recent_programs((tuple(self._steps), tuple(results), fuse, tune))
        del self._steps, self._known, self._wholes

    def prepare(
        self, inputs: Sequence[Place], targets: Sequence[Place]
    ) -> tuple[bytes, list[Place]]:
        """A Launch message, and the new places that it writes, also instead of those targets."""
        others = [places.allocate(self.device, each.shape, each.dtype) for each in targets]
        return _encode(self.device, self.loaded, inputs, self._allocate() + others)

    def launch(
        self,
        inputs: Sequence[Place],
        queue: Queue | None = None,
        after: After = None,
        targets: Sequence[Place] = (),
    ) -> list[Place]:
        """Its outputs. With a `queue`, the caller orders it with other queues' work."""
        if queue is not None and queue._session_impl is not self.device._session_impl:
            self.device._session_impl.refuse_as_foreign("the array")
        outputs = self._allocate()
        checks = () if self._check is None else (Check(outputs.pop(), self._faults),)
        launch(self.device, self.loaded, inputs, outputs, checks, queue, after, targets)
        return outputs

    def _allocate(self) -> list[Place]:
        return [places.allocate(self.device, shape, dtype) for shape, dtype in self._outputs]

    def _add(self, node: Node, operands: tuple[int, ...] | None) -> int:
        # In this order, since another thread may be settling it.
        source = node.source
        if node.outcomes and (operands is None or source is None) and (place := node.place):
            if self._wholes and (whole := self._wholes.get(place.buffer)):
                flat = self._add_input(whole, whole, whole)
                return self._add_step(("reshape", place.dtype, (flat,), (("shape", place.shape),)))
            return self._add_input((place.buffer, place.layout), place, place)
        assert operands is not None
        operation, fields = node.operation, node.fields
        if operation not in nodes.CLIENTS_OPERATIONS:
            if operation == "constant":
                fields = (("shape", node.shape), ("element", source))
            self._steps.append((operation, node.dtype, operands, fields))
            return len(self._steps) - 1
        if operation == nodes.COPY:
            return operands[0]
        if operation == nodes.CHECKED:
            self._faults |= {source}
            either = () if self._check is None else (self._check, operands[1])
            self._check = self._add_step(("or", dtypes.BOOL, either, ())) if either else operands[1]
            return operands[0]
        if operation == nodes.ARGUMENT:
            return self._add_input(node, node, source)
        self.inputs.append(node)
        return self._add_step(("input", node.dtype, (), (("shape", node.shape),)))

    def _add_input(self, key: Hashable, given: Place | Node, place: Place) -> int:
        """An array that is used twice is one input."""
        count = len(self._steps)
        if (position := self._known.setdefault(key, count)) == count:
            if place.buffer.device is not self.device:
                nodes.one_device(self.device, place.device)
            self.inputs.append(given)
            self._steps.append(("input", place.dtype, (), input_fields(place)))
        return position

    def _add_step(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1


def run(node: Node, queue: Queue | None = None, after: After = None) -> Place:
    """Computes a node whose inputs are all places, without keeping the result in it."""
    assert node.device is not None
    program = Program(nodes.in_order([node]), [node], node.device)
    inputs = [each for each in program.inputs if isinstance(each, Place)]
    return program.launch(inputs, queue, after)[0]
