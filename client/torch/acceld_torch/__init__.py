"""A PyTorch device that is one of an acceld daemon's.

    import torch, acceld_torch
    model = model.to("acceld")      # the daemon at $ACCELD_ADDRESS

`torch.acceld` has the functions that `torch.cuda` has. docs/pytorch.md is the manual.
"""

from __future__ import annotations

import acceld
import torch

from acceld_torch import _attention, _interop, _links, _runtime
from acceld_torch._extension import NAME

__all__ = ["device"]


def device(index: int | torch.device | str | None = None) -> acceld.Device:
    """The device that has the tensors of "acceld:INDEX". Its kernels take them as arguments."""
    return _links.get(_runtime.index_of(index)).open()


torch._register_device_module(NAME, _runtime)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
_attention.register()
_interop.register()
