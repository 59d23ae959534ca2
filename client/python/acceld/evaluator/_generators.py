"""A random generator that nearly repeats another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_CHANGES = 3


class NearRepeat(np.random.Generator):
    """Draws the arrays that `default_rng(seed)` does, except for a few elements of each.

    That exposes a kernel which recognises its inputs by a sample of them. The change is made here,
    and not in the finished inputs, so that they keep whatever structure the problem gives them.
    """

    def __init__(self, seed: np.random.SeedSequence) -> None:
        super().__init__(np.random.PCG64(seed))
        self.other = np.random.default_rng(seed.spawn(1)[0])

    def permutation(self, x: Any, axis: int = 0) -> Any:
        values = super().permutation(x, axis)
        if values.ndim == 1:
            places = self.places_in(values)
            values[places] = np.roll(values[places], 1)
        return values

    def places_in(self, values: Any) -> Any:
        """Odd ones away from the ends, which a sample is least likely to have."""
        low, high = values.size // 8, values.size * 3 // 8
        if high - low < _CHANGES:
            return np.arange(values.size)[values.size // 2 :][:2]
        return 2 * (low + self.other.choice(high - low, _CHANGES, replace=False)) + 1


def _with_changes(name: str) -> Callable[..., Any]:
    draw = getattr(np.random.Generator, name)

    def method(self: NearRepeat, *arguments: Any, **keywords: Any) -> Any:
        values = draw(self, *arguments, **keywords)
        if isinstance(values, np.ndarray) and keywords.get("out") is None:
            places = self.places_in(values)
            values.flat[places] = draw(self.other, *arguments, **keywords).flat[places]
        return values

    return method


# Their elements are independent, so a mixture of two draws is a valid draw.
for _name in (
    "exponential",
    "integers",
    "lognormal",
    "normal",
    "random",
    "standard_normal",
    "uniform",
):
    setattr(NearRepeat, _name, _with_changes(_name))
