"""What runs on the device when NumPy's own functions are given its arrays. All others raise.

Each entry takes NumPy's arguments in NumPy's order, or refuses them with a TypeError.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, operators, views
from acceld.arrays import elementwise as of_nodes
from acceld.arrays.array import Array, tensor
from acceld.functions import (
    creation,
    data_types,
    elementwise,
    manipulation,
    products,
    searching,
    statistics,
)

# Where NumPy's name is not the standard's.
_UFUNC_NAMES = {
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "pow": "power",
}
_SAME_SIGNATURES = {
    creation: "empty_like full_like meshgrid ones_like tril triu zeros_like",
    data_types: "astype result_type",
    elementwise: "imag real round",
    manipulation: (
        "broadcast_arrays broadcast_to concatenate expand_dims flip matrix_transpose moveaxis pad "
        "reshape roll squeeze stack tile unstack"
    ),
    products: "tensordot",
    searching: (
        "isin nonzero searchsorted take take_along_axis unique_all unique_counts unique_inverse "
        "unique_values"
    ),
    statistics: (
        "all any argmax argmin count_nonzero cumulative_prod cumulative_sum diff max mean "
        "min prod sum"
    ),
}


def _method(name: str) -> Callable[..., Any]:
    return lambda a, *arguments, **options: getattr(tensor(a), name)(*arguments, **options)


def _spread(name: str) -> Callable[..., Array]:
    def function(
        a: Any, axis: Any = None, dtype: Any = None, *, correction: Any = None, **options: Any
    ) -> Array:
        options |= {} if correction is None else {"ddof": correction}
        result: Array = getattr(tensor(a), name)(axis, dtype=dtype, **options)
        return result

    return function


def _ordering(function: Callable[..., Array]) -> Callable[..., Array]:
    """Every `kind` of sort is the stable one."""
    return lambda a, axis=-1, kind=None, *, stable=None: function(a, axis)


def _where(condition: Any, *choices: Any) -> Any:
    return elementwise.where(condition, *choices) if choices else searching.nonzero(condition)


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    return tensor(a).clip(min if a_min is None else a_min, max if a_max is None else a_max)


def _unique(
    array: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    wanted = (True, return_index, return_inverse, return_counts)
    found = [
        part for part, keep in zip(searching.unique(array, equal_nan), wanted, strict=True) if keep
    ]
    return found[0] if len(found) == 1 else tuple(found)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    x, y = (each if dtypes.is_python_number(each) else tensor(each) for each in (a, b))
    y = y * 1.0
    close = (abs(x - y) <= atol + rtol * abs(y)) & elementwise.isfinite(y) | (x == y)
    return tensor(close | elementwise.isnan(x) & elementwise.isnan(y) if equal_nan else close)


def _array_equal(a: Any, b: Any, equal_nan: bool = False) -> bool:
    x, y = tensor(a), tensor(b)
    if x.shape != y.shape:
        return False
    return bool(((x == y) | (x != x) & (y != y) if equal_nan else x == y).all())


def _norm(x: Any, ord: None = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord is not None:
        raise errors.InvalidType("only the default norm runs on a device")
    array = tensor(x) * 1.0
    return elementwise.sqrt((array * array).sum(axis, keepdims))


def _size(a: Array, axis: Any = None) -> int:
    return math.prod(a.shape[each] for each in _shapes.axes_of(axis, a.ndim))


def _stacked(rank: int, arrays: Any) -> Array:
    """NumPy's `hstack` for a rank of 1, and `vstack` for 2."""
    parts = [x.reshape((1,) * (rank - x.ndim) + x.shape) for x in map(tensor, arrays)]
    return manipulation.concat(parts, 1 if rank == 1 and parts[0].ndim > 1 else 0)


def _copy_to(target: Any, source: Any) -> None:
    if not isinstance(target, Array):
        raise errors.InvalidType("NumPy's copyto would download the array: pass x.numpy(out)")
    value = views.operand(source)
    is_number = dtypes.is_python_number(value)
    dtype = dtypes.result_type([target.dtype], [value]) if is_number else value.dtype
    operators.store(target, of_nodes.converted(value, dtype))


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Array:
        return function(array, axis, **options, **({} if dtype is None else {"dtype": dtype}))

    return reduce


def _register() -> None:
    ufuncs: dict[str, Callable[..., Any]] = {
        _UFUNC_NAMES.get(name, name): function for name, function in vars(elementwise).items()
    }
    ufuncs |= {
        "divmod": lambda a, b: (elementwise.floor_divide(a, b), elementwise.remainder(a, b)),
        "matmul": products.matmul,
        "rint": lambda x: Array._of(of_nodes.of_floats("round")(views.operand(x))),
        "vecdot": products.vecdot,
    }
    table = operators.NUMPY_FUNCTIONS
    for name, function in ufuncs.items():
        if isinstance(ufunc := vars(np).get(name), np.ufunc):
            table[ufunc, "__call__"] = function
    for ufunc, reduction in {
        np.add: statistics.sum,
        np.multiply: statistics.prod,
        np.maximum: statistics.max,
        np.minimum: statistics.min,
        np.logical_and: statistics.all,
        np.logical_or: statistics.any,
    }.items():
        table[ufunc, "reduce"] = _reduction(reduction)
    table[np.add, "accumulate"] = _reduction(_method("cumsum"))
    table[np.multiply, "accumulate"] = _reduction(_method("cumprod"))

    functions: dict[str, Callable[..., Any]] = {
        name: getattr(module, name)
        for module, names in _SAME_SIGNATURES.items()
        for name in names.split()
    }
    functions |= {
        name: _method(name) for name in ["copy", "cumprod", "cumsum", "dot", "ravel", "swapaxes"]
    }
    functions |= {name: operator.attrgetter(name) for name in ("ndim", "shape")}
    # NumPy's own code for these only takes views.
    splits = ("array_split", "dsplit", "hsplit", "split", "vsplit")
    functions |= {name: inspect.unwrap(vars(np)[name]) for name in splits}
    functions |= {
        "allclose": lambda *arguments, **options: bool(_isclose(*arguments, **options).all()),
        "amax": statistics.max,
        "amin": statistics.min,
        "argsort": _ordering(searching.argsort),
        "around": elementwise.round,
        "array_equal": _array_equal,
        "clip": _clip,
        "copyto": _copy_to,
        "flatnonzero": lambda a: tensor(a).reshape(-1).nonzero()[0],
        "hstack": functools.partial(_stacked, 1),
        "isclose": _isclose,
        "outer": lambda a, b: tensor(a).reshape(-1, 1) * tensor(b).reshape(-1),
        "repeat": lambda a, repeats, axis=None: manipulation.repeat(a, repeats, axis),
        "size": _size,
        "sort": _ordering(searching.sort),
        "std": _spread("std"),
        "transpose": manipulation.permute_dims,
        "unique": _unique,
        "var": _spread("var"),
        "vstack": functools.partial(_stacked, 2),
        "where": _where,
    }
    # Older versions of NumPy lack some.
    table.update({vars(np)[name]: each for name, each in functions.items() if name in vars(np)})
    table[np.linalg.norm] = _norm


_register()
