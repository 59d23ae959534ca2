"""Lazy arrays: expressions that a device computes in few kernels once their value is needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from acceld import _conversion, _formats, _host, _host_data, _indexing, errors
from acceld._formats import FLOATS
from acceld._indexing import Shape

if TYPE_CHECKING:
    from acceld.arrays import Array

_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
# NumPy's arithmetic on two booleans.
_ON_BOOLS = {"add": "or", "multiply": "and"}
_OF_FLOATS = ("divide", "power")
_OF_BITS = ("floor_divide", "remainder", "and", "or", "xor")


def _binary(name: str, swapped: bool = False) -> Callable[[Any, Any], Tensor]:
    def operator(self: Any, other: Any) -> Tensor:
        if not isinstance(other, Operand | int | float | np.generic | np.ndarray | list | tuple):
            return NotImplemented  # type: ignore[no-any-return]
        return apply(name, other, self) if swapped else apply(name, self, other)

    return operator


class Operand:
    """NumPy's operators and reductions, for a `Tensor`, an `Array` or a `Region`."""

    __slots__ = ()
    # So that NumPy leaves `host_array * x` to these.
    __array_priority__ = 1000
    __hash__ = object.__hash__
    shape: Shape

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __rpow__ = _binary("power", True)

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    def __pow__(self, exponent: Any) -> Tensor:
        base = tensor(self)
        if type(exponent) is not int or exponent < 0 or (base._format in FLOATS and exponent > 4):
            return apply("power", base, exponent)
        base = base._cast(_formats.promote_by_scalar(base._format, exponent))
        if exponent < 2:
            return base if exponent else constant(1, base._format, base.shape)
        half = base ** (exponent // 2)
        return half * half * base if exponent % 2 else half * half

    def __neg__(self) -> Tensor:
        return tensor(self)._unary("negate", refused=("bool",))

    def __pos__(self) -> Tensor:
        return tensor(self)

    def __abs__(self) -> Tensor:
        x = tensor(self)
        return x if x._format == "bool" else x._unary("abs")

    def __invert__(self) -> Tensor:
        return tensor(self)._unary("not", refused=FLOATS)

    def __matmul__(self, other: Any) -> Tensor:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return matmul(other, self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """As float32, float16, "bfloat16", int32, uint32 or bool."""
        return tensor(self)._cast(_formats.format_of(dtype))

    def transpose(self, *axes: Any) -> Tensor:
        """With its axes in that order, or else reversed."""
        x = tensor(self)
        given = axes[0] if len(axes) == 1 else axes or None
        order = _indexing.axes_of(given, x.ndim)[:: -1 if given is None else 1]
        if len(order) != x.ndim:
            raise errors.InvalidArgument(f"{given} does not name each of {x.ndim} axes")
        return x._derive("transpose", tuple(x.shape[axis] for axis in order), axes=order)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        """Over one axis, several or all. Integers keep their 32 bits, and booleans give int32."""
        x = tensor(self)
        return x._cast(_formats.promote_by_scalar(x._format, 0))._reduce("sum", axis, keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        """Like `sum`. Anything but a float gives float32."""
        return tensor(self)._as_float()._reduce("mean", axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        """Like `sum`. A NaN among them gives NaN."""
        return tensor(self)._reduce("max", axis, keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        """Like `max`."""
        return tensor(self)._reduce("min", axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The int32 index of the first maximum or NaN."""
        return tensor(self)._reduce("argmax", axis, keepdims)

    def take(self, indices: Any, axis: int | None = None) -> Tensor:
        """NumPy's, but an index that is outside takes the nearest element."""
        x, picks = tensor(self), tensor(indices)
        x, along = (x.reshape(-1), 0) if axis is None else (x, _indexing.axis_of(axis, x.ndim))
        if picks._format not in ("i32", "u32"):
            raise errors.InvalidArgument(f"indices must be integers, not {picks.dtype}")
        shape = x.shape[:along] + picks.shape + x.shape[along + 1 :]
        return Tensor("gather", (x, picks), shape, x._format, {"axes": (along,)})


class Tensor(Operand):
    """The value of an expression. It is computed anew, from what its arrays then hold, each time
    that it is asked for.
    """

    __slots__ = ("_fields", "_format", "_operands", "_operation", "_source", "shape")

    def __init__(
        self,
        operation: str,
        operands: tuple[Tensor, ...],
        shape: Shape,
        format: str,
        fields: dict[str, Any] | None = None,
        source: Any = None,
    ) -> None:
        self.shape = shape
        """As in NumPy."""
        self._operation = operation
        self._operands = operands
        self._format = format
        # Further ones of its TensorNode.
        self._fields = fields or {}
        # An input's Region or NumPy array.
        self._source = source

    @property
    def dtype(self) -> np.dtype[Any]:
        """As in NumPy."""
        return _formats.dtype_of(self._format)

    @property
    def T(self) -> Tensor:
        """With the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def reshape(self, *shape: Any) -> Tensor:
        """With another shape, as in NumPy."""
        wanted = _indexing.reshaped(self.size, *shape)
        return self if wanted == self.shape else self._derive("reshape", wanted, shape=wanted)

    def __getitem__(self, index: Any) -> Tensor:
        """By integers, slices, None and `...`, or by one array of integers among slices."""
        parts = _indexing.expand(index, self.ndim)
        lengths = iter(self.shape)
        shape: list[int] = []
        ranges, picks = [], []
        for part in parts:
            if part is not None and not _indexing.is_basic(part):
                picks.append((part, len(shape)))
                part = slice(None)
            chosen = range(1) if part is None else range(next(lengths))[part]
            if isinstance(chosen, range):
                shape.append(len(chosen))
            if part is not None:
                ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        if picks and (len(picks) > 1 or any(isinstance(p, int | np.integer) for p in parts)):
            raise errors.InvalidArgument("an array of indices goes only with slices; see `take`")
        counts = tuple(map(len, ranges))
        starts, steps = [each.start for each in ranges], [each.step for each in ranges]
        view = self._derive("slice", counts, shape=counts, starts=starts, steps=steps).reshape(
            shape
        )
        return view.take(*picks[0]) if picks else view

    def array(self, *, fuse: bool = True) -> Array:
        """Has the device compute it into a new array, without waiting. See `evaluate`."""
        from acceld.tensor_programs import evaluate  # noqa: PLC0415: that module needs this one.

        return evaluate(self, fuse=fuse)[0]

    def numpy(self, *, fuse: bool = True) -> NDArray[Any]:
        """Has the device compute it, and returns the result."""
        result = self.array(fuse=fuse)
        if result.device._is_recording():
            raise errors.InvalidArgument(
                "a lazy array has no value while a graph is being recorded: keep its `array()`, "
                "and read that after a replay"
            )
        return result.numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.astype(np.float32).numpy())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("the tensor has no axes")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<acceld.Tensor {self.shape} of {self._format}: {self._operation}>"

    def _derive(self, operation: str, result: Shape, /, **fields: Any) -> Tensor:
        return Tensor(operation, (self,), result, self._format, fields)

    def _cast(self, format: str) -> Tensor:
        return self if format == self._format else Tensor("cast", (self,), self.shape, format)

    def _as_float(self) -> Tensor:
        return self if self._format in FLOATS else self._cast("f32")

    def _unary(self, operation: str, refused: tuple[str, ...] = ()) -> Tensor:
        if self._format in refused:
            raise errors.InvalidArgument(f"{operation} does not take {self._format}")
        return self._derive(operation, self.shape)

    def _reduce(self, operation: str, axis: Any, keep: bool) -> Tensor:
        axes = _indexing.axes_of(axis, self.ndim)
        if operation not in ("sum", "mean") and any(self.shape[each] == 0 for each in axes):
            raise errors.InvalidArgument(
                f"{operation} has no answer over an empty axis of {self.shape}"
            )
        shape = tuple(
            1 if i in axes else n for i, n in enumerate(self.shape) if keep or i not in axes
        )
        format = "i32" if operation == "argmax" else self._format
        return Tensor(operation, (self,), shape, format, {"axes": axes, "keep_axes": keep})


def tensor(value: Any) -> Tensor:
    """A `Tensor` of an array on a device, or of the host's numbers, which must fit in 32 bits."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, Operand):
        value = _host_data.read(value, None)
        value = _conversion.convert(value, _formats.narrowed(_host.device_dtype(value.dtype)))
        if value.ndim == 0 and value.dtype.kind in "biuf":
            return constant(value.item(), _formats.format_of(value.dtype))
    return Tensor("input", (), value.shape, _formats.format_of(value.dtype), source=value)


def constant(value: float, format: str, shape: Shape = ()) -> Tensor:
    return Tensor("constant", (), shape, format, {"shape": shape, "value": float(value)})


def unified(values: tuple[Any, ...], floats: bool = False) -> tuple[Tensor, ...]:
    """Tensors of one format."""
    items = [each if type(each) in (bool, int, float) else tensor(each) for each in values]
    format = "bool"
    for item in sorted(items, key=lambda each: not isinstance(each, Tensor)):
        if isinstance(item, Tensor):
            format = _formats.promote(format, item._format)
        else:
            format = _formats.promote_by_scalar(format, item)
    if floats and format not in FLOATS:
        format = "f32"
    return tuple(
        each._cast(format) if isinstance(each, Tensor) else constant(each, format) for each in items
    )


def apply(operation: str, left: Any, right: Any) -> Tensor:
    a, b = unified((left, right), floats=operation in _OF_FLOATS)
    if a._format == "bool":
        operation = _ON_BOOLS.get(operation, operation)
    if (a._format in FLOATS and operation in _OF_BITS) or (
        a._format == "bool" and operation in ("subtract", "floor_divide", "remainder")
    ):
        raise errors.InvalidArgument(f"{operation} does not take {a._format}")
    format = "bool" if operation in _COMPARISONS else a._format
    return Tensor(operation, (a, b), _indexing.broadcast(a.shape, b.shape), format)


def matmul(left: Any, right: Any) -> Tensor:
    """`left @ right`, of vectors, matrices or stacks of them."""
    a, b = unified((left, right))
    if a._format == "bool":
        return matmul(a.astype(np.int32), b.astype(np.int32)).astype(np.bool_)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise errors.InvalidArgument(f"cannot multiply {a.shape} by {b.shape}")
    batch = _indexing.broadcast(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    operands = (a if rows else a.reshape(1, a.size), b if columns else b.reshape(b.size, 1))
    product = Tensor("matmul", operands, batch + (rows or (1,)) + (columns or (1,)), a._format)
    return product.reshape(batch + rows + columns)
