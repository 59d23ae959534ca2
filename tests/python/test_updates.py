"""A jitted function updates its arrays in place, and is replayed as a graph, unseen."""

import os
import random

import acceld
import numpy as np
import pytest
from acceld.v1 import tensor_pb2
from tensor_messages import runner_for

BACKENDS = ["cuda", "vulkan", "opengl", "wgpu", "d3d12", "d3d11", "cpu", "pjrt", "webgpu", "metal"]


def swap(a, b, _):
    a[...], b[...] = b.copy(), a.copy()


def shift(a, b, _):
    a[1:] = a[:-1]
    b[...] = b[::-1, ::-1] + a


def transpose(a, b, _):
    a[...] = a.T
    b += b.T


def parts(a, b, at):
    a[1] = b[0]
    a[:, at] = a[:, 0] + 1
    a[2:, ::2] += 3
    b[at] = 7


def rows(a, b, _):
    a -= a.max(axis=1, keepdims=True)
    b -= b.max(axis=0)[:, None]


def product(a, b, _):
    a[...] = a @ (b % 2) % 5
    b[...] = a


def old_and_new(a, b, at):
    old = a + 0
    a += b
    b -= old
    return old.sum(axis=0, dtype=a.dtype), a[at] + 0


FUNCTIONS = [swap, shift, transpose, parts, rows, product, old_and_new]


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [(each, np.int16) for each in BACKENDS] + [("cuda", np.float32), ("vulkan", np.float64)],
)
def test_every_step_reads_the_values_that_numpys_would(open_device, backend, dtype):
    device = open_device(backend)
    numbers = np.random.default_rng(3)
    for function in FUNCTIONS:
        expected = list(numbers.integers(0, 9, (2, 37, 37)).astype(dtype))
        arrays = [device.array(each) for each in expected]
        at = device.zeros((), np.int32)
        # The second takes them from its closure.
        calls = [
            acceld.jit(function),
            acceld.jit(lambda _a, _b, at, f=function, x=arrays: f(*x, at)),
        ]
        for call in range(12):
            at[...] = call - 4
            results = calls[call // 6](*(arrays if call < 6 else (None, None)), at)
            wanted = function(*expected, call - 4)
            for array, values in zip(
                [*arrays, *(results or ())], [*expected, *(wanted or ())], strict=True
            ):
                np.testing.assert_array_equal(array.numpy(), values, f"{function.__name__} {call}")


def random_function(seed):
    """Its text. It updates `a`, `b` and `c`, of shape (4, 4), and may use the index `at`."""
    pick = random.Random(seed).choice

    def line():
        return pick("abc") + pick(["[at]", "[:, at]", "[1]", "[::-1, 2]", ".max(axis=0)"])

    def matrix():
        return pick("abc") + pick(["", "", "", ".T", "[::-1]", ".max(axis=1)[:, None]"])

    def statement():
        target, assign = pick("abc"), pick(["=", "=", "+=", "-="])
        return pick(
            [
                f"{target}[...] {assign} {matrix()} - {matrix()}",
                f"{target}[...] {assign} {matrix()}",
                f"{target}[...] = {pick('abc')} @ {pick('abc')}",
                # NumPy itself goes wrong if it copies a vector to one that crosses it.
                f"{target}{pick(['[at]', '[:, at]', '[2]', '[1:3]'])} {assign} +{line()}",
                f"{target}[1:] {assign} {pick('abc')}[{pick(['1:', ':3'])}]",
                f"kept += [{matrix()} + {line()}]",
            ]
        )

    lines = ["kept = []", *(statement() for _ in range(pick(range(1, 7)))), "return kept"]
    return "def function(a, b, c, at):\n    " + "\n    ".join(lines)


@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_random_updates_match_numpy(open_device, backend):
    device = open_device(backend)
    for seed in range(int(os.getenv("ACCELD_TEST_PROGRAMS", "12"))):
        text, names = random_function(seed), {}
        exec(text, names)
        expected = list(np.random.default_rng(seed).integers(-9, 9, (3, 4, 4), np.int32))
        arrays, function = [*map(device.array, expected)], names["function"]
        at = device.array(np.int32(seed % 8 - 4))
        if seed % 2:
            results = acceld.jit(function)(*arrays, at)
        else:
            results = acceld.jit(lambda at, f=function, x=arrays: f(*x, at))(at)
        wanted = function(*expected, np.array(seed % 8 - 4))
        for array, values in zip([*arrays, *results], [*expected, *wanted], strict=True):
            np.testing.assert_array_equal(array.numpy(), values, text)


def test_an_update_copies_nothing_and_needs_no_memory(start):
    daemon = start("--backends=cpu", "--quiet")
    with acceld.connect(daemon.address, hard_limit_bytes=80 << 20) as session:
        device = session.device("cpu")
        cache = device.zeros((4, 4096, 1024))

        @acceld.jit
        def remember(cache, position):
            cache[:, position] = position
            cache[1, 5:9] += 1

        @acceld.jit
        def halve(cache):
            cache *= 0.5

        for position in range(3, 7):
            remember(cache, position)
        halve(cache)
        assert (remember.plan(cache, 0).kernels, halve.plan(cache).kernels) == (2, 1)
        assert cache[:2, 2:10, 9].tolist() == [
            [0, 1.5, 2, 2.5, 3, 0, 0, 0],
            [0, 1.5, 2, 3.5, 3.5, 2, 2, 0],
        ]


def test_an_update_spares_earlier_expressions_neighbours_and_benchmarks(vulkan):
    whole = vulkan.array(np.arange(256, dtype=np.uint8))
    earlier = whole + 0

    @acceld.jit
    def bump(x):
        x += 1

    bump(whole[64:67])
    bump(whole[3:5])
    bump.benchmark(whole, runs=2)
    assert np.flatnonzero(whole.numpy() - np.arange(256)).tolist() == [3, 4, 64, 65, 66]
    assert earlier.tolist() == list(range(256))


def test_an_index_outside_writes_nothing_and_raises(vulkan):
    whole = vulkan.zeros((2, 64))

    @acceld.jit
    def put(x, at):
        x[at] = 1

    put(whole[0], vulkan.array(np.int32(64)))
    with pytest.raises(IndexError, match="outside an axis of length 64"):
        whole[0].numpy()
    assert not whole[1].numpy().any()


@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_replays_follow_their_arguments_even_into_reused_memory(open_device, backend):
    device = open_device(backend)

    def work(x, weights):
        for _ in range(3):
            x = (x @ weights % 7).cumsum(axis=1) % 5
        return x

    step, numbers = acceld.jit(work), np.random.default_rng(4)
    for _ in range(12):
        values = numbers.integers(0, 5, (2, 8, 8)).astype(np.float32)
        x, weights = map(device.array, values)
        for _ in range(10):
            values[0, 0] = x[0] = numbers.integers(0, 5, 8)
            np.testing.assert_array_equal(step(x, weights).numpy(), work(*values))


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ([(0, 3)], "only 3 nodes"),
        ([(1, 0)], "not an input"),
        ([(0, 2)], r"\(4\) of f32, and its value \(\) of f32"),
        ([(0, 1), (0, 0)], "comes twice"),
    ],
)
def test_a_wrong_update_is_refused(cpu, updates, message):
    program = tensor_pb2.TensorProgram(updates=[{"input": a, "value": b} for a, b in updates])
    program.nodes.add(
        operation="TENSOR_OPERATION_INPUT", number_format="NUMBER_FORMAT_F32", shape=[4]
    )
    program.nodes.add(operation="TENSOR_OPERATION_EXP", operands=[0])
    program.nodes.add(operation="TENSOR_OPERATION_SUM", operands=[0], axes=[0])
    with runner_for(cpu) as runner, pytest.raises(Exception, match=message):
        runner.load(program)
