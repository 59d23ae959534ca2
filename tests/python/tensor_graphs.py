"""Random expressions, each beside NumPy's answer and a bound on how far a device may be from it.

A discontinuous operation only takes operands that are exact, so that the bound is always small.
"""

import math
from dataclasses import dataclass

import acceld
import numpy as np

FLOATS = ("f32", "f16", "bf16")
DTYPES = {"f32": "f4", "f16": "f2", "bf16": "f4", "i32": "i4", "u32": "u4", "bool": "?"}
SPACING = {"f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
LENGTHS = (1, 1, 2, 3, 5, 7, 12, 33, 130)
erf = np.vectorize(math.erf, otypes=[np.float64])


def rounded(values, format):
    """bf16 is kept as float32."""
    values = np.asarray(values).astype(DTYPES[format])
    if format != "bf16":
        return values
    bits = values.view(np.uint32)
    nearest = ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)).view(
        np.float32
    )
    return np.where(np.isnan(values), values, nearest)


def cast(lazy, format):
    return lazy.astype("bfloat16" if format == "bf16" else DTYPES[format])


@dataclass
class Pair:
    lazy: object
    value: np.ndarray
    format: str
    error: np.ndarray

    @property
    def exact(self):
        return not self.error.any()

    def moved(self, move):
        return Pair(
            move(self.lazy), np.asarray(move(self.value)), self.format, np.asarray(move(self.error))
        )

    def check(self, array, label):
        actual = array.view(np.uint16).numpy() if self.format == "bf16" else array.numpy()
        if self.format == "bf16":
            actual = (actual.astype(np.uint32) << np.uint32(16)).view(np.float32)
        assert (actual.shape, actual.dtype) == (self.value.shape, self.value.dtype), label
        right = actual == self.value
        if self.format in FLOATS:
            near = np.abs(actual.astype("f8") - self.value) <= self.error
            right = right | near | np.isnan(actual) & np.isnan(self.value) | np.isinf(self.error)
        assert np.all(right), f"{label}: {actual[~right][:4]} for {self.value[~right][:4]}"


def exactly(lazy, value, format):
    return Pair(lazy, rounded(value, format), format, np.zeros(np.shape(value)))


def roughly(lazy, value, format, spread):
    """`value` is before rounding. An unbounded error leaves that element unchecked."""
    if format not in FLOATS:
        return exactly(lazy, value, format)
    result = rounded(value, format)
    slack = SPACING[format] * np.abs(value) + (6e-8 if format == "f16" else 1e-37)
    largest = np.finfo(DTYPES[format]).max * 0.99
    error = np.where(np.isfinite(value), spread + slack, np.where(np.isinf(spread), np.inf, 0))
    unsure = np.isnan(error) | np.isfinite(value) & (np.abs(value) + error > largest)
    return Pair(lazy, result, format, np.where(unsure, np.inf, error))


def smooth(lazy, function, operands, relative=0.0, absolute=0.0):
    """For a function that is monotonic within its operands' errors."""
    values = [each.value.astype("f8") for each in operands]
    value, spread = function(*values), 0.0
    for i, operand in enumerate(operands):
        ends = [
            function(*values[:i], values[i] + sign * operand.error, *values[i + 1 :])
            for sign in (-1, 1)
        ]
        same = [(end == value) | np.isnan(end) & np.isnan(value) for end in ends]
        change = np.where(same[0] & same[1], 0, np.maximum(*(abs(end - value) for end in ends)))
        # Such an error may reach across a pole or a turn.
        wide = (operand.error > 0) & ~(operand.error < np.minimum(np.abs(values[i]) / 4, 0.1))
        spread = spread + np.where(np.isnan(change) | wide, np.inf, 2 * change)
    own = np.where(np.isfinite(value), relative * np.abs(value) + absolute, 0)
    return roughly(lazy, value, operands[0].format, spread + own)


class Generator:
    """`grow` adds one random operation to the pool."""

    def __init__(self, device, seed):
        self.device, self.random = device, np.random.default_rng(seed)
        self.pool = []

    def choose(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self):
        shape = [self.choose(LENGTHS) for _ in range(self.choose((0, 1, 2, 2, 3, 3, 4)))]
        while math.prod(shape) > 20_000:
            shape[np.argmax(shape)] = 4
        if shape and self.random.random() < 0.08:
            shape[self.random.integers(len(shape))] = 0
        return tuple(shape)

    def fresh(self, shape=None, format=None):
        shape = self.shape() if shape is None else shape
        format = format or self.choose(("f32", "f32", "f32", *DTYPES))
        if format in FLOATS:
            values = np.array(self.random.standard_normal(shape) * 3)
            if self.random.random() < 0.4:
                special = self.random.choice([np.nan, np.inf, -np.inf, 0.0, 1.0], shape)
                values = np.where(self.random.random(shape) < 0.03, special, values)
        else:
            most = 2 if format == "bool" else self.choose((9, 1 << 31))
            values = self.random.integers(-most if format == "i32" else 0, most, shape)
        values = rounded(values, format)
        array = self.device.array(values)
        return exactly(
            cast(array, format).array() if format == "bf16" else acceld.tensor(array),
            values,
            format,
        )

    def partner(self, x, format=None):
        """Something that broadcasts with it: from the pool, or new."""
        shape, format = x.value.shape, format or x.format

        def suits(other):
            tail = shape[len(shape) - other.value.ndim :]
            fits = other.value.ndim <= len(shape) and all(
                n in (1, m) for n, m in zip(other.value.shape, tail, strict=True)
            )
            return other is not x and other.format == format and fits

        if (known := list(filter(suits, self.pool))) and self.random.random() < 0.6:
            return self.choose(known)
        kept = shape[self.random.integers(len(shape) + 1) :]
        return self.fresh(tuple(1 if self.random.random() < 0.25 else n for n in kept), format)

    def grow(self):
        while True:
            x = (
                self.choose(self.pool[-3:])
                if self.pool and self.random.random() < 0.85
                else self.fresh()
            )
            x.lazy = acceld.tensor(x.lazy)
            step = self.choose(
                (
                    self.unary,
                    self.binary,
                    self.binary,
                    self.compare,
                    self.convert,
                    self.reduce,
                    self.normalise,
                    self.multiply,
                    self.view,
                    self.view,
                    self.join,
                    self.gather,
                )
            )
            if (
                (result := step(x)) is not None
                and result.value.size < 100_000
                and result.value.ndim <= 6
            ):
                self.pool.append(result)
                return

    def unary(self, x):
        if x.format not in FLOATS:
            function = self.choose(
                (np.invert, np.abs) if x.format == "bool" else (np.invert, np.abs, np.negative)
            )
            lazy = {
                np.invert: x.lazy.__invert__,
                np.abs: x.lazy.__abs__,
                np.negative: x.lazy.__neg__,
            }[function]()
            return exactly(lazy, function(x.value), x.format)
        name = self.choose(
            ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf", "floor", "ceil", "abs")
        )
        lazy = abs(x.lazy) if name == "abs" else getattr(acceld, name)(x.lazy)
        if name == "abs":
            return Pair(lazy, np.abs(x.value), x.format, x.error)
        if name in ("floor", "ceil"):
            return exactly(lazy, getattr(np, name)(x.value), x.format) if x.exact else None
        if name in ("sin", "cos"):
            # Shaders promise no more, and only for small angles.
            spread = np.where(np.abs(x.value) < 100, x.error + 2**-11, np.inf)
            return roughly(lazy, getattr(np, name)(x.value.astype("f8")), x.format, spread)
        function = {"erf": erf, "rsqrt": lambda v: 1 / np.sqrt(v)}.get(name) or getattr(np, name)
        return smooth(lazy, function, [x], 2e-5, 1e-6 if name == "log" else 0)

    def binary(self, x):
        y = self.partner(x)
        if self.random.random() < 0.5:
            x, y = y, x
        if x.format in FLOATS:
            name = self.choose(
                ("__add__", "__sub__", "__mul__", "__truediv__", "__pow__", "maximum", "minimum")
            )
        elif x.format == "bool":
            name = self.choose(("__and__", "__or__", "__xor__", "__add__", "maximum"))
        else:
            name = self.choose(
                (
                    "__add__",
                    "__sub__",
                    "__mul__",
                    "__floordiv__",
                    "__mod__",
                    "__and__",
                    "__xor__",
                    "maximum",
                    "minimum",
                )
            )
        if name[0] == "_":
            lazy, function = (
                getattr(x.lazy, name)(y.lazy),
                lambda a, b: getattr(np.asarray(a), name)(b),
            )
        else:
            lazy, function = getattr(acceld, name)(x.lazy, y.lazy), getattr(np, name)
        if x.format not in FLOATS:
            return exactly(lazy, function(x.value, y.value), x.format)
        if name == "__pow__":
            return smooth(lazy, np.power, [x, y], 1e-4) if x.exact and y.exact else None
        return smooth(lazy, function, [x, y], 4e-7)

    def compare(self, x):
        y = self.partner(x)
        if not (x.exact and y.exact):
            return None
        name = self.choose(("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"))
        which = exactly(getattr(x.lazy, name)(y.lazy), getattr(x.value, name)(y.value), "bool")
        a = self.partner(which, self.choose(tuple(DTYPES)))
        b = self.partner(which, a.format)
        self.pool.append(which)
        value, error = (
            np.where(which.value, a.value, b.value),
            np.where(which.value, a.error, b.error),
        )
        return Pair(acceld.where(which.lazy, a.lazy, b.lazy), value, a.format, error)

    def convert(self, x):
        format = self.choose(tuple(DTYPES))
        lazy = cast(x.lazy, format)
        if not x.exact:
            return (
                roughly(lazy, x.value.astype("f8"), format, x.error) if format in FLOATS else None
            )
        value = x.value
        if x.format in FLOATS and format in ("i32", "u32"):
            limits = np.iinfo(DTYPES[format])
            value = np.clip(np.nan_to_num(value.astype("f8")), limits.min, limits.max)
        return exactly(lazy, value.astype("f4") if format in FLOATS else value, format)

    def reduce(self, x, name=None, keep=None):
        name = name or self.choose(("sum", "mean", "max", "min", "argmax"))
        axes = tuple(int(i) for i in np.flatnonzero(self.random.random(x.value.ndim) < 0.5))
        if name == "argmax":
            axes = axes[0] if axes else None
        count = np.prod(
            x.value.shape if axes is None else np.array(x.value.shape, int)[np.array(axes, int)]
        )
        if (name in ("max", "min", "argmax") and count == 0) or (name == "argmax" and not x.exact):
            return None
        options = {"axis": axes, "keepdims": self.random.random() < 0.5 if keep is None else keep}
        lazy = getattr(x.lazy, name)(**options)
        if name == "argmax":
            return exactly(lazy, x.value.argmax(**options), "i32")
        if name in ("max", "min"):
            return Pair(
                lazy,
                np.asarray(getattr(x.value, name)(**options)),
                x.format,
                np.asarray(x.error.max(**options)),
            )
        if name == "sum" and x.format not in FLOATS:
            return exactly(lazy, x.value.sum(**options), "i32" if x.format == "bool" else x.format)
        values, divisor = x.value.astype("f8"), count if name == "mean" else 1
        sizes = np.nan_to_num(np.abs(values), posinf=0)
        spread = np.sum(x.error + np.where(sizes > 1e30, np.inf, 1e-5 * sizes), **options) / max(
            divisor, 1
        )
        return roughly(
            lazy,
            values.sum(**options) / np.float64(divisor),
            x.format if x.format in FLOATS else "f32",
            spread,
        )

    def normalise(self, x):
        y = self.reduce(x, self.choose(("max", "mean")), keep=True) if x.format == "f32" else None
        return y and smooth(x.lazy - y.lazy, np.subtract, [x, y], 4e-7)

    def multiply(self, x):
        if x.format == "bool" or x.value.ndim == 0:
            return None
        batch = x.value.shape[:-2][self.random.integers(3) :]
        shape = (*batch, x.value.shape[-1], self.choose(LENGTHS))
        y = (
            self.fresh((*batch, shape[-1], shape[-2]), x.format).moved(lambda v: v.mT)
            if self.random.random() < 0.4
            else self.fresh(shape, x.format)
        )
        if x.format not in FLOATS:
            return exactly(x.lazy @ y.lazy, x.value @ y.value, x.format)
        a, b = x.value.astype("f8"), y.value.astype("f8")
        size_a, size_b = (np.nan_to_num(np.abs(each), posinf=1) for each in (a, b))
        spread = (x.error + np.where(size_a > 1e30, np.inf, 1e-5 * size_a)) @ (size_b + 1e-30)
        unsure = (x.error > 0) @ np.isinf(b)
        return roughly(x.lazy @ y.lazy, a @ b, x.format, np.where(unsure, np.inf, spread))

    def view(self, x):
        shape, kind = x.value.shape, self.random.integers(3)
        if kind == 0:
            order = tuple(map(int, self.random.permutation(len(shape))))
            return x.moved(lambda v: v.transpose(order))
        if kind == 1:
            lengths = [*map(int, self.random.permutation(np.array([*shape, 1], int)))]
            if len(lengths) > 1 and self.random.random() < 0.7:
                lengths[:2] = [lengths[0] * lengths[1]]
            return x.moved(lambda v: v.reshape(lengths))
        parts = (
            slice(None),
            slice(1, None),
            slice(None, None, -1),
            slice(None, -1, 2),
            slice(-2, 0, -3),
        )
        index = tuple(self.choose((*parts, -1) if n else parts) for n in shape)
        return x.moved(lambda v: v[(*index, None)])

    def join(self, x):
        if x.value.ndim == 0:
            return None
        axis = int(self.random.integers(x.value.ndim))
        shape = list(x.value.shape)
        shape[axis] = self.choose((0, 1, 3))
        parts = [x, self.fresh(tuple(shape), x.format), x][self.random.integers(2) :]
        value, error = (
            np.concatenate([getattr(each, field) for each in parts], axis)
            for field in ("value", "error")
        )
        return Pair(acceld.concatenate([each.lazy for each in parts], axis), value, x.format, error)

    def gather(self, x):
        if x.value.size == 0 or x.value.ndim == 0:
            return None
        axis = int(self.random.integers(x.value.ndim))
        length = x.value.shape[axis]
        indices = self.random.integers(
            -length, length, self.choose(((), (5,), (2, 3), (0,))), np.int32
        )
        value, error = (np.asarray(np.take(each, indices, axis)) for each in (x.value, x.error))
        return Pair(x.lazy.take(self.device.array(indices), axis), value, x.format, error)
