"""Compilers run outside the worker, so one that crashes or runs away costs the session nothing."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import acceld
import numpy as np
import pytest
from acceld.v1 import device_pb2
from helpers import eventually, need

# Each stores VALUE in its buffer.
KERNELS = {
    "c": "ACCELD_KERNEL void k(const acceld_group* g, int* x) { *x = VALUE; }",
    "cuda": 'extern "C" __global__ void k(int* x) { *x = VALUE; }',
    "hip": 'extern "C" __global__ void k(int* x) { *x = VALUE; }',
    "opencl": "kernel void k(global int* x) { *x = VALUE; }",
    "glsl": """#version 450
        layout(local_size_x = 1) in;
        layout(binding = 0) buffer B { int x[]; };
        void main() { x[0] = VALUE; }""",
    "wgsl": """@group(0) @binding(0) var<storage, read_write> x: array<i32>;
        @compute @workgroup_size(1) fn k() { x[0] = VALUE; }""",
    "slang": """RWStructuredBuffer<int> x;
        [shader("compute")] [numthreads(1, 1, 1)] void k() { x[0] = VALUE; }""",
}
# Compilers recurse on these until their stack overflows.
LONG_SUM = "x[0] + " * 40_000 + "1"
MANY_COMPLEMENTS = "~" * 50_000 + "1"
CLANG_CRASH = '1; _Pragma("clang __debug crash")'
CRASHES = {
    "vulkan-slang": MANY_COMPLEMENTS,
    "cpu-slang": MANY_COMPLEMENTS,
    "cuda-slang": MANY_COMPLEMENTS,
    "vulkan-glsl": LONG_SUM,
    "opengl-glsl": LONG_SUM,
    "wgpu-glsl": LONG_SUM,
    "wgpu-wgsl": LONG_SUM,
    "cuda-cuda": MANY_COMPLEMENTS,
    "rocm-hip": CLANG_CRASH,
    "opencl-opencl": CLANG_CRASH,
    "level_zero-opencl": CLANG_CRASH,
}


def compile_kernel(device, language, value):
    # Otherwise NVRTC lets its stack grow without limit.
    options = ["--modify-stack-limit=false"] if language == "cuda" else []
    return device.compile(KERNELS[language].replace("VALUE", str(value)), language, options=options)


def result_of(device, program):
    x = device.zeros(1, np.int32)
    program.kernel()(x, grid=1, block=1)
    return x.numpy()[0]


def compiler_processes(daemon):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, fields = stat.read_text().partition("(")[2].rpartition(")")
            if name == "acceld-compiler" and int(fields.split()[1]) == daemon.process.pid:
                found.append(int(stat.parent.name))
    return found


@pytest.mark.parametrize("case", CRASHES)
def test_a_crash_is_a_compile_error_and_costs_no_data(open_device, case):
    backend, language = case.split("-")
    device = open_device(backend)
    if language not in device.formats:
        pytest.skip(f"{backend} has no compiler for {language} here")
    if (
        case in ("opencl-opencl", "wgpu-wgsl")
        and device.info.type != device_pb2.DEVICE_TYPE_SOFTWARE
    ):
        pytest.skip("on a GPU this compiler runs in the worker")
    kept = device.array(np.arange(9, dtype=np.int32))
    earlier = compile_kernel(device, language, 1)
    with pytest.raises(acceld.CompileError, match=r"killed by SIG|exited with|clang"):
        compile_kernel(device, language, CRASHES[case])
    assert kept.numpy().tolist() == list(range(9))
    later = compile_kernel(device, language, 2)
    # ROCm's test double runs only the kernels that are built into it.
    if backend != "rocm":
        assert (result_of(device, earlier), result_of(device, later)) == (1, 2)


def test_a_crash_is_a_compile_error_without_a_device_too(start, tmp_path):
    (tmp_path / "k.slang").write_text(KERNELS["slang"].replace("VALUE", MANY_COMPLEMENTS))
    error = start("--backends=dummy").ctl("compile", "k.slang", "--target=spirv", check=False)
    assert "does not compile" in error
    assert "killed by SIG" in error


def test_a_compiler_that_never_ends_is_ended_at_the_time_limit(open_device, tmp_path):
    os.mkfifo(tmp_path / "never.h")
    device = open_device("cpu", "--max_compile_time=3s", f"--sandbox_paths={tmp_path}/never.h")
    kept = device.array([5])
    with pytest.raises(acceld.CompileError, match="limit of 3s that --max_compile_time sets"):
        device.compile(f'#include "{tmp_path}/never.h"', "c")
    assert kept.numpy().tolist() == [5]
    with pytest.raises(acceld.CompileError, match="the next source"):
        device.compile("#error the next source", "c")


def test_a_compiler_library_that_takes_too_much_memory_is_ended_alone(open_device):
    device = open_device("vulkan", "--max_worker_memory=600MiB")
    kept = device.array([5])
    doublings = "".join(f"#define A{i + 1} A{i} A{i}\n" for i in range(26))
    with pytest.raises(acceld.CompileError, match=r"compiler was ended.*max_worker_memory"):
        device.compile(f"#version 450\n#define A0 1,\n{doublings}#define B(x) x\nB(A26)", "glsl")
    assert kept.numpy().tolist() == [5]
    assert result_of(device, compile_kernel(device, "glsl", 2)) == 2


def test_one_process_serves_a_worker_until_it_dies_and_the_next_ends_with_the_worker(start):
    daemon = start("--backends=cpu")
    with acceld.connect(daemon.address) as session:
        device = session.device()
        compile_kernel(device, "c", 1)
        (first,) = compiler_processes(daemon)
        with pytest.raises(acceld.CompileError):
            compile_kernel(device, "c", "undeclared")
        assert compiler_processes(daemon) == [first]
        os.kill(first, signal.SIGKILL)
        assert result_of(device, compile_kernel(device, "c", 2)) == 2
        assert len(compiler_processes(daemon)) == 1
    eventually(lambda: not compiler_processes(daemon))


@pytest.mark.parametrize("language", ["glsl", "slang", "spirv"])
def test_only_a_cache_miss_starts_a_process(start, tmp_path, language):
    daemon = start("--backends=vulkan")
    source = KERNELS.get(language, KERNELS["glsl"]).replace("VALUE", "7")
    if language == "spirv":
        need("glslc")
        (tmp_path / "k.comp").write_text(source)
        source = subprocess.check_output(["glslc", tmp_path / "k.comp", "-o", "-"])
    for processes in (1, 0):
        with acceld.connect(daemon.address) as session:
            device = session.device()
            assert result_of(device, device.compile(source, language)) == 7
            assert len(compiler_processes(daemon)) == processes
        eventually(lambda: not compiler_processes(daemon))


def test_the_process_is_in_the_sandbox(start):
    daemon = start("--backends=cpu")
    with acceld.connect(daemon.address) as session:
        compile_kernel(session.device(), "c", 1)
        (pid,) = compiler_processes(daemon)
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":\t") for line in lines if ":\t" in line)
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapPrm"], 16)) == ("1", "2", 0)


def test_each_child_process_gets_the_backends_variables_and_no_secret(start, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_SECRET", "1")
    monkeypatch.setenv("MESA_OF_ANOTHER_BACKEND", "1")
    recorder = tmp_path / "worker"
    recorder.write_text(f"#!/bin/sh\ncat /proc/$$/environ >{tmp_path}/$$.env\nexec acceld-worker\n")
    recorder.chmod(0o755)
    flags = ("--backends=cpu", "--spare_workers=0", "--test_devices=true")
    daemon = start(*flags, f"--worker={recorder}")
    with acceld.connect(daemon.address) as session:
        compile_kernel(session.device(), "c", 1)
    environments = [path.read_text().split("\0") for path in tmp_path.glob("*.env")]
    assert not any("SOME_SECRET=1" in each for each in environments)
    # The probe, and a worker and its compiler process for the test and for the session. Listing
    # the backends needs none of these.
    declared = {"MESA_OF_ANOTHER_BACKEND=1", "MESA_SHADER_CACHE_DISABLE=true"}
    assert sum(declared <= set(each) for each in environments) == 5
