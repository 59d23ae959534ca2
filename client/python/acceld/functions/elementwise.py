"""Functions of each element. They take arrays, the host's data and Python numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from acceld.arrays import dtypes, nodes
from acceld.arrays import elementwise as ew
from acceld.arrays.array import Array, tensor
from acceld.arrays.nodes import Node
from acceld.arrays.views import operand


def _unary(name: str, compute: Callable[..., Node], summary: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return Array._of(compute(operand(x)))

    function.__name__, function.__qualname__, function.__doc__ = name, name, summary
    return function


def _binary(name: str, compute: Callable[..., Node], summary: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return Array._of(compute(operand(x1), operand(x2)))

    function.__name__, function.__qualname__, function.__doc__ = name, name, summary
    return function


abs = _unary("abs", ew.absolute, "The magnitude.")
acos = _unary("acos", ew.of_floats("acos"), "The inverse cosine.")
acosh = _unary("acosh", ew.of_floats("acosh"), "The inverse hyperbolic cosine.")
asin = _unary("asin", ew.of_floats("asin"), "The inverse sine.")
asinh = _unary("asinh", ew.of_floats("asinh"), "The inverse hyperbolic sine.")
atan = _unary("atan", ew.of_floats("atan"), "The inverse tangent.")
atanh = _unary("atanh", ew.of_floats("atanh"), "The inverse hyperbolic tangent.")
bitwise_invert = _unary("bitwise_invert", ew.of_bits("not"), "`~x`.")
ceil = _unary("ceil", ew.rounding("ceil"), "Rounded up.")
cos = _unary("cos", ew.of_floats("cos"), "The cosine, of radians.")
cosh = _unary("cosh", ew.of_floats("cosh"), "The hyperbolic cosine.")
erf = _unary("erf", ew.of_floats("erf"), "The error function.")
exp = _unary("exp", ew.of_floats("exp"), "e to the power of `x`.")
expm1 = _unary("expm1", ew.of_floats("expm1"), "`exp(x) - 1`, also accurate near 0.")
floor = _unary("floor", ew.rounding("floor"), "Rounded down.")
isfinite = _unary("isfinite", ew.isfinite, "Where it is neither infinite nor NaN.")
isinf = _unary("isinf", ew.isinf, "Where it is infinite.")
isnan = _unary("isnan", ew.isnan, "Where it is not a number.")
log = _unary("log", ew.of_floats("log"), "The natural logarithm.")
log1p = _unary("log1p", ew.of_floats("log1p"), "`log(1 + x)`, also accurate near 0.")
log2 = _unary("log2", ew.of_floats("log2"), "The logarithm to base 2.")
log10 = _unary("log10", ew.of_floats("log10"), "The logarithm to base 10.")
logical_not = _unary("logical_not", ew.logical("not"), "Where it is zero.")
negative = _unary("negative", ew.negative, "`-x`.")
positive = _unary("positive", ew.positive, "`+x`.")
reciprocal = _unary("reciprocal", ew.reciprocal, "One over `x`, in its own type.")
rsqrt = _unary("rsqrt", ew.of_floats("rsqrt"), "One over the square root.")
sigmoid = _unary("sigmoid", ew.sigmoid, "`1 / (1 + exp(-x))`.")
sign = _unary("sign", ew.sign, "-1, 0, 1 or NaN.")
signbit = _unary("signbit", ew.signbit, "Where its sign is negative, also for -0.")
sin = _unary("sin", ew.of_floats("sin"), "The sine, of radians.")
sinh = _unary("sinh", ew.of_floats("sinh"), "The hyperbolic sine.")
sqrt = _unary("sqrt", ew.of_floats("sqrt"), "The square root.")
square = _unary("square", ew.square, "`x * x`.")
tan = _unary("tan", ew.of_floats("tan"), "The tangent, of radians.")
tanh = _unary("tanh", ew.of_floats("tanh"), "The hyperbolic tangent.")
trunc = _unary("trunc", ew.rounding("trunc"), "Rounded towards 0.")

add = _binary("add", ew.add, "`x1 + x2`.")
atan2 = _binary("atan2", ew.of_floats("atan2"), "The angle of the point (x2, x1).")
bitwise_and = _binary("bitwise_and", ew.of_bits("and"), "`x1 & x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", ew.of_bits("shift_left"), "`x1 << x2`.")
bitwise_or = _binary("bitwise_or", ew.of_bits("or"), "`x1 | x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", ew.of_bits("shift_right"), "`x1 >> x2`.")
bitwise_xor = _binary("bitwise_xor", ew.of_bits("xor"), "`x1 ^ x2`.")
copysign = _binary("copysign", ew.of_floats("copysign"), "`x1` with the sign of `x2`.")
divide = _binary("divide", ew.divide, "`x1 / x2`.")
equal = _binary("equal", ew.equal, "`x1 == x2`.")
floor_divide = _binary("floor_divide", ew.floor_divide, "`x1 // x2`.")
greater = _binary("greater", ew.greater, "`x1 > x2`.")
greater_equal = _binary("greater_equal", ew.greater_equal, "`x1 >= x2`.")
hypot = _binary("hypot", ew.of_floats("hypot"), "The length of the vector (x1, x2).")
less = _binary("less", ew.less, "`x1 < x2`.")
less_equal = _binary("less_equal", ew.less_equal, "`x1 <= x2`.")
logaddexp = _binary("logaddexp", ew.of_floats("logaddexp"), "`log(exp(x1) + exp(x2))`.")
logical_and = _binary("logical_and", ew.logical("and"), "Where neither is zero.")
logical_or = _binary("logical_or", ew.logical("or"), "Where either is not zero.")
logical_xor = _binary("logical_xor", ew.logical("xor"), "Where just one is zero.")
maximum = _binary("maximum", ew.maximum, "The greater, or NaN if either is.")
minimum = _binary("minimum", ew.minimum, "The lesser, or NaN if either is.")
multiply = _binary("multiply", ew.multiply, "`x1 * x2`.")
nextafter = _binary("nextafter", ew.of_floats("nextafter"), "The float next to `x1`, towards `x2`.")
not_equal = _binary("not_equal", ew.not_equal, "`x1 != x2`.")
pow = _binary("pow", ew.power, "`x1 ** x2`.")
remainder = _binary("remainder", ew.remainder, "`x1 % x2`.")
subtract = _binary("subtract", ew.subtract, "`x1 - x2`.")


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """With each element raised to `min` and lowered to `max`."""
    return tensor(x).clip(min, max)


def round(x: Any, /, decimals: int = 0) -> Array:
    """To the nearest, and from halfway to the even neighbour."""
    return tensor(x).round(decimals)


def conj(x: Any, /) -> Array:
    """A copy, since its numbers are real. As in NumPy, booleans become int8."""
    node = ew.as_node(operand(x))
    return Array._of(nodes.cast(node, dtypes.INT8) if node.dtype == dtypes.BOOL else node)


def real(x: Any, /) -> Array:
    """`x` itself, whose numbers must be real."""
    array = tensor(x)
    dtypes.kind(array.dtype)
    return array


def imag(x: Any, /) -> Array:
    """Zeros, since the numbers of `x` must be real."""
    x = real(x)
    return Array._of(nodes.constant(0, x.dtype, x.shape, x._own_device()))


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """`x1` where `condition` holds, and elsewhere `x2`."""
    return Array._of(ew.where(operand(condition), operand(x1), operand(x2)), may_be_scalar=False)
