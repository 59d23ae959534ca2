"""The types that a kernel's layout has in each language, and which buffers it only reads."""

import acceld
import numpy as np
import pytest
from acceld.v1 import device_pb2, program_pb2

ONE = {"grid": 1, "block": 1}
SHADER_BACKENDS = ["vulkan", "opengl", "wgpu"]


def signature(kernel):
    """Such as "const f32*, ?*, i32": its bindings and then its parameters. "?" is unspecified."""

    def name(number):
        return device_pb2.NumberFormat.Name(number)[14:].lower() if number else "?"

    def buffer(each):
        return f"{'const ' * each.read_only}{name(each.element_format)}*"

    parameters = (
        buffer(each)
        if each.type == program_pb2.Parameter.TYPE_POINTER
        else name(each.number_format)
        for each in kernel.layout.parameters
    )
    return ", ".join([*map(buffer, kernel.layout.bindings), *parameters])


def test_c_tells_its_types_also_from_the_cache(cpu):
    source = """#include <stdbool.h>
        typedef float real, row[4], lanes __attribute__((vector_size(32)));
        typedef enum { A, B } Mode;
        typedef struct { int a; float b; } Mixed;
        struct Opaque;
        #define T 1
        #define KERNEL(name, ...) ACCELD_KERNEL void name(const acceld_group* g, __VA_ARGS__) {}
        KERNEL(numbers, const real a, size_t b, int8_t c, char d, bool e, Mode f, Mixed h)
        KERNEL(pointers, const real* a, double* restrict const b, volatile int* c, uint8_t* d,
               _Atomic unsigned* e, const row* f, lanes* h, _Float16* i)
        KERNEL(unknown, void* a, const void* b, char* c, const Mixed* d, struct Opaque* e,
               const float** f)"""
    for _ in ("compiled", "cached"):
        program = cpu.compile(source, "c", options="-Wall -Werror -Wno-unused-parameter")
        assert {name: signature(program.kernel(name)) for name in program.kernels} == {
            "numbers": "f32, u64, i8, ?, bool, i32, ?",
            "pointers": "const f32*, f64*, i32*, u8*, u32*, const f32*, f32*, f16*",
            "unknown": "?*, const ?*, ?*, const ?*, ?*, ?*",
        }


def test_a_type_that_a_macro_renames_is_told_as_what_it_became(cpu):
    source = "#define float double\nACCELD_KERNEL void k(const acceld_group* g, float* x) {}"
    assert signature(cpu.compile(source, "c").kernel()) == "f64*"


@pytest.mark.parametrize("backend", SHADER_BACKENDS)
def test_glsl_tells_its_types_and_what_it_never_writes(open_device, backend):
    source = """#version 450
        layout(local_size_x = 1) in;
        struct Pair { float a, b; };
        layout(binding = 0) readonly buffer A { vec4 a[]; };
        layout(binding = 1) buffer B { Pair b[]; };
        layout(binding = 2) buffer C { uint count; float c[]; };
        layout(binding = 3) buffer D { int d[]; };
        layout(binding = 4) uniform E { mat4 e; };
        layout(binding = 5) buffer F { uint f[]; };
        layout(push_constant) uniform P { int n; vec2 v; };
        void put(float value) { c[count] = value; }
        void main() {
          put(a[n].x + b[n].b + b.length() + e[0][0] + v.y);
          atomicAdd(d[0], 1);
          for (int i = 0; i < n; ++i) f[i] += 1;
        }"""
    assert signature(open_device(backend).compile(source, "glsl").kernel()) == (
        "const f32*, const f32*, ?*, i32*, const f32*, u32*, i32, f32"
    )


def test_blocks_at_one_binding_and_references_tell_theirs(vulkan):
    source = """#version 450
        #extension GL_EXT_buffer_reference : require
        layout(binding = 0) readonly buffer A { float a[]; };
        layout(binding = 0) buffer B { uint b[]; };
        layout(buffer_reference) readonly buffer In { float x[]; };
        layout(buffer_reference) buffer Out { int y[]; };
        layout(push_constant) uniform P { In source; Out target; };
        void main() { b[0] = 1; target.y[0] = int(source.x[0] + a[1]); }"""
    assert signature(vulkan.compile(source, "glsl").kernel()) == "?*, const f32*, i32*"


def test_wgsl_tells_its_types_and_what_each_kernel_writes(open_device):
    source = """alias Real = f32;
        struct Mixed { count: u32, values: array<f32> }
        @group(0) @binding(0) var<storage, read_write> a: array<vec4<Real>>;
        @group(0) @binding(1) var<storage, read_write> b: Mixed;
        @group(0) @binding(2) var<storage, read_write> c: array<atomic<i32>>;
        @group(0) @binding(3) var<uniform> d: mat4x4f;
        fn look() -> f32 {
          let same = a[0].x == d[0].x && a[1].y <= 1 && (3 & b.count) >= arrayLength(&a);
          return f32(same) + f32(atomicLoad(&c[0]));
        }
        @compute @workgroup_size(1) fn assigns() { a[b.count].x = look(); }
        @compute @workgroup_size(1) fn shifts() { (b).count <<= u32(look()); }
        @compute @workgroup_size(1) fn counts() { b.count++; atomicAdd(&c[0], i32(look())); }
        @compute @workgroup_size(1) fn points() { let p = &a[0]; (*p).x = look(); }"""
    program = open_device("wgpu").compile(source, "wgsl")
    assert {name: signature(program.kernel(name)) for name in program.kernels} == {
        "assigns": "f32*, const ?*, const i32*, const f32*",
        "shifts": "const f32*, ?*, const i32*, const f32*",
        "counts": "const f32*, ?*, i32*, const f32*",
        "points": "f32*, const ?*, const i32*, const f32*",
    }


@pytest.mark.parametrize("backend", SHADER_BACKENDS)
def test_a_binding_that_is_only_read_still_sees_writes_through_another(open_device, backend):
    source = """#version 450
        layout(local_size_x = 1) in;
        layout(binding = 0) coherent buffer A { int a[]; };
        layout(binding = 1) coherent buffer B { int b[]; };
        void main() { b[0] = 5; memoryBarrierBuffer(); b[1] = a[0]; }"""
    device = open_device(backend)
    x = device.zeros(2, np.int32)
    device.compile(source, "glsl").kernel()(x, x, grid=1)
    assert x.numpy().tolist() == [5, 5]


@pytest.mark.parametrize("backend", ["opencl", "level_zero"])
def test_opencl_c_tells_its_types(open_device, backend):
    source = """typedef float real;
        typedef struct { int a; float b; } Mixed;
        kernel void plain(global const float* a, global uint4* b, constant short* c,
                          global uchar* d, global int* const e, uint f, long g, float2 h) {}
        kernel void unknown(global void* a, global char* b, global const Mixed* c, Mixed d) {}
        typedef uint2 Pair;
        kernel void named(global const real* a, global Pair* b, real c, Pair d) {}"""
    program = open_device(backend).compile(source, "opencl")
    assert {name: signature(program.kernel(name)) for name in program.kernels} == {
        "plain": "const f32*, u32*, const i16*, u8*, i32*, u32, i64, f32",
        "unknown": "?*, ?*, const ?*, ?",
        "named": "const f32*, u32*, f32, u32",
    }


@pytest.mark.parametrize(
    ("backend", "target"),
    [*((each, None) for each in ["cpu", "cuda", *SHADER_BACKENDS]), ("wgpu", "wgsl")],
)
def test_slang_tells_the_same_types_on_every_target(open_device, backend, target):
    source = """struct Pair { float a; float b; }
        struct Mixed { int a; float b; }
        [shader("compute")] [numthreads(1, 1, 1)]
        void k(uniform StructuredBuffer<float4> a, uniform RWStructuredBuffer<Pair> b,
               uniform StructuredBuffer<Mixed> c, uniform RWByteAddressBuffer d,
               uniform RWStructuredBuffer<Atomic<uint>> e, uniform int n) {
          b[n].a = a[n].x + c[n].b;
          d.Store(0, 1);
          e[0].add(1);
        }"""
    kernel = open_device(backend).compile(source, "slang", target=target).kernel()
    assert signature(kernel) == "const f32*, f32*, const ?*, ?*, u32*, i32"


def test_stablehlo_only_reads_its_inputs(open_device):
    source = """func.func @main(%x: tensor<4xi32>) -> tensor<4xf32> {
          %y = stablehlo.convert %x : (tensor<4xi32>) -> tensor<4xf32>
          return %y : tensor<4xf32>
        }"""
    assert (
        signature(open_device("pjrt").compile(source, "stablehlo").kernel()) == "const i32*, f32*"
    )


@pytest.mark.parametrize("linkage", ['extern "C"', ""])
def test_cuda_refuses_another_type_and_takes_its_own(cuda, linkage):
    source = f"""enum Mode {{ kAdd = 2 }};
        struct Target {{ int* data; }};
        {linkage} __global__ void k(float* x, Target y, int n, Mode mode) {{
          *y.data = *x * n + mode;
        }}"""
    for _ in ("compiled", "cached"):
        kernel = cuda.compile(source, "cuda").kernel()
        assert signature(kernel) == "const f32*, ?, i32, i32"
    x, y = cuda.array(np.float32([5])), cuda.zeros(1, np.int32)
    for arguments in [(x, y, np.float32(3), 2), (y, y, 3, 2), (x, y, x, 2)]:
        with pytest.raises(acceld.InvalidArgument):
            kernel(*arguments, **ONE).wait()
    x, y = cuda.array(np.float32([5])), cuda.zeros(1, np.int32)
    kernel(x, y, 3, 2, **ONE)
    assert y.numpy().tolist() == [17]


@pytest.mark.parametrize(("symbol", "expected"), [("k", "?, f32"), ("_Z1kPff", "f32*, f32")])
def test_ptx_tells_floats_and_what_its_names_do(cuda, symbol, expected):
    source = f""".version 8.0
        .target sm_75
        .address_size 64
        .visible .entry {symbol}(.param .u64 x, .param .f32 a) {{
          .reg .b64 %rd<1>;
          .reg .f32 %f<1>;
          ld.param.u64 %rd0, [x];
          ld.param.f32 %f0, [a];
          st.f32 [%rd0], %f0;
          ret;
        }}"""
    kernel, x = cuda.compile(source, "ptx").kernel(), cuda.zeros(1)
    assert signature(kernel) == expected
    kernel(x, np.float32(1.5), **ONE)
    assert x.numpy().tolist() == [1.5]
