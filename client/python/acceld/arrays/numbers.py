"""The numbers that a jitted function is given, which may differ in each call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from acceld.arrays import scopes

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")


def is_variable(value: Any) -> bool:
    """Whether such an argument becomes a `Number`."""
    return type(value) in (int, float) or isinstance(value, np.integer | np.floating)


def identity_of(value: Any) -> Hashable:
    """Unlike ==, it tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to NaN."""
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact) else value


class Calculation:
    """What a function did with its numbers, so that a later call can repeat that without it."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.values = list(arguments)
        self.is_open = True
        # By a value's position and the type that it is converted to.
        self.nodes: dict[tuple[int, Any], Any] = {}
        # A function, its operands, and the type of its result, which is the next value.
        self._steps: list[tuple[Callable[..., Any], Sequence[Any], type]] = []
        # The values that the function's course depends on, by their positions.
        self._decisive: dict[int, Hashable] = {}

    def derive(self, function: Callable[..., Any], operands: Sequence[Any]) -> Number:
        operands = [each if self._owns(each) else concrete(each) for each in operands]
        result = function(*(each._value if self._owns(each) else each for each in operands))
        self._steps.append((function, operands, type(result)))
        self.values.append(result)
        return Number(self, len(self.values) - 1)

    def observe(self, position: int) -> None:
        if self.is_open:
            self._decisive[position] = identity_of(self.values[position])

    def repeat(self, arguments: Sequence[Any]) -> list[Any] | None:
        """All values for those arguments, or None if the function might take another course."""
        values = list(arguments)
        for function, operands, kind in self._steps:
            given = (values[each._position] if type(each) is Number else each for each in operands)
            try:
                values.append(function(*given))
            except (ArithmeticError, TypeError, ValueError):
                return None
            if type(values[-1]) is not kind:
                return None
        for at, known in self._decisive.items():
            if identity_of(values[at]) != known:
                return None
        return values

    def _owns(self, value: Any) -> bool:
        return type(value) is Number and value._calculation is self


def concrete(value: Any) -> Any:
    """The value of a `Number`. The trace then holds only for that value."""
    if type(value) is not Number:
        return value
    value._calculation.observe(value._position)
    return value._value


def is_traced(value: Any) -> bool:
    """Whether it is a number of the trace in progress."""
    return type(value) is Number and value._calculation.is_open and scopes.is_tracing()


def derived(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """What the function gives. If an operand is traced, each later call computes that anew."""
    traced = next(filter(is_traced, operands), None)
    if traced is None or not all(isinstance(each, int | float | np.number) for each in operands):
        return function(*map(concrete, operands))
    result = traced._calculation.derive(function, operands)
    return result if is_variable(result._value) else concrete(result)


def _operator(function: Any, swapped: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if any(hasattr(type(each), "_storage") for each in others):  # An array on a device
            return NotImplemented
        return derived(function, (*others, self) if swapped else (self, *others))

    return method


def _conversion(function: Any) -> Callable[..., Any]:
    return lambda self, *rest, **options: function(concrete(self), *rest, **options)


class Number:
    """Acts as the number that it stands for. Arithmetic gives another, and all else the value."""

    __slots__ = ("_calculation", "_position", "_value")

    def __init__(self, calculation: Calculation, position: int) -> None:
        self._calculation = calculation
        self._position = position
        self._value = calculation.values[position]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self._value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(concrete(self), name)

    def __bool__(self) -> bool:
        return bool(derived(operator.ne, (self, 0)))

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if any(hasattr(type(each), "_storage") for each in operands):
            return NotImplemented
        if method == "__call__" and not options:
            return derived(ufunc, operands)
        return getattr(ufunc, method)(*map(concrete, operands), **options)

    __index__, __int__, __float__ = map(_conversion, (operator.index, int, float))
    __hash__, __repr__, __str__, __format__ = map(_conversion, (hash, repr, str, format))
    __array__ = _conversion(lambda value, dtype=None, copy=None: np.asarray(value, dtype))
    __reduce_ex__ = _conversion(lambda value, protocol: (type(value), (value,)))
    __floor__, __ceil__, __trunc__ = map(_operator, (math.floor, math.ceil, math.trunc))
    __round__, __divmod__, __rdivmod__ = (
        _operator(round),
        _operator(divmod),
        _operator(divmod, True),
    )


for _name in (*_ARITHMETIC, "and", "or", "xor"):
    setattr(Number, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), swapped=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _operator(getattr(operator, _name)))
