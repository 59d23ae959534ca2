"""Read-only buffers that a tenant's sessions share."""

import acceld
import numpy as np
import pytest

MIB = 1 << 20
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
    first = acceld.connect(daemon.address, token="a").device()
    if not first.info.unified_memory:
        pytest.skip(f"{first.model} takes a copy for each session")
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
    assert device.session.info().budget.used_bytes - before == source.nbytes + 2 * offered.nbytes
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
