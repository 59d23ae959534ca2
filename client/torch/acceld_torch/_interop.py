"""Lets acceld's kernels take tensors as their arguments, without a copy."""

from __future__ import annotations

from typing import Any

import acceld
import torch
from acceld._data import _host
from acceld.arrays import foreign
from acceld.arrays.layouts import Layout
from acceld.arrays.places import Place

from acceld_torch import _links
from acceld_torch._extension import NAME, native


def _view(tensor: torch.Tensor) -> Any:
    if tensor.device.type != NAME:
        return tensor
    if tensor.is_conj() or tensor.is_neg():
        raise acceld.InvalidArgument("pass tensor.resolve_conj().resolve_neg()")
    buffer_id, start = native.locate(tensor)
    buffer = _links.get(tensor.device.index).buffer(buffer_id)
    size = tensor.element_size()
    layout = Layout(
        tuple(tensor.shape),
        _host.device_dtype(str(tensor.dtype).removeprefix("torch.")),
        start + int(tensor.storage_offset()) * size if buffer_id else 0,
        tuple(stride * size for stride in tensor.stride()),
    )
    return acceld.Array._at(Place(buffer, layout))


def register() -> None:
    foreign.register(torch.Tensor, _view)
