"""The Python package's arrays, transfers and mappings."""

import array
import gc

import acceld
import numpy as np
import pytest

RANDOM = np.random.default_rng(5)


class Tensor:
    """Offers nothing but DLPack."""

    def __init__(self, values):
        self.__dlpack_device__ = values.__dlpack_device__
        self.__dlpack__ = values.__dlpack__


def test_every_kind_of_host_data_comes_back_the_same(dummy):
    grid = RANDOM.random((6, 10))
    records = np.array([(1, 2.5), (3, 4.5)], [("id", "u2"), ("mass", "f8")])
    plain = [
        grid,
        grid.T,
        grid[::-2, 1::3],
        grid[:0],
        np.float32(3),
        grid > 0.5,
        records,
        grid * 1j,
    ]
    others = [
        (b"abc", np.array([97, 98, 99], "u1")),
        (bytearray(b"\x01"), np.array([1], "u1")),
        (array.array("h", [-1, 2]), np.array([-1, 2], "i2")),
        (memoryview(grid)[::2], grid[::2]),
        (Tensor(grid.T), grid.T),
        (grid.astype(">f8"), grid),
        ([[1, 2]], np.array([[1, 2]])),
    ]
    for data, expected in [*zip(plain, plain, strict=True), *others]:
        np.testing.assert_array_equal(dummy.array(data).numpy(), np.asarray(expected), strict=True)
    with pytest.raises(acceld.InvalidArgument, match="cannot hold values of type object"):
        dummy.array([object()])


def test_views_fills_copies_and_updates_match_numpy(dummy):
    model = np.arange(24, dtype=np.int32).reshape(4, 6)
    x = dummy.array(model)
    x[1].fill(-7)
    model[1] = -7
    dummy.copy(x[-1], x.reshape(-1)[2:8])
    model.reshape(-1)[2:8] = model[-1]
    dummy.update(x[2][1:3], [50, 60])
    model[2, 1:3] = [50, 60]
    x[3:].write(np.ones(6, np.int8))
    model[3:] = 1
    np.testing.assert_array_equal(np.asarray(x), model, strict=True)
    np.testing.assert_array_equal(x.view(np.uint8)[1:3].numpy(), model.view(np.uint8)[1:3])
    out = np.zeros((6, 4), np.int32).T
    np.testing.assert_array_equal(x.numpy(out), model)
    assert x[9:].shape == (0, 6)


def test_bad_shapes_and_data_are_named_and_change_nothing(dummy):
    x = dummy.zeros((2, 3), np.int32)
    for complaint, action in {
        "negative": lambda: dummy.empty(-1),
        "no memory type 'vram'": lambda: dummy.empty(1, memory="vram"),
        r"\(5,\) of int64": lambda: x.write(np.arange(5)),
        "of float64": lambda: x.write(np.ones(6)),
        "contiguous": lambda: x[:, ::2].map(),
        "cannot reshape": lambda: x.reshape(4),
        "whole number": lambda: x.view(np.int64),
        "24 bytes to an array of 12": lambda: dummy.copy(x, x[0]),
        "device_local": x.map,
    }.items():
        with pytest.raises(acceld.InvalidArgument, match=complaint):
            action()
    with pytest.raises(acceld.OutOfMemory) as refusal:
        dummy.empty((2**40, 2**40))
    assert refusal.value.detail.memory.available_bytes > 0
    dummy.synchronize()
    assert not x.numpy().any()


def test_a_refused_upload_is_raised_once_and_keeps_nothing(open_device):
    device = open_device("dummy", hard_limit_bytes=1000)
    with pytest.raises(acceld.OutOfMemory, match="1000 bytes"):
        device.array(np.zeros(2000, np.uint8))
    device.synchronize()
    device.empty(2000, np.uint8, wait=False)
    with pytest.raises(acceld.OutOfMemory):
        device.synchronize()
    assert device.session.info().buffer_count == 0


def test_large_transfers_are_right_and_report_progress(dummy, transport):
    values = RANDOM.integers(0, 256, 37_000_003, np.uint8)
    seen = []
    x = dummy.array(values, progress=lambda moved, total: seen.append((moved, total)))
    assert seen == sorted(seen)
    assert seen[-1] == (values.size, values.size)
    assert np.array_equal(x[5:].numpy(progress=lambda *figures: seen.append(figures)), values[5:])
    assert seen[-1] == (values.size - 5, values.size - 5)


def test_a_progress_callback_can_stop_a_transfer(dummy, transport):
    x = dummy.empty(20_000_000, np.uint8)
    gate = dummy.session.gate()
    with pytest.raises(ZeroDivisionError):
        x.numpy(after=gate.point, progress=lambda moved, total: total / moved)
    assert x[:4].numpy().size == 4


def test_cached_weights_are_sent_once(start):
    daemon = start("--backends=dummy")
    weights = RANDOM.random(3_000_000)
    for _ in range(2):
        with acceld.connect(daemon.address) as session:
            assert np.array_equal(session.device().array(weights, cache=True).numpy(), weights)
    lookups = 'acceld_upload_cache_lookups_total{result="%s"}'
    assert [daemon.metrics()[lookups % result] for result in ("miss", "hit")] == [2, 2]


@pytest.mark.parametrize("local", [False, True])
def test_mappings_move_both_ways(open_device, local):
    device = open_device("dummy", local=local)
    x = device.array(np.arange(6, dtype=np.int32), memory="host_visible")
    with x[2:].map() as values:
        assert values.tolist() == [2, 3, 4, 5]
        values[0] = 20
    assert x.numpy().tolist() == [0, 1, 20, 3, 4, 5]

    mapping = x.map()
    assert mapping.shared == local
    x[4:].fill(9)
    x.free()
    mapping.invalidate()
    assert mapping.array.tolist() == [0, 1, 20, 3, 9, 9]
    mapping.close()
    with pytest.raises(acceld.UnknownObject):
        mapping.flush()

    outlives = device.array([1, 2], memory="host_visible").map().array
    device.array([8, 9], memory="host_visible")
    assert outlives.tolist() == [1, 2]


def test_memory_is_freed_with_its_last_view(start):
    daemon = start("--backends=dummy")
    used = 'acceld_memory_used_bytes{backend="dummy",device="dummy:0"}'
    view = acceld.connect(daemon.address).device().zeros(100, np.uint8)[10:]
    cycle = [view.device.zeros(1000, np.uint8)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    daemon.await_metric(used, 100)
    view.free()
    with pytest.raises(acceld.UnknownObject, match="freed"):
        view.numpy()
    daemon.await_metric(used, 0)
    del view
    gc.collect()
    daemon.await_metric("acceld_sessions", 0)
