"""The bytes that define a graph for the worker. csrc/common/encoding.h has their numbers."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from acceld._wire import _varint as _number
from torch._ops import OpOverload

from acceld_torch._extension import native

_DIFFERENTIATED, _GRADIENTS = 16, 32


class _Tag:
    NONE = b"\0"
    FALSE = b"\1"
    TRUE = b"\2"
    INTEGER = b"\3"
    REAL = b"\5"
    COMPLEX = b"\6"
    TEXT = b"\7"
    OWN_DEVICE = b"\x08"
    CPU_DEVICE = b"\x09"
    LIST = b"\x0a"
    SLOT = b"\x0f"


@dataclass(eq=False)
class Slot:
    """A value of the running graph."""

    # Whether the client gives it: an input, a number, or the place for a result.
    is_given: bool = False
    index: int = -1


@dataclass
class Step:
    operator: OpOverload
    # One for each of the schema's.
    arguments: list[Any]
    results: list[Slot]
    # With it, the results are the gradients of the first three arguments.
    gradient: Slot | None = None

    def slots(self) -> Iterator[Slot]:
        for value in (*self.arguments, self.gradient, *self.results):
            for each in value if isinstance(value, list) else (value,):
                if isinstance(each, Slot):
                    yield each


@dataclass
class Part:
    can_record: bool
    steps: list[Step] = field(default_factory=list)


def _text(data: bytes) -> bytes:
    return _number(len(data)) + data


def _counted(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return _number(len(listed)) + b"".join(listed)


def _indices(slots: Iterable[Slot]) -> bytes:
    return _counted(_number(each.index) for each in slots)


def _value(value: Any) -> bytes:
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        value = native.number_of(value)
    if value is None:
        return _Tag.NONE
    if isinstance(value, bool):
        return _Tag.TRUE if value else _Tag.FALSE
    if isinstance(value, Slot):
        return _Tag.SLOT + _number(value.index)
    if isinstance(value, int):
        return _Tag.INTEGER + _number(value << 1 ^ value >> 63)
    if isinstance(value, float):
        return _Tag.REAL + struct.pack("<d", value)
    if isinstance(value, complex):
        return _Tag.COMPLEX + struct.pack("<dd", value.real, value.imag)
    if isinstance(value, str):
        return _Tag.TEXT + _text(value.encode())
    if isinstance(value, torch.device):
        return _Tag.CPU_DEVICE if value.type == "cpu" else _Tag.OWN_DEVICE
    return _Tag.LIST + _counted(map(_value, value))


def _operator(op: OpOverload) -> bytes:
    digest = native.schema_hash(op._schema.name, op._schema.overload_name)
    return _text(op.name().encode()) + struct.pack("<Q", digest)


def _step(step: Step, operator_index: int, last_uses: Sequence[Slot]) -> bytes:
    flags = 0 if step.gradient is None else _DIFFERENTIATED | _GRADIENTS
    pieces = [_number(operator_index), bytes([flags]), *map(_value, step.arguments)]
    if step.gradient is not None:
        pieces += _text(b"\1\1\1"), _counted([_value(step.gradient)])
    return b"".join([*pieces, _indices(step.results), _indices(last_uses)])


def encode(given: Sequence[Slot], parts: Sequence[Part]) -> bytes:
    """`given` are in the order in which a run has them."""
    steps = [step for part in parts for step in part.steps]
    last_step = {slot: step for step in steps for slot in step.slots() if not slot.is_given}
    for index, slot in enumerate([*given, *last_step]):
        slot.index = index
    operators = {op: index for index, op in enumerate(dict.fromkeys(s.operator for s in steps))}

    def encode_step(step: Step) -> bytes:
        last_uses = [each for each in dict.fromkeys(step.slots()) if last_step.get(each) is step]
        return _step(step, operators[step.operator], last_uses)

    def encode_part(part: Part) -> bytes:
        uses = dict.fromkeys(slot for step in part.steps for slot in step.slots() if slot.is_given)
        nodes = b"".join(map(encode_step, part.steps))
        return _number(part.can_record) + _indices(uses) + _text(nodes)

    slot_count = _number(len(given) + len(last_step))
    return _counted(map(_operator, operators)) + slot_count + _counted(map(encode_part, parts))
