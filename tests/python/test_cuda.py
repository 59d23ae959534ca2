"""What production CUDA kernels use. All of it needs a GPU, and some of it a Hopper."""

from pathlib import Path

import acceld
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}
RANDOM = np.random.default_rng(1)


@pytest.fixture
def program(cuda):
    if "tensor_maps" not in cuda.features:
        pytest.skip("the GPU is older than Hopper")
    source = Path(__file__).parents[1] / "support/production.cu"
    return cuda.compile(source, instantiate=["tile_product<half>", "tile_product<__nv_bfloat16>"])


@pytest.fixture
def blas(cuda):
    if "gemm" not in cuda.features:
        pytest.skip("the host has no cuBLAS")
    return cuda


def small_numbers(*shape):
    """Exact in every format, and so are the sums of a few of their products."""
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def to_bf16(values):
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def test_the_toolkits_headers_give_tensor_cores_and_groups(cuda, program):
    a, b, c = small_numbers(16, 16), small_numbers(16, 16), cuda.empty((16, 16))
    for name, convert in {"half": np.float16, "__nv_bfloat16": to_bf16}.items():
        c.fill(0)
        program.kernel(f"tile_product<{name}>")(
            cuda.array(convert(a)), cuda.array(convert(b)), c, grid=1, block=32
        )
        np.testing.assert_array_equal(c.numpy(), a @ b)
    x = RANDOM.standard_normal(32, np.float32)
    program.kernel("warp_max")(cuda.array(x), c, grid=1, block=32)
    assert c.numpy()[0, 0] == x.max()


def test_a_workgroup_gets_all_the_shared_memory_there_is(cuda, program):
    reverse = program.kernel("reverse")
    most = reverse.layout.max_dynamic_shared_bytes
    assert most > 96 * 1024
    x = cuda.array(np.arange(most // 4, dtype=np.uint32))
    reverse(x, np.uint32(x.size), grid=1, block=256, shared_bytes=most)
    np.testing.assert_array_equal(x.numpy(), np.arange(x.size)[::-1])


def test_clusters_come_from_the_launch_or_the_kernel(cuda, program):
    neighbours, pairs = program.kernel("neighbours"), program.kernel("pairs")
    out = cuda.empty(32, np.uint32)

    def check(size):
        np.testing.assert_array_equal(
            out.numpy(), np.roll(np.arange(32).reshape(-1, size), -1, 1).ravel()
        )

    for size in (4, 16):
        neighbours(out, grid=32, block=1, cluster=size)
        check(size)
    pairs(out, grid=32, block=1)
    check(2)
    with cuda.record() as graph:
        neighbours(out, grid=32, block=1, cluster=8)
    graph.replay()
    check(8)
    for kernel, cluster, message in [
        (pairs, 4, "fixes it at 2x1x1"),
        (neighbours, 5, "does not divide"),
        (neighbours, 32, "(?i)cluster"),
    ]:
        with pytest.raises(acceld.InvalidArgument, match=message):
            kernel(out, grid=32, block=1, cluster=cluster).wait()


def test_a_cooperative_launch_takes_as_many_groups_as_occupancy_says(cuda, program):
    kernel = program.kernel("count_groups")
    groups = kernel.occupancy(128).groups
    seen = cuda.zeros(groups + 1, np.uint32)
    kernel(cuda.zeros(1, np.uint32), seen, grid=groups, block=128, cooperative=True)
    assert set(seen[:groups].numpy()) == {groups}
    with pytest.raises(acceld.InvalidArgument, match="too many blocks"):
        kernel(seen, seen, grid=groups + 1, block=128, cooperative=True).wait()


def test_a_kernel_tells_its_registers_memory_and_occupancy(cuda, program):
    layout = program.kernel("spills").layout
    assert (layout.static_shared_bytes, layout.max_block_threads) == (4096, 256)
    assert layout.local_bytes >= 2048
    assert 0 < layout.registers < 256
    reverse = program.kernel("reverse")
    assert reverse.occupancy().fraction == 1
    alone = reverse.occupancy(64, reverse.layout.max_dynamic_shared_bytes)
    assert (alone.groups_per_unit, alone.groups) == (1, cuda.info.compute_units)
    assert alone.fraction == 64 / cuda.info.limits.max_unit_threads
    with pytest.raises(acceld.InvalidArgument, match="limit is 256"):
        program.kernel("spills").occupancy(512)


def test_a_struct_of_28_kb_goes_by_value(cuda, program):
    table = np.zeros((), [("values", "u4", 7000), ("out", "u8")])
    table["values"] = RANDOM.integers(0, 2**32, 7000)
    out = cuda.empty(7000, np.uint32)
    program.kernel("unpack")(acceld.Struct(table, out=out), grid=1, block=256)
    np.testing.assert_array_equal(out.numpy(), table["values"])


def test_tensor_maps_load_tiles_with_padding_and_swizzle(cuda, program):
    values = RANDOM.standard_normal((50, 100), np.float32)
    x, out = cuda.array(values), cuda.empty((16, 32))
    tile = program.kernel("tile")

    def load(tensor, row, column, **options):
        tile(
            out,
            acceld.TensorMap(tensor, (16, 32), **options),
            np.int32(row),
            np.int32(column),
            **ONE,
        )
        return out.numpy()

    np.testing.assert_array_equal(load(x, 5, 8), values[5:21, 8:40])
    edge = np.full((16, 32), np.nan, np.float32)
    edge[:4, :20] = values[10:14, 12:32]
    np.testing.assert_array_equal(load(x[10:14, 12:32], 0, 0, fill_with_nan=True), edge)
    # Each row's pieces of 16 bytes are permuted by the row's number.
    pieces, rows = values[:16, :32].reshape(16, 8, 4), np.arange(16)[:, None]
    swizzled = pieces[rows, np.arange(8) ^ rows % 8].reshape(16, 32)
    np.testing.assert_array_equal(
        load(x, 0, 0, swizzle_bytes=128, l2_promotion_bytes=256), swizzled
    )

    first_tile = program.kernel("first_tile")
    size = first_tile.layout.parameters[0].size
    job = np.zeros(
        (), {"names": ["out", "map"], "formats": ["u8", "V128"], "offsets": [0, size - 128]}
    )
    with cuda.record() as graph:
        first_tile(acceld.Struct(job, out=out, map=acceld.TensorMap(x, (16, 32))), **ONE)
    graph.replay(arrays=[(x, cuda.array(-values))])
    np.testing.assert_array_equal(out.numpy(), -values[:16, :32])


def test_a_symbol_in_a_namespace_goes_by_its_source_name(cuda):
    source = (
        "namespace a::b { __constant__ int n = 5; } __global__ void k(int* x) { *x = a::b::n; }"
    )
    assert cuda.compile(source, "cuda").symbol("a::b::n", np.int32).numpy().tolist() == [5]


def test_only_tf32_rounds_the_inputs(blas):
    a, out = blas.array(np.full((256, 256), 1 + 2**-14, np.float32)), blas.empty((256, 256))
    identity = blas.array(np.eye(256, dtype=np.float32))
    for tf32, expected in ((False, 1 + 2**-14), (True, 1)):
        blas.gemm(a, identity, out, tf32=tf32)
        assert set(out.numpy().ravel()) == {expected}
