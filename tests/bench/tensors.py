"""usage: tensors.py DEVICE [CASE...]

Times tensor programs on a running daemon, beside NumPy or PyTorch, and checks their results. The
cases are chain, numpy_product, softmax, layer_norm and gpt2; the last three need PyTorch on CUDA.
"""

from __future__ import annotations

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import acceld
import numpy as np

# 256 MiB of float32.
SHAPES = [(8192, 8192), (65536, 1024)]


def chain(x: Any, y: Any, library: Any = acceld) -> Any:
    return abs(library.exp(x * 0.5 - 1) * y + 2) / (y * y + 1) - x


def softmax(x: Any) -> Any:
    shares = acceld.exp(x - x.max(axis=-1, keepdims=True))
    return shares * (1 / shares.sum(axis=-1, keepdims=True))


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    return (
        centred * acceld.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * weight
        + bias
    )


def normal(*shape: int) -> Any:
    return np.random.default_rng().standard_normal(shape, np.float32)


def report(case: str, **milliseconds: float) -> None:
    (_, ours), *others = milliseconds.items()
    ratios = "".join(f", {name} {each:.4g} ms ({each / ours:.3g} x)" for name, each in others)
    print(f"{case}: {ours:.4g} ms{ratios}", flush=True)


def by_the_clock(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs + 2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def by_events(torch: Any, work: Callable[[], object]) -> float:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(300)]
    for start, end in events:
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in events[100:]))


def time_chain(device: acceld.Device) -> None:
    values = normal(2, *SHAPES[0])
    x, y = map(device.array, values)
    fused = acceld.jit(chain)
    np.testing.assert_allclose(fused(x, y).numpy(), chain(*values, np), rtol=1e-4, atol=1e-4)
    case = f"chain, in {fused.plan(x, y).kernels} kernel"
    if device.backend == "cpu":
        ours = by_the_clock(lambda: (fused(x, y), device.synchronize(60)), 9)
        report(case, acceld=ours, numpy=by_the_clock(lambda: chain(*values, np), 5))
        return
    ours = 1e3 * fused.benchmark(x, y).median
    report(case, acceld=ours, unfused=1e3 * acceld.jit(chain, fuse=False).benchmark(x, y).median)
    copies = [device.copy(x, y, timed=True) for _ in range(200)]
    copy_rate = 2 * x.nbytes / statistics.median(each.elapsed() for each in copies)
    rate = 3 * x.nbytes / (ours / 1e3)
    print(f"chain: {rate / 1e9:.0f} GB/s, copy {copy_rate / 1e9:.0f} GB/s ({rate / copy_rate:.1%})")


def time_beside_numpy(device: acceld.Device) -> None:
    """A product of 1024 x 1024 matrices of float32."""
    values = normal(2, 1024, 1024)
    x, y = map(device.array, values)
    np.testing.assert_allclose((x @ y).numpy(), values[0] @ values[1], atol=1e-3)
    time.sleep(0.5)  # NumPy's threads spin for a while after a product.
    ours = by_the_clock(lambda: (acceld.evaluate(x @ y), device.synchronize(60)), 99)
    report("product", acceld=ours, numpy=by_the_clock(lambda: values[0] @ values[1], 99))


def time_rows(device: acceld.Device, case: str) -> None:
    torch = importlib.import_module("torch")
    functions = {
        "softmax": (softmax, lambda x: torch.softmax(x, -1)),
        "layer_norm": (
            layer_norm,
            lambda x, w, b: torch.nn.functional.layer_norm(x, w.shape, w, b),
        ),
    }
    for shape in SHAPES:
        values = [normal(*shape), normal(shape[1]), normal(shape[1])][
            : 1 if case == "softmax" else 3
        ]
        ours, theirs = (
            acceld.jit(functions[case][0]),
            torch.compile(functions[case][1], dynamic=False),
        )
        arrays, tensors = (
            list(map(device.array, values)),
            [torch.tensor(each).cuda() for each in values],
        )
        np.testing.assert_allclose(
            ours(*arrays).numpy(), theirs(*tensors).cpu(), rtol=1e-4, atol=1e-5
        )
        taken = 1e3 * ours.benchmark(*arrays).median
        report(f"{case} {shape}", acceld=taken, compiled=by_events(torch, lambda: theirs(*tensors)))  # noqa: B023


def time_gpt2(device: acceld.Device) -> None:
    """A step is one greedy token, read back by the host. The weights are random."""
    sys.path.append(str(Path(__file__).parents[2] / "examples/gpt2"))
    torch, transformers, model = map(importlib.import_module, ("torch", "transformers", "model"))
    context = 128
    reference = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()
    weights = {
        name: each.detach().numpy().copy()
        for name, each in reference.transformer.named_parameters()
    }
    reference.cuda()
    ours = model.Gpt2(device, weights, context).generate([1])
    tokens: list[list[int]] = [[1], [1]]
    cache = None

    def step_eagerly() -> None:
        nonlocal cache
        with torch.inference_mode():
            result = reference(torch.tensor([tokens[1][-1:]], device="cuda"), past_key_values=cache)
        cache = result.past_key_values
        tokens[1].append(int(result.logits.argmax()))

    taken = by_the_clock(lambda: tokens[0].append(next(ours)), context - 2)
    report("gpt2 step", acceld=taken, eager=by_the_clock(step_eagerly, context - 2))
    np.testing.assert_array_equal(*tokens)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    cases: dict[str, Callable[[acceld.Device], None]] = {
        "chain": time_chain,
        "numpy_product": time_beside_numpy,
        "softmax": lambda device: time_rows(device, "softmax"),
        "layer_norm": lambda device: time_rows(device, "layer_norm"),
        "gpt2": time_gpt2,
    }
    with acceld.connect() as session:
        for case in sys.argv[2:] or cases:
            cases[case](session.device(sys.argv[1]))


if __name__ == "__main__":
    main()
