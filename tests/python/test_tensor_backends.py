"""Tensor programs against NumPy on every backend. $ACCELD_TEST_GRAPHS asks for more random ones."""

import os

import acceld
import numpy as np
import pytest
from tensor_graphs import Generator

# Those that compile slowly get fewer. Level Zero's test driver is PoCL again.
GRAPHS = {
    "cuda": 30,
    "vulkan": 20,
    "opengl": 10,
    "wgpu": 10,
    "cpu": 4,
    "pjrt": 10,
    "opencl": 1,
    "level_zero": 1,
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def softmax(x, library):
    weights = library.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("backend", GRAPHS)
def test_random_graphs_match_numpy_fused_and_unfused(open_device, backend):
    device = open_device(backend)
    first = 1000 * list(GRAPHS).index(backend)
    checked = total = 0
    for seed in range(first, first + int(os.getenv("ACCELD_TEST_GRAPHS", GRAPHS[backend]))):
        graph = Generator(device, seed)
        for _ in range(12):
            graph.grow()
        outputs = graph.pool[::-3]
        for fuse in (True, False):
            arrays = acceld.evaluate(*(each.lazy for each in outputs), fuse=fuse)
            for number, (expected, array) in enumerate(zip(outputs, arrays, strict=True)):
                expected.check(array, f"seed {seed}, output {number}, {fuse=}, {expected.lazy}")
        checked += sum(
            np.sum(each.error <= 0.05 * np.abs(np.nan_to_num(each.value))) for each in outputs
        )
        total += sum(each.value.size for each in outputs)
    assert checked > 0.5 * total


@pytest.mark.parametrize("backend", [each for each in GRAPHS if each != "level_zero"])
def test_long_rows_many_rows_and_large_products_are_right_before_and_after_tuning(
    open_device, backend
):
    device = open_device(backend)
    random = np.random.default_rng(2)
    values = random.standard_normal((1031, 2053), np.float32)
    values[700, 9] = 50
    x = device.array(values)
    wide = values.astype(np.float64)
    cases = [
        (softmax(x, acceld), softmax(wide, np)),
        ((x * x).sum(axis=0), (wide * wide).sum(axis=0)),
        (x.argmax(), wide.argmax()),
        (x[:130] @ x[200:270].T + 1, wide[:130] @ wide[200:270].T + 1),
    ]
    for tune in (False, True):
        device.synchronize(120)
        arrays = acceld.evaluate(*(lazy for lazy, _ in cases), tune=tune)
        device.synchronize(120)
        for array, (_, expected) in zip(arrays, cases, strict=True):
            np.testing.assert_allclose(
                array.numpy(), expected, rtol=1e-4, atol=1e-5 * expected.std()
            )


def test_kernels_compile_for_amd_gpus(open_device):
    rocm = open_device("rocm")

    def everything(x):
        return softmax(acceld.erf(x @ x.T).astype(np.float16), acceld).argmax(axis=0)

    assert acceld.jit(everything).plan(rocm.empty((70, 30))).compiled_kernels >= 2
