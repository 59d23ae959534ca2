"""The Python package's programs, arguments and graphs."""

import acceld
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}
AXPY = """
ACCELD_KERNEL void axpy(const acceld_group* g, const float* x, float* y, float a, int8_t n) {
  for (int i = 0; i < n; ++i) y[i] += a * x[i];
}"""


@pytest.mark.parametrize(
    ("backend", "ending"),
    [
        ("cpu", "c"),
        ("vulkan", "comp"),
        ("cuda", "cu"),
        ("opencl", "cl"),
        ("opengl", "comp"),
        ("wgpu", "wgsl"),
    ],
)
def test_a_kernel_and_its_graph_match_numpy(open_device, kernels, backend, ending):
    device = open_device(backend)
    assert (device.session.devices()[0].name, device.backend) == (
        f"{backend}:0",
        backend,
    )
    scale = device.compile(kernels / f"scale.{ending}").kernel()
    values = np.arange(256, dtype=np.float32)
    x, y = device.array(values), device.empty(256, np.float32)
    scale(x, y, np.uint32(256), grid=[4, 1], block=64).wait(timeout=60)
    with device.record() as graph:
        scale(y, y, np.uint32(256), grid=4, block=(64,))
    np.testing.assert_array_equal(y.numpy(), 2 * values)
    graph.replay().wait(60)
    np.testing.assert_array_equal(y.numpy(), 4 * values)


def test_plain_numbers_take_the_types_of_the_layout(cpu):
    axpy = cpu.compile(AXPY, "c").kernel("axpy")
    x, y = cpu.array([1, 2], np.float32), cpu.zeros(2)
    axpy(x, y, 3, 2, **ONE)
    axpy(x.address(), y, 0.5, True, **ONE)
    axpy(x, y, np.array(10, np.float32), np.int8(1), **ONE)
    assert y.numpy().tolist() == [13.5, 6]
    for complaint, arguments in {
        "argument 3.*127": (x, y, 1, 128),
        "argument 3.*not an integer": (x, y, 1, 2.0),
        "argument 2.*infinite": (x, y, np.float64(1e39), 2),
        "argument 0.*device.array": (np.zeros(2), y, 1, 2),
        "argument 2.*cannot take a str": (x, y, "1", 2),
        "argument 4.*no parameter left": (x, y, 1, 2, 3),
        "takes 4 arguments, but got 2": (x, y),
    }.items():
        with pytest.raises(acceld.InvalidArgument, match=complaint):
            axpy(*arguments, **ONE).wait()
    for grid in (2.0, -1, 2**32, (1, 1, 1, 1), 0):
        with pytest.raises(acceld.InvalidArgument, match="grid"):
            axpy(x, y, 1, 2, grid=grid, block=1).wait()
    assert y.numpy().tolist() == [13.5, 6]


def test_a_shader_takes_scalars_between_its_buffers_and_vectors_by_element(open_device):
    device = open_device("vulkan")
    source = """#version 450
      layout(constant_id = 0) const bool NEGATE = false;
      layout(binding = 0) buffer Out { float sum; };
      layout(push_constant) uniform Values { vec2 pair; int times; };
      void main() { sum = (pair.x + pair.y) * times * (NEGATE ? -SCALE : SCALE); }"""
    main = device.compile(source, "glsl", defines={"SCALE": 10}, constants={"NEGATE": True}).kernel(
        "main"
    )
    out = device.zeros(1)
    main(1, 0.5, out, 2, grid=1)
    assert out.numpy() == -30
    main(out, np.array([2, 2], np.float32), -1, grid=1)
    assert out.numpy() == 40


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_structs_go_by_value_with_their_pointers(open_device, backend):
    device = open_device(backend)
    entry = (
        "__global__ void run("
        if backend == "cuda"
        else "ACCELD_KERNEL void run(const acceld_group* g, "
    )
    source = f"""typedef struct {{ char tag; double* data; }} Job;
      typedef struct {{ short low, high; }} Pair;
      {entry} Job job, Pair pair) {{ job.data[0] = job.tag + pair.high - pair.low; }}"""
    run = device.compile(source, device.formats[0]).kernel("run")
    job = np.array((100, 0), np.dtype([("tag", "i1"), ("data", "u8")], align=True))
    pair = np.array((2, 9), [("low", "i2"), ("high", "i2")])
    out = device.zeros(2, np.float64)
    run(acceld.Struct(job, data=out[1:]), pair[()], **ONE)
    assert out.numpy().tolist() == [0, 107]
    with pytest.raises(acceld.InvalidArgument, match="no field 'tag' of 8 bytes"):
        acceld.Struct(job, tag=out)
    with pytest.raises(acceld.InvalidArgument, match=r"argument 1.*np\.int32\(5\)"):
        run(job, 5, **ONE)


def test_cpp_kernels_are_found_by_their_source_names(open_device):
    device = open_device("cuda")
    source = """namespace ns { __global__ void scale(float* x) { *x *= 2; } }
      template <typename T, int N> __global__ void add(T* x) { *x += N; }"""
    program = device.compile(source, "cuda", instantiate=["add<float, 3>"])
    x = device.zeros(1)
    program.kernel("add<float,3>")(x, **ONE)
    program.kernel("ns::scale")(x, **ONE)
    assert x.numpy() == 6
    with pytest.raises(acceld.UnknownObject, match="ns::scale"):
        program.kernel("missing")


def test_programs_that_cannot_be_used_say_why(cpu):
    with pytest.raises(acceld.CompileError) as failure:
        cpu.compile("ACCELD_KERNEL void k(const acceld_group* g) { oops; }", "c", name="k.c")
    assert "k.c:1" in failure.value.log
    with pytest.raises(acceld.Unsupported, match="does not take glsl") as refusal:
        cpu.compile("void main() {}", "glsl")
    assert refusal.value.category is None
    with pytest.raises(acceld.InvalidArgument, match="no kernel format 'rust'"):
        cpu.compile("fn main() {}", "rust")
    program = cpu.compile(AXPY + AXPY.replace("axpy", "other"), "c")
    with pytest.raises(acceld.UnknownObject, match="kernels are axpy, other"):
        program.kernel("nope")
    with pytest.raises(acceld.InvalidArgument, match="name one"):
        program.kernel()


def test_a_graph_keeps_its_temporaries_and_takes_patches(cpu):
    y, other = cpu.zeros(2), cpu.zeros(2)
    with cpu.record() as graph:
        step = cpu.compile(AXPY, "c").kernel()(cpu.array([1, 2], np.float32), y, 1, 2, **ONE)
        copy = cpu.copy(y[:1], y[1:], after=step)
        with pytest.raises(acceld.InvalidArgument, match="does not run"):
            step.wait()
        with pytest.raises(acceld.InvalidArgument, match="no barriers"):
            cpu.barrier()
    graph.replay(arguments={(step, 2): 5})
    graph.replay(arrays=[(y, other)], arguments={(step, 2): 7})
    graph.replay()
    assert (y.numpy().tolist(), other.numpy().tolist()) == ([6, 6], [7, 7])
    with pytest.raises(acceld.InvalidArgument, match="not a launch"):
        graph.replay(arguments={(copy, 0): y})
    with pytest.raises(acceld.InvalidArgument, match=r"node 0"), cpu.record():
        cpu.update(cpu.empty(1 << 17, np.uint8), bytes(1 << 17))
    y.fill(1).wait()
