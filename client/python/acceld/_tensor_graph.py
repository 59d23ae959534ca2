"""Lazy arrays as the API's message, and a device's programs for such messages."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from acceld import _host, errors
from acceld._handle import Handle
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


def load(device: Device, program: tensor_pb2.TensorProgram) -> program_pb2.Program:
    source = {"format": "KERNEL_FORMAT_TENSOR", "name": "tensors", "tensor_program": program}
    request = {"device": device._timeline.device, "source": source}
    loaded: program_pb2.Program = device._lease.call("LoadProgram", request)
    return loaded


class RecentPrograms:
    """Those that one device keeps loaded. It holds no handle, which would keep the device open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: OrderedDict[bytes, program_pb2.Program] = OrderedDict()

    def get(self, device: Device, program: tensor_pb2.TensorProgram) -> program_pb2.Program:
        key = program.SerializeToString()
        with self._lock:
            if key not in self._loaded:
                self._loaded[key] = load(device, program)
            self._loaded.move_to_end(key)
            if len(self._loaded) > _MAX_KEPT_PROGRAMS:
                Handle(device, "program", self._loaded.popitem(last=False)[1].id).release()
            return self._loaded[key]
