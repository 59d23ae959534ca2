"""usage: tensors.py DEVICE [CASE...]

Times tensor programs on a running daemon, beside NumPy or PyTorch, and checks their results. The
cases are listed in `main`. All but chain and numpy_product need PyTorch on CUDA.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import operator
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import acceld
import numpy as np

# 256 MiB of float32.
SHAPES = [(8192, 8192), (65536, 1024)]
RANDOM = np.random.default_rng(0)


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


def attention(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    shares = acceld.exp(scores - scores.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True) @ v


def attention_by_parts(torch: Any, q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.mT * float(np.float16(q.shape[-1] ** -0.5))
    return torch.softmax(scores.float(), -1) @ v.float()


EAGER_CASES: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]], Any]] = {
    "add_f16": (operator.add, [(8192, 8192)] * 2, np.float16),
    "column_sums": (lambda x: x.sum(axis=0), [(8192, 8192)], np.float32),
    "sum": (lambda x: x.sum(), [(8192, 8192)], np.float32),
    "matvec_f16": (operator.matmul, [(8192, 8192), (8192,)], np.float16),
    "matmul_f16": (operator.matmul, [(4096, 4096)] * 2, np.float16),
    "matmul_f32": (operator.matmul, [(4096, 4096)] * 2, np.float32),
    "attention": (attention, [(4, 16, 2048, 64)] * 3, np.float16),
    "attention_128": (attention, [(4, 16, 2048, 128)] * 3, np.float16),
}


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def report(case: str, **milliseconds: float) -> None:
    (_, ours), *others = milliseconds.items()
    ratios = "".join(f", {name} {each:.4g} ms (ratio {ours / each:.3g})" for name, each in others)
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


def time_eager(device: acceld.Device, case: str) -> None:
    """Beside PyTorch's own kernel for the same."""
    torch = importlib.import_module("torch")
    function, shapes, dtype = EAGER_CASES[case]
    theirs = reference = function
    if function is attention:
        # PyTorch's fused kernel does not round the scores, as the formula does.
        theirs = torch.nn.functional.scaled_dot_product_attention
        reference = functools.partial(attention_by_parts, torch)
    values = [normal(*shape).astype(dtype) for shape in shapes]
    arrays = list(map(device.array, values))
    tensors = [torch.tensor(each).cuda() for each in values]
    ours, expected = acceld.jit(function), reference(*tensors).cpu().numpy()
    tolerance = (4e-3 if dtype == np.float16 else 1e-4) * abs(expected).max()
    assert abs(ours(*arrays).numpy() - expected).max() <= tolerance
    taken = 1e3 * ours.benchmark(*arrays).median
    report(case, acceld=taken, eager=by_events(torch, lambda: theirs(*tensors)))


def gpt2_weights() -> dict[str, Any]:
    """Random ones, with distilgpt2's names and shapes."""
    matrices = {
        "attn.c_attn": (768, 2304),
        "attn.c_proj": (768, 768),
        "mlp.c_fc": (768, 3072),
        "mlp.c_proj": (3072, 768),
    }
    weights = {"wte.weight": normal(50257, 768) / 50, "wpe.weight": normal(1024, 768) / 50}
    for layer, (name, shape) in itertools.product(range(6), matrices.items()):
        weights[f"h.{layer}.{name}.weight"] = normal(*shape) / 50
        weights[f"h.{layer}.{name}.bias"] = normal(shape[1]) / 50
    for name in ("ln_f", *(f"h.{layer}.ln_{i}" for layer in range(6) for i in (1, 2))):
        weights |= {f"{name}.weight": 1 + normal(768) / 50, f"{name}.bias": normal(768) / 50}
    return weights


def generate_eagerly(torch: Any, given: dict[str, Any], context: int) -> Iterator[int]:
    """The example's model in PyTorch's fused operations, with no modules around them."""
    weights = {name: torch.tensor(each).cuda() for name, each in given.items()}
    functional, cache = torch.nn.functional, torch.zeros(6, 2, 1, 12, context, 64, device="cuda")

    def linear(x: Any, name: str) -> Any:
        return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

    def normalise(x: Any, name: str) -> Any:
        return functional.layer_norm(x, (768,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    token = 1
    for position in range(context):
        x = weights["wte.weight"][token, None] + weights["wpe.weight"][position]
        for layer, past in enumerate(cache):
            name = f"h.{layer}"
            mixed = linear(normalise(x, f"{name}.ln_1"), f"{name}.attn.c_attn").view(
                3, 1, 12, 1, 64
            )
            past[..., position, None, :] = mixed[1:]
            seen = functional.scaled_dot_product_attention(mixed[0], *past[..., : position + 1, :])
            x = x + linear(seen.view(1, 768), f"{name}.attn.c_proj")
            wide = linear(normalise(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
            x = x + linear(functional.gelu(wide, approximate="tanh"), f"{name}.mlp.c_proj")
        token = int(functional.linear(normalise(x, "ln_f"), weights["wte.weight"]).argmax())
        yield token


def time_gpt2(device: acceld.Device) -> None:
    """A step is one greedy token, read back by the host."""
    sys.path.append(str(Path(__file__).parents[2] / "examples/gpt2"))
    torch, model = map(importlib.import_module, ("torch", "model"))
    weights, context = gpt2_weights(), 128
    ours = model.Gpt2(device, weights, context).generate([1])
    theirs = generate_eagerly(torch, weights, context)
    tokens: list[list[int]] = [[], []]
    taken = by_the_clock(lambda: tokens[0].append(next(ours)), context - 2)
    with torch.inference_mode():
        eager = by_the_clock(lambda: tokens[1].append(next(theirs)), context - 2)
    report("gpt2 step", acceld=taken, eager=eager)
    np.testing.assert_array_equal(*tokens)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    cases: dict[str, Callable[[acceld.Device], None]] = {
        "chain": time_chain,
        "numpy_product": time_beside_numpy,
        "softmax": lambda device: time_rows(device, "softmax"),
        "layer_norm": lambda device: time_rows(device, "layer_norm"),
        **{case: functools.partial(time_eager, case=case) for case in EAGER_CASES},
        "gpt2": time_gpt2,
    }
    with acceld.connect() as session:
        for case in sys.argv[2:] or cases:
            cases[case](session.device(sys.argv[1]))


if __name__ == "__main__":
    main()
