"""OpenCL C and its SPIR-V, on the two backends that take them."""

import os
import struct
import subprocess
from pathlib import Path

import acceld
import numpy as np
import pytest

RECORD = np.dtype([("tag", "u1"), ("weight", "f8"), ("at", "i2", (3,))], align=True)
EVERY_ARGUMENT = """
    #include "lib/record.h"
    __attribute__((reqd_work_group_size(8, 1, 1)))
    kernel void every(char small, global double* out, local int* scratch, Record record,
                      constant int* table, float3 vector, Index index) {
      const int lane = get_local_id(0);
      scratch[lane] = table[lane] * TWO;
      barrier(CLK_LOCAL_MEM_FENCE);
      out[lane] = scratch[7 - lane] + small + record.tag * record.weight + record.at[2]
                  + vector.z + index;
    }"""
HEADERS = {
    "lib/record.h": "typedef struct { uchar tag; double weight; short at[3]; } Record;"
    "typedef ulong Index;"
}


@pytest.fixture(params=["opencl", "level_zero"])
def device(request, open_device):
    return open_device(request.param)


@pytest.fixture
def spirv(kernels, tmp_path):
    """scale.cl, as clang optimises it."""
    tools = [Path(prefix, "bin") for prefix in os.getenv("ACCELD_RUNTIME_PATH", "").split(":")]
    if not (folder := next((each for each in tools if (each / "clang-19").exists()), None)):
        pytest.skip("there is no clang")
    flags = ["--target=spir64", "-O2", "-c", "-emit-llvm", "-o", tmp_path / "k.bc"]
    subprocess.run([folder / "clang-19", kernels / "scale.cl", *flags], check=True)
    subprocess.run([folder / "llvm-spirv-19", tmp_path / "k.bc"], check=True)
    return (tmp_path / "k.spv").read_bytes()


def assert_scales(device, program):
    values = np.arange(256, dtype=np.float32)
    y = device.empty(256, np.float32)
    program.kernel("scale")(device.array(values), y, 256, grid=4, block=64)
    np.testing.assert_array_equal(y.numpy(), 2 * values)


def test_every_kind_of_argument_arrives(device):
    program = device.compile(EVERY_ARGUMENT, "opencl", headers=HEADERS, defines={"TWO": "(1 + 1)"})
    kernel = program.kernel()
    out, table = device.empty(8, np.float64), device.array(np.arange(8, dtype=np.int32))
    record = np.array((3, 0.5, (0, 0, 100)), RECORD)
    rest = (record, table, np.float32([0, 0, 0.25, 0]), np.uint64(1 << 40))
    kernel(-5, out, 32, *rest, grid=1)
    expected = np.arange(14, -1, -2) - 5 + 1.5 + 100 + 0.25 + (1 << 40)
    np.testing.assert_array_equal(out.numpy(), expected)
    with pytest.raises(acceld.InvalidArgument, match="dynamic workgroup memory; the limit is"):
        kernel(-5, out, 1 << 30, *rest, grid=1).wait()
    with pytest.raises(acceld.InvalidArgument, match="fixes it at 8x1x1"):
        kernel(-5, out, 32, *rest, grid=1, block=4).wait()


def test_options_reach_the_compiler_and_its_log_comes_back(device):
    source = "\n#warning careful\nkernel void k(global int* x) { *x = N; }"
    log = device.compile(source, "opencl", name="mine.cl", options="-DN=4").log
    assert "careful" in log
    # NVIDIA's driver also counts the line that names the file.
    assert ("mine.cl:3" if "NVIDIA" in device.info.vendor else "mine.cl:2") in log
    with pytest.raises(acceld.CompileError, match="careful"):
        device.compile(source, "opencl", options="-DN=4 -Werror")
    with pytest.raises(acceld.Unsupported, match=r"picture.* cannot be bound"):
        device.compile("kernel void k(read_only image1d_t picture) {}", "opencl")


def test_spirv_runs_and_no_truncation_of_it_loses_the_device(device, spirv):
    if "opencl_spirv" not in device.formats:
        pytest.skip("the driver takes no SPIR-V")
    for size in range(0, len(spirv), 12):
        with pytest.raises((acceld.CompileError, acceld.InvalidArgument)):
            device.compile(spirv[:size], "opencl_spirv")
    assert_scales(device, device.compile(spirv, "opencl_spirv"))


def test_a_global_offset_shifts_the_indices(open_device):
    device = open_device("opencl")
    source = "kernel void k(global int* x) { x[get_global_id(1) * 8 + get_global_id(0)] = 1; }"
    x = device.zeros((4, 8), np.int32)
    device.compile(source, "opencl").kernel()(x, grid=(2, 1), block=2, global_offset=(3, 2))
    assert np.argwhere(x.numpy()).tolist() == [[2, 3], [2, 4], [2, 5], [2, 6]]


def test_a_global_offset_is_refused_where_it_would_be_ignored(dummy):
    kernel = dummy.compile("k()", "dummy").kernel()
    kernel(grid=1, block=1, global_offset=(0, 0)).wait()
    with pytest.raises(acceld.Unsupported, match="global_offset"):
        kernel(grid=1, block=1, global_offset=1).wait()


def test_a_native_binary_tells_its_arguments_by_its_spirv(open_device, spirv):
    device = open_device("level_zero")

    def binary(section):
        """As the test driver has it: a header, two sections, their names and the SPIR-V."""
        header = b"\x7fELF\2".ljust(40, b"\0") + struct.pack("<Q10xHHH", 64, 64, 2, 0)
        names = struct.pack("<II16xQQ24x", 0, 3, 192, 6)
        code = struct.pack("<II16xQQ24x", 1, 1 << 31, 198, len(spirv))
        return header + names + code + b"\0" + section + b"\0" + spirv

    with pytest.raises(acceld.InvalidArgument, match=r"no \.spv section"):
        device.compile(binary(b".txt"), "zebin")
    with pytest.raises(acceld.InvalidArgument, match="truncated"):
        device.compile(binary(b".spv")[:-1], "zebin")
    assert_scales(device, device.compile(binary(b".spv"), "zebin"))


def test_a_launch_keeps_its_dimensions(start, tmp_path):
    daemon = start("--backends=opencl")
    (tmp_path / "k.cl").write_text("kernel void k(global int* y) { *y = get_work_dim(); }")
    with acceld.connect(daemon.address) as session:
        device = session.device()
        kernel, y = device.compile(tmp_path / "k.cl").kernel(), device.zeros(1, np.int32)
        for grid, block in [((4,), (1,)), ((4, 1), (1,)), ((1,), (1, 1, 1))]:
            kernel(y, grid=grid, block=block)
            flags = [f"--grid={'x'.join(map(str, grid))}", f"--block={'x'.join(map(str, block))}"]
            daemon.ctl("run", "k.cl", *flags, "out:y.npy:i32:1")
            assert y.numpy()[0] == np.load(tmp_path / "y.npy")[0] == max(len(grid), len(block))


def test_a_typedef_of_a_vector_is_passed_as_that_vector(open_device):
    device = open_device("opencl")
    source = """typedef int4 V; typedef float3 Point; typedef Point Alias; typedef uchar2 Small;
        kernel void k(global V* y, V v, Alias p, Small s) { *y = v + (int)p.z + s.y; }"""
    y = device.zeros(4, np.int32)
    values = np.int32([1, 2, 3, 4]), np.float32([0, 0, 10, 0]), np.uint8([0, 100])
    device.compile(source, "opencl").kernel()(y, *values, grid=1, block=1)
    assert y.numpy().tolist() == [111, 112, 113, 114]
