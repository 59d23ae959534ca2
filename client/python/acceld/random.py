"""Seeded random numbers, which are made on the device and are the same on every one.

    generator = acceld.random.default_rng(7, device=device)
    weights = generator.normal(0, 0.1, (784, 10), dtype=np.float32)

The methods are those of NumPy's `Generator`, but the numbers are not NumPy's for that seed.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import errors
from acceld._data import _shapes
from acceld.arrays import dtypes, elementwise, nodes, scopes
from acceld.arrays.array import Array, tensor
from acceld.arrays.dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType
from acceld.arrays.nodes import Node
from acceld.functions import elementwise as functions

if TYPE_CHECKING:
    from acceld.devices import Device


class Generator:
    """Each draw gives new numbers, also in each call of a jitted function.

    A `size` of None gives one number, or the shape of the parameters.
    """

    def __init__(self, seed: int | None = None, *, device: Device | None = None) -> None:
        sequence = np.random.SeedSequence(None if seed is None else operator.index(seed))
        self._key = int(sequence.generate_state(1, np.uint64)[0])
        self._device = device
        # An array has fewer than 2^32 elements, so each draw has counters of its own.
        self._offsets = itertools.count(0, 1 << 32)
        self._trace = scopes.trace()

    def random(self, size: Any = None, dtype: Any = FLOAT64) -> Array:
        """Evenly from 0 up to, but not including, 1."""
        return self._draw(size, _float_type(dtype))

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, dtype: Any = FLOAT64
    ) -> Array:
        """Evenly from `low` up to `high`."""
        shares = self.random(_size_for(size, low, high), dtype)
        return tensor(low + (high - low) * shares).astype(dtype, copy=False)

    def standard_normal(self, size: Any = None, dtype: Any = FLOAT64) -> Array:
        """Normally distributed, with a mean of 0 and a standard deviation of 1."""
        wide = dtypes.promote(_float_type(dtype), FLOAT32)
        radius = functions.sqrt(-2 * functions.log1p(-self._draw(size, wide)))
        return (radius * functions.cos(2 * math.pi * self._draw(size, wide))).astype(
            dtype, copy=False
        )

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = FLOAT64
    ) -> Array:
        """Normally distributed, with that mean and standard deviation."""
        values = self.standard_normal(_size_for(size, loc, scale), dtype)
        return tensor(loc + scale * values).astype(dtype, copy=False)

    def integers(
        self, low: int, high: int | None = None, size: Any = None, dtype: Any = INT64
    ) -> Array:
        """Evenly from `low` up to, but not including, `high`; or from 0 up to `low`."""
        low, high = _shapes.integers((0, low) if high is None else (low, high))
        wanted = dtypes.dtype_of(dtype)
        if high <= low or wanted.kind not in "iu":
            raise errors.InvalidArgument(f"{wanted} has no integers from {low} up to {high}")
        dtypes.scalar(high - 1, wanted)
        first, count, bits = dtypes.scalar(low, wanted), high - low, self._draw(size, UINT64)
        if count < 1 << 64:
            # The lowest values would make small results more likely, so those are drawn again.
            skewed = (1 << 64) % count
            for _ in range(math.ceil(32 / (64 - math.log2(skewed))) - 1 if skewed else 0):
                bits = functions.where(bits < skewed, self._draw(size, UINT64), bits)
            bits = bits % count
        return bits.astype(wanted) + first

    def permutation(self, x: Any) -> Array:
        """The numbers up to `x`, or the rows of an array, in a random order."""
        if isinstance(x, int | np.integer):
            return self._draw(x, UINT64).argsort()
        array = tensor(x)
        return array.take(self.permutation(len(array)), 0, mode="clip")

    def _draw(self, size: Any, dtype: DType) -> Array:
        shape = () if size is None else _shapes.shape_of(size)
        offsets = self._offsets
        if scopes.trace() in (None, self._trace):
            offset = nodes.constant(next(offsets), UINT64)
        else:
            offset = nodes.number(lambda _: next(offsets), UINT64)
        counters = elementwise.add(nodes.iota(shape, UINT64, self._device), offset)
        return Array._of(
            Node("random", (nodes.constant(self._key, UINT64), counters), shape, dtype)
        )


def default_rng(seed: int | None = None, *, device: Device | None = None) -> Generator:
    """A new generator. Without a `device`, its arrays go with those of any device."""
    if seed is None:
        scopes.refuse_while_tracing("seed a generator from the system")
    return Generator(seed, device=device)


def _float_type(dtype: Any) -> DType:
    if dtypes.kind(wanted := dtypes.dtype_of(dtype)) != "f":
        raise errors.InvalidType(f"{wanted} is not a float: see `integers`")
    return wanted


def _size_for(size: Any, *parameters: Any) -> Any:
    if size is not None:
        return size
    return _shapes.broadcast(
        *(() if isinstance(x, int | float) else np.shape(x) for x in parameters)
    )
