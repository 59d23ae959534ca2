"""Random programs of array operations, each line of which runs on NumPy and on a device.

Values are small integers and halves, so that every result is exact, however it is computed.
"""

import math
import operator
import random

import acceld
import numpy as np
import pytest

BINARY = ["add", "sub", "mul", "floordiv", "mod", "and", "or", "xor", "lt", "ge", "eq"]
REDUCTIONS = ["sum", "max", "min", "argmax", "any", "all", "cumsum"]
# Sums of a few dozen of these are still exact in float16.
LARGEST_FLOAT = 24


class Program:
    """`step` runs one more random line. `pool` has pairs of NumPy's array and the device's."""

    def __init__(self, device, seed, dtypes):
        self.device, self.random, self.dtypes = device, random.Random(seed), dtypes
        self.pool, self.lines = [], [f"seed {seed}"]
        self.pool += [self.fresh(), self.fresh()]

    def step(self):
        kinds = (self.view, self.binary, self.update, self.assign) * 2
        kinds += (self.pick, self.reduce, self.convert, self.overwrite)
        pair = self.random.choice(self.pool[-4:] if self.chance(0.7) else self.pool)
        self.random.choice(kinds)(pair)
        if self.chance(0.05):
            self.check(self.random.choice(self.pool))

    def check(self, pair):
        expected, actual = np.asarray(pair[0]), pair[1].numpy()
        np.testing.assert_array_equal(actual, expected, "\n".join(self.lines), strict=True)

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, shape=None, dtype=None):
        if shape is None:
            shape = [self.random.choice((1, 2, 3, 4)) for _ in range(self.random.randint(1, 3))]
        dtype = np.dtype(dtype or self.random.choice(self.dtypes))
        values = np.array([self.random.randint(-6, 6) for _ in range(math.prod(shape))])
        values = np.array((values / 2 if dtype.kind == "f" else values).reshape(shape), dtype)
        return values, self.device.array(values)

    def run(self, text, function, *pairs):
        """Both give the same result, or both refuse. Only an exact result joins the pool."""
        on_host, on_device = zip(*pairs, strict=True)
        self.lines.append(f"{text} of {[self.describe(each) for each in on_host]}")
        try:
            expected = function(*on_host)
        except (IndexError, OverflowError, TypeError, ValueError):
            with pytest.raises(acceld.InvalidArgument):
                function(*on_device)
            return
        if expected is not None and not self.is_usable(expected):
            return
        actual = function(*on_device)
        if expected is not None:
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), self.lines
            self.pool.append((expected, actual))

    def describe(self, value):
        places = [at for at, pair in enumerate(self.pool) if pair[0] is value]
        return f"#{places[0]}" if places else repr(value)

    def is_usable(self, values):
        is_exact = values.dtype.kind != "f" or np.all(np.abs(values) <= LARGEST_FLOAT)
        is_exact = is_exact and (values.dtype.kind != "f" or np.all(values * 2 % 1 == 0))
        return is_exact and values.dtype in self.dtypes and values.size <= 64 and values.ndim <= 4

    def operand(self, shape):
        """A scalar, or an array of the host or the device, which broadcasts to `shape`."""
        if self.chance(0.3):
            scalar = self.random.choice((True, 2, -3, 300, 1.5, np.int8(-2), np.float32(0.5)))
            return scalar, scalar
        suitable = [x for x in self.pool if x[0].shape == shape[len(shape) - x[0].ndim :]]
        if suitable and self.chance(0.7):
            return self.random.choice(suitable)
        values, array = self.fresh([self.random.choice((n, n, 1)) for n in shape])
        return values, values if self.chance(0.3) else array

    def basic_index(self, shape):
        def bound():
            return self.random.choice((None, None, None, 0, 1, -1, -2, 9, -9))

        parts = [
            self.random.randrange(-n, n)
            if n and self.chance(0.25)
            else slice(bound(), bound(), self.random.choice((None, 1, -1, -1, 2, -2)))
            for n in shape[: self.random.randint(0, len(shape))]
        ]
        if self.chance(0.2):
            parts.insert(self.random.randint(0, len(parts)), None)
        return [*parts, ...] if self.chance(0.3) else parts

    def any_index(self, shape):
        """Pairs for the parts of an index, some of which are arrays of integers or masks."""
        parts, axis = [], 0
        for part in self.basic_index(shape):
            pair = part, part
            if part is not None and part is not ...:
                length, axis = shape[axis], axis + 1
                if length and self.chance(0.5):
                    array = np.array(
                        [self.random.randrange(-length, length) for _ in range(2)], "i1"
                    )
                    if self.chance(0.3):
                        array = np.arange(length) % 2 == 0
                    pair = array, self.device.array(array) if self.chance(0.5) else array.tolist()
            parts.append(pair)
        return parts

    def view(self, pair):
        shape = pair[0].shape
        if not shape:
            return
        if self.chance(0.6):
            index = tuple(self.basic_index(shape))
            self.run(f"[{index}]", lambda x: x[index], pair)
        elif self.chance(0.5):
            order = self.random.sample(range(len(shape)), len(shape))
            self.run(f"transpose {order}", lambda x: x.transpose(order), pair)
        else:
            wanted = self.random.choice(((-1,), shape[::-1], (1, *shape), (2, -1)))
            self.run(f"reshape {wanted}", lambda x: x.reshape(wanted), pair)

    def compute(self, text, function, *pairs):
        """NumPy lays a result out as its operands are, and a device always in row-major order."""

        def in_rows(*operands):
            result = function(*operands)
            return result.copy() if isinstance(result, np.ndarray) else result

        self.run(text, in_rows, *pairs)

    def binary(self, pair):
        name, pairs = self.random.choice(BINARY), [pair, self.operand(pair[0].shape)]
        self.random.shuffle(pairs)
        if self.has_types(*pairs):
            self.compute(name, getattr(operator, f"__{name}__"), *pairs)

    def has_types(self, *pairs):
        return np.result_type(*(host for host, _ in pairs)) in self.dtypes

    def update(self, pair):
        name, other = self.random.choice(BINARY[:8]), self.operand(pair[0].shape)
        function = getattr(operator, f"__i{name}__")
        if not isinstance(pair[0], np.ndarray) or not self.has_types(pair, other):
            return
        try:
            if not self.is_usable(function(pair[0].copy(), other[0])):
                return
        except (OverflowError, TypeError):
            pass
        self.run(f"i{name}", lambda x, y: (function(x, y), None)[1], pair, other)

    def assign(self, pair):
        if not isinstance(pair[0], np.ndarray):
            return
        parts = self.any_index(pair[0].shape)
        try:
            shape = pair[0][tuple(host for host, _ in parts)].shape
        except IndexError:
            return
        value = self.operand(shape)
        if self.can_convert(np.asarray(value[0]), pair[0].dtype) and not isinstance(
            value[0], np.generic
        ):
            # NumPy does not always copy first, when an overlapping value goes to picked elements.
            def assign(x, y, *index):
                x[index] = y.copy() if isinstance(y, np.ndarray) else y

            self.run("assign", assign, pair, value, *parts)

    def can_convert(self, values, dtype):
        """Beyond an integer's range, NumPy's answer depends on the processor."""
        if dtype.kind == "f":
            return np.all(np.abs(values.astype("f8")) <= LARGEST_FLOAT)
        return values.dtype.kind != "f" or dtype.kind != "u" or np.all(values >= 0)

    def pick(self, pair):
        parts = self.any_index(pair[0].shape)
        if any(isinstance(host, np.ndarray) for host, _ in parts):
            self.compute("pick", lambda x, *index: x[index], pair, *parts)

    def reduce(self, pair):
        name, axis = self.random.choice(REDUCTIONS), self.random.choice((None, 0, -1))
        if pair[0].ndim:
            self.compute(f"{name} {axis}", lambda x: getattr(x, name)(axis), pair)

    def convert(self, pair):
        dtype = np.dtype(self.random.choice(self.dtypes))
        if self.can_convert(pair[0], dtype):
            self.compute(f"astype {dtype}", lambda x: x.astype(dtype), pair)

    def overwrite(self, pair):
        if isinstance(pair[0], np.ndarray):
            values, _ = self.fresh(pair[0].shape, pair[0].dtype)
            self.lines.append(f"write {values!r} to {self.describe(pair[0])}")
            pair[0][...] = values
            pair[1].write(values)
