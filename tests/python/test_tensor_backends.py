"""Tensor programs against NumPy on every backend. $ACCELD_TEST_GRAPHS asks for more random ones."""

import os

import acceld
import numpy as np
import pytest
from tensor_graphs import Generator
from tensor_messages import FORMATS, given, node, program_of, runner_for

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
    "d3d12": 4,
    "d3d11": 2,
    "webgpu": 4,
    "metal": 2,
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def softmax(x):
    weights = node("exp", node("subtract", x, node("max", x, axes=[1], keep_axes=True)))
    return node("divide", weights, node("sum", weights, axes=[1], keep_axes=True))


@pytest.mark.parametrize("backend", GRAPHS)
def test_random_graphs_match_numpy_fused_and_unfused(open_device, backend):
    first = 1000 * list(GRAPHS).index(backend)
    checked = total = 0
    with runner_for(open_device(backend)) as runner:
        for seed in range(first, first + int(os.getenv("ACCELD_TEST_GRAPHS", GRAPHS[backend]))):
            graph = Generator(seed, has_f64=not backend.startswith(("d3d", "webgpu", "metal")))
            for _ in range(12):
                graph.grow()
            outputs = graph.pool[::-3]
            for unfused in (False, True):
                arrays = runner.run([each.lazy for each in outputs], unfused=unfused)
                for number, (expected, array) in enumerate(zip(outputs, arrays, strict=True)):
                    label = f"seed {seed}, output {number}, {unfused=}, {expected.lazy.operation}"
                    expected.check(array, label)
            for each in outputs:
                checked += np.sum(each.error <= 0.05 * np.abs(np.nan_to_num(each.value * 1.0)))
                total += each.value.size
    assert checked > 0.5 * total


@pytest.mark.parametrize(
    "backend", [each for each in GRAPHS if each not in ("level_zero", "d3d11")]
)
def test_long_rows_many_rows_and_large_products_are_right_before_and_after_tuning(
    open_device, backend
):
    values = np.random.default_rng(2).standard_normal((1031, 2053), np.float32)
    values[700, 9] = 50
    x, wide = given(values, "f32"), values.astype(np.float64)
    weights = np.exp(wide - wide.max(axis=1, keepdims=True))
    left = node("slice", x, shape=[130, 2053], starts=[0, 0], steps=[1, 1])
    right = node("slice", x, shape=[70, 2053], starts=[200, 0], steps=[1, 1])
    bits = node("cast", node("bitcast", x, format="u32"), format="i64")
    cases = [
        (softmax(x), weights / weights.sum(axis=1, keepdims=True)),
        (node("sum", node("multiply", x, x), axes=[0]), (wide * wide).sum(axis=0)),
        (node("argmax", x, axes=[0, 1]), wide.argmax()),
        (node("sum", bits, axes=[0, 1]), values.view("u4").sum(dtype="i8")),
        (node("matmul", left, node("transpose", right, axes=[1, 0])), wide[:130] @ wide[200:270].T),
    ]
    with runner_for(open_device(backend)) as runner:
        for untuned in (True, False):
            arrays = runner.run([lazy for lazy, _ in cases], untuned=untuned)
            for array, (_, expected) in zip(arrays, cases, strict=True):
                if array.dtype.kind == "i":
                    assert array == expected
                else:
                    np.testing.assert_allclose(
                        array, expected, rtol=1e-4, atol=1e-5 * expected.std()
                    )


@pytest.mark.parametrize("backend", ["cuda", "vulkan", "opengl", "wgpu", "webgpu", "metal"])
def test_many_small_numbers_are_right_whether_or_not_they_fill_words(open_device, backend):
    def update(x, y):
        x[:, 4:-4] -= y[:, :-8]
        x[1:, 1:] += 1
        return x

    values = np.random.default_rng(8).integers(-50, 50, (2, 260, 268))
    device = open_device(backend)
    cases = [
        (np.float16, lambda x, y: x * y + x[0]),
        (np.float16, lambda x, y: (x[:, 1:-3] < y.T[:260, :1]) | (x[:, 4:] == 3)),
        (np.int8, lambda x, y: x[:, :-4] - x[:, 1:-3] * y[:, ::-1][:, 4:]),
        (np.int16, update),
        (np.float16, lambda x, y: (x % 4) @ (y[0] % 2) + y[:, 0]),
        (np.int8, lambda x, y: (x[:, 4:] * y[:, 1:-3]).max(axis=1)),
    ]
    for dtype, function in cases:
        x, y = values.astype(dtype)
        result = acceld.jit(function)(device.array(x), device.array(y))
        np.testing.assert_array_equal(result.numpy(), function(x, y), strict=True)


@pytest.mark.parametrize("backend", ["vulkan", "opengl", "wgpu"])
def test_no_name_in_a_long_kernel_is_a_word_of_its_language(open_device, backend):
    # The load of `y` is term 8, 16, 32 or 64 of a kernel.
    x, y = given([1], "f32"), given([2], "f32")
    chains = [x]
    for _ in range(63):
        chains.append(node("negate", chains[-1]))
    with runner_for(open_device(backend)) as runner:
        sums = runner.run([node("add", chains[length - 1], y) for length in (8, 16, 32, 64)])
    assert np.ravel(sums).tolist() == [1, 1, 1, 1]


def test_kernels_compile_for_amd_gpus(open_device):
    x = node("input", format="f32", shape=[30, 30])
    outputs = [softmax(node("cast", node("erf", node("matmul", x, x)), format="f16"))]
    for format in FORMATS:
        x = node("cast", x, format=format)
        if format == "f64":
            x = node("remainder", node("asinh", x), node("acos", x))
    outputs.append(node("argmax", x, axes=[0], format="i64"))
    with runner_for(open_device("rocm")) as runner:
        assert runner.load(program_of(outputs)[0]).tensor_plan.compiled_kernels >= 3
