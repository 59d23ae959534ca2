"""Read-only buffers that a tenant's sessions share."""

import contextlib

import acceld
import numpy as np
import pytest
from helpers import eventually

MIB = 1 << 20
ONE = {"grid": 1, "block": 1}
TENANTS = """
    tenants:
      a: {tokens: <a>, budget: 40MiB}
      b: {tokens: <b>}
    """
USED = 'acceld_budget_used_bytes{budget="tenant:a",scope="tenant"}'
WEIGHTS = np.arange(4 * MIB, dtype=np.float32).reshape(-1, 256)


@pytest.mark.parametrize(("backend", "source"), [("cpu", "scale.c"), ("vulkan", "scale.comp")])
def test_many_sessions_compute_on_one_copy(serve, kernels, backend, source):
    daemon = serve(TENANTS, backends=backend)
    session = acceld.connect(daemon.address, token="a")
    if not (listed := session.devices()[0]).info.unified_memory:
        pytest.skip(f"{listed.model} takes a copy for each session")
    first = session.device()
    offered = first.array(WEIGHTS).share("weights")
    readers = [acceld.connect(daemon.address, token="a").device() for _ in range(4)]
    opened = [reader.shared("weights") for reader in readers]
    daemon.await_metric(USED, 16 * MIB)
    offered.device.session.close()

    for reader, weights in zip(readers, opened, strict=True):
        out = reader.empty(256)
        reader.compile(kernels / source).kernel()(weights[9], out, 256, grid=4, block=64)
        np.testing.assert_array_equal(out.numpy(), 2 * WEIGHTS[9])
    np.testing.assert_array_equal(opened[0].numpy(), WEIGHTS, strict=True)
    for reader in readers:
        reader.session.close()
    daemon.await_metric(USED, 0)


@pytest.mark.parametrize("backend", ["dummy", "cuda"])
def test_a_device_that_cannot_read_in_place_is_charged_for_a_copy(open_device, backend):
    device = open_device(backend, "--backend_option=dummy.import_host_memory=false")
    before = device.session.info().budget.used_bytes
    source = device.array(WEIGHTS)
    offered, opened = source[1:].share("weights"), device.shared("weights")
    np.testing.assert_array_equal(opened.numpy(), WEIGHTS[1:])
    # CUDA's read-only memory comes in whole pages.
    each = 16 * MIB if backend == "cuda" else offered.nbytes
    assert device.session.info().budget.used_bytes - before == source.nbytes + 2 * each
    with pytest.raises(acceld.InvalidArgument, match="read-only"):
        opened.fill(0).wait()


def test_nothing_changes_it_and_a_kernel_that_tries_hurts_only_itself(serve):
    daemon = serve(TENANTS)
    first, second = (acceld.connect(daemon.address, token="a").device() for _ in range(2))
    source = first.array([1, 2, 3], np.uint32)
    offered, opened = source.share("x"), second.shared("x")
    source.fill(9).wait()
    for change in (
        lambda: opened.write([0, 0, 0]),
        lambda: opened.fill(0).wait(),
        lambda: second.copy(second.zeros(3, np.uint32), opened).wait(),
    ):
        with pytest.raises(acceld.InvalidArgument, match="read-only"):
            change()
    with pytest.raises(acceld.DeviceLost, match="SIGSEGV"):
        second.compile("k(buffer) increment", "dummy").kernel()(opened, grid=1, block=1).wait()
    assert offered.numpy().tolist() == [1, 2, 3]
    first.session.close()
    assert second.session.device().shared("x").numpy().tolist() == [1, 2, 3]


# A kernel of `x` and `y`, neither of which is declared const.
C_LIKE = "{0} void k({1}{2} int* x, {2} int* y) {{ {3}; }}"
LANGUAGES = {
    "c": lambda body: C_LIKE.format("ACCELD_KERNEL", "const acceld_group* g, ", "", body),
    "cuda": lambda body: C_LIKE.format("__global__", "", "", body),
    "opencl": lambda body: C_LIKE.format("kernel", "", "global", body),
    "glsl": lambda body: (
        f"""#version 450
        layout(local_size_x = 1) in;
        layout(binding = 0) buffer X {{ int x[]; }};
        layout(binding = 1) buffer Y {{ int y[]; }};
        void main() {{ {body}; }}"""
    ),
}


@pytest.mark.parametrize(
    ("backend", "language", "error"),
    [
        ("cpu", "c", acceld.DeviceLost),
        ("cuda", "cuda", acceld.DeviceLost),
        ("vulkan", "glsl", acceld.InvalidArgument),
        ("opengl", "glsl", acceld.InvalidArgument),
        ("wgpu", "glsl", acceld.InvalidArgument),
        ("opencl", "opencl", acceld.DeviceLost),
        ("level_zero", "opencl", None),
    ],
)
def test_any_kernel_can_read_it_and_none_can_change_it(open_device, backend, language, error):
    device, values = open_device(backend), np.arange(2048, dtype=np.int32)
    if backend == "opencl" and "Portable" not in device.info.driver_version:
        error = None
    shared, y = device.array(values).share("x"), device.zeros(1, np.int32)
    read, write = (
        device.compile(LANGUAGES[language](body), language).kernel()
        for body in ("y[0] = x[1]", "x[1] = -1; y[0] = 1")
    )

    def check_unchanged():
        read(shared[1024:], y, **ONE)
        assert y.numpy()[0] == 1025
        with device.record() as graph:
            read(shared, y, **ONE)
        graph.replay()
        assert y.numpy()[0] == 1
        np.testing.assert_array_equal(shared.numpy(), values)
        np.testing.assert_array_equal((shared + 1).numpy(), values + 1)

    def replay_write():
        scratch = device.zeros(2048, np.int32)
        with device.record() as graph:
            write(scratch, y, **ONE)
        return graph.replay(arrays=[(scratch, shared)])

    check_unchanged()
    if error is acceld.DeviceLost:
        with pytest.raises(error):
            write(shared, y, **ONE).wait()
        np.testing.assert_array_equal(device.session.device(backend).shared("x").numpy(), values)
        return
    for attempt in (lambda: write(shared[1024:], y, **ONE), replay_write):
        with pytest.raises(error, match="read-only") if error else contextlib.nullcontext():
            attempt().wait()
        check_unchanged()


def test_it_is_an_input_of_whole_programs_but_no_output(open_device):
    device = open_device("pjrt")
    shared = device.array(np.float32([1, 2])).share("x")
    assert (shared + 1).numpy().tolist() == [2, 3]
    source = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
              %y = stablehlo.negate %x : tensor<2xf32>
              return %y : tensor<2xf32>
            }"""
    with pytest.raises(acceld.InvalidArgument, match="read-only"):
        device.compile(source, "stablehlo").kernel()(shared, shared).wait()
    assert shared.numpy().tolist() == [1, 2]


def test_it_is_no_output_of_a_matrix_product(cuda):
    if "gemm" not in cuda.features:
        pytest.skip("the host has no cuBLAS")
    shared, out = cuda.array(np.eye(2, dtype=np.float32)).share("x"), cuda.zeros((2, 2))
    cuda.gemm(shared, shared, out)
    np.testing.assert_array_equal(out.numpy(), np.eye(2))
    with pytest.raises(acceld.InvalidArgument, match="read-only"):
        cuda.gemm(out, out, shared).wait()


def test_a_copy_that_nothing_protects_is_out_of_reach_of_kernels(open_device):
    device = open_device("dummy", "--backend_option=dummy.import_host_memory=false")
    shared = device.array([1, 2, 3], np.uint32).share("x")
    program = device.compile("k(buffer) increment\nbad(buffer) fail", "dummy")
    program.kernel("k")(shared, **ONE).wait()
    with pytest.raises(acceld.Error, match="injected"):
        program.kernel("bad")(shared, **ONE).wait()
    with pytest.raises(acceld.Unsupported, match="through its address"):
        shared.address()
    assert shared.numpy().tolist() == [1, 2, 3]


def test_a_copy_in_read_only_memory_is_charged_in_pages_and_refunded(open_device):
    device = open_device("dummy", "--backend_option=dummy.unified_memory=false")
    source = device.array([1, 2, 3], np.uint32)

    def used():
        return device.session.info().budget.used_bytes - source.nbytes

    offered, opened = source.share("x"), device.shared("x")
    assert used() == 4 * MIB
    assert opened.address() != 0
    assert opened.numpy().tolist() == [1, 2, 3]
    opened.free()
    eventually(lambda: used() == 2 * MIB)
    with pytest.raises(acceld.DeviceLost, match="SIGSEGV"):
        device.compile("k(buffer) increment", "dummy").kernel()(offered, **ONE).wait()
    eventually(lambda: device.session.info().budget.used_bytes == 0)


def test_a_name_is_its_tenants_and_a_refusal_changes_nothing(serve):
    daemon = serve(TENANTS)
    a, b = (acceld.connect(daemon.address, token=name).device() for name in "ab")
    empty = a.zeros((0, 3)).share("x")
    assert a.shared("x").numpy().shape == empty.shape == (0, 3)
    with pytest.raises(acceld.UnknownObject, match='as "x"'):
        b.shared("x")
    assert b.array([5]).share("x").numpy() == 5

    large = a.zeros(30 * MIB, np.uint8)
    for name, error in (("x", "already"), ("", "printable"), ("a\nb", "printable")):
        with pytest.raises(acceld.InvalidArgument, match=error):
            large.share(name)
    with pytest.raises(acceld.OutOfMemory, match='cannot share 30 MiB: budget "tenant:a"'):
        large.share("y")
    with pytest.raises(acceld.UnknownObject):
        a.shared("y")
    daemon.await_metric(USED, 30 * MIB + 4096)
