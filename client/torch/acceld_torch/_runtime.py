"""torch.acceld: what torch.cuda has for devices, streams, memory and random numbers."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterable
from typing import Any

import torch

from acceld_torch import _links
from acceld_torch._extension import NAME, native

Device = int | str | torch.device | None

# Unless this is true, activation checkpointing would draw other random numbers the second time.
_initialized = True


def index_of(device: Device) -> int:
    """Without an index, it is the current device's."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != NAME:
            raise ValueError(f"expected an {NAME} device, but got {device}")
        device = device.index
    return current_device() if device is None or device < 0 else device


def _whole(device: Device) -> torch.device:
    return torch.device(NAME, index_of(device))


# Devices.


def device_count() -> int:
    """0 if the daemon cannot be reached, or its device does not run PyTorch."""
    return _links.count()


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return _links.is_any_open()


def init() -> None:
    """Opens the current device, or raises the reason why it cannot be used."""
    _links.get(current_device()).open()


def _lazy_init() -> None:
    """Without it, torch.accelerator.synchronize would take the device for unused, and not wait."""


def current_device() -> int:
    index: int = native.current_device()
    return index


def set_device(device: Device) -> None:
    _links.info(index_of(device))
    native.set_device(index_of(device))


class device:  # PyTorch knows it by this name.
    """Makes a device the current one, within a `with` block."""

    def __init__(self, device: Device) -> None:
        self._index = index_of(device)
        self._before = 0

    def __enter__(self) -> None:
        self._before = current_device()
        native.set_device(self._index)

    def __exit__(self, *exception: object) -> None:
        native.set_device(self._before)


def get_device_properties(device: Device = None) -> types.SimpleNamespace:
    info = _links.info(index_of(device)).info
    digits = info.architecture[3:].rstrip("af") if info.architecture.startswith("sm_") else "0"
    major, minor = divmod(int(digits), 10)
    return types.SimpleNamespace(
        name=info.model,
        major=major,
        minor=minor,
        total_memory=info.heaps[0].size_bytes,
        multi_processor_count=info.compute_units,
        uuid=info.uuid,
    )


def get_device_name(device: Device = None) -> str:
    return str(get_device_properties(device).name)


def get_device_capability(device: Device = None) -> tuple[int, int]:
    """(0, 0) for the CPU."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return including_emulation or not (0, 0) < get_device_capability() < (8, 0)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return _links.is_inherited()


# Streams and events. A device's streams are names for its one queue.


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0) -> Stream:
        return super().__new__(cls, _whole(device), priority=priority)


class _EventMaker(type):
    def __call__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> torch.Event:
        return torch.Event(NAME, enable_timing=enable_timing, interprocess=interprocess)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Event) and value.device.type == NAME


class Event(metaclass=_EventMaker):
    """It makes a plain torch.Event, since that class's methods refuse those of a subclass."""


def current_stream(device: Device = None) -> torch.Stream:
    return torch.accelerator.current_stream(index_of(device))


def default_stream(device: Device = None) -> torch.Stream:
    stream = current_stream(device)
    return torch.Stream(0, stream.device_index, stream.device_type)


def set_stream(stream: torch.Stream) -> None:
    torch.accelerator.set_stream(stream)


def stream(stream: torch.Stream | None) -> Any:
    return contextlib.nullcontext() if stream is None else stream


def is_current_stream_capturing() -> bool:
    return False


def synchronize(device: Device = None) -> None:
    """Waits for the device's work, and raises the error of a call that has failed."""
    torch.accelerator.synchronize(index_of(device))


# Memory. The figures are of tensors, and leave out the operators' temporary memory.


def memory_stats(device: Device = None) -> dict[str, Any]:
    return torch.accelerator.memory_stats(index_of(device))


def memory_allocated(device: Device = None) -> int:
    return torch.accelerator.memory_allocated(index_of(device))


def max_memory_allocated(device: Device = None) -> int:
    return torch.accelerator.max_memory_allocated(index_of(device))


def memory_reserved(device: Device = None) -> int:
    return torch.accelerator.memory_reserved(index_of(device))


def max_memory_reserved(device: Device = None) -> int:
    return torch.accelerator.max_memory_reserved(index_of(device))


def reset_peak_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_peak_memory_stats(index_of(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """What the budgets would allow without swapping anyone out, and the device's size."""
    return torch.accelerator.get_memory_info(index_of(device))


def empty_cache() -> None:
    """Gives back the memory that no tensor is in, and the worker's temporary memory."""
    torch.accelerator.empty_cache()


# Random numbers.


def _generator(device: Device) -> torch.Generator:
    generator: torch.Generator = native.default_generator(index_of(device))
    return generator


def manual_seed(seed: int) -> None:
    _generator(None).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(native.MAX_DEVICES):
        _generator(index).manual_seed(int(seed))


def seed() -> None:
    _generator(None).seed()


def seed_all() -> None:
    manual_seed_all(_generator(None).seed())


def initial_seed() -> int:
    return _generator(None).initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
