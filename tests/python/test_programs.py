"""Headers, symbols and printed text, and what Vulkan adds to a launch."""

import acceld
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}


def load(device, declarations, parameters, body, **options):
    """A program of one kernel, for the CPU or CUDA."""
    if device.backend == "cuda":
        source = f"{declarations}\n__global__ void k({parameters}) {{ {body} }}"
    else:
        plain = declarations.replace("__constant__", "").replace("__device__", "")
        source = f"{plain}\nACCELD_KERNEL void k(const acceld_group* g, {parameters}) {{ {body} }}"
    return device.compile(source, device.formats[0], **options)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, open_device):
    return open_device(request.param)


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
def test_headers_include_each_other_and_are_part_of_the_caches_key(open_device, backend, tmp_path):
    device = open_device(backend)

    def run(headers):
        if backend == "vulkan":
            source = """#version 450
                #include "lib/outer.h"
                layout(binding = 0) buffer B { int x[]; };
                void main() { x[0] = VALUE; }"""
            program = device.compile(source, "glsl", headers=headers)
        else:
            program = load(
                device, '#include "lib/outer.h"', "int* x", "*x = VALUE;", headers=headers
            )
        x = device.zeros(1, np.int32)
        program.kernel()(x, **ONE)
        return x.numpy()[0]

    outer = {"lib/outer.h": '#include "inner.h"\n#define VALUE (INNER + 1)\n'}
    (tmp_path / "file").write_text("#define INNER 20\n")
    assert run(outer | {"lib/inner.h": b"#define INNER 10\n"}) == 11
    assert run(outer | {"lib/inner.h": tmp_path / "file"}) == 21
    with pytest.raises(acceld.CompileError, match=r"inner\.h"):
        run(outer)
    for name in ("a/../../up.h", "..", "/root.h", "", "a\0b"):
        with pytest.raises(acceld.InvalidArgument, match="relative name"):
            run({name: ""})


def test_symbols_are_arrays_that_follow_launches_and_keep_their_program(device):
    program = load(
        device,
        "__constant__ float weights[4] = {1, 2, 3, 4};"
        "__device__ char tag[7]; __device__ float total;",
        "int i",
        "total += weights[i] + tag[5];",
    )
    weights, total = program.symbol("weights", np.float32), program.symbol("total", np.float32, ())
    assert weights.numpy().tolist() == [1, 2, 3, 4]
    weights.write([10, 20, 30, 40])
    program.symbol("tag")[1:].fill(5)
    program.kernel()(np.int32(2), **ONE)
    device.update(weights[:1], [100])
    program.kernel()(np.int32(0), **ONE)
    with pytest.raises(acceld.UnknownObject, match="environ"):
        program.symbol("environ")
    program.unload()
    assert total.numpy() == 35 + 105
    total.free()
    weights.free()
    device.synchronize()
    assert device.session.info().buffer_bytes == 0


def test_a_const_variable_on_the_cpu_and_symbols_of_a_shader_are_refused(cpu, vulkan):
    with pytest.raises(acceld.UnknownObject, match="const"):
        load(cpu, "const int table[2] = {1, 2};", "int* x", "*x = table[*x];").symbol("table")
    shader = vulkan.compile("#version 450\nvoid main() {}", "glsl")
    with pytest.raises(acceld.Unsupported, match="symbols"):
        shader.symbol("x")
    with pytest.raises(acceld.Unsupported, match="occupancy"):
        shader.kernel().occupancy()


def test_printed_text_goes_to_its_own_session_and_outlasts_the_device(device):
    other_session = acceld.connect(device._session_impl.connection.address)
    other = other_session.device(device.name)
    text = (
        "#include <assert.h>\n#include <stdio.h>",
        "int n",
        r'printf("n is %d;", n); assert(n < 3);',
    )
    mine, theirs = load(device, *text).kernel(), load(other, *text).kernel()
    theirs(np.int32(2), **ONE).wait()
    mine(np.int32(0), **ONE)
    mine(np.int32(1), **ONE).wait()
    assert device.read_output() == "n is 0;n is 1;"
    assert device.read_output() == ""
    with pytest.raises(acceld.DeviceLost, match="n < 3"):
        mine(np.int32(3), **ONE).wait()
    assert "n < 3" in device.read_output()
    assert other.read_output() == "n is 2;"


def test_a_flood_of_text_keeps_its_end(cpu):
    body = r'for (int i = 0; i < n; ++i) printf("%063d\n", i);'
    load(cpu, "#include <stdio.h>", "int n", body).kernel()(100_000, **ONE).wait(60)
    lines = cpu.read_output().splitlines()
    assert lines[0] == f"[{6_400_000 - 2**20} bytes are missing]"
    assert list(map(int, lines[1:])) == list(range(100_000 - 2**20 // 64, 100_000))


COUNT_GROUPS = """#version 450
    layout(set = 1, binding = 0) buffer B { uint count; };
    void main() { atomicAdd(count, 1); }"""


def test_an_indirect_grid_is_read_when_the_launch_starts(vulkan):
    count = vulkan.compile(COUNT_GROUPS, "glsl").kernel()
    counts, total = vulkan.array([7, 0, 3, 2], np.uint32), vulkan.zeros(1, np.uint32)
    count(total, grid=counts[1:])
    count(counts, grid=1)
    with vulkan.record() as graph:
        count(total, grid=counts[:3])
    graph.replay()
    vulkan.update(counts[1:2], [5])
    graph.replay()
    count(total, grid=counts[1:])
    assert total.numpy()[0] == 0 + 0 + 8 * 5 * 3 + 5 * 3 * 2
    with pytest.raises(acceld.InvalidArgument, match="needs 12"):
        count(total, grid=counts[2:]).wait()


@pytest.mark.parametrize("memory", ["device_local", "host_visible"])
def test_shaders_follow_addresses_in_push_constants_and_in_memory(open_device, memory):
    device = open_device("vulkan", local=True)
    source = """#version 450
        #extension GL_EXT_buffer_reference : require
        layout(buffer_reference) buffer Node;
        layout(buffer_reference, buffer_reference_align = 8) buffer Node { Node next; uint value; };
        layout(binding = 0) buffer Out { uint sum; };
        layout(push_constant) uniform Push { uint steps; Node head; };
        void main() {
          Node node = head;
          for (uint i = 0; i < steps; ++i, node = node.next) sum += node.value;
        }"""
    node = np.dtype([("next", "u8"), ("value", "u4")], align=True)
    tail = device.empty(1, node, memory=memory)
    # lavapipe follows the last pointer too.
    tail.write(np.array([(tail.address(), 200)], node))
    heads = device.array(np.array([(0, 0), (tail.address(), 30)], node), memory=memory)
    total = device.zeros(1, np.uint32)
    device.compile(source, "glsl").kernel()(total, 2, heads[1:], grid=1)
    assert total.numpy()[0] == 230


def test_a_feature_that_the_device_lacks_is_named(dummy):
    kernel = dummy.compile("k()", "dummy").kernel()
    x = dummy.zeros((4, 4))
    for feature, submit in {
        "clusters": lambda: kernel(**ONE, cluster=1),
        "cooperative_launch": lambda: kernel(**ONE, cooperative=True),
        "indirect_launch": lambda: kernel(grid=x.view(np.uint32), block=1),
        "gemm": lambda: dummy.gemm(x, x, dummy.zeros((4, 4))),
    }.items():
        assert feature not in dummy.features
        with pytest.raises(acceld.Unsupported, match=f"{feature} on dummy:0"):
            submit().wait()
    with pytest.raises(acceld.NoDevice, match="lacks gemm"):
        dummy.session.device(features=["FEATURE_GEMM"])


@pytest.mark.parametrize("name", ["a", "ns::b<int, 2>", "ns::b<int,2>", "b", "twin", ""])
def test_the_package_finds_the_kernels_that_the_daemon_does(dummy, name):
    program = dummy.compile("a()\nns::b<int, 2>()\ntwin()\ntwin(u32)", "dummy")

    def outcome(attempt):
        try:
            attempt()
        except acceld.Error as error:
            return type(error)

    launch = {
        "program": program._handle.id,
        "kernel_name": name,
        "grid": {"x": 1},
        "block": {"x": 1},
    }
    request = {"device": dummy._timeline.device, "launch": launch, "runs": 1, "warmup_runs": 0}
    assert outcome(lambda: program.kernel(name or None)) == outcome(
        lambda: dummy._session_impl.call("Benchmark", request)
    )
