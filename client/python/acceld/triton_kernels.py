"""Kernels that Triton has compiled. This module does not need Triton."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acceld import errors
from acceld._data import _elements, _scalars
from acceld._data._dtypes import scalar_name
from acceld._data._parameters import ADDRESS_BYTES, Slot
from acceld.arguments import TensorMap
from acceld.arrays import foreign
from acceld.arrays.array import Array
from acceld.devices import Device
from acceld.programs import Extent
from acceld.sync import SyncPoint
from acceld.timings import Timings

_SIGNATURE = re.compile(r"tt\.func public @.*")
_PARAMETER = re.compile(r"%([\w.$-]+): (!tt\.\w+|\w+)([^%]*)")
# The argument in the source that a parameter comes from. Triton says so from 3.5 on.
_ORIGIN = re.compile(r'loc\("(\w+)[\w.]*"\(')
# Before Hopper, a tensor descriptor becomes these parameters: its pointer, shape and strides, then
# flags that depend on Triton's version, and then its shape and strides again.
_LOWERED_DESCRIPTOR = re.compile(r"!tt\.ptr((?: i64 i64)+)((?: i1)*)((?: i32)+)")
_DIVISIBILITY = re.compile(r"tt\.divisibility = (\d+)")
# The numbers of a pointer or a descriptor: `<f32>`, `<f32, 1>` or `<tensor<8x8xf32, ...>>`.
_ELEMENT = re.compile(r"<(?:tensor<)?(?:\d+x)*(\w+)")
# Triton's types, as its IR and its signatures spell them.
_NUMBER = re.compile(r"(i|si|ui|u|f|fp|bf)(\d+)(E\w+)?")
_FAMILIES = {"i": "int", "si": "int", "u": "uint", "ui": "uint", "bf": "bfloat"}
# The floats among the element types of a descriptor in the metadata.
_BF16 = 10
_DESCRIPTOR_FLOATS = {6: "float16", 7: "float32", 8: "float32", 9: "float64", _BF16: "bfloat16"}
_POINTER = Slot(ADDRESS_BYTES, takes_array=True)


class _Parameter(NamedTuple):
    name: str
    # As Triton's IR writes it. Empty if it is unknown.
    type: str = ""
    # What the compiler was promised of the value or address.
    multiple: int = 1
    # Its number, or those that it points to, as NumPy spells them. None if that is unknown.
    number: str | None = None
    # Integers have no sign in the IR, so without the signature either will do.
    either_sign: bool = False
    # Its argument's name in the source. None if that is unknown.
    origin: str | None = None

    def number_for(self, unsigned: bool) -> str | None:
        return f"u{self.number}" if self.either_sign and unsigned else self.number


class _Lowered(NamedTuple):
    """A tensor descriptor that was compiled to a pointer and numbers."""

    axes: int
    flags: int


class TritonKernel:
    """A compiled Triton kernel on a device.

    `compiled` is what `triton.compile` or a launch returns, or the path of a `.cubin` with its
    `.json` beside it, as in Triton's cache. The `.ttir`, if it is there too, gives the arguments'
    types and has the compiler's assumptions about them checked.
    """

    def __init__(self, device: Device, compiled: Any) -> None:
        declared: Mapping[Any, Any] = {}
        if isinstance(compiled, str | os.PathLike):
            path = Path(compiled)
            ir = path.with_suffix(".ttir")
            cubin, signature = path.read_bytes(), ir.read_text("utf-8") if ir.exists() else ""
            metadata = json.loads(path.with_suffix(".json").read_bytes())
        else:
            cubin, signature = compiled.asm["cubin"], compiled.asm.get("ttir", "")
            metadata = compiled.metadata._asdict()
            declared = getattr(getattr(compiled, "src", None), "signature", {})
        if missing := {"name", "num_warps", "shared"} - set(metadata):
            raise errors.InvalidArgument(f"Triton's metadata lacks {', '.join(sorted(missing))}")
        self.device = device
        self.metadata: Mapping[str, Any] = metadata
        self.kernel = device.compile(cubin, "cubin", name=metadata["name"]).kernel(metadata["name"])
        """The kernel itself, with its `layout` and `occupancy`."""
        # Each version of Triton that has a kind of scratch memory passes it, after all else.
        kinds = (f"{kind}_scratch_size" for kind in ("global", "profile"))
        self._scratch_sizes = [metadata[key] for key in kinds if key in metadata]
        self._parameters = (
            _parse_signature(signature, declared)
            or [
                _Parameter(str(index), "!tt.tensordesc" if parameter.size == TensorMap.SIZE else "")
                for index, parameter in enumerate(self.kernel.layout.parameters)
            ][: len(self.kernel.layout.parameters) - len(self._scratch_sizes)]
        )

    def __call__(self, *arguments: Any, grid: Extent, **options: Any) -> SyncPoint:
        """Launches `grid` programs. `options` are `queue`, `after`, `timed` and `time_limit`.

        Leave out the constexpr arguments, and any that Triton made one, as it does a 1 or a None
        when it compiles at a launch. For a tensor descriptor pass the array. For a pointer whose
        strides are arguments too, pass the `span()` of a view.
        """
        values, shape = self._prepare(arguments, grid)
        return self.kernel(*values, **shape, **options)

    def benchmark(self, *arguments: Any, grid: Extent, **options: Any) -> Timings:
        """As `Kernel.benchmark`."""
        values, shape = self._prepare(arguments, grid)
        return self.kernel.benchmark(*values, **shape, **options)

    def _prepare(self, arguments: Sequence[Any], grid: Extent) -> tuple[list[Any], dict[str, Any]]:
        metadata = self.metadata
        programs = (
            [*grid, 1, 1][: max(len(grid), 3)] if isinstance(grid, Sequence) else [grid, 1, 1]
        )
        cluster = metadata.get("cluster_dims") or (metadata.get("num_ctas", 1), 1, 1)
        if len(programs) != 3:
            raise errors.InvalidArgument(f"grid has {len(programs)} lengths; it takes 1 to 3")
        groups = tuple(count * size for count, size in zip(programs, cluster, strict=True))
        scratch = [
            self.device.empty(size * math.prod(groups), np.uint8, wait=False)
            if size
            else np.uint64(0)
            for size in self._scratch_sizes
        ]
        shape = {
            "grid": groups,
            "block": metadata["num_warps"] * metadata.get("warp_size", 32),
            "shared_bytes": metadata["shared"],
            "cluster": tuple(cluster) if math.prod(cluster) > 1 else None,
            "cooperative": bool(metadata.get("launch_cooperative_grid")),
        }
        return self._convert(arguments) + scratch, shape

    def _arguments(self, given: int) -> list[tuple[_Parameter, Any]]:
        """The first parameter of each argument, and the layout of those that are descriptors."""
        descriptors = list(self.metadata.get("tensordesc_meta") or ())
        own: list[tuple[_Parameter, Any]] = []
        remaining = list(self._parameters)
        while remaining:
            layout: Any = None
            count = 1
            if remaining[0].type == "!tt.tensordesc":
                # Its parameters are its map, and then its shape and strides.
                layout = descriptors.pop(0)
                count += 2 * len(layout["block_size"])
            # Ordinary arguments can have the same types, so one value for each is taken as it is.
            elif given != len(self._parameters) and (layout := _lowered_descriptor(remaining)):
                count += 4 * layout.axes + layout.flags
            own.append((remaining[0], layout))
            del remaining[:count]
        return own

    def _convert(self, arguments: Sequence[Any]) -> list[Any]:
        own = self._arguments(len(arguments))
        if len(arguments) != len(own):
            names = ", ".join(parameter.name for parameter, _ in own)
            raise errors.InvalidArgument(
                f"kernel {self.kernel.name} takes {len(own)} arguments ({names}), but got "
                f"{len(arguments)}; those that Triton compiled in as constants are left out"
            )
        values = []
        for (parameter, layout), value in zip(own, map(foreign.as_view, arguments), strict=True):
            try:
                if isinstance(layout, _Lowered):
                    values += _lower(value, parameter, layout)
                elif layout:
                    values += _describe(value, parameter, layout)
                else:
                    values.append(_as_parameter(value, parameter))
            except errors.InvalidArgument as fault:
                raise errors.InvalidArgument(
                    f"kernel {self.kernel.name}: argument {parameter.name}: {fault}"
                ) from None
        return values


def _parse_signature(ir: str, declared: Mapping[Any, Any]) -> list[_Parameter]:
    """`declared` is the signature that it was compiled with, by name, where that is at hand."""
    signature = _SIGNATURE.search(ir)
    parameters = []
    for name, kind, rest in _PARAMETER.findall(signature[0] if signature else ""):
        promise, element = _DIVISIBILITY.search(rest), _ELEMENT.match(rest)
        spelling = element[1] if element else kind
        number = _number_named(spelling)
        either_sign = spelling.startswith("i") and number != "bool"
        signed = _number_named(str(declared.get(name)).lstrip("*k"))
        if either_sign and signed in (number, f"u{number}"):
            number, either_sign = signed, False
        multiple = int(promise[1]) if promise else 1
        origin = found[1] if (found := _ORIGIN.search(rest)) else None
        parameters.append(_Parameter(name, kind, multiple, number, either_sign, origin))
    return parameters


def _lowered_descriptor(parameters: Sequence[_Parameter]) -> _Lowered | None:
    """The one that `parameters` begin with, if they do."""
    origin = parameters[0].origin
    types = [each.type for each in itertools.takewhile(lambda p: p.origin == origin, parameters)]
    if (parts := _LOWERED_DESCRIPTOR.match(" ".join(types))) is None:
        return None
    numbers, flags, axes = (len(part.split()) for part in parts.groups())
    strides = types[1 + numbers + flags + axes :][:axes]
    return _Lowered(axes, flags) if numbers == 2 * axes and strides == ["i64"] * axes else None


def _number_named(spelling: str) -> str | None:
    if (parts := _NUMBER.fullmatch(spelling)) is None:
        return None
    family, bits, variant = parts.groups()
    suffix = f"_{variant.lower()}" if variant else ""
    return "bool" if bits == "1" else f"{_FAMILIES.get(family, 'float')}{bits}{suffix}"


def _check_elements(array: Array, parameter: _Parameter) -> None:
    unsigned = scalar_name(array.dtype) == f"u{parameter.number}"
    _elements.check(array, parameter.number_for(unsigned))


def _as_parameter(value: Any, parameter: _Parameter) -> Any:
    # Allocations are aligned beyond anything that Triton assumes.
    promised = value._as_target()._layout.offset if isinstance(value, Array) else value
    if isinstance(promised, int | np.integer) and promised % parameter.multiple:
        what = f"its offset of {promised} bytes" if isinstance(value, Array) else str(value)
        raise errors.InvalidArgument(
            f"it was compiled for a multiple of {parameter.multiple}, which {what} is not"
        )
    if parameter.type.startswith("!") or not parameter.type:
        if not isinstance(value, Array):
            # The binary does not tell a pointer from a number of its size.
            return _POINTER.pack(value) if parameter.type == "!tt.ptr" else value
        _check_elements(value, parameter)
        value._placed().for_kernel()
        return value
    unsigned = isinstance(value, int | np.integer) and bool(value >= 0)
    number = _scalars.TYPES.get(parameter.number_for(unsigned) or "")
    if number is None or isinstance(value, bytes):
        return value
    return number.pack(value[()] if type(value) is np.ndarray else value)


def _lower(tensor: Any, parameter: _Parameter, layout: _Lowered) -> list[Any]:
    if not isinstance(tensor, Array) or tensor.ndim != layout.axes:
        raise errors.InvalidArgument(f"it takes an array of {layout.axes} axes")
    size = tensor.dtype.itemsize
    if tensor.strides[-1] != size or min(tensor.strides) < 0:
        raise errors.InvalidArgument("its last axis must have no gaps, and no axis may be reversed")
    strides = [np.int64(stride // size) for stride in tensor.strides]
    # The flags ask for NaN as the padding, and for rounding to TF32.
    flags = [np.False_] * layout.flags
    start = _as_parameter(tensor.span(), parameter)
    lengths = tensor.shape
    return [start, *map(np.int64, lengths), *strides, *flags, *map(np.int32, lengths), *strides]


def _describe(tensor: Any, parameter: _Parameter, layout: Mapping[str, Any]) -> list[Any]:
    box, size = layout["block_size"], layout["elem_size"]
    if layout.get("fp4_padded"):
        raise errors.Unsupported("tensor maps of padded 4-bit numbers are not supported")
    if not isinstance(tensor, Array) or (tensor.ndim, tensor.dtype.itemsize) != (len(box), size):
        raise errors.InvalidArgument(
            f"it takes an array of {len(box)} axes and {size}-byte elements"
        )
    if parameter.number is not None:
        _check_elements(tensor, parameter)
    else:
        _elements.check(tensor, _DESCRIPTOR_FLOATS.get(layout["elem_type"]))
    tensor_map = TensorMap(
        tensor,
        box,
        swizzle_bytes=16 << layout["swizzle"] if layout["swizzle"] else 0,
        l2_promotion_bytes=128,
        format="bf16" if layout["elem_type"] == _BF16 else "u8" if size == 1 else None,
    )
    strides = (np.int64(stride // size) for stride in tensor.strides)
    return [tensor_map, *map(np.int32, tensor.shape), *strides]
