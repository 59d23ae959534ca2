"""Headers whose names lead above the source's folder, in every format that takes headers."""

import acceld
import numpy as np
import pytest

KERNELS = {
    "c": "ACCELD_KERNEL void k(const acceld_group* g, int* x) { *x = VALUE; }",
    "cuda": "__global__ void k(int* x) { *x = VALUE; }",
    "opencl": "kernel void k(global int* x) { *x = VALUE; }",
    "glsl": "layout(binding = 0) buffer B { int x; }; void main() { x = VALUE; }",
    "slang": "RWStructuredBuffer<int> x; [numthreads(1, 1, 1)] void k() { x[0] = VALUE; }",
}
HEADERS = {
    "../../top.h": '#include "lib/util.h"\n#define VALUE (UTIL + COMMON + OWN + SUB)\n',
    "../../lib/util.h": "#define UTIL 1000\n",
    "../common/a.h": '#include "../src/own.h"\n#define COMMON 200\n',
    # What a client sends for a file that it has reached by a second name.
    "../src/own.h": "#include <own.h>\n",
    "own.h": "#define OWN 30\n",
    "sub/b.h": '#include "../common/a.h"\n',
    "common/a.h": "#define SUB 4\n",
}


@pytest.mark.parametrize(
    ("backend", "format"),
    [
        ("cpu", "c"),
        ("cuda", "cuda"),
        ("opencl", "opencl"),
        ("level_zero", "opencl"),
        ("vulkan", "glsl"),
        ("vulkan", "slang"),
    ],
)
def test_includes_resolve_as_they_did_in_the_client_s_folders(
    open_device, cuda_on, backend, format
):
    device = cuda_on("hopper") if backend == "cuda" else open_device(backend)
    source = "#version 450\n" if format == "glsl" else ""
    source += '#include "../common/a.h"\n#include <../../top.h>\n#include "sub/b.h"\n'
    source += KERNELS[format]
    x = device.zeros(1, np.int32)
    device.compile(source, format, headers=HEADERS).kernel()(x, grid=1, block=1)
    assert x.tolist() == [1234]
    with pytest.raises(acceld.CompileError) as error:
        device.compile(source, format, headers=HEADERS | {"../../lib/util.h": "#error wrong\n"})
    assert "../../lib/util.h" in error.value.log
    assert "acceld-" not in error.value.log
