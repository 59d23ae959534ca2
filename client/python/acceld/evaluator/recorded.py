"""A problem that is given as one input and its result, without a reference function."""

from __future__ import annotations

from typing import Any

import numpy as np

from acceld._data import _host
from acceld.evaluator.problems import Launch, Output, Problem

_BLOCK = 256


class RecordedProblem:
    """For kernels that take `(x, y, unsigned n)`, with a thread for each element of `x`.

    The only new inputs whose results can be known are shuffles of the given one, and only if the
    result is shuffled with it, as for an elementwise function. So a kernel that is right for its
    first shuffle is judged on shuffles. Any other is judged on the given input alone.
    """

    def __init__(
        self, input: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
    ) -> None:
        x, y = _host.to_numpy(input), _host.to_numpy(expected)
        launch = Launch(grid=-(-x.size // _BLOCK), block=_BLOCK)
        given = {"x": x, "y": Output(y.shape, y.dtype, atol=atol), "n": np.uint32(x.size)}

        def shuffle(rng: np.random.Generator) -> dict[str, Any]:
            order = rng.permutation(x.size)
            return {**given, "x": x.flat[order].reshape(x.shape), "_order": order}

        def shuffled_result(_order: Any) -> Any:
            return y.flat[_order].reshape(y.shape)

        options: dict[str, Any] = {"launch": launch, "rtol": rtol, "allow_constant": True}
        self.fixed = Problem(lambda: given, lambda: y, **options)
        self.shuffled = Problem(shuffle, shuffled_result, **options) if x.size == y.size else None
