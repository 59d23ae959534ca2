"""References that are written in PyTorch. Only they import it."""

from __future__ import annotations

import copy
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acceld._data._dtypes import is_extended


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def torch_reference(reference: Callable[..., Any], device: str = "cpu") -> Callable[..., Any]:
    """A problem's `reference`, from a function or a module that takes and returns tensors.

    A function gets the names that it declares, and a module gets the arrays in their order, in
    evaluation mode. `device` is where it runs, such as "acceld".
    """
    torch = importlib.import_module("torch")
    if device.startswith("acceld"):
        importlib.import_module("acceld_torch")

    def to_tensor(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        bits = value.view(f"u{value.itemsize}") if is_extended(value.dtype) else value
        return torch.from_numpy(bits).view(getattr(torch, value.dtype.name)).to(device)

    def to_array(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: to_array(each) for name, each in value.items()}
        if isinstance(value, tuple | list):
            return tuple(map(to_array, value))
        if not isinstance(value, torch.Tensor):
            return value
        # NumPy lacks some of the short floats, and float32 holds them all exactly.
        is_short = value.is_floating_point() and value.element_size() < 4
        return (value.cpu().float() if is_short else value.cpu()).numpy(force=True)

    def call_module(**names: Any) -> Any:
        module: Any = copy.deepcopy(reference)
        arrays = (to_tensor(each) for each in names.values() if isinstance(each, np.ndarray))
        with torch.no_grad():
            return to_array(module.to(device).eval()(*arrays))

    @functools.wraps(reference, updated=())
    def call_function(**names: Any) -> Any:
        return to_array(reference(**{name: to_tensor(each) for name, each in names.items()}))

    return call_module if is_module(reference) else call_function
