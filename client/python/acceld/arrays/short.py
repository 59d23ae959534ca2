"""Computing a short expression of stored arrays, in half the time that `evaluation` takes for any.

It makes the same program, so it must leave out whatever has a rule of its own there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from acceld.arrays import nodes, places, programs, recycling
from acceld.arrays.nodes import Node
from acceld.arrays.places import Place
from acceld.arrays.programs import Step

if TYPE_CHECKING:
    from acceld.devices import Device

# It bounds the recursion.
_MAX_WEIGHT = 64


def compute(node: Node) -> bool:
    """For a node outside any scope. False if it is not such an expression."""
    device = node.device
    if device is None or node.weight > _MAX_WEIGHT or not node.operands or 0 in node.shape:
        return False
    positions: dict[object, int] = {}
    steps: list[Step] = []
    inputs: list[Place] = []
    computed: list[Node] = []
    if _add(node, device, positions, steps, inputs, computed) < 0:
        return False
    loaded = device._recent_programs((tuple(steps), (len(steps) - 1,), True, True))
    shape, dtype = node.shape, node.dtype
    result = recycling.take(device, shape, dtype) or places.allocate(device, shape, dtype)
    programs.launch(device, loaded, inputs, [result])
    for each in computed:
        # Another thread that has settled it may also have changed what it was computed from.
        if each.outcomes:
            return False
        each.was_evaluated = each.device is not None
    node.settle(result)
    return True


def _add(
    node: Node,
    device: Device,
    positions: dict[object, int],
    steps: list[Step],
    inputs: list[Place],
    computed: list[Node],
) -> int:
    """The position of its step, or -1."""
    # In this order, since another thread may be settling it.
    operands, source, operation = node.operands, node.source, node.operation
    if node.outcomes:
        if type(place := node.outcomes[0]) is not Place or place.buffer.device is not device:
            return -1
        count = len(steps)
        if (position := positions.setdefault((place.buffer, place.layout), count)) == count:
            inputs.append(place)
            steps.append(("input", place.dtype, (), programs.input_fields(place)))
        return position
    if node in positions:
        return positions[node]
    if operation == "constant":
        steps.append((operation, node.dtype, (), (("shape", node.shape), ("element", source))))
    elif node.was_evaluated or operation in nodes.CLIENTS_OPERATIONS:
        return -1
    else:
        given = []
        for operand in operands:
            if (position := _add(operand, device, positions, steps, inputs, computed)) < 0:
                return -1
            given.append(position)
        steps.append((operation, node.dtype, tuple(given), node.fields))
        if operands:
            computed.append(node)
    position = positions[node] = len(steps) - 1
    return position
