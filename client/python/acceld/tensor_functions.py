"""NumPy's functions, for lazy arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from acceld import _formats, _indexing, errors
from acceld.arrays import shape_of
from acceld.tensors import Tensor, apply, constant, tensor, unified


def exp(x: Any) -> Tensor:
    """e to the power of each element. Here and below, anything but a float gives float32."""
    return tensor(x)._as_float()._unary("exp")


def log(x: Any) -> Tensor:
    """The natural logarithm."""
    return tensor(x)._as_float()._unary("log")


def sqrt(x: Any) -> Tensor:
    """The square root."""
    return tensor(x)._as_float()._unary("sqrt")


def rsqrt(x: Any) -> Tensor:
    """One over the square root."""
    return tensor(x)._as_float()._unary("rsqrt")


def sin(x: Any) -> Tensor:
    """The sine, of radians."""
    return tensor(x)._as_float()._unary("sin")


def cos(x: Any) -> Tensor:
    """The cosine, of radians."""
    return tensor(x)._as_float()._unary("cos")


def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent."""
    return tensor(x)._as_float()._unary("tanh")


def erf(x: Any) -> Tensor:
    """The error function."""
    return tensor(x)._as_float()._unary("erf")


def sigmoid(x: Any) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return apply("divide", 1, 1 + exp(-tensor(x)._as_float()))


def floor(x: Any) -> Tensor:
    """Rounded down."""
    value = tensor(x)
    return value._unary("floor") if value._format in _formats.FLOATS else value


def ceil(x: Any) -> Tensor:
    """Rounded up."""
    value = tensor(x)
    return value._unary("ceil") if value._format in _formats.FLOATS else value


def isnan(x: Any) -> Tensor:
    """Where it is not a number."""
    value = tensor(x)
    return apply("not_equal", value, value)


def maximum(a: Any, b: Any) -> Tensor:
    """The greater of each pair, or NaN if either is."""
    return apply("maximum", a, b)


def minimum(a: Any, b: Any) -> Tensor:
    """The lesser of each pair, or NaN if either is."""
    return apply("minimum", a, b)


def where(condition: Any, a: Any, b: Any) -> Tensor:
    """`a` where `condition` holds, and elsewhere `b`."""
    operands = (tensor(condition)._cast("bool"), *unified((a, b)))
    shape = _indexing.broadcast(*(each.shape for each in operands))
    return Tensor("select", operands, shape, operands[1]._format)


def concatenate(parts: Iterable[Any], axis: int = 0) -> Tensor:
    """Joined along an axis that they have."""
    operands = unified(tuple(parts))
    if not operands:
        raise errors.InvalidArgument("there is nothing to concatenate")
    first = operands[0].shape
    along = _indexing.axis_of(axis, len(first))
    before, after = first[:along], first[along + 1 :]
    for part in operands:
        if part.ndim != len(first) or part.shape != (*before, part.shape[along], *after):
            raise errors.InvalidArgument(f"cannot join {first} and {part.shape} along axis {axis}")
    shape = (*before, sum(part.shape[along] for part in operands), *after)
    return Tensor("concatenate", operands, shape, operands[0]._format, {"axes": (along,)})


def broadcast_to(x: Any, shape: Any) -> Tensor:
    """Repeated along new axes, and those of length 1."""
    value, wanted = tensor(x), shape_of(shape)
    if _indexing.broadcast(value.shape, wanted) != wanted:
        raise errors.InvalidArgument(f"{value.shape} cannot become {wanted}")
    return value._derive("broadcast", wanted, shape=wanted)


def arange(count: int, dtype: DTypeLike = np.int32) -> Tensor:
    """From 0 to `count` - 1. It takes no memory, and goes with arrays on any device."""
    shape = shape_of(count)
    return Tensor("iota", (), shape, "i32", {"shape": shape}).astype(dtype)


def full(shape: Any, value: float, dtype: DTypeLike = np.float32) -> Tensor:
    """All `value`. It takes no memory, and goes with arrays on any device."""
    return constant(value, _formats.format_of(dtype), shape_of(shape))
