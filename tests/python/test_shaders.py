"""GLSL on OpenGL, and WGSL and SPIR-V on wgpu."""

import subprocess

import acceld
import numpy as np
import pytest
from helpers import need

# As OpenGL programs have it: loose uniforms, and bindings that each kind of block numbers itself.
PLAIN_OPENGL = """#version 430
    layout(local_size_x = 4) in;
    uniform float gain = 1.0, bias;
    buffer Last { float last[]; };
    layout(std140, binding = 0) uniform Table { vec4 table; };
    layout(binding = 2) readonly buffer Unused { int unused; };
    float shifted(float value) { return value + bias; }
    layout(location = 3) uniform ivec2 pair;
    layout(binding = 0) restrict buffer First { float values[]; } first;
    void main() {
      uint i = gl_GlobalInvocationID.x;
      last[i] = shifted(gain * first.values[i]) + table[i] + pair.y;
    }"""

WGSL = """
    /* nested /* @compute */ comment */
    diagnostic(off, derivative_uniformity);
    alias Row = array<vec2<f32>, (WIDTH >> 1) - 1>;
    const WIDTH = max(2 * HALF, 1u);
    @id(7) override lanes: u32 = 2;
    override gain = 1.0;
    struct Inner { flag: u32, @align(16) rows: Row, }
    struct Given { a: f32, turn: mat2x2f, @size(20) v: vec3<i32>, n: u32 }
    var<push_constant> given: Given;
    @group(1) @binding(0) var<storage, read_write> result: array<f32>;
    @group(0) @binding(3) var<storage> inner: Inner;
    @binding(1) @group(0) var<uniform> table: vec4f;
    var<workgroup> tile: array<array<f32, 3>, WIDTH>;
    fn put(i: u32, value: f32) { result[i] = value; }
    @compute @workgroup_size(lanes * 2, 1) fn mix_all(@builtin(local_invocation_index) i: u32) {
      tile[i][0] = gain * given.a + given.turn[1].x + f32(given.v.z) + f32(given.n);
      put(i, tile[i][0] + inner.rows[2].y + table.w);
    }
    @compute @workgroup_size(1) fn clear() { put(0, 0); }"""


@pytest.fixture
def opengl(open_device):
    return open_device("opengl")


@pytest.fixture
def wgpu(open_device):
    return open_device("wgpu")


def test_opengl_takes_its_own_dialect(opengl):
    kernel = opengl.compile(PLAIN_OPENGL, "glsl").kernel()
    assert [each.name for each in kernel.layout.bindings] == ["first", "Table", "Unused", "Last"]
    first, table = (opengl.array(np.float32([1, 2, 3, 4]) * scale) for scale in (1, 100))
    last = opengl.zeros(4, np.float32)
    kernel(first, table, opengl.zeros(1, np.int32), last, 2.0, 0.5, 0, 7000, grid=1)
    assert last.numpy().tolist() == [7102.5, 7204.5, 7306.5, 7408.5]


@pytest.mark.parametrize(
    ("declaration", "error", "cause"),
    [
        ("layout(constant_id = 0) const int n = 1;", acceld.Unsupported, "use defines"),
        ("layout(binding = 1 + 1) buffer B { int x; };", acceld.Unsupported, "plain number"),
        ("layout(binding = 0) buffer B {\n int x; };\n oops;", acceld.CompileError, "mine.comp:4"),
        ("layout(local_size_x = 1024, local_size_y = 64) in;", acceld.CompileError, "mine.comp"),
        ("uniform float", acceld.CompileError, "syntax"),
        ("layout(( uniform { ;", acceld.CompileError, "syntax"),
    ],
)
def test_opengl_names_what_it_cannot_take(opengl, declaration, error, cause):
    with pytest.raises(error, match=cause):
        opengl.compile(f"#version 430\n{declaration}\nvoid main() {{}}", "glsl", name="mine.comp")
    assert opengl.array([1]).numpy() == 1


def test_wgsl_is_laid_out_as_the_device_reads_it(wgpu):
    constants = {"lanes": 4, "gain": 0.5}
    program = wgpu.compile(WGSL, "wgsl", defines={"HALF": "4u"}, constants=constants)
    kernel = program.kernel("mix_all")
    assert (kernel.layout.block.x, kernel.layout.static_shared_bytes) == (8, 96)
    assert [each.min_bytes for each in kernel.layout.bindings] == [16, 48, 4]
    table, inner = wgpu.array(np.float32([0, 0, 0, 1e4])), wgpu.array(np.arange(12, dtype="f4"))
    result = wgpu.zeros(8, np.float32)
    kernel(table, inner, result, 1.0, np.float32([0, 0, 100, 0]), 0, 0, -1000, 20, grid=1)
    program.kernel("clear")(result, grid=1)
    assert result.numpy().tolist() == [0] + [0.5 + 100 - 1000 + 20 + 9 + 1e4] * 7
    with pytest.raises(acceld.InvalidArgument, match='"result" takes from 4'):
        program.kernel("clear")(result[:0], grid=1).wait()


@pytest.mark.parametrize(
    ("declaration", "error", "cause"),
    [
        ("fn f() { let x: u32 = 1.5; }", acceld.CompileError, "mine.wgsl"),
        ("@group(99) @binding(0) var<uniform> u: f32;", acceld.Error, "99"),
        ("var<workgroup> w: array<f32, 1 << 24>;", acceld.Unsupported, "workgroup memory"),
        ("var<push_constant> p: array<f32, 4096>;", acceld.CompileError, "mine.wgsl"),
        ("@compute @workgroup_size(1 << 20) fn g() {}", acceld.CompileError, "mine.wgsl"),
        ("const deep = " + "(" * 100_000, acceld.CompileError, "mine.wgsl"),
    ],
    ids=["type", "group", "shared", "constants", "block", "nesting"],
)
def test_wgpu_names_what_it_cannot_take(wgpu, declaration, error, cause):
    source = f"@compute @workgroup_size(1) fn main() {{}}\n{declaration}"
    with pytest.raises(error, match=cause):
        wgpu.compile(source, "wgsl", name="mine.wgsl")
    assert wgpu.array([1]).numpy() == 1


def test_wgpu_takes_spirv_with_a_specialized_workgroup(wgpu, tmp_path):
    (tmp_path / "k.comp").write_text("""#version 450
        layout(local_size_x_id = 0) in;
        layout(binding = 0) writeonly buffer B { uint x[]; };
        void main() { x[gl_LocalInvocationIndex] = gl_WorkGroupSize.x; }""")
    need("glslc")
    subprocess.run(["glslc", "k.comp", "-o", "k.spv"], cwd=tmp_path, check=True)
    x = wgpu.zeros(4, np.uint32)
    wgpu.compile(tmp_path / "k.spv", constants={0: 3}).kernel()(x, grid=1)
    assert x.numpy().tolist() == [3, 3, 3, 0]


def test_wgpu_runs_on_opengl_too(open_device, kernels):
    device = open_device("wgpu", "--backend_option=wgpu.api=opengl")
    assert device.info.architecture.startswith("opengl")
    y = device.empty(3, np.float32)
    device.compile(kernels / "scale.wgsl").kernel()(
        device.array(np.float32([1, 2, 3])), y, 3, grid=1
    )
    assert y.numpy().tolist() == [2, 4, 6]


@pytest.mark.parametrize("backend", ["opengl", "wgpu"])
@pytest.mark.parametrize("memory", ["device_local", "host_visible"])
def test_a_grid_may_come_from_a_buffer_that_the_kernel_writes(open_device, backend, memory):
    device = open_device(backend)
    source = """#version 450
        layout(binding = 0) buffer B { uint grid[3]; uint count; };
        void main() { atomicAdd(count, 1); }"""
    x = device.array(np.uint32([3, 2, 1, 0]), memory=memory)
    device.compile(source, "glsl").kernel()(x, grid=x[:3])
    assert x.numpy()[3] == 6


@pytest.mark.parametrize("backend", ["vulkan", "opengl"])
def test_a_block_ends_with_its_last_number(open_device, backend):
    device = open_device(backend)
    y = device.zeros(1, np.float32)
    for block, last, count in [
        ("buffer X { vec3 x[2]; }", "x[1].z", 7),
        ("buffer X { mat3 x[2]; }", "x[1][2].z", 23),
        ("buffer X { layout(row_major) mat3x2 x; }", "x[2].y", 7),
        ("buffer X { Pair x[2][2]; }", "x[1][1].b", 29),
        ("uniform X { float x[3]; }", "x[2]", 9),
    ]:
        source = f"""#version 450
            struct Pair {{ vec4 a; float b; }}; layout(binding = 0) {block};
            layout(binding = 1) buffer Y {{ float y; }}; void main() {{ y = {last}; }}"""
        kernel = device.compile(source, "glsl").kernel()
        assert kernel.layout.bindings[0].min_bytes == 4 * count
        kernel(device.array(np.arange(count, dtype=np.float32)), y, grid=1)
        assert y.numpy()[0] == count - 1
