"""A function's program for one kind of arguments."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from acceld import errors
from acceld.arrays import (
    containers,
    dtypes,
    evaluation,
    hazards,
    layouts,
    nodes,
    numbers,
    places,
    scopes,
)
from acceld.arrays.array import Array
from acceld.arrays.captures import Captures
from acceld.arrays.copies import Copier
from acceld.arrays.nodes import Node
from acceld.arrays.numbers import Calculation, Number
from acceld.arrays.places import Place
from acceld.arrays.programs import Program, lead_of
from acceld.sync import After

if TYPE_CHECKING:
    from acceld.devices import Device
    from acceld.queues import Queue


class Call(NamedTuple):
    """The arguments of one call, as the leaves of `(arguments, keywords)`."""

    structure: Hashable
    leaves: list[Any]
    # By their positions among the leaves.
    places: dict[int, Place]
    numbers: dict[int, Any]
    device: Device | None


class Variables(enum.IntEnum):
    """Where a function's numbers may differ from call to call, without a new trace."""

    NOWHERE = 0
    IN_ARITHMETIC = 1
    ALSO_AS_INDICES = 2


class NeedsViewsError(Exception):
    """The function updates what it has indexed with a number, so the index cannot be variable."""


class _Result(NamedTuple):
    """A leaf of what the function returns."""

    # "output", "argument", "number" or "fixed".
    origin: str
    # The index among those, or the fixed value.
    value: Any
    is_scalar: bool = False


class Traced:
    def __init__(
        self, function: Callable[..., Any], call: Call, fuse: bool, tune: bool, variables: Variables
    ) -> None:
        given = (each for at, each in enumerate(call.leaves) if at not in call.numbers)
        self._captures = Captures([function, *given, *_classes_in(call.structure)])
        self._calculation = Calculation(list(call.numbers.values()))
        self._outputs: list[Node] = []
        self._results: list[_Result] = []
        # The new value of each array that the function updates, by its place or its position.
        self._values: dict[Place | int, Node] = {}
        # Those that the program writes, and those that are copied from one of its outputs.
        self._in_place: list[Place | int] = []
        self._copied: list[tuple[Place | int, int]] = []
        self._arguments: dict[Node, int] = {}
        self._last_numbers: dict[Node, tuple[bytes, Place]] = {}
        self.last_use = 0
        self.guards: list[object] = []
        scope = scopes.Trace(call.device, variables == Variables.ALSO_AS_INDICES)
        try:
            scopes.within(scope, self._trace, scope, function, call, variables > Variables.NOWHERE)
        finally:
            scope._is_open = self._calculation.is_open = False
        self._captures.note_traced()
        if scope.needs_views:
            raise NeedsViewsError
        self._scalars = _scalars_in(call) if scope.updates_scalars else None
        self._inlined = list(scope.inlined.items())
        self.program = None
        self._inputs: list[Place | int | Node] = []
        self._updates = list(self._values)
        if self._outputs or self._values:
            self.program = self._compile(call, fuse, tune)
        self._variable_inputs = [
            (at, each) for at, each in enumerate(self._inputs) if not isinstance(each, Place)
        ]
        taken = (*self._inputs, *self._updates)
        # Of the arrays from elsewhere.
        self._fixed_usages = {each.usage for each in taken if isinstance(each, Place)}
        # They would keep the first call's arrays.
        self._outputs, self._arguments, self._values = [], {}, {}
        scope.updated, scope.inlined, scope.false_views = {}, {}, []

    def is_current(self) -> bool:
        """Whether what the function takes from elsewhere is still the same."""
        return self._captures.are_unchanged() and (
            not self._inlined or all(storage.pending is node for storage, node in self._inlined)
        )

    def values_for(self, call: Call) -> list[Any] | None:
        """Those of its calculation, or None if it does not hold for the call's numbers."""
        if self._scalars is not None and self._scalars != _scalars_in(call):
            return None
        return self._calculation.repeat(list(call.numbers.values()))

    def has_aliases(self, call: Call) -> bool:
        """Whether it would update memory that it also knows as another array."""
        if not self._updates:
            return False
        usages = {each.usage for each in call.places.values()}
        if len(usages) == len(call.places) and self._fixed_usages.isdisjoint(usages):
            return False
        known: dict[int | Place, Place] = {x: x for x in self._inputs if isinstance(x, Place)}
        known |= call.places.items()
        known |= {each: each for each in self._updates if isinstance(each, Place)}
        for target in self._updates:
            place = known[target]
            for key, other in known.items():
                # The trace has followed what happens between the arrays from elsewhere.
                is_argument = isinstance(key, int) or isinstance(target, int)
                if is_argument and key != target and place.overlaps(other):
                    return True
        return False

    def inputs(self, call: Call, values: Sequence[Any], queue: Queue | None = None) -> list[Place]:
        inputs: list[Any] = self._inputs.copy()
        for at, each in self._variable_inputs:
            inputs[at] = (
                call.places[each] if isinstance(each, int) else self._number(each, values, queue)
            )
        return inputs

    def targets(self, call: Call) -> list[Place]:
        return [_target(call, each) for each in self._in_place]

    def run(self, call: Call, values: Sequence[Any], queue: Queue | None, after: After) -> Any:
        outputs: list[Place] = []
        if self.program is not None:
            targets = self.targets(call) if self._in_place else ()
            copies = [(_target(call, each), at) for each, at in self._copied]
            inputs = self.inputs(call, values, queue)
            outputs = self.program.launch(inputs, queue, after, targets)
            for target, at in copies:
                Copier(queue or self.program.device).copy(outputs[at], target)
            for place in inputs if queue is None and after is None else ():
                if place.usage.outside_writers and place.usage.has_outside_writer():
                    hazards.await_reads(place)
        made: dict[int, Array] = {}
        leaves: list[Any] = []
        for origin, value, is_scalar in self._results:
            if origin == "output":
                if value not in made:
                    made[value] = Array._at(outputs[value], is_scalar)
                leaves.append(made[value])
            elif origin == "fixed":
                leaves.append(copy.copy(value) if isinstance(value, np.ndarray) else value)
            else:
                leaves.append((values if origin == "number" else call.leaves)[value])
        return containers.rebuild(self._structure, iter(leaves))

    def _trace(
        self, scope: scopes.Trace, function: Callable[..., Any], call: Call, has_variables: bool
    ) -> None:
        leaves = list(call.leaves)
        for position, at in enumerate(call.numbers):
            number = Number(self._calculation, position)
            leaves[at] = number if has_variables else numbers.concrete(number)
        for at, place in call.places.items():
            node = Node(nodes.ARGUMENT, (), place.shape, place.dtype, (), place, place.device)
            self._arguments[node] = at
            leaves[at] = Array._of(node, getattr(call.leaves[at], "_is_scalar", False))
        arguments, keywords = containers.rebuild(call.structure, iter(leaves))
        result = function(*arguments, **keywords)
        afterwards: list[Any] = []
        structure = containers.flatten((arguments, keywords), afterwards)
        if structure != call.structure or [*map(id, afterwards)] != [*map(id, leaves)]:
            raise errors.InvalidType(
                "a jitted function cannot change a container that it is given: update the arrays "
                "in it with `x[...] = y` or `x += y`, or return a new one"
            )
        returned: list[Any] = []
        self._structure = containers.flatten(result, returned)
        positions = {id(each): at for at, each in enumerate(leaves) if at not in call.numbers}
        known: dict[int, _Result] = {}
        for each in returned:
            if id(each) not in known:
                known[id(each)] = self._result_for(each, positions.get(id(each)), scope)
            self._results.append(known[id(each)])
        for node, at in self._arguments.items():
            if leaves[at]._storage.node is not node:
                self._values[at] = leaves[at]._node()
        for buffer, node in scope.updated.items():
            self._values[Place(buffer, layouts.dense(node.shape, node.dtype))] = node

    def _compile(self, call: Call, fuse: bool, tune: bool) -> Program:
        ordered = nodes.in_order([*self._outputs, *self._values.values()])
        device = evaluation.device_of(ordered, None, call.device)
        arguments = {at: node for node, at in self._arguments.items()}
        partly_read = _partly_read(ordered, [x for x in self._values if isinstance(x, Place)])
        in_place: dict[Node | Place, Node] = {}
        for target, value in self._values.items():
            place = target if isinstance(target, Place) else call.places[target]
            if place.argument and not lead_of(place) and target not in partly_read:
                in_place[target if isinstance(target, Place) else arguments[target]] = value
            else:
                self._copied.append((target, self._output(value)))
        program = Program(ordered, self._outputs, device, fuse, tune, in_place)
        self._inputs = [self._input_for(each, device) for each in program.inputs]
        self._in_place = [
            x if isinstance(x, Place) else self._arguments[x] for x in program.targets
        ]
        program.inputs.clear()
        program.targets.clear()
        return program

    def _result_for(self, value: Any, position: int | None, scope: scopes.Trace) -> _Result:
        if position is not None:
            return _Result("argument", position)
        if type(value) is Number and value._calculation is self._calculation:
            return _Result("number", value._position)
        if isinstance(value, Array) and (node := value._storage.pending) and node.scope is scope:
            return _Result("output", self._output(value._node()), value._is_scalar)
        return _Result("fixed", value)

    def _output(self, node: Node) -> int:
        self._outputs.append(node)
        return len(self._outputs) - 1

    def _input_for(self, source: Place | Node, device: Device) -> Place | int | Node:
        if isinstance(source, Place) or source.operation == nodes.NUMBER:
            return source
        if source.operation == nodes.ARGUMENT:
            return self._arguments[source]
        return evaluation.uploaded(source, device)

    def _number(self, node: Node, values: Sequence[Any], queue: Queue | None) -> Place:
        assert self.program is not None
        device = self.program.device
        data = dtypes.scalar(node.source(values), node.dtype).tobytes()
        is_reusable = queue is None and scopes.of(device) is None
        if is_reusable and (last := self._last_numbers.get(node)) and last[0] == data:
            return last[1]
        place = places.allocate(device, (), node.dtype)
        Copier(queue or device).update(place, data)
        if is_reusable:
            self._last_numbers[node] = (data, place)
        return place


def _scalars_in(call: Call) -> list[bool]:
    return [getattr(call.leaves[at], "_is_scalar", False) for at in call.places]


def _partly_read(ordered: Iterable[Node], wholes: Sequence[Place]) -> set[Place]:
    """Those of which the nodes read a view. A program could not tell that it is the same memory."""
    by_buffer = {each.buffer: each for each in wholes}
    return {
        whole
        for node in ordered
        if (place := node.place) and (whole := by_buffer.get(place.buffer))
        if not place.argument or (place.range, place.dtype) != (whole.range, whole.dtype)
    }


def _target(call: Call, at: Place | int) -> Place:
    if isinstance(at, Place):
        return at
    if not isinstance(call.leaves[at], Array) or call.places[at].layout.repeats_elements:
        raise errors.InvalidArgument(
            "the function updates an argument, which must be a writable array on a device"
        )
    place: Place = call.leaves[at]._stored()
    return place


def _classes_in(structure: Any) -> list[type]:
    """Their methods may take things from elsewhere too."""
    if structure is None:
        return []
    return [structure[0], *(kind for part in structure[2] for kind in _classes_in(part))]
