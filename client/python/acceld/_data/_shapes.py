"""NumPy's rules for shapes and axes."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from acceld import errors

Shape = tuple[int, ...]


def integers(values: Any) -> Shape:
    """One integer or several."""
    return tuple(map(operator.index, values if np.iterable(values) else (values,)))


def shape_of(shape: Any) -> Shape:
    """A shape as NumPy takes one."""
    result = integers(shape)
    if any(length < 0 for length in result):
        raise errors.InvalidArgument(f"the shape {result} has a negative length")
    return result


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise errors.InvalidIndex(f"there is no axis {axis} among {rank}")
    return operator.index(axis) % rank


def axes_of(axes: Any, rank: int) -> Shape:
    """None stands for all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(axis_of(axis, rank) for axis in integers(axes))
    if len(set(result)) < len(result):
        raise errors.InvalidArgument(f"{axes} names an axis twice")
    return result


def inverse(order: Shape) -> Shape:
    """The order of axes that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def broadcast(*shapes: Shape) -> Shape:
    common: Shape = ()
    for shape in shapes:
        if shape and common and shape != common:
            break
        common = common or shape
    else:
        return common
    result = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(others := set(lengths) - {1}) > 1:
            listed = " and ".join(map(str, shapes))
            raise errors.InvalidArgument(f"the shapes {listed} do not broadcast")
        result.append(others.pop() if others else 1)
    return tuple(reversed(result))


def check_broadcast(shape: Shape, wanted: Shape) -> None:
    if shape != wanted and broadcast(shape, wanted) != wanted:
        raise errors.InvalidArgument(f"the shape {shape} cannot be broadcast to {wanted}")


def reshaped(size: int, shape: Any) -> Shape:
    """`shape`, which may have one length of -1, for that many elements."""
    given = integers(shape)
    known = math.prod(length for length in given if length >= 0)
    unknown = sum(length < 0 for length in given)
    if unknown == 1 and known and size % known == 0:
        return tuple(size // known if length < 0 else length for length in given)
    if unknown or known != size:
        raise errors.InvalidArgument(f"cannot reshape {size} elements to {given}")
    return given


def regroups(a: Shape, b: Shape) -> bool:
    """Whether one shape only joins axes of the other, so that each element has one evident place.

    (2, 3) and (6,) do, but (2, 3) and (3, 2) do not.
    """
    if a == b or (0 in a and 0 in b):
        return True
    ends_a, ends_b = (set(itertools.accumulate(each, operator.mul, initial=1)) for each in (a, b))
    return math.prod(a) == math.prod(b) and (ends_a <= ends_b or ends_b <= ends_a)
