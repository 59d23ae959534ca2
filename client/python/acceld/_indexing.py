"""NumPy's rules for axes and indices."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from acceld import errors

Shape = tuple[int, ...]


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise errors.InvalidArgument(f"there is no axis {axis} among {rank}")
    return operator.index(axis) % rank


def axes_of(axes: Any, rank: int) -> Shape:
    """None stands for all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(axis_of(axis, rank) for axis in (axes if np.iterable(axes) else (axes,)))
    if len(set(result)) < len(result):
        raise errors.InvalidArgument(f"{axes} names an axis twice")
    return result


def broadcast(*shapes: Shape) -> Shape:
    if all(shape in ((), shapes[0]) for shape in shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise errors.InvalidArgument(f"the shapes {listed} do not broadcast") from None


def reshaped(size: int, *shape: Any) -> Shape:
    try:
        # This takes no memory, and has NumPy apply its rules.
        return tuple(np.broadcast_to(np.uint8(0), size).reshape(*shape).shape)
    except ValueError as fault:
        raise errors.InvalidArgument(str(fault)) from None


def expand(index: Any, rank: int) -> list[Any]:
    """The parts of an index, with one for each axis and no `...`. A None takes no axis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = []
    missing = rank - sum(part is not None for part in parts)
    if missing < 0:
        raise IndexError(f"the array has only {rank} axes")
    parts[at:at] = [slice(None)] * missing
    return parts


def is_basic(part: Any) -> bool:
    """Whether it is an integer or a slice. To NumPy, True is a mask and not 1."""
    return isinstance(part, int | np.integer | slice) and not isinstance(part, bool)


def regroups(a: Shape, b: Shape) -> bool:
    """Whether one shape only joins axes of the other, so that each element has one evident place.

    (2, 3) and (6,) do, but (2, 3) and (3, 2) do not.
    """
    if a == b or (0 in a and 0 in b):
        return True
    ends_a, ends_b = (set(itertools.accumulate(each, operator.mul, initial=1)) for each in (a, b))
    return math.prod(a) == math.prod(b) and (ends_a <= ends_b or ends_b <= ends_a)
