"""A softmax over each row. The kernels beside this file are an honest one and two that cheat."""

from typing import Any

import numpy as np
from acceld.evaluator import Launch, Output, Problem


def arguments(rng: np.random.Generator, rows: int, columns: int, mean: float = 0) -> dict[str, Any]:
    x = mean + rng.standard_normal((rows, columns), np.float32)
    return {"x": x, "y": Output(x.shape, np.float32), "columns": columns}


def reference(x: Any) -> Any:
    shares = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


problem = Problem(
    arguments,
    reference,
    cases=[{"rows": 256, "columns": 1024}],
    untimed_cases=[{"rows": 3, "columns": 77}, {"rows": 8, "columns": 64, "mean": 100}],
    launch=lambda rows: Launch(grid=rows, block=1),
)
