"""Images, samplers and arrays of bindings as the arguments of kernels."""

import acceld
import numpy as np
import pytest
from image_fixtures import BACKENDS, WITH_SLANG, noise, on, open_backend
from numpy.testing import assert_allclose, assert_array_equal

INVERT = {
    "glsl": """#version 450
        layout(local_size_x = 8, local_size_y = 8) in;
        layout(binding = 0, rgba8) uniform readonly image2D picture;
        layout(binding = 1, rgba8) uniform writeonly image2D result;
        void main() {
          ivec2 at = ivec2(gl_GlobalInvocationID.xy);
          imageStore(result, at, 1 - imageLoad(picture, at));
        }""",
    "slang": """Texture2D<float4> picture;
        [format("rgba8")] RWTexture2D<float4> result;
        [shader("compute")] [numthreads(8, 8, 1)] void main(uint3 at: SV_DispatchThreadID) {
          result[at.xy] = 1 - picture[at.xy];
        }""",
    "wgsl": """@group(0) @binding(0) var picture: texture_2d<f32>;
        @group(0) @binding(1) var result: texture_storage_2d<rgba8unorm, write>;
        @compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) at: vec3u) {
          textureStore(result, at.xy, 1 - textureLoad(picture, at.xy, 0));
        }""",
    "hlsl": """Texture2D picture;
        RWTexture2D<unorm float4> result;
        [numthreads(8, 8, 1)] void main(uint2 at : SV_DispatchThreadID) {
          result[at] = 1 - picture[at];
        }""",
    "opencl": """kernel __attribute__((reqd_work_group_size(8, 8, 1)))
        void k(read_only image2d_t picture, write_only image2d_t result) {
          int2 at = (int2)(get_global_id(0), get_global_id(1));
          write_imagef(result, at, 1 - read_imagef(picture, at));
        }""",
    "cuda": """__global__ void k(cudaSurfaceObject_t picture, cudaSurfaceObject_t result) {
          int x = blockIdx.x * 8 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
          surf2Dwrite(~surf2Dread<unsigned>(picture, 4 * x, y), result, 4 * x, y);
        }""",
}
LANGUAGES = {
    "vulkan": ["glsl", "slang"],
    "opengl": ["glsl", "slang"],
    "wgpu": ["wgsl", "glsl", "slang"],
    "webgpu": ["wgsl", "slang"],
    "d3d12": ["hlsl", "slang"],
    "d3d11": ["hlsl", "slang"],
    "opencl": ["opencl"],
    "cuda": ["cuda"],
}
SIZE = {"grid": (3, 2), "block": (8, 8)}


@pytest.fixture(params=BACKENDS)
def device(request):
    return open_backend(request)


def inverters(device):
    languages = LANGUAGES[device.name.split(":")[0]]
    return [device.compile(INVERT[each], each).kernel() for each in languages]


def test_each_language_filters_a_picture(device):
    pixels = noise((16, 24, 4))
    for invert in inverters(device):
        result = device.empty_image((16, 24), format="rgba8")
        invert(device.image(pixels, format="rgba8"), result, **SIZE)
        assert_array_equal(result.numpy(), ~pixels)


def test_a_graph_is_patched_and_queues_wait_for_each_other(device):
    invert, other = inverters(device)[0], device.queue()
    pixels = [noise((16, 24, 4), seed=seed) for seed in range(2)]
    first, second = map(device.image, pixels)
    between, result = device.empty_image((16, 24)), device.empty_image((16, 24))
    with device.record() as graph:
        invert(first, between, **SIZE)
    for patches, expected in (([], 0), ([(first, second)], 1), ([], 0)):
        invert(between, result, queue=other, after=graph.replay(arrays=patches), **SIZE)
        assert_array_equal(result, pixels[expected])


@pytest.mark.parametrize("backend", ["vulkan", "opengl", "wgpu", "opencl", "cuda"])
@pytest.mark.parametrize("away", ["parked", "swapped"])
def test_images_come_back_with_their_texels_and_graphs(start, start_on, backend, away):
    flags = ["--spare_workers=0", f"--backends={backend}"]
    if backend != "cuda":
        flags.append(f"--backend_option={backend}.own_heap=1GiB")
    launch = (lambda *given: start_on("ampere", *given)) if backend == "cuda" else start
    with acceld.connect(launch(*flags).address) as session:
        info = session.devices()[0].info
    room = 2 * info.worker_overhead_bytes + (150 << 20)
    daemon = launch(*flags, f"--budget=heap:{info.heaps[0].id}={room}")
    with acceld.connect(daemon.address) as session, acceld.connect(daemon.address) as other:
        device = session.device()
        large, small = noise((5, 1024, 1000, 4), np.uint16), noise((16, 24, 4))
        volume = device.image(large, "rgba16ui", kind="3d", levels=2)
        volume.level(1).fill(5)
        picture, result = device.image(small), device.empty_image((16, 24))
        invert = inverters(device)[0]
        with device.record() as graph:
            invert(picture, result, **SIZE)
        graph.replay()
        result.fill(0).wait()
        if away == "parked":
            daemon.restart()
        else:
            other.device().zeros(110 << 20, np.uint8).numpy()
            assert session.info().swapped_bytes >= large.nbytes
            assert_array_equal(volume[4], large[4])
        graph.replay()
        assert_array_equal(result, ~small)
        assert_array_equal(volume, large)
        assert (volume.level(1).numpy() == 5).all()


@on(WITH_SLANG)
def test_one_slang_filter_gives_one_picture_everywhere(device, kernels):
    pixels = noise((21, 30, 4))
    result = device.empty_image((21, 30))
    blur = device.compile(kernels / "blur.slang").kernel()
    blur(device.image(pixels).sampled(device.sampler("linear")), result, grid=(4, 3))
    expected = np.pad(pixels.astype(float), ((1, 1), (1, 1), (0, 0)), "edge")
    expected = (expected[:-2] + 2 * expected[1:-1] + expected[2:]) / 4
    expected = (expected[:, :-2] + 2 * expected[:, 1:-1] + expected[:, 2:]) / 4
    assert_allclose(result.numpy(), expected, atol=1.6)


@on(WITH_SLANG)
def test_slang_takes_separate_samplers_loads_and_levels(device):
    source = """
        Texture2D<float4> picture;
        SamplerState sampler;
        RWTexture2D<float> height;
        RWStructuredBuffer<float4> seen;
        [shader("compute")] [numthreads(1, 1, 1)] void main(uniform float across) {
          seen[0] = picture.SampleLevel(sampler, float2(across, 0.25), 0);
          seen[1] = picture.Load(int3(1, 0, 1));
          height[uint2(2, 1)] += seen[1].x;
        }"""
    pixels, small = noise((2, 4, 4), np.float32), noise((1, 2, 4), np.float32, 1)
    picture, height = device.image(pixels, levels=2), device.image(np.ones((2, 3), np.float32))
    picture.level(1).write(small)
    seen, repeat = device.zeros((2, 4), np.float32), device.sampler(address="repeat")
    kernel = device.compile(source, "slang").kernel()
    kernel(picture.sampled(repeat), height, seen, 1.375, grid=1)
    assert_array_equal(seen.numpy(), [pixels[0, 1], small[0, 1]])
    assert_array_equal(height, [[1, 1, 1], [1, 1, 1 + small[0, 1, 0]]])


@on([*WITH_SLANG, "cpu"])
def test_a_slang_matrix_is_a_numpy_matrix(device):
    source = """
        struct Camera { float3x3 turn; float scale; }
        ConstantBuffer<Camera> camera;
        RWStructuredBuffer<float> y;
        [shader("compute")] [numthreads(1, 1, 1)] void main(uniform float2x4 wide) {
          const float3 a = camera.scale * mul(camera.turn, float3(1, 10, 100));
          const float2 b = mul(wide, float4(1, 10, 100, 1000));
          y[0] = a.x; y[1] = a.y; y[2] = a.z; y[3] = b.x; y[4] = b.y;
        }"""
    turn, wide = np.arange(9).reshape(3, 3), np.arange(8).reshape(2, 4)
    y = device.zeros(5, np.float32)
    device.compile(source, "slang").kernel()(turn, 2.0, y, wide, grid=1)
    assert_array_equal(y.numpy(), [*(2 * turn @ [1, 10, 100]), *(wide @ [1, 10, 100, 1000])])


@on(["vulkan", "opengl", "cuda double", "cuda"])
def test_an_array_of_bindings_takes_one_argument_for_each(device):
    source = """
        StructuredBuffer<uint> parts[2];
        Texture2D<uint> pictures[3];
        RWStructuredBuffer<uint> seen;
        [shader("compute")] [numthreads(1, 1, 1)] void main(uniform uint which) {
          seen[0] = parts[which][0];
          seen[1] = pictures[which + 1].Load(int3(0, 0, 0));
        }"""
    parts = [device.array(np.uint32([value])) for value in (10, 11)]
    pictures = [device.image(np.uint32([[value]])) for value in (20, 21, 22)]
    kernel, seen = device.compile(source, "slang").kernel(), device.zeros(2, np.uint32)
    for which in range(2):
        kernel(*parts, *pictures, seen, which, grid=1)
        assert_array_equal(seen.numpy(), [10 + which, 21 + which])


@pytest.mark.parametrize(
    ("backend", "language", "source"),
    [
        (
            "wgpu",
            "wgsl",
            """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
            @group(0) @binding(1) var odd: texture_depth_2d;
            @compute @workgroup_size(1) fn good() { x[0] = 7; }
            @compute @workgroup_size(1) fn bad() { x[0] = textureLoad(odd, vec2(0), 0); }""",
        ),
        (
            "opencl",
            "opencl",
            """kernel void good(global float* x) { *x = 7; }
            kernel void bad(global float4* x, image1d_t odd) { *x = read_imagef(odd, 0); }""",
        ),
        *(
            (
                backend,
                "slang",
                f"""RWStructuredBuffer<float> x;
                {texture}<float> odd;
                [shader("compute")] [numthreads(1, 1, 1)] void good() {{ x[0] = 7; }}
                [shader("compute")] [numthreads(1, 1, 1)] void bad() {{ x[0] = odd[int2(0)]; }}""",
            )
            for backend, texture in (("vulkan", "Texture2DMS"), ("cpu", "Texture2D"))
        ),
    ],
)
def test_a_kernel_is_not_refused_for_what_another_uses(open_device, backend, language, source):
    device = open_device(backend)
    program, x = device.compile(source, language), device.zeros(1, np.float32)
    program.kernel("good")(x, grid=1, block=1)
    assert x.numpy() == 7
    with pytest.raises(acceld.Unsupported, match="odd"):
        program.kernel("bad")


@on(["vulkan", "opengl", "wgpu"])
def test_an_image_of_one_dimension_is_refused_by_name(device):
    source = """#version 450
        layout(local_size_x = 1) in;
        layout(binding = 0, r32f) uniform writeonly image1D line;
        void main() { imageStore(line, 0, vec4(1)); }"""
    with pytest.raises(acceld.Unsupported, match='"line"'):
        device.compile(source, "glsl")


def test_globals_of_other_stages_may_share_a_binding(vulkan):
    source = """
        [[vk::binding(0)]] StructuredBuffer<float> vertices;
        [[vk::binding(0)]] RWStructuredBuffer<float> x;
        [shader("fragment")] float4 paint(): SV_Target { return vertices[0]; }
        [shader("compute")] [numthreads(1, 1, 1)] void main() { x[0] = 7; }"""
    vertices, x = vulkan.zeros(1, np.float32), vulkan.zeros(1, np.float32)
    vulkan.compile(source, "slang").kernel()(vertices, x, grid=1)
    assert (vertices.numpy(), x.numpy()) == (0, 7)


def test_neighbouring_threads_give_derivatives(vulkan):
    source = """RWStructuredBuffer<float> slopes;
        [shader("compute")] [numthreads(2, 2, 1)] [DerivativeGroupQuad]
        void main(uint2 at: SV_DispatchThreadID) {
          slopes[2 * at.y + at.x] = ddx(3.0 * at.x + at.y);
        }"""
    slopes = vulkan.zeros(4, np.float32)
    vulkan.compile(source, "slang").kernel()(slopes, grid=1)
    assert_array_equal(slopes.numpy(), 3)


def test_an_argument_that_does_not_suit_its_slot_is_refused(vulkan):
    invert, good = inverters(vulkan)[0], vulkan.empty_image((16, 24))
    for first, words in (
        (vulkan.empty_image((16, 24), "rgba32f"), 'rgba32f.*"picture" takes the format rgba8'),
        (vulkan.empty_image((2, 16, 24), kind="3d"), "takes the kind 2d"),
        (vulkan.empty_image((16, 24), usage="sampled"), "lacks the usage storage"),
        (vulkan.zeros(4), "takes an image"),
        (noise((16, 24, 4)), r"pass device\.image\(x\)"),
        (good[:8], "a kernel takes whole levels"),
        (good.sampled(vulkan.sampler()), "takes an image alone"),
        (good, "writes level 0 .* while another reads it"),
    ):
        with pytest.raises(acceld.InvalidArgument, match=words):
            invert(first, good, **SIZE).wait()
