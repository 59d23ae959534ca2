"""torch.compile's backend "acceld": each graph that PyTorch captures becomes one command."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from acceld.v1 import device_pb2
from torch import fx
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx.passes.split_module import split_module

from acceld_torch import _graph_nodes, _links, _lowering
from acceld_torch._extension import NAME

aten = torch.ops.aten

# PyTorch traces these as a GPU runs them. On the CPU, what they save for the backward pass has
# other sizes or types.
_NORMALIZATIONS = [
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._native_batch_norm_legit,
    aten.native_batch_norm,
    aten.native_batch_norm_backward,
    aten.native_group_norm,
    aten.native_group_norm_backward,
    aten.native_layer_norm,
    aten.native_layer_norm_backward,
]


def _pieces(graph: fx.Graph, device: torch.device) -> tuple[dict[fx.Node, int], set[int]]:
    """Numbers the runs of nodes that the worker can and cannot take, and gives the former."""
    numbers: dict[fx.Node, int] = {}
    remote: set[int] = set()
    last, was_remote = 0, None
    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        if node.target is operator.getitem and node.args[0] in numbers:
            numbers[node] = numbers[node.args[0]]
            continue
        is_remote = _graph_nodes.is_supported(node, device)
        last += is_remote != was_remote
        numbers[node], was_remote = last, is_remote
        if is_remote:
            remote.add(last)
    return numbers, remote


def _compile(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    """What the worker cannot take, such as a custom operator, runs between commands."""
    values = (node.meta.get("val") for node in module.graph.nodes)
    devices = (each.device for each in values if isinstance(each, torch.Tensor))
    device = next((each for each in devices if each.type == NAME), None)
    run: Callable[..., Any] = module.forward
    if device is not None:
        numbers, remote = _pieces(module.graph, device)
        if set(numbers.values()) == remote:
            run = _lowering.lower(module, device)
        elif remote:
            whole = split_module(module, module, numbers.__getitem__, keep_original_order=True)
            for name in (f"submod_{number}" for number in remote):
                piece = whole.get_submodule(name)
                piece.forward = _lowering.lower(piece, device)
            run = whole.forward
    boxed: Callable[..., Any] = make_boxed_func(run)
    return boxed


def backend(module: fx.GraphModule, examples: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """`options` may have a `mode` or options that are Inductor's, and mean nothing here."""
    is_used = any(isinstance(each, torch.Tensor) and each.device.type == NAME for each in examples)
    is_cpu = is_used and _links.info(0).info.backend != device_pb2.BACKEND_KIND_CUDA
    compiler = aot_autograd(
        fw_compiler=_compile,
        decompositions=get_decompositions(_NORMALIZATIONS if is_cpu else []),
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compiler(module, examples)
    return compiled
