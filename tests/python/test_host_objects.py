"""An upload keeps what the host's object means, or is refused."""

import collections

import acceld
import numpy as np
import pytest

VALUES = np.float32([1, 2])


class Metres(np.ndarray):
    unit = "m"


class Scaled(np.ndarray):
    def __array_finalize__(self, _):
        self.scale = 0.5


class Plain(np.ndarray):
    pass


def foreign(array=VALUES, **attributes):
    """An object of another library, which NumPy can read."""
    return type("Foreign", (), {"__array__": lambda *_, **__: array, **attributes})()


def tensor(**attributes):
    dlpack = {
        "__dlpack__": lambda _, **options: VALUES.__dlpack__(**options),
        "__dlpack_device__": lambda _: (1, 0),
    }
    return foreign(None, **dlpack | attributes)


def uploads(device):
    x = device.zeros(2)
    return (
        device.array,
        lambda data: device.array(data, np.float32),
        lambda data: device.array([data, data]),
        x.write,
        lambda data: device.update(x, data),
        acceld.tensor,
    )


def test_what_would_lose_its_meaning_is_refused(dummy):
    masked = np.ma.masked_array(VALUES, [False, True])
    cycle = [1]
    cycle.append(cycle)
    for data, message in [
        (masked, "mask.*filled"),
        ([1, np.ma.masked], "mask"),
        (collections.deque([np.ma.masked, 1]), "mask"),
        (foreign(masked), "mask"),
        (VALUES.view(Metres), "units"),
        (VALUES.view(Scaled), "'scale'.*asarray"),
        (foreign(units="m"), "units"),
        (foreign(isna=lambda _: np.array([False, True])), "missing values"),
        (foreign(null_count=1), "missing values"),
        (foreign(nnz=2), "sparse"),
        (tensor(is_neg=lambda _: True), "resolve_neg"),
        (tensor(is_conj=lambda _: True), "resolve_conj"),
        (tensor(__dlpack_device__=lambda _: (2, 0)), "CPU's memory"),
        (VALUES.astype(object), "type object"),
        ({1: 2, 3: 4}, "type object"),
        (None, "None"),
        ([1, None], "None"),
        ([1, "2"], "text"),
        ("12", "text"),
        ([[1], [2, 3]], "inhomogeneous"),
        (cycle, "recursion"),
    ]:
        for upload in uploads(dummy):
            with pytest.raises(acceld.InvalidArgument, match=message):
                upload(data)
    dummy.synchronize()


def test_what_is_only_numbers_keeps_them(dummy, tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    for data in (
        np.load(tmp_path / "values.npy", mmap_mode="r"),
        VALUES.view(Plain),
        VALUES.astype(">f4"),
        np.float32([2, 0, 1])[::-2],
        range(1, 3),
        collections.deque([1, 2]),
        (np.float16(1), np.array(2)),
        foreign(isna=lambda _: np.array([False, False]), null_count=lambda _: 0),
        tensor(is_neg=lambda _: False),
        dummy.array(VALUES),
    ):
        x = dummy.zeros(2)
        x.write(data)
        assert dummy.array(data).numpy().tolist() == x.numpy().tolist() == [1, 2]
    records = np.rec.array([(1, 2.5)], "i4, f4")
    assert dummy.array(records).numpy().tolist() == [(1, 2.5)]


def test_the_hosts_operands_of_a_lazy_array_keep_their_values(cpu):
    x = cpu.array(np.int32([1, 1]))
    assert (x + np.array([1, 2], ">i8")).numpy().tolist() == [2, 3]
    for operand in (np.array([1, 2**40]), np.int64(2**40), [1e300, 0]):
        assert (x + operand).numpy().tolist() == (np.int32([1, 1]) + operand).tolist()
