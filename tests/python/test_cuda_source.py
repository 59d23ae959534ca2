"""CUDA files as people write them, with nvcc and with NVRTC alone, on the CUDA test double."""

import math
import os
import shutil
from pathlib import Path

import acceld
import numpy as np
import pytest
from acceld._data import _kernel_names
from acceld.v1 import program_pb2
from conftest import ROOT
from helpers import need

ONE = {"grid": 1, "block": 1}
MAIN = "\nint main() { return cudaDeviceSynchronize(); }\n"


@pytest.fixture
def nvcc():
    """The flag that gives a daemon conda-forge's nvcc."""
    need("g++")
    return f"--backend_option=cuda.nvcc={os.environ['ACCELD_TEST_NVCC']}"


def values(device, head, *expressions, tail="", **options):
    """What the expressions are in a kernel that follows `head`."""
    body = "".join(f"y[{i}] = {each};\n" for i, each in enumerate(expressions))
    source = f"{head}\n__global__ void k(double* y) {{\n{body}}}{tail}"
    y = device.zeros(len(expressions), np.float64)
    device.compile(source, "cuda", **options).kernel()(y, **ONE)
    return y.tolist()


def test_a_whole_program_loads_with_the_kernels_that_its_host_code_launches(
    cuda_on, nvcc, tmp_path
):
    for folder in ("src", "common"):
        (tmp_path / folder).mkdir()
    (tmp_path / "common/step.h").write_text("#pragma once\nenum Step { kOne = 1, kTwo };\n")
    # It has the name of a standard header, which nvcc includes too.
    (tmp_path / "src/math.h").write_text('#include "../common/step.h"\n#define HALF 0.5f\n')
    source = """
        #include <iostream>
        #include <vector>
        #include "../common/step.h"
        #include "math.h"
        static __global__ void halve(float* in, float* out) { *out = *in * HALF; }
        namespace { __global__ void hidden(int* x) { *x = 7; } }
        namespace ns {
        template <class T, unsigned N, bool B>
        __global__ void add(T* x, Step s) { *x += N * s + B; }
        }
        extern "C" __global__ void plain(const short* x, unsigned n) {}
        int main() {
          std::vector<float> host(1);
          ns::add<double, 32, true><<<1, 1>>>(nullptr, kOne);
          std::cout << host[0];
        }"""
    (tmp_path / "src/Whole.CU").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    device = cuda_on("hopper", nvcc)
    program = device.compile(tmp_path / "src/Whole.CU", instantiate=["ns::add<int, 2 * 2, false>"])
    assert len(program.kernels) == 5
    x, y, z = device.array(np.float32([3])), device.array([1.0]), device.zeros(1, np.int32)
    program.kernel("halve")(x, half := device.zeros(1, np.float32), **ONE)
    program.kernel("ns::add<double, 32, true>")(y, 2, **ONE)
    program.kernel("hidden")(z, **ONE)
    program.kernel("ns::add<int, 2 * 2, false>")(z, 1, **ONE)
    assert (half.tolist(), y.tolist(), z.tolist()) == ([1.5], [66], [11])
    assert [each.read_only for each in program.kernel("halve").layout.parameters] == [True, False]
    with pytest.raises(acceld.InvalidArgument, match="takes int16"):
        program.kernel("plain")(x, 1, **ONE)
    with pytest.raises(acceld.InvalidArgument, match="int32"):
        program.kernel("ns::add<double, 32, true>")(y, 0.5, **ONE)


def test_thrust_runs_in_a_kernel_and_adds_none_of_its_own(cuda_on, nvcc):
    head = """#include <thrust/execution_policy.h>
              #include <thrust/reduce.h>
              __device__ int terms[] = {1, 20, 300};"""
    assert values(
        cuda_on("hopper", nvcc), head, "thrust::reduce(thrust::seq, terms, terms + 3)"
    ) == [321]


def test_a_kernel_that_launches_kernels_is_linked_with_their_runtime(cuda_on, nvcc):
    source = "__global__ void child() {}\n__global__ void parent() { child<<<1, 1>>>(); }"
    device = cuda_on("hopper", nvcc)
    assert device.compile(source, "cuda", options=["-rdc=true"]).kernels == ["child", "parent"]


@pytest.mark.parametrize("host", ["hopper", "550"])
def test_nvrtc_alone_takes_device_code_with_standard_headers(cuda_on, host):
    device = cuda_on(host)
    names = "algorithm cmath cstdint iostream limits stdio.h sys/time.h type_traits vector"
    head = "".join(f"#include <{name}>\n" for name in names.split()) + "using namespace std;"
    cases = {
        "std::fabs(-2.5f) + sqrt(16)": 6.5,
        "pow(2.0f, 3.0)": 8,
        "std::max(1, 2) + std::clamp(9, 0, 4)": 6,
        "std::is_same<std::uint32_t, uint>::value": 1,
        "numeric_limits<short>::max()": 32767,
    }
    assert values(device, head, *cases) == list(cases.values())
    # nvcc has these without an include.
    cases = {"uint(3)": 3, "M_PI": math.pi, "INT_MAX": 2**31 - 1, "std::sqrt(9)": 3}
    assert values(device, "", *cases) == list(cases.values())
    assert values(device, "#include <cublas_v2.h>", "float(__half(1.5f))") == [1.5]
    assert values(device, 'extern "C"__device__ int f() { return 2; }', "f()") == [2]
    headers = {"lib/a.h": '#include "time.h"\n#include <time.h>', "lib/time.h": "#define OWN 7"}
    assert values(device, '#include "lib/a.h"', "OWN", headers=headers) == [7]


def test_nvrtc_alone_takes_the_device_side_of_cub(cuda_on):
    source = """#include <cub/cub.cuh>
        __global__ void k(int* y) {
          using Reduce = cub::BlockReduce<int, 64>;
          __shared__ Reduce::TempStorage storage;
          const int sum = Reduce(storage).Sum(int(threadIdx.x));
          if (threadIdx.x == 0) *y = sum;
        }"""
    device = cuda_on("hopper")
    device.compile(source, "cuda").kernel()(y := device.zeros(1, np.int32), grid=1, block=64)
    assert y.tolist() == [sum(range(64))]


def test_without_nvcc_the_error_for_host_code_says_to_install_it(cuda_on):
    device = cuda_on("hopper")
    for head, tail in (
        ("", MAIN),
        ("#include <dlfcn.h>", ""),
        ("void fail() { exit(1); }", ""),
        ("", "void f() { k<<<1, 1>>>(0); }"),
    ):
        with pytest.raises(acceld.CompileError, match=r"install nvcc.*cuda\.nvcc is off"):
            values(device, head, "1", tail=tail)
    with pytest.raises(acceld.CompileError, match="typo") as error:
        values(device, "", "typo")
    assert "nvcc" not in str(error.value)


def test_a_source_that_was_written_for_nvrtc_still_loads(cuda_on, nvcc):
    head = """typedef unsigned long long ulong;
              const float M_PI = 3;
              #define INFINITY 5
              float unannotated() { return sqrt(M_PI * M_PI); }"""
    assert values(cuda_on("hopper", nvcc), head, "unannotated() + ulong(INFINITY)") == [8]


def test_only_a_source_that_could_tell_the_compilers_apart_waits_for_nvcc(cuda_on, nvcc):
    device = cuda_on("hopper", nvcc)
    # The daemon does not see through this.
    spy = "#define S(x) #x\n#define T(x) S(x)\n#define J(a, b) T(a##b)\n"
    by_nvcc = 'sizeof(J(__NV, CC__)) == sizeof("1")'
    ordinary = """#include <algorithm>
                  #include <cuda_fp16.h>
                  #include <stdint.h>
                  #if __CUDA_ARCH__ > 700 && !defined(_MY_GUARD_H) && !defined(DEBUG)
                  #define _MY_GUARD_H
                  #endif"""
    assert values(device, spy + ordinary, by_nvcc, "uint64_t(2)", options=["-O3"]) == [0, 2]
    assert values(device, spy, by_nvcc, options=["--compiler=nvcc"]) == [1]


def test_a_source_means_what_it_means_to_nvcc(cuda_on, nvcc):
    specialised = """template <class> constexpr int kind = 1;
                     template <> constexpr int kind<unsigned long long> = 2;"""
    cases = {
        "#ifdef __CUDACC_RTC__\n#define V 1\n#else\n#define V 2\n#endif": 2,
        "#if _POSIX_C_SOURCE > 0\n#define V 2\n#else\n#define V 1\n#endif": 2,
        "#ifndef M_PI\n#define M_PI 3\n#endif\n#define V M_PI": math.pi,
        "#ifndef FLT_MAX\n#define FLT_MAX 3\n#endif\n#define V FLT_MAX": 3,
        "#define V sizeof(pow(1.5f, 2)) + sizeof(pow(1.5f, 2.0f))": 12,
        "#include <stdint.h>\n#define V sizeof(int_fast16_t)": 8,
        f"#include <stdint.h>\n{specialised}\n#define V kind<uint64_t>": 1,
    }
    device = cuda_on("hopper", nvcc)
    assert {head: values(device, head, "V")[0] for head in cases} == cases


def test_an_error_comes_from_the_compiler_that_the_source_was_written_for(cuda_on, nvcc):
    device = cuda_on("hopper", nvcc)

    def log_of(head, expression, tail=""):
        with pytest.raises(acceld.CompileError) as error:
            values(device, head, expression, tail=tail, name="mine.cu")
        assert "acceld" not in error.value.log
        return [line for line in error.value.log.splitlines() if ": error" in line]

    expected = ['mine.cu(3): error: identifier "typo" is undefined']
    assert log_of("", "typo", MAIN) == expected
    assert log_of("float unannotated() { return 1; }", "unannotated() + typo") == expected
    with pytest.raises(acceld.Unsupported, match="calls usleep"):
        values(device, "#include <unistd.h>", "usleep(1)")


def test_no_option_or_macro_makes_nvcc_run_or_write_anything(cuda_on, nvcc, tmp_path):
    # The sandbox would hide it if one did.
    device = cuda_on("hopper", nvcc, "--sandbox=off")
    mark = tmp_path / "mark"
    for option in (
        f"-o={mark}",
        f"--keep-dir {mark}",
        f"--options-file={mark}",
        "-ccbin=/bin/false",
        "-run",
        f"-Xcompiler=-MF{mark}",
        f"-Xcompiler -Wall,-wrapper,touch,{mark} -o",
        f"-Xptxas=-o={mark}",
        f"-I$(touch {mark})",
        f"-I@{mark}",
        f"-std=c++17;touch {mark}",
    ):
        with pytest.raises(acceld.InvalidArgument, match="does not pass"):
            values(device, "", "1", tail=MAIN, options=[option])
    text = f"$(touch {mark}), `touch {mark}`"
    options = ["-O3", "-std", "c++20", "-Xptxas=-v", "-Xcompiler", "-fPIC,-Wall", "-arch=native"]
    assert values(
        device,
        "",
        "sizeof(A) + sizeof(_B)",
        "__cplusplus",
        tail=MAIN,
        name=text,
        options=[*options, f'-DA="{text}"'],
        defines={"_B": f'"{text}"'},
    ) == [2 * len(text) + 2, 202002]
    assert not mark.exists()


def test_nvcc_reads_only_what_the_sandbox_allows(cuda_on, nvcc, tmp_path):
    (tmp_path / "private.h").write_text("#define V 1\n")
    with pytest.raises(acceld.CompileError, match="Permission denied"):
        values(cuda_on("hopper", nvcc), f'#include "{tmp_path}/private.h"', "V", tail=MAIN)


def test_the_cache_tells_compilers_and_the_hosts_headers_apart(cuda_on, nvcc, tmp_path):
    folder = tmp_path / "system"
    folder.mkdir()
    (folder / "c++").write_text(f'#!/bin/sh\nexec {shutil.which("g++")} -isystem {folder} "$@"\n')
    (folder / "c++").chmod(0o755)
    head = "#ifdef __NVCC__\n#include <site.h>\n#else\n#define V 0\n#endif"
    (folder / "site.h").write_text("#define V 1\n")
    # The daemons share a cache.
    alone = cuda_on("hopper")
    assert values(alone, head, "V") == [0]
    assert "tests __NVCC__" in alone.compile(head + "\n__global__ void k() {}", "cuda").log
    daemon_flags = (nvcc, f"--backend_option=cuda.host_compiler={folder}/c++")
    device = cuda_on("hopper", *daemon_flags)
    assert values(device, head, "V") == [1]
    (folder / "site.h").write_text("#define V 2\n")
    assert values(device, head, "V") == [2]


@pytest.mark.parametrize("host", ["550", "575", "pascal", "mixed"])
def test_each_device_gets_a_compiler_that_suits_it_and_its_driver(start_on, host):
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    architectures = {"550": [800], "575": [900], "pascal": [600], "mixed": [900, 700, 750]}[host]
    with acceld.connect(start_on(host).address) as session:
        for index, architecture in enumerate(architectures):
            device = session.device(f"cuda:{index}")
            major = 13 if host == "mixed" and architecture >= 750 else 12
            assert values(device, "", "__CUDA_ARCH__", "__CUDACC_VER_MAJOR__") == [
                architecture,
                major,
            ]
            assert device.compile("__global__ void k() {}", "cuda").log == ""
            for dtype in (np.float16, np.float32):
                sums = (device.array(x.astype(dtype)) * 2 + 1).sum(axis=1)
                assert sums.tolist() == (x * 2 + 1).sum(axis=1).tolist()


def test_each_kind_of_tensor_kernel_compiles_for_the_oldest_gpu(cuda_on):
    device = cuda_on("pascal")
    for dtype in (np.float16, np.float64, np.int8):
        host = np.random.default_rng(1).integers(-3, 4, (5, 8)).astype(dtype)
        x = device.array(host)
        assert acceld.sort(x).tolist() == np.sort(host).tolist()
        assert acceld.cumulative_sum(x, axis=1).tolist() == np.cumsum(host, axis=1).tolist()
        assert (x @ x.T).tolist() == (host @ host.T).tolist()
        assert acceld.argmax(x, axis=0).tolist() == np.argmax(host, axis=0).tolist()


def without_cuda12():
    folders = os.environ["ACCELD_RUNTIME_PATH"].split(":")
    return ":".join(each for each in folders if each != os.environ["ACCELD_CUDA12"])


@pytest.mark.parametrize(
    ("host", "reasons"),
    [
        ("550", ["NVRTC 13 needs a driver for CUDA 13", "(CUDA 13.0) is newer than the driver"]),
        ("volta", ["NVRTC 13.0 does not support sm_70", "(CUDA 13.0) does not support sm_70"]),
    ],
)
def test_the_reasons_for_skipping_compilers_are_reported(start_on, nvcc, host, reasons):
    daemon = start_on(host, nvcc, ACCELD_RUNTIME_PATH=without_cuda12())
    with acceld.connect(daemon.address) as session:
        if "cuda" in session.device("cuda").formats:
            pytest.skip("this host has an NVRTC 12 of its own")
        with pytest.raises(acceld.Unsupported, match="no compiler, and `accelctl backends` says"):
            values(session.device("cuda"), "", "1")
    report = " ".join(daemon.ctl("backends").split())
    assert [reason for reason in reasons if reason not in report] == []


def link_or_copy(source, target):
    """A symbolic link would lead the daemon back to conda's layout."""
    try:
        Path(target).hardlink_to(Path(source).resolve())
    except OSError:
        shutil.copy(source, target)


@pytest.mark.parametrize("layout", ["debian", "pip"])
def test_nvrtc_finds_its_headers_where_its_packager_puts_them(cuda_on, tmp_path, layout):
    toolkit = Path(os.environ["ACCELD_CUDA12"]) / "targets/x86_64-linux"
    prefix = tmp_path / "prefix"
    wheels = prefix / "lib/python3.12/site-packages/nvidia"
    libraries, runtime, cccl = {
        "debian": (prefix / "lib/x86_64-linux-gnu", prefix / "include", prefix / "include"),
        "pip": (
            wheels / "cuda_nvrtc/lib",
            wheels / "cuda_runtime/include",
            wheels / "cuda_cccl/include",
        ),
    }[layout]
    for folder in (libraries, runtime, prefix / "bin"):
        folder.mkdir(parents=True)
    for name in ("libnvrtc.so.12", "libnvrtc-builtins.so.12.9"):
        link_or_copy(toolkit / "lib" / name, libraries / name)
    for header in (toolkit / "include").glob("*.h*"):
        link_or_copy(header, runtime / header.name)
    for name in ("cuda", "nv"):
        shutil.copytree(toolkit / "include" / name, cccl / name, copy_function=link_or_copy)
    path = f"{prefix}/bin:{os.environ['PATH']}"
    device = cuda_on("550", ACCELD_RUNTIME_PATH=without_cuda12(), PATH=path)
    head = "#include <cuda_fp16.h>\n#include <cuda/std/limits>"
    assert values(device, head, "float(half(cuda::std::numeric_limits<signed char>::max()))") == [
        127
    ]


def test_python_finds_a_kernel_by_the_same_rules_as_the_daemon():
    for row in (ROOT / "tests/support/kernel_names.txt").read_text().splitlines()[1:]:
        name, expected, *names = row.split(" | ")
        found = _kernel_names.find([program_pb2.Kernel(name=each) for each in names], name)
        assert (str(found[0]) if len(found) == 1 else "several" if found else "none") == expected, (
            row
        )
