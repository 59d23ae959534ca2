"""Attention as one operator, for torch.compile, which would otherwise trace its unfused form.

fused_operators.cc calls it while a model is traced, and has its kernels.
"""

from __future__ import annotations

from typing import Any

import torch

# Those of aten::scaled_dot_product_attention.
_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal, "
    "float? scale, bool enable_gqa"
)


def _fake(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> torch.Tensor:
    """Fused kernels keep the heads of a position together."""
    batch = max(each.shape[0] for each in (query, key, value))
    heads = max(each.shape[1] for each in (query, key, value))
    return query.new_empty((batch, query.shape[2], heads, value.shape[3])).transpose(1, 2)


def _fake_backward(gradient: torch.Tensor, *arguments: Any) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.empty_like, arguments[:3]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    gradients = torch.ops.acceld.attention_backward(gradient, *ctx.saved_tensors, *ctx.options)
    return *gradients, None, None, None, None, None


def register() -> None:
    torch.library.define("acceld::attention", f"({_ARGUMENTS}) -> Tensor")
    torch.library.define(
        "acceld::attention_backward", f"(Tensor gradient, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)"
    )
    torch.library.register_fake("acceld::attention", _fake)
    torch.library.register_fake("acceld::attention_backward", _fake_backward)
    torch.library.register_autograd("acceld::attention", _backward, setup_context=_save)
