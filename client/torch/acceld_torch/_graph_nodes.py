"""What a node of a traced graph of ATen operators is, by its operator and its example value."""

from __future__ import annotations

import operator
import re
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

aten = torch.ops.aten

_OWN = ("acceld::attention", "acceld::attention_backward")
_ENUMS = (torch.dtype, torch.layout, torch.memory_format)
_CONSTANTS = (type(None), bool, int, float, complex, str, torch.device, *_ENUMS)
# Their libraries wait for the device, or allocate by themselves.
_UNRECORDABLE = re.compile("linalg|cholesky|_fft|^lu_|_solve|geqrf|ormqr")


def value_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def results_of(node: fx.Node) -> list[Any]:
    value = value_of(node)
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def operator_of(node: fx.Node) -> OpOverload:
    assert isinstance(node.target, OpOverload)
    return node.target


def is_number(node: fx.Node) -> bool:
    """Whether it is an integer that follows from the inputs' sizes."""
    value = value_of(node)
    return type(value) is int or (type(value) is torch.SymInt and not free_unbacked_symbols(value))


def is_view(node: fx.Node) -> bool:
    return operator_of(node).is_view or node.target is aten._unsafe_view.default


def is_in_place(node: fx.Node) -> bool:
    return bool(operator_of(node)._schema.is_mutable)


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in operator_of(node).tags


def is_symbolic(node: fx.Node) -> bool:
    return any(free_symbols(each) for each in results_of(node) if each is not None)


def can_record(node: fx.Node) -> bool:
    return not _UNRECORDABLE.search(operator_of(node)._opname)


def _is_plain(value: Any, device: torch.device) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device == device
        and value.layout is torch.strided
        and not (value.is_conj() or value.is_neg() or free_unbacked_symbols(value))
    )


def _is_operand(value: Any, device: torch.device) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_operand(each, device) for each in value)
    if not isinstance(value, fx.Node):
        return isinstance(value, _CONSTANTS)
    example = value_of(value)
    is_scalar = isinstance(example, torch.Tensor) and example.is_cpu and example.ndim == 0
    return is_scalar or is_number(value) or _is_plain(example, device)


def is_supported(node: fx.Node, device: torch.device) -> bool:
    """Whether the worker can run it as a part of a graph."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    if is_number(node):
        return True
    op = node.target
    if not isinstance(op, OpOverload) or not (op.namespace == "aten" or op.name() in _OWN):
        return False
    if not torch._C._dispatch_has_kernel(op.name()) or torch.Tag.inplace_view in op.tags:
        return False
    results = [each for each in results_of(node) if each is not None]
    if is_in_place(node) and not (op._schema.name.endswith("_") and len(results) == 1):
        return False
    return (
        bool(results)
        and all(_is_plain(each, device) for each in results)
        and _is_operand((*node.args, *node.kwargs.values()), device)
    )
