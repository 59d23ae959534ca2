"""Software drivers that would give wrong results are set right, or not served."""

import acceld
import numpy as np
import pytest

COUNT = """#version 450
    layout(local_size_x = 1) in;
    layout(binding = 0) buffer X { uint x[]; };
    void main() { uint count = 0; for (uint i = 0; i < x[0]; ++i) ++count; x[1] = count; }"""


def count_to(limit, device):
    x = device.array(np.uint32([limit, 0]))
    device.compile(COUNT, "glsl").kernel()(x, grid=1)
    return x.numpy()[1]


@pytest.mark.parametrize("backend", ["vulkan", "opengl", "wgpu"])
def test_a_long_loop_runs_to_its_end(open_device, backend):
    assert count_to(100_000, open_device(backend)) == 100_000


def test_the_hosts_own_opengl_counts_right_or_is_refused_with_the_reason(start):
    daemon = start("--backends=opengl", wrapper=("env", "ACCELD_RUNTIME_PATH="))
    with acceld.connect(daemon.address) as session:
        if session.devices():
            assert all(
                count_to(100_000, session.device(each)) == 100_000 for each in session.devices()
            )
            return
        if "llvmpipe" not in (listing := daemon.ctl("backends")):
            pytest.skip("the host has no OpenGL driver of its own")
        reason = "cuts loops short: a kernel that counts to 100000 stopped at 65535"
        assert reason in listing
        for name in ("opengl", "opengl:0"):
            with pytest.raises(acceld.NoDevice, match=reason):
                session.device(name)


@pytest.mark.parametrize("backend", ["opencl", "level_zero"])
def test_a_loop_may_break_between_barriers(open_device, backend):
    source = """kernel void k(global int* x, int n, int m) {
          local int t[64];
          int l = get_local_id(0), v = x[l];
          for (int r = 0;; ++r) {
            t[l] = v;
            if (r * 64 > n * 60) break;
            barrier(CLK_LOCAL_MEM_FENCE);
            v += t[63 - l];
            barrier(CLK_LOCAL_MEM_FENCE);
            if (l == 0) v += r;
          }
          if (l < m * 6) x[l] = v;
        }"""
    device, expected = open_device(backend), np.arange(64, dtype=np.int32)
    x = device.array(expected)
    for turn in range(3):
        expected = expected + expected[::-1]
        expected[0] += turn
    device.compile(source, "opencl").kernel()(x, 3, 8, grid=1, block=64)
    np.testing.assert_array_equal(x.numpy(), [*expected[:48], *range(48, 64)])
