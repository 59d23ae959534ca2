"""Lazy arrays as the API's message, and a device's programs for such messages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from acceld import _host, errors
from acceld._handle import release_with
from acceld._lease import Lease
from acceld._timeline import Timeline
from acceld.arrays import Array
from acceld.regions import Region, dense_strides
from acceld.tensors import Tensor
from acceld.v1 import device_pb2, program_pb2, tensor_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

_MAX_KEPT_PROGRAMS = 256


def in_order(outputs: Sequence[Tensor]) -> list[Tensor]:
    """All that they need, each after its operands. It has no recursion, since chains are long."""
    ordered: dict[int, Tensor] = {}
    unvisited = [(each, False) for each in reversed(outputs)]
    while unvisited:
        node, is_ready = unvisited.pop()
        if is_ready:
            ordered[id(node)] = node
        elif id(node) not in ordered:
            unvisited.append((node, True))
            unvisited.extend((operand, False) for operand in reversed(node._operands))
    return list(ordered.values())


def device_of(nodes: Sequence[Tensor], given: Device | None) -> Device:
    devices = {
        id(each._source.device): each._source.device
        for each in nodes
        if isinstance(each._source, Region)
    }
    if given is not None:
        devices[id(given)] = given
    if len(devices) == 1:
        return next(iter(devices.values()))
    if devices:
        names = " and ".join(each.name for each in devices.values())
        raise errors.InvalidArgument(f"the arrays are on {names}; copy them to one device")
    raise errors.InvalidArgument("no operand is on a device; give one to `evaluate`")


def lead_of(view: Region) -> int:
    """The bytes before it that must be bound too."""
    return int(view._offset % max(view.device.info.limits.storage_offset_alignment, 16))


def bound(view: Region) -> Array:
    """What a launch gives for it. The program has its strides."""
    span = view if isinstance(view, Array) else view.span()
    if not (lead := lead_of(view)):
        return span
    length = (span.nbytes + lead) // view.dtype.itemsize
    return Array(view._buffer, (length,), view.dtype, view._offset - lead)


def _input_fields(source: Any) -> dict[str, Any]:
    fields = {"shape": source.shape}
    if isinstance(source, Region):
        item, lead = source.dtype.itemsize, lead_of(source)
        if lead % item:
            raise errors.InvalidArgument(f"{source!r} does not begin at a multiple of {item} bytes")
        if lead or source.strides != dense_strides(source.shape, item):
            fields.update(starts=[lead // item], steps=[each // item for each in source.strides])
    return fields


def encode(
    nodes: Sequence[Tensor], outputs: Sequence[Tensor], fuse: bool, tune: bool
) -> tuple[tensor_pb2.TensorProgram, list[Any]]:
    """Also returns the sources of its inputs."""
    program = tensor_pb2.TensorProgram(unfused=not fuse, untuned=not tune)
    places: dict[int, int] = {}
    sources = []
    for node in nodes:
        source = node._source
        # An array that is used twice is one input.
        if source is not None and id(source) in places:
            places[id(node)] = places[id(source)]
            continue
        places[id(node)] = len(program.nodes)
        if source is not None:
            places[id(source)] = len(program.nodes)
            sources.append(source)
        program.nodes.add(
            operation=_host.enum_value(
                tensor_pb2.TensorOperation, "TENSOR_OPERATION_", node._operation
            ),
            number_format=_host.enum_value(device_pb2.NumberFormat, "NUMBER_FORMAT_", node._format),
            operands=[places[id(operand)] for operand in node._operands],
            **(node._fields if source is None else _input_fields(source)),
        )
    program.outputs.extend(places[id(each)] for each in outputs)
    return program, sources


class Loaded:
    """A program, until this is collected. Unlike a handle, it does not keep its device open."""

    def __init__(self, lease: Lease, device: Timeline, description: program_pb2.Program) -> None:
        self.description = description
        release_with(self, lease, device, "program", [description.id])


def load(device: Device, program: tensor_pb2.TensorProgram) -> Loaded:
    return _load(device._lease, device._timeline, program.SerializeToString())


def _load(lease: Lease, device: Timeline, program: bytes) -> Loaded:
    """`program` is a TensorProgram."""
    parsed = tensor_pb2.TensorProgram.FromString(program)
    source = {"format": "KERNEL_FORMAT_TENSOR", "name": "tensors", "tensor_program": parsed}
    request = {"device": device.device, "source": source}
    loaded: Loaded = lease.call(
        "LoadProgram", request, then=functools.partial(Loaded, lease, device)
    )
    return loaded


def recent_programs(lease: Lease, device: Timeline) -> Callable[[bytes], Loaded]:
    """`load` for one device, which keeps the latest loaded."""
    return functools.lru_cache(_MAX_KEPT_PROGRAMS)(functools.partial(_load, lease, device))
