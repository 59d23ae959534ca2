"""ONNX models on each device that runs them."""

import json
import os
import runpy
import sys
from pathlib import Path

import acceld
import numpy as np
import onnx
import pytest
from helpers import eventually
from helpers import run as run_command
from model_fixtures import layer, load, model_of, normal, reference, run, save_with_weights
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

MIB = 1 << 20


def with_models(device):
    if "onnx" not in device.formats:
        pytest.skip("ONNX Runtime has no provider for this device")
    return device


@pytest.fixture(params=["cpu", "qualcomm_npu", "cuda"])
def device(request, open_device):
    return with_models(open_device(request.param))


@pytest.fixture(params=["cpu", "cuda"])
def general(request, open_device):
    """A device that runs every operator and type."""
    return with_models(open_device(request.param))


def check(device, kernel, model, *inputs):
    # A real NPU computes in F16.
    tolerance = 0.05 if device.name.startswith("qualcomm") else 1e-4
    for actual, expected in zip(*run(device, kernel, model, *inputs), strict=True):
        assert_allclose(actual, expected, atol=tolerance, strict=True)


def test_the_layout_has_names_types_and_shapes(device):
    x, y = load(device, layer()).layout.bindings
    assert (x.name, x.read_only, y.name, y.read_only) == ("x", True, "y", False)
    assert x.element_format == acceld.v1.device_pb2.NUMBER_FORMAT_F32
    assert [axis.name or axis.length for axis in y.model_shape.axes] == ["batch", 32]


def test_open_lengths_come_from_the_arguments(device):
    kernel = load(device, layer())
    for batch in (3, 1, 8, 3):
        check(device, kernel, layer(), normal(batch, 64, seed=batch))


def test_a_constant_fixes_a_length(device):
    kernel = load(device, layer(), constants={"batch": 5})
    check(device, kernel, layer(), normal(5, 64))
    with pytest.raises(acceld.InvalidArgument, match=r'\(4, 64\), but "x" has the shape \(5, 64\)'):
        kernel(device.zeros((4, 64)), device.zeros((4, 32))).wait()
    with pytest.raises(acceld.InvalidArgument, match='length called "bach"'):
        load(device, layer(), constants={"bach": 5})


def test_a_model_is_ordered_with_other_work_and_runs_in_graphs(device):
    kernel, other = load(device, layer(4)), device.queue()
    x, y, values = device.zeros((4, 64)), device.zeros((2, 4, 32)), normal(4, 64)
    gate = device.session.gate()
    arrived = other.copy(device.array(values), x, after=gate.point)
    kernel(x, y[0], after=arrived)
    with device.record() as graph:
        kernel(x, y[1])
    graph.replay()
    gate.signal()
    assert_allclose(y.numpy(), 2 * reference(layer(4), values), atol=0.05)


def test_external_weights_come_from_the_models_folder(device, tmp_path):
    (tmp_path / "data").mkdir()
    save_with_weights(layer(2), tmp_path / "model.onnx", "data/gewichte-ä.bin")
    check(device, device.compile(tmp_path / "model.onnx").kernel(), layer(2), normal(2, 64))
    with pytest.raises(acceld.InvalidArgument, match=r'weights "w" are in the file "data/gew'):
        device.compile((tmp_path / "model.onnx").read_bytes(), "onnx")
    (tmp_path / "data/gewichte-ä.bin").write_bytes(bytes(100))
    with pytest.raises(acceld.InvalidArgument, match=r"take 8192 bytes .* has 100"):
        device.compile(tmp_path / "model.onnx")


def external(location):
    tensor = onnx.TensorProto(name="secret", data_type=onnx.TensorProto.UINT8, dims=[4])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="length", value="4")
    return tensor


@pytest.mark.parametrize("place", ["initializer", "constant", "branch", "function"])
def test_a_model_cannot_name_a_file_outside_its_folder(cpu, tmp_path, place):
    (tmp_path / "secret").write_bytes(b"1234")
    (tmp_path / "models").mkdir()
    for location in (str(tmp_path / "secret"), "../secret", "secret"):
        model = model_of("leak () => (uint8[4] y) { y = Identity(secret) }")
        constant = helper.make_node("Constant", [], ["secret"], value=external(location))
        if place == "initializer":
            model.graph.initializer.append(external(location))
        elif place == "constant":
            model.graph.node.insert(0, constant)
        elif place == "branch":
            branch = helper.make_graph([constant], "branch", [], [])
            model.graph.node.insert(
                0, helper.make_node("If", ["c"], ["secret"], then_branch=branch)
            )
        else:
            model.functions.add(name="f").node.append(constant)
        (tmp_path / "models/model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(acceld.InvalidArgument, match="has not come with the model"):
            cpu.compile(tmp_path / "models/model.onnx")


def test_a_compiled_context_cannot_name_a_file(cpu):
    model = layer()
    model.graph.node.append(helper.make_node("EPContext", [], [], embed_mode=0))
    with pytest.raises(acceld.InvalidArgument, match="EPContext node names a file"):
        load(cpu, model)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "double"])
def test_inputs_and_weights_may_be_outputs(general, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    model = model_of(f"same ({dtype}[a, b] x) => ({dtype}[a, b] x, {dtype}[3] w) {{}}", w=values[1])
    outputs = [general.zeros(shape, dtype) for shape in ((3, 2), 3)]
    load(general, model)(general.array(values).T, *outputs)
    assert_array_equal(outputs[0].numpy(), values.T)
    assert_array_equal(outputs[1].numpy(), values[1])


def test_scalars_and_empty_tensors(general):
    model = model_of(
        """scale (float[n] x, float a) => (float[n] y, float sum) {
          y = Mul(x, a)
          kept = ReduceSum(y)
          sum = Squeeze(kept)
        }"""
    )
    kernel = load(general, model)
    for length in (5, 0):
        check(general, kernel, model, normal(length), np.array(2, np.float32))


def test_a_wrong_argument_is_named(general):
    kernel, x, y = load(general, layer()), general.zeros((4, 64)), general.zeros((4, 32))
    for arguments, words in (
        ((x.astype(np.float64), y), r"argument 0 \(x\): it holds float64, .* has float32"),
        ((x.T, y), r'\(64, 4\), but "x" has the shape \(batch, 64\)'),
        ((x.reshape(-1), y), r'\(256\), but "x" has the shape \(batch, 64\)'),
        ((x, x.reshape(8, 32)[:4]), 'the output "y" overlaps argument 0'),
        ((x, general.zeros((3, 32))), r"(?s)4,32.*3,32|3,32.*4,32"),
        ((x,), "it takes 2 buffers"),
        ((np.zeros((4, 64), np.float32), y), "pass device.array"),
    ):
        with pytest.raises(acceld.InvalidArgument, match=words):
            kernel(*arguments).wait()
    check(general, kernel, layer(), normal(4, 64))


def test_an_error_in_a_run_fails_only_its_outputs(general):
    model = model_of("pick (int64[n] i) => (float[n] y) { y = Gather(w, i) }", w=normal(4))
    kernel, bad, good = load(general, model), general.zeros(2), general.zeros(2)
    kernel(general.array([0, 9]), bad)
    kernel(general.array([3, 0]), good)
    assert_array_equal(good.numpy(), normal(4)[[3, 0]])
    on_cuda = general.name.startswith("cuda")
    cause = "has the index 9, but axis 0" if on_cuda else "out of data bounds, idx=9"
    with pytest.raises(acceld.InvalidArgument, match=f"Gather.*{cause}"):
        bad.numpy()


# Each indexes an axis of length 5 with the last of `i`, which has the shape (2, 2).
INDEXING = {
    "axis": "y = Gather<axis = -2>(x, i)",
    "int32": "j = Cast<to = 6>(i) \n y = Gather<axis = 1>(x, j)",
    "elements": "j = Unsqueeze(i, two) \n y = GatherElements<axis = 1>(x, j)",
    "tuples": "y = GatherND(x, i)",
    "batches": "j = Unsqueeze(i, two) \n y = GatherND<batch_dims = 1>(x, j)",
    "scatter": "j = Unsqueeze(i, two) \n y = ScatterElements<axis = 1>(x, j, cells)",
    "scatter tuples": "y = ScatterND(x, i, rows)",
    "branch": """s = ReduceMax<keepdims = 0>(x) \n c = Cast<to = 9>(s)
        y = If(c) <then_branch = a () => (t) { t = Gather<axis = 1>(x, i) },
                   else_branch = b () => (e) { e = Gather<axis = 2>(x, i) }>""",
    "function": "y = own.Pick<along = 1>(x, i)",
}
PICK = """<domain: "own", opset_import: ["" : 19]>
    Pick<along>(x, i) => (y) { y = Gather<axis: int = @along>(x, i) }"""


@pytest.mark.parametrize("nodes", INDEXING.values(), ids=INDEXING)
def test_an_index_that_is_out_of_range_is_an_error(general, nodes):
    weights = {"two": np.array([2]), "cells": normal(2, 2, 1), "rows": normal(2, 9)}
    text = f"f (float[a, b, c] x, int64[2, 2] i) => (float y) {{ {nodes} }} {PICK}"
    model, x = model_of(text, **weights), normal(2, 5, 9)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.opset_import.append(helper.make_opsetid("own", 1))
    kernel = load(general, model)
    for index in (5, 4, -6, -5):
        indices = np.array([[0, 1], [1, index]])
        if -5 <= index < 5:
            check(general, kernel, model, x, indices)
            continue
        y = general.zeros(reference(model, x, indices % 2)[0].shape)
        with pytest.raises(acceld.InvalidArgument, match=r"(?i)ind(ex|ice)|range"):
            kernel(general.array(x), general.array(indices), y).wait()


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("float16", "f2")])
def test_arguments_may_begin_anywhere_in_a_buffer(general, name, dtype):
    values = normal(2, 16, 16, 16).astype(dtype)
    weights = {"w": values[0, 0], "k": values[0, :, :, :1, None] / 8}
    for node in ("Softmax(x)", "Transpose(x)", "MatMul(x, w)", "Conv(x, k)", "Add(x, w)"):
        text = f"f ({name}[2, 16, 16, 16] x) => ({name}[a, b, c, d] y) {{ y = {node} }}"
        model = model_of(text, **weights)
        (expected,) = reference(model, values)
        x, y = (general.zeros(values.size + 1, dtype) for _ in range(2))
        x[1:] = general.array(values.ravel())
        load(general, model)(x[1:].reshape(values.shape), y[1:].reshape(expected.shape))
        assert_allclose(y.numpy(), [0, *expected.ravel()], atol=0.05, err_msg=node)


def test_shapes_may_be_inputs_and_outputs(general):
    model = model_of(
        """f (float[n] x, int64[2] shape) => (float[a, b] y, int64[2] turned) {
          matrix = Reshape(x, shape)
          y = Transpose(matrix)
          turned = Shape(y)
        }"""
    )
    check(general, load(general, model), model, normal(6), np.array([2, 3]))


def test_what_is_no_model_for_buffers_is_refused(cpu):
    whole = layer().SerializeToString()
    unknown = model_of("f (float[1] x) => (float[1] y) { y = Frobnicate(x) }")
    text = model_of("f (string[1] words) => (string[1] y) { y = Identity(words) }")
    for code, words in (
        (whole[: len(whole) // 2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (unknown.SerializeToString(), "Frobnicate"),
        (text.SerializeToString(), 'the input "words" is not a tensor of'),
    ):
        with pytest.raises(acceld.Error, match=words):
            cpu.compile(code, "onnx")
    assert cpu.validate(whole, "onnx") is None


def outer_product():
    return model_of(
        """outer (float[n, 1] x, float[1, n] y) => (float z) {
          product = MatMul(x, y)
          z = ReduceMax<keepdims = 0>(product)
        }"""
    )


def test_weights_and_inner_tensors_are_charged(start, local_device):
    daemon = start("--backends=cpu", "--budget=session=100MiB")
    device, outer = local_device(daemon), outer_product()
    with pytest.raises(acceld.OutOfMemory, match="session"):
        load(device, layer(width=480_000))
    program = device.compile(outer.SerializeToString(), "onnx")
    kernel, z = program.kernel(), device.zeros(())
    with pytest.raises(acceld.OutOfMemory, match="session"):
        kernel(device.zeros((8000, 1)), device.zeros((1, 8000)), z).wait()
    check(device, kernel, outer, normal(4000, 1), normal(1, 4000))
    with pytest.raises(acceld.OutOfMemory):
        device.zeros(60 * MIB, np.uint8)
    program.unload()
    eventually(lambda: device.zeros(60 * MIB, np.uint8).size, [acceld.OutOfMemory])


def test_on_cuda_a_budget_refuses_an_inner_tensor_and_the_session_goes_on(start, local_device):
    daemon = start("--backends=cuda", "--budget=session=3GiB")
    device, outer = with_models(local_device(daemon)), outer_product()
    program, kept = device.compile(outer.SerializeToString(), "onnx"), device.array([1, 2])
    kernel = program.kernel()
    with pytest.raises(acceld.OutOfMemory, match="session"):
        kernel(device.zeros((30_000, 1)), device.zeros((1, 30_000)), device.zeros(())).wait()
    check(device, kernel, outer, normal(16_000, 1), normal(1, 16_000))
    with pytest.raises(acceld.OutOfMemory):
        device.zeros(2000 * MIB, np.uint8)
    daemon.restart()
    device.zeros(2000 * MIB, np.uint8).free()
    check(device, kernel, outer, normal(100, 1), normal(1, 100))
    assert kept.numpy().tolist() == [1, 2]


def test_a_model_that_is_larger_than_a_request_loads_and_survives_a_restart(start, local_device):
    daemon, model = start("--backends=cpu"), layer(width=560_000)
    device = local_device(daemon)
    kernel = load(device, model)
    daemon.restart()
    (actual,), (expected,) = run(device, kernel, model, normal(2, 560_000))
    assert_allclose(actual, expected, atol=0.01)


def test_accelctl_runs_a_model(start, tmp_path):
    model = model_of(
        "f (float[a, b] x) => (float[b, a] y) { t = Transpose(x) \n y = Mul(t, w) }", w=normal(1)
    )
    save_with_weights(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", normal(3, 5))
    start("--backends=cpu").ctl("run", "model.onnx", "in:x.npy", "out:y.npy:f32:5x3")
    assert_array_equal(np.load(tmp_path / "y.npy"), normal(3, 5).T * normal(1))


def test_the_size_of_a_file_of_bytes_decides_one_open_length(start, tmp_path):
    daemon = start("--backends=cpu")
    onnx.save(layer(), tmp_path / "layer.onnx")
    onnx.save(model_of("f (float[a, b] x) => (float[a, b] y) { y = Neg(x) }"), tmp_path / "f.onnx")
    normal(3, 64).tofile(tmp_path / "x.bin")
    daemon.ctl("run", "layer.onnx", "in:x.bin", "out:y.npy:f32:3x32")
    assert_allclose(np.load(tmp_path / "y.npy"), reference(layer(), normal(3, 64))[0], atol=1e-4)
    refusal = daemon.ctl("run", "f.onnx", "in:x.bin", "out:y.npy:f32:3x64", check=False)
    assert "(a, b), which its size does not decide" in refusal


def test_the_example_embeds_sentences_as_onnx_runtime_does(start):
    example = Path(__file__).parents[2] / "examples/embed/embed.py"
    parts = runpy.run_path(example)
    try:
        path, tokenizer = parts["download"](parts["MODEL"])
    except OSError:
        pytest.skip("the model cannot be downloaded")
    sentences = ["The cat sleeps.", "A kitten is taking a nap on the sofa.", "Stocks fell today."]
    inputs = parts["tokenize"](tokenizer, sentences)
    (hidden,) = reference(onnx.load(path), *inputs.values())
    mean = (hidden * inputs["attention_mask"][..., None]).sum(1)
    environment = os.environ | {"ACCELD_ADDRESS": start("--backends=cpu").address}
    printed = run_command(sys.executable, example, "--json", *sentences, env=environment)
    assert_allclose(json.loads(printed), mean / np.linalg.norm(mean, axis=1)[:, None], atol=1e-5)
