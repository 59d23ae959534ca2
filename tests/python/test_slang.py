"""One Slang source on every device, and the Compile call."""

import acceld
import numpy as np
import pytest

TARGETS = {
    "cuda": "cuda",
    "vulkan": "spirv",
    "opengl": "glsl",
    "wgpu": "spirv",
    "cpu": "cpp",
    "d3d12": "hlsl",
    "webgpu": "wgsl",
    "metal": "msl",
}
EVERY_ARGUMENT = """
    #include "weights.slang"
    struct Options { float bias; uint2 range; float steps[2]; FLAG negate; }
    StructuredBuffer<float> x;
    uniform int offset;
    ConstantBuffer<Options> options;

    float weighed(uint i) { return x[i] * WEIGHT * SCALE + offset; }

    [shader("compute")] [numthreads(4, 2, 1)]
    void apply(uint lane: SV_GroupIndex, uniform RWByteAddressBuffer out, uniform Options own) {
      uint count, stride;
      COUNT;
      const float sum = weighed(lane) + options.bias + options.steps[1] +
                        own.steps[0] + own.range.y;
      out.Store(4 * lane, asuint(options.negate ? -sum - count : sum));
    }

    [shader("compute")] [numthreads(1, 1, 1)]
    void main(uniform RWStructuredBuffer<Atomic<uint>> count) { count[0].add(1); }"""


@pytest.mark.parametrize(
    "backend", ["cuda", "vulkan", "opengl", "wgpu", "d3d12", "webgpu", "metal"]
)
def test_workgroup_memory_and_atomics_give_one_result_everywhere(open_device, kernels, backend):
    device = open_device(backend)
    values = np.random.default_rng(1).integers(0, 1 << 32, 100_003, np.uint32)
    x = device.array(values)
    # wgpu's translator has no atomic loads in SPIR-V, and falls back.
    program = device.compile(kernels / "histogram.slang")
    assert program.target == TARGETS[backend] or "not as spirv" in program.log
    bins = device.zeros(16, np.uint32)
    program.kernel("histogram")(x, bins, len(values), grid=len(values) // 64 + 1)
    np.testing.assert_array_equal(bins.numpy(), np.bincount(values % 16))


@pytest.mark.parametrize(
    ("backend", "target"),
    [*((each, None) for each in TARGETS), ("wgpu", "wgsl"), ("vulkan", "glsl")],
)
def test_every_kind_of_argument_arrives_alike(open_device, backend, target):
    device = open_device(backend)
    headers = {"weights.slang": "static const float WEIGHT = 2;"}
    # Slang leaves a bool in WGSL's uniform blocks, which cannot hold one.
    defines = {"SCALE": 3, "FLAG": "uint" if "wgsl" in (target, TARGETS[backend]) else "bool"}
    # A buffer in Metal has no length.
    defines["COUNT"] = "count = 9" if backend == "metal" else "x.GetDimensions(count, stride)"
    program = device.compile(
        EVERY_ARGUMENT, "slang", target=target, headers=headers, defines=defines
    )
    assert program.kernels == ["apply", "main"]
    assert target in (None, program.target)
    x, out = device.array(np.arange(9, dtype=np.float32)), device.zeros(8, np.float32)
    shared = (x, -5, 0.5, 0, 0, 0.0, 100.0, 1)
    with device.record() as graph:
        program.kernel("apply")(*shared, out, 0.0, 0, 1000, 0.25, 0.0, 0, grid=1)
    graph.replay()
    np.testing.assert_array_equal(out.numpy(), -(6 * np.arange(8) + 1095.75) - 9)
    count = device.zeros(1, np.uint32)
    program.kernel("main")(*shared, count, grid=(500, 400))
    assert count.numpy() == 200_000


@pytest.mark.parametrize("backend", TARGETS)
def test_the_native_target_is_chosen_and_any_other_is_refused(open_device, kernels, backend):
    device = open_device(backend)
    program = device.compile(kernels / "scale.slang")
    assert (program.target, program.log) == (TARGETS[backend], "")
    y = device.empty(100, np.float32)
    program.kernel()(device.array(np.arange(100, dtype=np.float32)), y, 100, grid=2)
    np.testing.assert_array_equal(y.numpy(), 2 * np.arange(100))
    other = "wgsl" if backend == "metal" else "msl"
    with pytest.raises(
        acceld.Unsupported, match=f"{other}, but the device runs only {TARGETS[backend]}"
    ):
        device.compile(kernels / "scale.slang", target=other)
    with pytest.raises(acceld.CompileError, match=r"mine\.slang does not compile") as failure:
        device.compile("\nvoid f() { nonsense; }", "slang", name="mine.slang")
    assert "mine.slang:2" in failure.value.log


@pytest.mark.parametrize("backend", TARGETS)
def test_loops_end_where_they_should(open_device, backend):
    source = """RWStructuredBuffer<uint> x;
        [shader("compute")] [numthreads(1, 1, 1)] void k() {
          for (uint i = 0; i < 4; ++i) x[4] += x[i];
          for (uint i = 0; i < 9; ++i) {
            if (i == x[0]) continue;
            if (i == x[2]) break;
            ++x[5];
          }
        }"""
    device = open_device(backend)
    x = device.array(np.uint32([1, 2, 3, 4, 0, 0]))
    device.compile(source, "slang").kernel()(x, grid=1).wait(60)
    assert x.numpy()[4:].tolist() == [10, 2]
    if backend == "wgpu":
        with pytest.raises(acceld.Unsupported, match="leaves a loop from within a switch"):
            device.compile(source, "slang", target="spirv")


def test_a_named_target_never_falls_back(open_device):
    wgpu = open_device("wgpu")
    source = """RWStructuredBuffer<uint> x;
        [shader("compute")] [numthreads(1, 1, 1)] void k() {
          __target_switch {
            case wgsl: x[0] = 7;
            default: x[0] = getRealtimeClock().x;
          }
        }"""
    program = wgpu.compile(source, "slang")
    assert (program.target, "not as spirv" in program.log) == ("wgsl", True)
    x = wgpu.zeros(1, np.uint32)
    program.kernel()(x, grid=1)
    assert x.numpy() == 7
    with pytest.raises((acceld.CompileError, acceld.Unsupported, acceld.InvalidArgument)):
        wgpu.compile(source, "slang", target="spirv")


def test_the_cpu_says_what_slang_cannot_do_there(cpu, kernels):
    with pytest.raises(acceld.CompileError, match=r"slang:9:.*not available") as failure:
        cpu.compile(kernels / "histogram.slang")
    assert "'cpp' compilation target" in failure.value.log
    with pytest.raises(acceld.Unsupported, match='"picture" cannot be an argument'):
        cpu.compile(
            'Texture2D picture; [shader("compute")] [numthreads(1,1,1)] void k() {}', "slang"
        )
    with pytest.raises(acceld.InvalidArgument, match="only slang has a target"):
        cpu.compile(kernels / "scale.c", target="cpp")


def test_compile_gives_each_targets_code_without_a_device(start, kernels, tmp_path):
    daemon = start("--backends=dummy")
    marks = {
        "cuda": b'extern "C" __global__ void histogram',
        "spirv": b"\x03\x02\x23\x07",
        "wgsl": b"@workgroup_size(64",
        "glsl": b"local_size_x = 64",
        "msl": b"[[kernel]] void histogram",
        "hlsl": b"[numthreads(64, 1, 1)]",
    }
    with acceld.connect(daemon.address) as session:
        for target, mark in marks.items():
            result = session.compile(kernels / "histogram.slang", target)
            assert (mark in result.code, result.kernels) == (True, ["histogram"]), target
        options = {
            "headers": {"weights.slang": "#define WEIGHT 1"},
            "defines": {"SCALE": 1, "FLAG": "uint", "COUNT": "x.GetDimensions(count, stride)"},
        }
        assert (
            session.compile(EVERY_ARGUMENT, "cuda", **options).code.count(b"__global__ void") == 2
        )
        assert session.compile(EVERY_ARGUMENT, "glsl", kernel="main", **options).kernels == ["main"]
        with pytest.raises(acceld.InvalidArgument, match="name one of apply, main"):
            session.compile(EVERY_ARGUMENT, "glsl", **options)
        with pytest.raises(acceld.InvalidArgument, match="the target is ptx"):
            session.compile(kernels / "scale.slang", "ptx")
        secret = tmp_path / "secret.slang"
        secret.write_text((kernels / "scale.slang").read_text())
        with pytest.raises(acceld.CompileError, match="include"):
            session.compile(f'#include "{secret}"', "hlsl")
        assert not session.info().devices
    assert "scale_Group" in daemon.ctl("compile", kernels / "scale.slang", "--target=cpp")


@pytest.mark.parametrize(
    ("backend", "target"),
    [*((each, None) for each in TARGETS), ("wgpu", "wgsl"), ("vulkan", "glsl")],
)
def test_remainders_signs_and_halves_are_the_same_everywhere(open_device, backend, target):
    device = open_device(backend)
    a, b = np.int32([-7, 7, -9, 5, 0]), np.int32([4, -4, -2, 3, 3])
    expected = {
        "a % b": np.fmod(a, b),
        "1 - a % 4 * 2": 1 - np.fmod(a, 4) * 2,
        "-a * 3 % 7 % 4 + ~b % 3": np.fmod(np.fmod(-a * 3, 7), 4) + np.fmod(~b, 3),
        "(int2(b, a + 20 % b) % 3).y": np.fmod(a + np.fmod(20, b), 3),
        "uint(a) % 5": a.view(np.uint32) % 5,
        "sign(a)": np.sign(a),
        "a / 2.0 % float(b)": np.fmod(a / 2, b),
        "(float2(1, a) % float2(b)).y": np.fmod(a, b),
        "round(a / 2.0)": np.round(a / 2),
    }
    stores = "".join(f"y[{5 * row} + i] = float({each});" for row, each in enumerate(expected))
    source = f"""StructuredBuffer<int> first, second; RWStructuredBuffer<float> y;
        [shader("compute")] [numthreads(5, 1, 1)]
        void k(uint i: SV_GroupIndex) {{ int a = first[i], b = second[i]; {stores} }}"""
    y = device.zeros((len(expected), 5), np.float32)
    kernel = device.compile(source, "slang", target=target).kernel()
    kernel(device.array(a), device.array(b), y, grid=1)
    np.testing.assert_array_equal(y.numpy(), list(expected.values()))
