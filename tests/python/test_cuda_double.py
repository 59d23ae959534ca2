"""The CUDA test double computes what a GPU would, and refuses what a driver would."""

import acceld
import numpy as np
import pytest

SOURCE = r"""
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
namespace tables { __constant__ float bias[2] = {0.5f, 2}; }
__device__ __noinline__ unsigned fibonacci(unsigned n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__global__ void numbers(const float* x, double* out) {
  const float a = x[threadIdx.x];
  const double results[] = {expf(a), sinf(a), log1p(double(a * a)), float(half(a) * half(3)),
                            double(int(a * 10) / 3), a + tables::bias[threadIdx.x % 2],
                            double(fibonacci(threadIdx.x % 10))};
  for (int i = 0; i < 7; ++i) out[i * blockDim.x + threadIdx.x] = results[i];
}
__global__ void __launch_bounds__(128) sum(const int* x, int* out) {
  extern __shared__ int partial[];
  int value = x[blockIdx.x * blockDim.x + threadIdx.x];
  const int positive = __syncthreads_count(value > 0);
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x < blockDim.x / 32) atomicAdd(&out[0], partial[threadIdx.x]);
  if (threadIdx.x == 0) atomicAdd(&out[1], positive);
}
__global__ void talk(int n) {
  printf("%d %.2f %s\n", n, n / 4.0, "words");
  assert(n > 0);
}
"""


def test_kernels_from_the_real_compiler_agree_with_numpy(cuda_on):
    device = cuda_on("hopper")
    program = device.compile(SOURCE, "cuda")
    x, out = np.linspace(-4, 4, 32, dtype=np.float32), device.empty((7, 32), np.float64)
    program.kernel("numbers")(device.array(x), out, grid=1, block=32)
    expected = [
        np.exp(x),
        np.sin(x),
        np.log1p(x * x),
        x.astype(np.float16) * np.float16(3),
        np.trunc(np.trunc(x * 10) / 3),
        x + np.resize([0.5, 2], 32),
        np.resize([0, 1, 1, 2, 3, 5, 8, 13, 21, 34], 32),
    ]
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-6)
    assert program.symbol("tables::bias", np.float32).numpy().tolist() == [0.5, 2]

    values = np.random.default_rng(1).integers(-99, 99, 384, np.int32)
    sums, kernel = device.zeros(2, np.int32), program.kernel("sum")
    kernel(device.array(values), sums, grid=3, block=128, shared_bytes=16)
    assert sums.numpy().tolist() == [values.sum(), (values > 0).sum()]
    assert kernel.layout.max_block_threads == 128

    program.kernel("talk")(5, grid=1, block=1).wait()
    assert device.read_output() == "5 1.25 words\n"
    with pytest.raises(acceld.DeviceLost, match="assert"):
        program.kernel("talk")(0, grid=1, block=1).wait()


def test_code_for_another_gpu_or_a_newer_driver_is_refused(cuda_on):
    device = cuda_on("550")
    source = "__global__ void k() {}"
    device.compile(source, "cuda", options=["-arch=sm_80"])
    for architecture in ("sm_75", "sm_86", "sm_90a"):
        with pytest.raises(acceld.InvalidArgument, match="NO_BINARY_FOR_GPU"):
            device.compile(source, "cuda", options=[f"-arch={architecture}"])
    ptx = ".version {}\n.target sm_80\n.address_size 64\n.entry k() { ret; }"
    device.compile(ptx.replace("{}", "8.4"), "ptx")
    with pytest.raises(acceld.CompileError, match="UNSUPPORTED_PTX_VERSION"):
        device.compile(ptx.replace("{}", "8.5"), "ptx")
