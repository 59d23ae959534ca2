"""Devices and pictures for the tests of images."""

import numpy as np
import pytest

# "cuda double" is tests/drivers/cuda, and "cuda" a real GPU.
BACKENDS = ["vulkan", "opengl", "wgpu", "webgpu", "d3d12", "d3d11", "opencl", "cuda double", "cuda"]
WITH_SLANG = [each for each in BACKENDS if each != "opencl"]


def noise(shape, dtype=np.uint8, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.random(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def open_backend(request):
    """For a fixture with those parameters."""
    if request.param == "cuda double":
        return request.getfixturevalue("cuda_on")("ampere")
    return request.getfixturevalue("open_device")(request.param)


def on(backends):
    """Narrows the fixture `device`."""
    return pytest.mark.parametrize("device", backends, indirect=True)
