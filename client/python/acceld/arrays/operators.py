"""An array's operators, and its part in NumPy's and the array API standard's dispatch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from acceld import errors
from acceld.arrays import assignment, dtypes, elementwise, nodes, products, scopes, views
from acceld.arrays.nodes import Node
from acceld.arrays.transfers import Transfers
from acceld.arrays.views import View

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

# What runs in place of each of NumPy's functions. `functions.numpy_dispatch` fills it.
NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}

_Self = TypeVar("_Self", bound="Operators")
_MAX_KNOWN_STEPS = 64
_OPERANDS = (View, int, float, complex, np.generic, np.ndarray, list, tuple, range)


class _Operator(Protocol):
    """A method that takes one operand, and gives an array."""

    def __call__(self, array: _Self, other: Any, /) -> _Self: ...
    def __get__(self, array: _Self, owner: Any, /) -> Callable[[Any], _Self]: ...


def store(target: View, result: Node) -> None:
    """For an update in place, and NumPy's `out`."""
    dtypes.check_same_kind(result.dtype, target.dtype)
    if result.ndim > target.ndim:
        raise errors.InvalidArgument(f"a result of {result.shape} does not fit {target.shape}")
    assignment.assign(target, nodes.cast(result, target.dtype))


class _Step(NamedTuple):
    """What an operator does with one number and any array of one type, if that is one operation."""

    operation: str
    number: Node
    is_number_first: bool
    dtype: dtypes.DType


def _step_of(result: Node, array: Node) -> _Step | None:
    if len(result.operands) != 2 or array not in result.operands or result.fields:
        return None
    is_number_first = result.operands[1] is array
    number = result.operands[0 if is_number_first else 1]
    if number.users is not None:  # It is not a constant that expressions may share.
        return None
    return _Step(result.operation, number, is_number_first, result.dtype)


def _operator(function: Callable[[Any, Any], Node], swapped: bool = False) -> _Operator:
    # By the array's type, and the number's type and value.
    steps: dict[tuple[Any, ...], _Step] = {}

    def method(self: _Self, other: Any) -> _Self:
        if not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        own, kind = self._node(), type(other)
        key = (own.dtype, kind, other) if kind is int or kind is float else ()
        if step := steps.get(key):
            operation, number, is_number_first, dtype = step
            operands = (number, own) if is_number_first else (own, number)
            return self._of(Node(operation, operands, own.shape, dtype))
        given = views.operand(other)
        result = function(given, own) if swapped else function(own, given)
        if key and (step := _step_of(result, own)):
            if len(steps) >= _MAX_KNOWN_STEPS:
                steps.clear()
            steps[key] = step
        return self._of(result)

    return cast(_Operator, method)


def _in_place(function: Callable[[Any, Any], Node]) -> _Operator:
    def method(self: _Self, other: Any) -> _Self:
        if not self._layout.shape and (trace := scopes.trace()) is not None:
            trace.updates_scalars = True
        if self._is_scalar or not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        result = function(self._node(), views.operand(other))
        if result.shape != self.shape:
            raise errors.InvalidArgument(f"a result of {result.shape} does not fit {self.shape}")
        store(self, result)
        return self

    return cast(_Operator, method)


def _all_forms(
    function: Callable[[Any, Any], Node],
) -> tuple[_Operator, _Operator, _Operator]:
    return _operator(function), _operator(function, swapped=True), _in_place(function)


def _equality(function: Callable[[Any, Any], Node], otherwise: bool) -> _Operator:
    compare = _operator(function)

    def method(self: _Self, other: Any) -> _Self:
        if dtypes.is_number(self.dtype) and (other is None or isinstance(other, str | bytes)):
            return self._of(nodes.constant(otherwise, dtypes.BOOL, self.shape, self._own_device()))
        return compare(self, other)

    return cast(_Operator, method)


class Operators(Transfers):
    __slots__ = ()

    __add__, __radd__, __iadd__ = _all_forms(elementwise.add)
    __sub__, __rsub__, __isub__ = _all_forms(elementwise.subtract)
    __mul__, __rmul__, __imul__ = _all_forms(elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _all_forms(elementwise.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_forms(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = _all_forms(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = _all_forms(elementwise.power)
    __matmul__, __rmatmul__, __imatmul__ = _all_forms(products.matmul)
    __and__, __rand__, __iand__ = _all_forms(elementwise.of_bits("and"))
    __or__, __ror__, __ior__ = _all_forms(elementwise.of_bits("or"))
    __xor__, __rxor__, __ixor__ = _all_forms(elementwise.of_bits("xor"))
    __lshift__, __rlshift__, __ilshift__ = _all_forms(elementwise.of_bits("shift_left"))
    __rshift__, __rrshift__, __irshift__ = _all_forms(elementwise.of_bits("shift_right"))
    __lt__, __le__ = _operator(elementwise.less), _operator(elementwise.less_equal)
    __gt__, __ge__ = _operator(elementwise.greater), _operator(elementwise.greater_equal)
    __eq__ = _equality(elementwise.equal, False)  # type: ignore[assignment]
    __ne__ = _equality(elementwise.not_equal, True)  # type: ignore[assignment]

    def __neg__(self: _Self) -> _Self:
        return self._of(elementwise.negative(self._node()))

    def __pos__(self: _Self) -> _Self:
        return self._of(elementwise.positive(self._node()))

    def __abs__(self: _Self) -> _Self:
        return self._of(elementwise.absolute(self._node()))

    def __invert__(self: _Self) -> _Self:
        return self._of(elementwise.of_bits("not")(self._node()))

    def __divmod__(self: _Self, other: Any) -> tuple[_Self, _Self]:
        return self // other, self % other

    def __rdivmod__(self: _Self, other: Any) -> tuple[_Self, _Self]:
        return other // self, other % self

    def __hash__(self) -> int:
        """By identity, except that a set must not find a scalar unlike its number."""
        if not self.ndim:
            raise errors.InvalidType("an array without axes cannot be hashed: pass x.item()")
        return object.__hash__(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise errors.InvalidArgument(f"the versions of the standard are {API_VERSIONS}")
        return sys.modules["acceld"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if not all(isinstance(each, _OPERANDS) for each in operands):
            return NotImplemented
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _dispatch((ufunc, method), name, operands, options)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if not all(issubclass(each, View | np.ndarray) for each in kinds):
            return NotImplemented
        return _dispatch(function, function.__name__, arguments, dict(options))


def _dispatch(key: Any, name: str, arguments: Any, options: dict[str, Any]) -> Any:
    if key not in NUMPY_FUNCTIONS:
        raise errors.InvalidType(
            f"NumPy's {name} does not run on a device: pass x.numpy() to compute it on the host"
        )
    out = options.pop("out", None)
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is not None and not isinstance(out, View):
        raise errors.InvalidType(
            f"NumPy's {name} would have to download its result into `out`: pass x.numpy()"
        )
    try:
        result = NUMPY_FUNCTIONS[key](*arguments, **options)
    except TypeError as fault:
        if isinstance(fault, errors.Error):
            raise
        raise errors.InvalidType(
            f"NumPy's {name} does not run on a device with these arguments ({fault}): "
            "pass x.numpy() to compute it on the host"
        ) from fault
    if out is None:
        return result
    if result.shape != out.shape and not (isinstance(key, tuple) and key[1] == "__call__"):
        raise errors.InvalidArgument(f"a result of {result.shape} does not fit {out.shape}")
    store(out, result._node())
    return out
