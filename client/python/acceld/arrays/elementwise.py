"""NumPy's elementwise functions. An operand is a node, or one of Python's numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, nodes
from acceld.arrays.dtypes import BOOL, FLOAT64, INT8, DType
from acceld.arrays.nodes import Node, apply

NEGATIVE_POWER = "an integer was raised to a negative power"


def result_type(*operands: Any) -> DType:
    return dtypes.result_of_types(
        *[each.dtype if type(each) is Node else each.__class__ for each in operands]
    )


def converted(operand: Any, dtype: DType) -> Node:
    return nodes.cast(operand, dtype) if type(operand) is Node else nodes.constant(operand, dtype)


def as_node(operand: Any) -> Node:
    if type(operand) is Node:
        return operand
    is_unsigned = type(operand) is int and operand >= 1 << 63
    return nodes.constant(operand, dtypes.UINT64 if is_unsigned else result_type(operand))


def _apply_in(dtype: DType, operation: str, *operands: Any, result: DType | None = None) -> Node:
    alike = [
        nodes.cast(each, dtype) if type(each) is Node else nodes.constant_operand(each, dtype)
        for each in operands
    ]
    return apply(operation, *alike, dtype=result)


def _type_for(name: str, kinds: str, *operands: Any) -> DType:
    dtype = result_type(*operands)
    if dtypes.kind(dtype) not in kinds:
        raise errors.InvalidType(f"{name} does not take {dtype}")
    return dtype


def _number_type(*operands: Any) -> DType:
    """For functions that NumPy has for all numbers, but not for booleans."""
    dtype = result_type(*operands)
    return INT8 if dtype == BOOL else dtype


def of_floats(operation: str) -> Callable[..., Node]:
    """That operation, which computes integers in the smallest float that holds them."""

    def function(*operands: Any) -> Node:
        dtype = result_type(*operands)
        arrays = [each.dtype for each in operands if type(each) is Node]
        if dtypes.kind(dtype) != "f" and any(each != BOOL for each in arrays):
            dtype = dtypes.result_type(map(dtypes.floating, arrays))
        return _apply_in(dtypes.floating(dtype), operation, *operands)

    return function


def rounding(operation: str) -> Callable[[Any], Node]:
    def function(x: Any) -> Node:
        x = as_node(x)
        return apply(operation, x) if x.kind == "f" else x

    return function


def of_bits(operation: str) -> Callable[..., Node]:
    def function(*operands: Any) -> Node:
        dtype = _type_for(operation.replace("_", " "), "biu", *operands)
        is_shift = operation.startswith("shift")
        return _apply_in(INT8 if is_shift and dtype == BOOL else dtype, operation, *operands)

    return function


def logical(operation: str) -> Callable[..., Node]:
    return lambda *operands: _apply_in(BOOL, operation, *operands)


def add(a: Any, b: Any) -> Node:
    dtype = result_type(a, b)
    return _apply_in(dtype, "or" if dtype == BOOL else "add", a, b)


def multiply(a: Any, b: Any) -> Node:
    dtype = result_type(a, b)
    return _apply_in(dtype, "and" if dtype == BOOL else "multiply", a, b)


def subtract(a: Any, b: Any) -> Node:
    return _apply_in(_type_for("subtract", "iuf", a, b), "subtract", a, b)


def divide(a: Any, b: Any) -> Node:
    dtype = result_type(a, b)
    return _apply_in(dtype if dtypes.kind(dtype) == "f" else FLOAT64, "divide", a, b)


def floor_divide(a: Any, b: Any) -> Node:
    return _apply_in(_number_type(a, b), "floor_divide", a, b)


def remainder(a: Any, b: Any) -> Node:
    return _apply_in(_number_type(a, b), "remainder", a, b)


def maximum(a: Any, b: Any) -> Node:
    return _apply_in(result_type(a, b), "maximum", a, b)


def minimum(a: Any, b: Any) -> Node:
    return _apply_in(result_type(a, b), "minimum", a, b)


def power(a: Any, b: Any) -> Node:
    dtype = _number_type(a, b)
    base, is_signed = converted(a, dtype), dtypes.kind(dtype) == "i"
    if type(b) is Node:
        result = apply("power", base, nodes.cast(b, dtype))
        if is_signed and b.kind == "i" and result.size:
            return nodes.checked(result, less(b, 0), NEGATIVE_POWER)
        return result
    if is_signed and b < 0:
        raise errors.InvalidArgument(f"{NEGATIVE_POWER}: convert it to a float first")
    if type(b) in (int, float) and b in (2, 3, 4):
        squared = apply("multiply", base, base)
        return squared if b == 2 else apply("multiply", squared, base if b == 3 else squared)
    if type(b) is float and b == 0.5:
        return apply("sqrt", base)
    return apply("power", base, converted(b, dtype))


def _compare(operation: str, a: Any, b: Any) -> Node:
    """Integers are compared exactly, even if no type holds both."""
    if type(a) is not Node and type(b) is not Node:
        a = as_node(a)

    def answer(first_is_less: bool) -> bool:
        return operation == "not_equal" or (operation != "equal" and first_is_less)

    for array, other, is_first in ((a, b, True), (b, a, False)):
        if type(array) is not Node or array.kind not in "iu":
            continue
        if other.__class__ is int:
            limits = np.iinfo(array.dtype)
            if not limits.min <= other <= limits.max:
                # Computed from the array, so that its failures reach the result.
                always = answer((other > 0) == is_first)
                return apply("equal" if always else "not_equal", array, array, dtype=BOOL)
        elif type(other) is Node and array.kind == "i" and other.dtype == dtypes.UINT64:
            unsigned = _apply_in(dtypes.UINT64, operation, a, b, result=BOOL)
            return where(less(array, 0), answer(is_first), unsigned)
    return _apply_in(result_type(a, b), operation, a, b, result=BOOL)


def equal(a: Any, b: Any) -> Node:
    return _compare("equal", a, b)


def not_equal(a: Any, b: Any) -> Node:
    return _compare("not_equal", a, b)


def less(a: Any, b: Any) -> Node:
    return _compare("less", a, b)


def less_equal(a: Any, b: Any) -> Node:
    return _compare("less_equal", a, b)


def greater(a: Any, b: Any) -> Node:
    return _compare("less", b, a)


def greater_equal(a: Any, b: Any) -> Node:
    return _compare("less_equal", b, a)


def where(condition: Any, a: Any, b: Any) -> Node:
    dtype = result_type(a, b)
    return apply("select", converted(condition, BOOL), converted(a, dtype), converted(b, dtype))


def clip(x: Any, low: Any, high: Any) -> Node:
    """A bound may be None."""
    x = as_node(x)
    if x.kind in "iu":
        limits = np.iinfo(x.dtype)
        low = None if low.__class__ is int and low < limits.min else low
        high = None if high.__class__ is int and high > limits.max else high
    x = nodes.cast(x, result_type(*(each for each in (x, low, high) if each is not None)))
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def negative(x: Any) -> Node:
    return _apply_in(_type_for("negative", "iuf", x), "negate", x)


def positive(x: Any) -> Node:
    return converted(x, _type_for("positive", "iuf", x))


def absolute(x: Any) -> Node:
    x = as_node(x)
    return x if x.kind in "bu" else apply("abs", x)


def square(x: Any) -> Node:
    x = converted(x, _number_type(x))
    return apply("multiply", x, x)


def reciprocal(x: Any) -> Node:
    x = converted(x, _number_type(x))
    if x.kind == "f":
        return divide(1, x)
    return where(equal(absolute(x), 1), x, 0)


def sign(x: Any) -> Node:
    x = positive(x)
    if x.kind == "u":
        return minimum(x, 1)
    return where(greater(x, 0), 1, where(less(x, 0), -1, absolute(x)))


def signbit(x: Any) -> Node:
    x = as_node(x)
    return less(nodes.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) if x.kind == "f" else x, 0)


def isnan(x: Any) -> Node:
    x = as_node(x)
    return not_equal(x, x)


def isinf(x: Any) -> Node:
    x = as_node(x)
    return equal(absolute(x), math.inf) if x.kind == "f" else not_equal(x, x)


def isfinite(x: Any) -> Node:
    x = as_node(x)
    return less(absolute(x), math.inf) if x.kind == "f" else equal(x, x)


def rounded(x: Node, decimals: int = 0) -> Node:
    """From halfway to the even neighbour."""
    if x.kind in "iu" and decimals >= 0:
        return x
    (decimals,), nearest = _shapes.integers(decimals), of_floats("round")
    if decimals > 0:
        return divide(nearest(multiply(x, 10.0**decimals)), 10.0**decimals)
    if decimals < 0:
        scale = 10.0**-decimals
        return nodes.cast(multiply(nearest(divide(x, scale)), scale), x.dtype)
    return nearest(x)


def sigmoid(x: Any) -> Node:
    x = converted(x, dtypes.floating(result_type(x)))
    return divide(1, add(1, apply("exp", apply("negate", x))))
