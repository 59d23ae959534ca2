"""Turns a graph of ATen operators into one that the worker runs, and a function that starts it.

A view is no step of its own. The client makes those that are outputs, and the worker makes the
others again in each part that needs them. So only whole results cross from one part to another.
Where some sizes change from run to run, the steps between those are parts that can be recorded.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch import fx

from acceld_torch import _graph_definition
from acceld_torch import _graph_nodes as nodes
from acceld_torch._extension import native
from acceld_torch._graph_definition import Part, Slot, Step
from acceld_torch._graph_numbers import Numbers, Shape, UnknownSizeError, expression_of

aten = torch.ops.aten

# One of a node's results.
Result = tuple[fx.Node, int]

# Launching a recording costs as much as a few steps.
_MIN_RECORDED_STEPS = 3
_MAX_LASTING_BYTES = 64 << 20
# The worker's strides may differ from the traced ones, and then these would be refused.
_VIEWS_THAT_MAY_COPY = (aten.view.default, aten._unsafe_view.default)


def _result_of(node: fx.Node) -> Result:
    """An operator that works in place gives its first argument."""
    while node.op == "call_function" and node.target is not operator.getitem:
        if not nodes.is_in_place(node):
            break
        node = node.all_input_nodes[0]
    if node.target is operator.getitem:
        return node.all_input_nodes[0], node.args[1]  # type: ignore[return-value]
    return node, 0


def _is_view(node: fx.Node) -> bool:
    return node.op == "call_function" and nodes.is_view(node)


def _chain(node: fx.Node) -> Iterator[Result]:
    """It, and each result that it is a view of. The last has the memory."""
    yield (result := _result_of(node))
    while _is_view(result[0]):
        yield (result := _result_of(result[0].all_input_nodes[0]))


def _root(node: fx.Node) -> Result:
    *_, last = _chain(node)
    return last


def _example(result: Result) -> torch.Tensor:
    example: torch.Tensor = nodes.results_of(result[0])[result[1]]
    return example


def _tensors_of(node: fx.Node) -> list[fx.Node]:
    return [each for each in node.all_input_nodes if isinstance(nodes.value_of(each), torch.Tensor)]


def _is_fixed(step: fx.Node) -> bool:
    """Whether it and the views that it takes have the same sizes and numbers in every run."""
    sources = {step, *(node for each in _tensors_of(step) for node, _ in _chain(each))}
    views = (each for each in sources if each is step or _is_view(each))
    operands = {operand for each in views for operand in each.all_input_nodes}
    return nodes.can_record(step) and not any(map(nodes.is_symbolic, sources | operands))


def _steps_of(graph: fx.Graph) -> list[fx.Node]:
    return [
        node
        for node in graph.nodes
        if node.op == "call_function"
        and not (node.target is operator.getitem or nodes.is_number(node) or nodes.is_view(node))
    ]


def _update_in_place(graph: fx.Graph) -> None:
    """Tracing makes `cache.index_copy_(...)` a new cache, which it copies back at the end."""
    order = {node: index for index, node in enumerate(graph.nodes)}
    uses: dict[fx.Node, list[fx.Node]] = {}
    for node in (*_steps_of(graph), graph.output_node()):
        for operand in _tensors_of(node):
            uses.setdefault(_root(operand)[0], []).append(node)
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, update = copy.args[:2]
        op = update.target
        if target.op != "placeholder" or not isinstance(op, torch._ops.OpOverload):
            continue
        in_place = getattr(getattr(aten, f"{op._opname}_", None), op._overloadname, None)
        later = [each for each in uses[target] if order[each] >= order[update]]
        if (
            op._opname in ("index_put", "index_copy", "scatter")
            and in_place is not None
            and update.args[0] is target
            and later == [update, copy]
            and graph.output_node() not in uses[update]
        ):
            update.target = in_place
            copy.replace_all_uses_with(update)
            graph.erase_node(copy)


def _arguments(node: fx.Node) -> list[Any]:
    """One for each of its schema's, with the defaults, and `[1, 1]` where it has 1 for a pair."""
    values = []
    for index, declared in enumerate(nodes.operator_of(node)._schema.arguments):
        default = node.kwargs.get(declared.name, declared.default_value)
        value = node.args[index] if index < len(node.args) else default
        is_single = isinstance(value, int | fx.Node) and "List[int]" in str(declared.type)
        values.append([value] * (declared.N or 1) if is_single else value)  # type: ignore[attr-defined]
    return values


class _Lowering:
    def __init__(self, graph: fx.Graph) -> None:
        self._inputs = graph.find_nodes(op="placeholder")
        self._tensor_indices = [
            index
            for index, node in enumerate(self._inputs)
            if isinstance(nodes.value_of(node), torch.Tensor)
        ]
        returned = graph.output_node().args[0]
        self._is_single = not isinstance(returned, list | tuple)
        self._outputs: list[Any] = [returned] if self._is_single else list(returned)  # type: ignore[arg-type]
        self._steps = _steps_of(graph)
        # The inputs, and then the results that have places.
        self._given: dict[Result, Slot] = {
            (self._inputs[index], 0): Slot(True) for index in self._tensor_indices
        }
        self._strict_inputs: dict[Result, None] = {}
        self._integers: dict[sympy.Expr, Slot] = {}
        self._temporaries: dict[Result, Slot] = {}
        self._views: dict[Result, Slot] = {}
        self._parts: list[Part] = []
        for node in graph.nodes:
            # Their arguments are strides of the traced tensors.
            if "as_strided" in str(node.target) and node.op == "call_function":
                self._fix_layout(_root(node.all_input_nodes[0]))
        for output in self._made_outputs():
            self._fix_layout(_root(output))
        groups = self._groups()
        lasting = self._crossing(groups)
        if sum(_example(each).nbytes for each in lasting) > _MAX_LASTING_BYTES:
            groups, lasting = [(False, self._steps)], []
        self._given.update((each, Slot(True)) for each in lasting)
        self._lasting_count = len(lasting)
        for can_record, steps in groups:
            self._parts.append(Part(can_record))
            self._views.clear()
            for step in steps:
                self._add_step(step)

    def _made_outputs(self) -> list[fx.Node]:
        return [
            each
            for each in self._outputs
            if isinstance(each, fx.Node) and each.op != "placeholder" and not nodes.is_number(each)
        ]

    def _fix_layout(self, result: Result) -> None:
        if result[0].op == "placeholder":
            self._strict_inputs[result] = None
        self._given.setdefault(result, Slot(True))

    def _groups(self) -> list[tuple[bool, list[fx.Node]]]:
        groups = [(key, list(steps)) for key, steps in itertools.groupby(self._steps, _is_fixed)]
        return [(key and len(steps) >= _MIN_RECORDED_STEPS, steps) for key, steps in groups]

    def _crossing(self, groups: list[tuple[bool, list[fx.Node]]]) -> list[Result]:
        """The results that enter or leave a recorded part, and have no place yet."""
        homes = {step: index for index, (_, steps) in enumerate(groups) for step in steps}
        crossing: dict[Result, None] = {}
        for step, home in homes.items():
            for root in map(_root, _tensors_of(step)):
                origin = homes.get(root[0], home)
                is_recorded = groups[origin][0] or groups[home][0]
                if origin != home and is_recorded and root not in self._given:
                    crossing[root] = None
        return list(crossing)

    def _operand(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._operand(each) for each in value]
        if not isinstance(value, fx.Node):
            return value
        if nodes.is_number(value):
            number = expression_of(nodes.value_of(value))
            return (
                int(number) if number.is_number else self._integers.setdefault(number, Slot(True))
            )
        result = _result_of(value)
        if not _is_view(result[0]):
            return self._given.get(result) or self._temporaries[result]
        if result not in self._views:
            self._add_step(result[0])
        return self._views[result]

    def _add_step(self, node: fx.Node) -> None:
        op = nodes.operator_of(node)
        arguments = self._operand(_arguments(node))
        results = []
        for index in range(0 if nodes.is_in_place(node) else len(nodes.results_of(node))):
            table = self._views if nodes.is_view(node) else self._temporaries
            results.append(
                self._given.get((node, index)) or table.setdefault((node, index), Slot())
            )
        step = Step(aten.reshape.default if op in _VIEWS_THAT_MAY_COPY else op, arguments, results)
        if op.namespace == "acceld":
            step.operator = aten.scaled_dot_product_attention.default
            if op._opname == "attention_backward":
                step.gradient = arguments.pop(0)
        self._parts[-1].steps.append(step)

    def _output_shape(self, node: fx.Node, numbers: Numbers, bases: dict[Result, int]) -> Shape:
        example, root = nodes.value_of(node), _root(node)
        base = _example(root)
        start = base.storage_offset() * base.element_size() // example.element_size()
        return numbers.add(example, bases[root], example.storage_offset() - start)

    def function(self, device: torch.device) -> Callable[..., Any]:
        numbers = Numbers([nodes.value_of(each) for each in self._inputs], list(self._integers))
        bases = {result: index for index, result in enumerate(self._given)}
        made = list(dict.fromkeys(self._made_outputs()))
        graph = native.Graph(
            device.index,
            _graph_definition.encode(
                [*self._given.values(), *self._integers.values()], self._parts
            ),
            any(map(nodes.is_random, self._steps)),
            len(self._integers),
            [numbers.add(_example(each), bases[each]) for each in self._strict_inputs],
            [
                numbers.add(_example(each))
                for each in list(self._given)[len(self._tensor_indices) :]
            ],
            self._lasting_count,
            [self._output_shape(each, numbers, bases) for each in made],
        )
        # Each output is an item of one of the four lists that `run` has.
        positions = {node: (0, index) for index, node in enumerate(made)}
        positions.update((node, (1, index)) for index, node in enumerate(self._inputs))
        picks = [
            (3, index)
            if not isinstance(each, fx.Node)
            else positions.get(each) or (2, numbers.add_number(nodes.value_of(each)))
            for index, each in enumerate(self._outputs)
        ]
        constants = [None if isinstance(each, fx.Node) else each for each in self._outputs]
        evaluate, indices, is_single = numbers.function(), self._tensor_indices, self._is_single

        def run(*inputs: Any) -> Any:
            values = evaluate(inputs)
            lists = (
                graph.run([inputs[each] for each in indices], values),
                inputs,
                values,
                constants,
            )
            outputs = [lists[which][index] for which, index in picks]
            return outputs[0] if is_single else outputs

        return run


def lower(module: fx.GraphModule, device: torch.device) -> Callable[..., Any]:
    """Every node of `module` is supported."""
    _update_in_place(module.graph)
    module.recompile()
    try:
        return _Lowering(module.graph).function(device)
    except UnknownSizeError:
        return module.forward
