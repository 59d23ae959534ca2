"""Loads the extension module, after building it if this PyTorch has none yet."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any

import torch

from acceld_torch import _build

NAME = "acceld"


def _load() -> Any:
    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise ImportError(f"PyTorch has one place for a device from outside, and {taken} has it")
    folder = _build.find_or_build(_build.Torch.at(Path(torch.__file__).parent))
    spec = importlib.util.spec_from_file_location("acceld_torch._native", folder / "_native.so")
    assert spec is not None and spec.loader is not None  # noqa: PT018
    torch.utils.rename_privateuse1_backend(NAME)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


native = _load()
