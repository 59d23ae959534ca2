"""Programs and their kernels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from acceld import _wire, errors
from acceld._handle import Handle
from acceld.arguments import Encoder
from acceld.queues import LAUNCH, Queue
from acceld.sync import After, SyncPoint
from acceld.v1 import program_pb2

# One to three lengths.
Extent = int | Sequence[int]


class Program:
    """Loaded code. It is unloaded once it and its kernels are collected."""

    def __init__(self, handle: Handle, description: program_pb2.Program) -> None:
        self._handle = handle
        self._description = description

    @property
    def kernels(self) -> list[str]:
        """The names of its kernels."""
        return [kernel.name for kernel in self._description.kernels]

    @property
    def log(self) -> str:
        """The compiler's warnings."""
        return str(self._description.log)

    def kernel(self, name: str | None = None) -> Kernel:
        """By its source name, such as "ns::reduce<float>", or its symbol; or the only one."""
        layouts = self._description.kernels
        wanted = None if name is None else name.replace(" ", "")
        found = [
            index
            for index, layout in enumerate(layouts)
            if wanted is None or wanted in (layout.name.replace(" ", ""), layout.symbol or None)
        ]
        if len(found) == 1:
            return Kernel(self._handle, found[0], layouts[found[0]])
        if not found:
            raise errors.UnknownObject(
                f"there is no kernel {name!r}; the kernels are {', '.join(self.kernels)}"
            )
        choices = (layouts[i].name if name is None else layouts[i].symbol for i in found)
        raise errors.InvalidArgument(f"name one of the kernels {', '.join(choices)}")

    def unload(self) -> None:
        """Unloads it now. Work already submitted is safe."""
        self._handle.release()


class Kernel:
    """Call it to launch it."""

    layout: program_pb2.Kernel
    """Its bindings, parameters and limits."""

    def __init__(self, program: Handle, index: int, layout: program_pb2.Kernel) -> None:
        self.layout = layout
        self._program = program
        self._identity = _wire.number(1, program.id) + _wire.number(2, index)
        self._encoder = Encoder(program.device, layout)

    @property
    def name(self) -> str:
        """As in the source."""
        return str(self.layout.name)

    def __repr__(self) -> str:
        return f"<acceld.Kernel {self.name} on {self._program.device.name}>"

    def __call__(
        self,
        *arguments: Any,
        grid: Extent,
        block: Extent | None = None,
        shared_bytes: int = 0,
        queue: Queue | None = None,
        after: After = None,
    ) -> SyncPoint:
        """Launches `grid` workgroups of `block` threads. A shader fixes its own `block`.

        An argument is an `Array`, a NumPy scalar or record, a `Struct`, `bytes`, or a plain number
        where the layout gives the type, which CUDA's does not.
        """
        if queue is None:
            queue = self._program.device
        else:
            self._program.id_in(queue.device)
        try:
            shape = _encode_shape(grid, block, shared_bytes)
        except TypeError:  # A list cannot be the cache's key.
            shape = _encode_shape.__wrapped__(grid, block, shared_bytes)
        fields = [_wire.nested(7, argument) for argument in self._encoder.encode(arguments)]
        return queue._submit(
            LAUNCH, b"".join([self._identity, shape, *fields]), after, (self, arguments)
        )


@functools.lru_cache(maxsize=1024, typed=True)
def _encode_shape(grid: Extent, block: Extent | None, shared_bytes: int) -> bytes:
    fields = _wire.nested(4, _encode_extent("grid", grid))
    if block is not None:
        fields += _wire.nested(5, _encode_extent("block", block))
    return fields + _wire.number(6, _count("shared_bytes", shared_bytes))


def _encode_extent(name: str, extent: Extent) -> bytes:
    lengths = list(extent) if isinstance(extent, Sequence) else [extent]
    if not 1 <= len(lengths) <= 3:
        raise errors.InvalidArgument(f"{name} has {len(lengths)} lengths; it takes 1 to 3")
    return b"".join(
        _wire.number(axis, _count(name, length)) for axis, length in enumerate(lengths, 1)
    )


def _count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 1 << 32:
        raise errors.InvalidArgument(
            f"{name} has {value!r}, which is not an integer from 0 to 2^32 - 1"
        )
    return operator.index(value)
