"""StableHLO on the PJRT plugin that $ACCELD_TEST_PJRT_PLUGIN names."""

import json
import os

import acceld
import numpy as np
import pytest

AFFINE = """func.func @main(%x: tensor<4x8xf32> {tf.aliasing_output = 0 : i32}, %k: tensor<i32>)
    -> (tensor<4x8xf32>, tensor<8x4xf32>) {
  %f = stablehlo.convert %k : (tensor<i32>) -> tensor<f32>
  %b = stablehlo.broadcast_in_dim %f, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
  %y = stablehlo.add %x, %b : tensor<4x8xf32>
  %t = stablehlo.transpose %y, dims = [1, 0] : (tensor<4x8xf32>) -> tensor<8x4xf32>
  return %y, %t : tensor<4x8xf32>, tensor<8x4xf32>
}"""


@pytest.fixture
def pjrt(open_device):
    return open_device("pjrt", "--budget=session=2GiB")


def test_programs_copies_and_fills_see_each_others_bytes(pjrt):
    kernel = pjrt.compile(AFFINE, "stablehlo").kernel()
    assert [list(each.shape) for each in kernel.layout.bindings] == [[4, 8], [], [4, 8], [8, 4]]
    random = np.random.default_rng(3)
    model = random.integers(0, 9, 256).astype(np.float32)
    memory, mapped = pjrt.array(model), pjrt.zeros((8, 4), memory="host_cached")
    one, other, done = pjrt.array(np.int32(1)), pjrt.queue(), None
    for step in range(300):
        queue = other if step % 3 else pjrt
        a, b = (random.permutation(4)[:2] * 64 + random.integers(0, 3, 2) * 16).tolist()
        if (kind := random.integers(4)) == 0:
            done = queue.copy(memory[a + 3 : a + 24], memory[b + 1 : b + 22], after=done)
            model[b + 1 : b + 22] = model[a + 3 : a + 24]
        elif kind == 1:
            done = queue.fill(memory[a : a + 32 - step % 2], step, after=done)
            model[a : a + 32 - step % 2] = step
        else:
            done = kernel(
                memory[a : a + 32], one, memory[b : b + 32], mapped, queue=queue, after=done
            )
            model[b : b + 32] = last = model[a : a + 32] + 1
    np.testing.assert_array_equal(memory.numpy(), model)
    np.testing.assert_array_equal(mapped.numpy(), last.reshape(4, 8).T)


def test_a_bad_module_a_short_buffer_and_too_much_scratch_are_refused(pjrt):
    with pytest.raises(acceld.CompileError, match=r"stablehlo\.nonsense"):
        pjrt.compile(AFFINE.replace("stablehlo.add", "stablehlo.nonsense"), "stablehlo")
    with pytest.raises(acceld.Unsupported, match="input 0 is not an array of plain numbers"):
        pjrt.compile("func.func @main(%x: tensor<complex<f32>>) { return }", "stablehlo")
    x = pjrt.zeros(32)
    with pytest.raises(acceld.InvalidArgument, match='"output 1" takes from 128'):
        pjrt.compile(AFFINE, "stablehlo").kernel()(x, x.view("i4"), x, x[:16]).wait()
    tall = pjrt.zeros((40_000, 8))
    with pytest.raises(acceld.OutOfMemory, match="2 GiB limit"):
        (acceld.tanh(tall @ tall.T) @ tall).numpy()


def test_a_module_that_jax_exports_gives_jaxs_result(pjrt, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")

    @jax.jit
    def attend(q, k):
        scores = jax.nn.softmax(jax.numpy.matmul(q, k.T, precision="highest"))
        return jax.nn.gelu(scores), jax.numpy.sort(jax.numpy.cumsum(q, axis=1), axis=0)

    inputs = np.random.default_rng(4).standard_normal((2, 300, 64), np.float32)
    exported = jax.export.export(attend)(*inputs)
    for module in (exported.mlir_module(), exported.mlir_module_serialized):
        outputs = [pjrt.empty(each.shape, each.dtype) for each in exported.out_avals]
        pjrt.compile(module, "stablehlo").kernel()(*map(pjrt.array, inputs), *outputs)
        for actual, expected in zip(outputs, attend(*inputs), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("backend", "library"),
    [("tpu", "libtpu/libtpu.so"), ("neuron", "libneuronxla/libneuronpjrt.so")],
)
def test_a_vendors_plugin_is_found_in_the_python_on_the_path(start, tmp_path, backend, library):
    if not (plugin := os.getenv("ACCELD_TEST_PJRT_PLUGIN")):
        pytest.skip("there is no plugin")

    def listed():
        wrapper = ["env", f"PATH={tmp_path}/bin:{os.environ['PATH']}"]
        flags = (f"--backends={backend}", "--spare_workers=0", "--test_devices=true")
        text = start(*flags, wrapper=wrapper).ctl("backends", "--json")
        return next(
            each for each in json.loads(text)["backends"] if backend.upper() in each["kind"]
        )

    assert "install lib" in listed()["reason"]
    place = tmp_path / "lib/python3.12/site-packages" / library
    place.parent.mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    place.symlink_to(plugin)
    assert listed()["available"]
