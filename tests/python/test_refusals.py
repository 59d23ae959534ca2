"""Every backend refuses the same operations, by what its compiler leaves unresolved."""

import acceld
import pytest

CALLS = {
    "channel": "mkfifo",
    "task": "pthread_create",
    "virtual_time": "sleep",
    "net": "socket",
    "dom": "emscripten_run_script",
}
C = "ACCELD_KERNEL void k(const acceld_group* g, int* x) { BODY }"
CUDA = "__global__ void k(int* x) { BODY }"
OPENCL = "kernel void k(global int* x) { BODY }"
GLSL = "layout(binding = 0) buffer X { int x[]; }; void main() { BODY }"
WGSL = """@group(0) @binding(0) var<storage, read_write> x: array<i32>;
    @compute @workgroup_size(1) fn k() { BODY }"""
SLANG = 'RWStructuredBuffer<int> x; [shader("compute")] [numthreads(1, 1, 1)] void k() { BODY }'
HLO = """func.func @main(%x: tensor<i32>) -> tensor<i32> {
    %y = stablehlo.custom_call @NAME(%x) {api_version = 4 : i32} : (tensor<i32>) -> tensor<i32>
    return %y : tensor<i32> }"""
# A backend, its format, a kernel, how it declares a function, and how it defines one.
LANGUAGES = [
    ("cpu", "c", C, "int NAME(int);", "int NAME(int a) { return a; }"),
    ("cuda", "cuda", CUDA, "__device__ int NAME(int);", "__device__ int NAME(int a) { return a; }"),
    ("rocm", "hip", CUDA, "__device__ int NAME(int);", "__device__ int NAME(int a) { return a; }"),
    ("opencl", "opencl", OPENCL, "int NAME(int);", "int NAME(int a) { return a; }"),
    ("level_zero", "opencl", OPENCL, "int NAME(int);", "int NAME(int a) { return a; }"),
    ("vulkan", "glsl", GLSL, "int NAME(int);", "int NAME(int a) { return a; }"),
    ("opengl", "glsl", GLSL, "int NAME(int);", "int NAME(int a) { return a; }"),
    ("wgpu", "wgsl", WGSL, "", "fn NAME(a: i32) -> i32 { return a; }"),
    ("vulkan", "slang", SLANG, "extern int NAME(int a);", "int NAME(int a) { return a; }"),
    ("pjrt", "stablehlo", HLO, "", None),
    ("dummy", "dummy", "k() call NAME", "", None),
]


def program(format, kernel, before, name, body="x[0] = NAME(x[1]);"):
    version = "#version 450\n" if format == "glsl" else ""
    return f"{version}{before}\n{kernel}".replace("BODY", body).replace("NAME", name)


@pytest.mark.parametrize("language", LANGUAGES, ids=lambda each: f"{each[0]}-{each[1]}")
def test_every_backend_refuses_every_category_and_nothing_else(open_device, language):
    backend, format, kernel, declaration, definition = language
    device = open_device(backend)
    for category, name in CALLS.items():
        source = program(format, kernel, declaration, name)
        with pytest.raises(
            acceld.Unsupported, match=rf"calls {name} \({category}\).*: \w+"
        ) as refusal:
            device.compile(source, format)
        assert (refusal.value.category, refusal.value.detail.call) == (category, name)
    undeclared = device.validate(program(format, kernel, "", "sleep"), format)
    assert undeclared.category == "virtual_time"
    other = device.validate(program(format, kernel, "", "mystery"), format)
    assert isinstance(other, acceld.CompileError)
    if definition:
        variable = "var socket = 1;" if format == "wgsl" else "int socket = 1;"
        body = variable + " /* fork(); */ x[0] = NAME(socket);"
        assert device.validate(program(format, kernel, definition, "sleep", body), format) is None
        typo = device.validate(program(format, kernel, "", "", "x[0] = socket;"), format)
        assert isinstance(typo, acceld.CompileError)


def test_the_cpu_refuses_libcs_own_but_not_dead_code(cpu):
    headers = "#include <pthread.h>\n#include <sys/select.h>\n#include <unistd.h>\n"
    uses = {
        "pipe(x);": "channel",
        "pthread_t t; pthread_create(&t, 0, 0, 0);": "task",
        "select(0, 0, 0, 0, 0);": "virtual_time",
        "*(void**)x = usleep;": "virtual_time",
    }
    for body, category in uses.items():
        assert cpu.validate(program("c", C, headers, "", body), "c").category == category
    dead = headers + "static void unused(void) { fork(); }"
    assert cpu.compile(program("c", C, dead, "", 'if (0) sleep(1); *x = "socket"[0];'), "c").kernels


def test_validate_runs_nothing_and_keeps_nothing(start, kernels, tmp_path):
    daemon = start("--backends=cpu")
    source = "__attribute__((constructor)) void f(void) { __builtin_trap(); }" + program(
        "c", C, "", "", ""
    )
    with acceld.connect(daemon.address) as session:
        cpu = session.device()
        assert cpu.validate(source, "c") is None
        assert isinstance(cpu.validate("x", "cuda"), acceld.Unsupported)
        with pytest.raises(acceld.DeviceLost):
            cpu.compile(source, "c")
        with pytest.raises(acceld.DeviceLost):
            cpu.validate(source, "c")
    assert daemon.ctl("validate", kernels / "scale.c") == "cpu:0 takes scale.c\n"
    (tmp_path / "k.c").write_text(program("c", C, "", "socket"))
    assert "calls socket (net)" in daemon.ctl("validate", "k.c", check=False)
