"""Expressions, their fusion and its caches."""

import gc
import weakref

import acceld
import numpy as np
import pytest
from acceld._session._handle import Handle
from acceld.programs import Kernel


def chain(x, y):
    return abs(acceld.exp(x * 0.5 - 1) * y + 2) / (y * y + 1) - x


def layer_norm(x, library):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / library.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_operators_take_arrays_views_numbers_and_the_hosts_arrays(vulkan):
    a, b = normal(5, 7), normal(7)
    x, y = vulkan.array(a), vulkan.array(b)
    ids = vulkan.array(np.int32([4, -1, 0]))
    cases = [
        ((acceld.exp(x) * y + 1).sum(axis=1), (np.exp(a) * b + 1).sum(axis=1)),
        (b * x[1:, :] - 2 ** x[3], b * a[1:, :] - 2 ** a[3]),
        (x.T @ x[:, 2], a.T @ a[:, 2]),
        (x[ids][:, None, ::-2], a[[4, -1, 0]][:, None, ::-2]),
        (x.take([9, -9], axis=0, mode="clip"), a[[4, 0]]),
        ((ids**3 // 2 + 0.5) * (ids > 0), np.float64([32.5, 0, 0])),
        (acceld.where(acceld.arange(7) < 3, y, -1), np.where(np.arange(7) < 3, b, np.float32(-1))),
        (acceld.sigmoid(y.astype("bfloat16")).astype(bool).sum(), np.int64(7)),
    ]
    for lazy, expected in cases:
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(lazy.numpy(), expected, rtol=1e-5, atol=1e-5)
    assert (float(x.max()), int(ids.argmax()), bool((y == y).min())) == (a.max(), 0, True)


def test_a_chain_a_softmax_and_a_layer_norm_are_one_kernel_each(vulkan):
    x = vulkan.array(normal(40, 300))

    def softmax(x):
        weights = acceld.exp(x - x.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    assert acceld.jit(chain).plan(x, x).kernels == 1
    assert acceld.jit(chain, fuse=False).plan(x, x).kernels == 10
    for function in (
        softmax,
        lambda x: layer_norm(x, acceld),
        lambda x: acceld.sqrt((x * x).sum(axis=0)),
    ):
        assert acceld.jit(function).plan(x).kernels == 1
    np.testing.assert_allclose(
        layer_norm(x, acceld).numpy(), layer_norm(normal(40, 300), np), atol=1e-5
    )


def test_a_new_size_or_number_needs_no_compile_even_in_a_new_session(start):
    daemon = start("--backends=cpu")

    def compiles(device, shape, factor):
        function, values = acceld.jit(lambda x: layer_norm(x * factor, acceld)), normal(*shape)
        x = device.array(values)
        np.testing.assert_allclose(function(x).numpy(), layer_norm(values * factor, np), atol=1e-4)
        return function.plan(x).compiled_kernels

    with acceld.connect(daemon.address) as session:
        sizes = [((4, 64), 2), ((301, 7), 3), ((2, 5, 1001), 0.5)]
        assert [compiles(session.device(), *each) for each in sizes] == [1, 0, 0]
    with acceld.connect(daemon.address) as session:
        assert compiles(session.device(), (9, 9), 7) == 0


def test_a_long_chain_and_many_inputs_are_cut_to_fit(vulkan):
    arrays = [vulkan.array(np.full(10, i, np.int32)) for i in range(40)]
    total = sum(arrays)
    for _ in range(1500):
        total = total + 1
    np.testing.assert_array_equal(total.numpy(), np.full(10, 780 + 1500))


def test_a_traced_function_reads_its_arrays_anew_and_goes_in_a_graph(cpu):
    weights = cpu.array(np.float32([1, 2, 3]))
    traces = []

    @acceld.jit
    def scaled(x, y, factor):
        traces.append(factor)
        return x * weights * factor, (x - y).sum()

    x, y = cpu.array(np.float32([1, 1, 1])), cpu.array(np.float32([0, 0, 1]))
    assert scaled(x, x, 2)[1].numpy() == 0
    with cpu.record() as graph:
        product, total = scaled(x, y, 2)
    weights.fill(5)
    graph.replay()
    assert (product.numpy().tolist(), total.numpy(), traces) == ([10, 10, 10], 2, [2])


def test_temporaries_count_against_the_budget_and_programs_do_not_keep_a_device(start):
    with acceld.connect(start("--backends=cpu", "--budget=session=20MiB").address) as session:
        device = session.device()
        x = device.zeros(3 << 20, np.float32)
        assert acceld.exp(x).sum().numpy() == 3 << 20
        with pytest.raises(acceld.OutOfMemory):
            acceld.exp(x).sum().numpy(fuse=False)
        gone = weakref.ref(device)
        del x, device
        gc.collect()
        assert gone() is None


def test_mistakes_are_named_at_once(start):
    with acceld.connect(start("--backends=cpu,dummy").address) as session:
        x, elsewhere = session.device("cpu").zeros((2, 3)), session.device("dummy").zeros(3)
        mistakes = {
            r"\(2, 3\) and \(3, 2\) do not broadcast": lambda: x + x.T,
            r"cannot multiply \(2, 3\) by \(2, 3\)": lambda: x @ x,
            "no axis 2 among 2": lambda: x.sum(axis=2),
            "cannot compute with complex64": lambda: x.device.zeros(3, np.complex64) + 1,
            "over an empty axis": lambda: x[:0].max(),
            "cpu:0 and dummy:0": lambda: (x + elsewhere).numpy(),
            "no operand is on a device": lambda: acceld.arange(3).numpy(),
            "-1 is not a value of uint32": lambda: (x.astype(np.uint32) + -1).numpy(),
        }
        for message, mistake in mistakes.items():
            with pytest.raises(acceld.InvalidArgument, match=message):
                mistake()
        with pytest.raises(acceld.Unsupported, match="does not take tensor programs"):
            (elsewhere + 1).numpy()


def test_the_daemon_checks_a_launch_itself(cpu):
    loaded = acceld.jit(acceld.exp)._program((cpu.zeros(8),), {})[0].loaded.description
    kernel = Kernel(Handle(cpu, "program", loaded.id), 0, loaded.kernels[0])
    x = cpu.zeros(9)
    for message, launch in {
        '"output 0" takes from 32': lambda: kernel(x, x[:7]),
        "not a multiple of 16": lambda: kernel(x[1:], x),
        "takes no grid": lambda: kernel(x, cpu.zeros(8), grid=2),
    }.items():
        with pytest.raises(acceld.InvalidArgument, match=message):
            launch().wait()


def test_a_tensor_beyond_one_binding_is_refused_with_the_limit(vulkan):
    most = vulkan.info.limits.max_storage_binding_bytes
    with pytest.raises(acceld.LimitExceeded, match="binds at most"):
        acceld.evaluate(acceld.arange(most // 4 + 1, dtype="i4"), device=vulkan)
