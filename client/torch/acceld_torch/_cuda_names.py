"""Has "cuda" mean the daemon's device, for a script that was written for a GPU of its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._device import _device_constructors

from acceld_torch import _runtime
from acceld_torch._extension import NAME

_TorchDevice = torch.device
_MORE_FACTORIES = (
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
    "asarray",
    "empty_permuted",
    "normal",
    "load",
)
_TENSOR_FACTORIES = (
    "new_empty",
    "new_empty_strided",
    "new_full",
    "new_ones",
    "new_tensor",
    "new_zeros",
)


def _translated(device: Any) -> Any:
    if isinstance(device, str) and device.partition(":")[0] == "cuda":
        return NAME + device[len("cuda") :]
    if isinstance(device, _TorchDevice) and device.type == "cuda":
        return _TorchDevice(NAME, device.index)
    if isinstance(device, dict):
        return {key: _translated(value) for key, value in device.items()}
    return device


def _translating(function: Callable[..., Any], positional: int = 0) -> Callable[..., Any]:
    """Of the arguments that are not named, the first `positional` may be devices."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        for name in ("device", "device_type", "map_location"):
            if name in named:
                named[name] = _translated(named[name])
        if positional:
            arguments = (*map(_translated, arguments[:positional]), *arguments[positional:])
        return function(*arguments, **named)

    return call


def _stand_in(original: type) -> type:
    """For a class in C. It makes the original's objects, and counts them as its own."""

    class Meta(type):
        __call__ = staticmethod(_translating(original, 1))

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    return Meta(original.__name__, (), {"__module__": "torch"})


def _patch(owner: Any, name: str, positional: int = 0) -> None:
    setattr(owner, name, _translating(getattr(owner, name), positional))


def _tensor_cuda(
    tensor: torch.Tensor,
    device: _runtime.Device = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> torch.Tensor:
    target = _TorchDevice(NAME, _runtime.index_of(_translated(device)))
    return tensor.to(target, non_blocking=non_blocking, memory_format=memory_format)


def _restore(storage: Any, location: str) -> Any:
    """For a checkpoint that was saved on a GPU."""
    if not location.startswith("cuda"):
        return None
    return storage.to(device=_TorchDevice(_translated(location)))


def _patch_cuda_module() -> None:
    cuda: Any = torch.cuda
    for name, value in vars(_runtime).items():
        is_own = getattr(value, "__module__", None) == _runtime.__name__
        if is_own and not name.startswith("_") and hasattr(cuda, name):
            is_function = inspect.isfunction(value)
            setattr(cuda, name, _translating(value, 2) if is_function else _stand_in(value))
    cuda.reset_max_memory_allocated = cuda.reset_peak_memory_stats
    cuda.amp.autocast = lambda enabled=True, dtype=torch.float16, cache_enabled=True: (
        torch.autocast(NAME, dtype, enabled, cache_enabled)
    )
    cuda.amp.GradScaler = functools.partial(torch.amp.GradScaler, NAME)


def _compile_with_acceld() -> None:
    original = torch.compile

    @functools.wraps(original)
    def compile(*arguments: Any, **named: Any) -> Any:
        if named.get("backend", "inductor") in ("inductor", "cudagraphs"):
            named["backend"] = NAME
        return original(*arguments, **named)

    torch.compile = compile


def install() -> None:
    """Raises RuntimeError if the device cannot be used. The script might quietly choose the CPU."""
    _runtime.init()
    # These read the names that are about to change.
    import torch._dynamo

    for factory in _device_constructors():
        module = torch.fft if factory.__name__.startswith("fft_") else torch
        name = factory.__name__.removeprefix("fft_")
        if getattr(module, name, None) is factory:
            _patch(module, name)
    for name in _MORE_FACTORIES:
        _patch(torch, name, 2 if name == "load" else 0)
    for name in _TENSOR_FACTORIES:
        _patch(torch.Tensor, name)
    for owner in (torch.Tensor, torch.nn.Module):
        _patch(owner, "to", 2)
    for kind in (torch.autocast, torch.amp.GradScaler):
        _patch(kind, "__init__", 2)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        _patch(torch, name, 1)
    for name in ("set_autocast_enabled", "set_autocast_dtype", "set_default_device"):
        _patch(torch, name, 1)
    torch.Tensor.cuda = _tensor_cuda  # type: ignore[method-assign,assignment]
    torch.Tensor.is_cuda = property(lambda tensor: tensor.device.type == NAME)  # type: ignore[assignment]
    torch.device = _stand_in(torch.device)  # type: ignore[misc,assignment]
    torch.Generator = _stand_in(torch.Generator)  # type: ignore[misc,assignment]
    torch.serialization.register_package(0, lambda storage: None, _restore)
    _patch_cuda_module()
    _compile_with_acceld()
