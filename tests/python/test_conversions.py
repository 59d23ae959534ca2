"""Copies, writes, fills and reads from Python keep values, or raise and change nothing."""

import itertools
import math

import acceld
import ml_dtypes
import numpy as np
import pytest
from acceld._data import _conversion

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ml_dtypes.int4, ml_dtypes.uint4]
FLOATS = ["f2", "f4", "f8", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
RECORD = np.dtype([("id", "u1"), ("at", "f4", (2,))], align=True)


def refused(message):
    return pytest.raises(acceld.InvalidArgument, match=message)


def test_every_conversion_agrees_with_exact_arithmetic():
    edges = [2**bits + step for bits in (0, 3, 7, 8, 11, 16, 24, 31, 53, 63) for step in (-1, 0, 1)]
    numbers = [*edges, *(-each for each in edges), 2**64 - 1, 2.0**64, 1.5, 0.1, 1e39, 1e300]
    numbers += [math.inf, -math.inf, math.nan]
    dtypes = [np.dtype(each) for each in ("?", *INTEGERS, *FLOATS)]
    for source, target in itertools.permutations(dtypes, 2):
        with np.errstate(all="ignore"):
            samples = [np.array([each]).astype(source) for each in numbers if each >= -(2**63)]
            samples.append(np.array([math.nan]).astype(source))
        for sample in samples:
            value = sample.item()
            with np.errstate(all="ignore"):
                nearest = np.array([value]).astype(target).item()
            right = nearest == value or (math.isnan(nearest) and math.isnan(value))
            if "float" in source.name and "float" in target.name:
                limits = ml_dtypes.finfo(target)
                top = float(limits.max) * (1 + float(limits.eps) / 2)
                right |= math.isfinite(nearest) and math.isfinite(value) and abs(value) <= top
            if right:
                np.testing.assert_equal(_conversion.convert(sample, target).item(), nearest)
            else:
                with refused(f"{target} cannot hold"):
                    _conversion.convert(sample, target)


def test_no_way_of_writing_changes_a_value(dummy):
    mistakes = [
        ("i4", 2**40),
        ("i4", 1.5),
        ("i4", math.nan),
        ("u4", -1),
        ("i8", 2**63),
        ("u8", 2**64),
        ("?", 2),
        ("f4", 2**24 + 1),
        ("f4", 1e39),
        ("f2", 70_000.0),
        ("f4", 1 + 2j),
        ("f4", "1"),
        ("f4", None),
        ("bfloat16", 1e39),
        ("i8", np.datetime64("2020-01-01")),
        ("M8[s]", np.datetime64("2020-01-01T00:00:00.5")),
        ("M8[ns]", np.datetime64("3000-01-01")),
        ("S2", "long"),
    ]
    for dtype, value in mistakes:
        x = dummy.zeros(1, dtype)
        ways = (
            x.write,
            x.fill,
            lambda data, x=x: dummy.update(x, data),
            lambda data, dtype=dtype: dummy.array(data, dtype),
        )
        for way, data in itertools.product(ways, (value, [value], np.array([value]))):
            with pytest.raises(acceld.InvalidArgument):
                way(data)
        assert not x.view(np.uint8).numpy().any()
    dummy.synchronize()
    with refused("int32 cannot hold 1099511627776.*astype"):
        dummy.zeros(2, np.int32).write(np.array([1, 2**40]))


def test_values_that_fit_are_converted(dummy):
    for data, expected in [
        (np.array([1, 2**32 - 1]), np.uint32([1, 2**32 - 1])),
        ([1.0, -2.0], np.int8([1, -2])),
        (np.array([0.1, np.inf, np.nan]), np.float32([0.1, np.inf, np.nan])),
        (np.array([1, 2**30], ">i8"), np.float32([1, 2**30])),
        (np.arange(6.0)[::-2], np.array([5, 3, 1], ml_dtypes.bfloat16)),
        ([2**63 + 1, 1], np.uint64([2**63 + 1, 1])),
        ([0, 1], np.array([False, True])),
        (np.float32([1, 2]), np.complex64([1, 2])),
        (["2020-01-02"], np.array(["2020-01-02"], "M8[s]")),
        ([(7, (0.5, 1))], np.array([(7, (0.5, 1))], RECORD)),
        (
            np.array([((0.5, 1), 7)], [("at", ">f8", (2,)), ("id", "i8")]),
            np.array([(7, (0.5, 1))], RECORD),
        ),
    ]:
        written, updated = (dummy.zeros(expected.shape, expected.dtype) for _ in range(2))
        written.write(data)
        dummy.update(updated, data)
        for x in (written, updated, dummy.array(data, expected.dtype)):
            assert (x.dtype, x.numpy().tobytes()[:1]) == (expected.dtype, expected.tobytes()[:1])
            np.testing.assert_array_equal(x.numpy(), expected)


def test_a_fill_takes_any_value_that_fits_and_zero_for_any_type(dummy):
    for dtype, value in [("i4", 2.0), ("f4", -0.0), ("bfloat16", 1.5), ("?", True), ("c8", 1j)]:
        x = dummy.zeros(3, dtype)
        x.fill(value)
        assert x.numpy().tobytes() == np.full(3, value, dtype).tobytes()
    for dtype in (RECORD, "V3", "S3"):
        x = dummy.array(b"\1" * 12).view(dtype)
        x.fill(0)
        assert not x.view(np.uint8).numpy().any()
    with refused("one value"):
        dummy.zeros(2).fill([1, 2])


def test_records_and_long_integers_in_lists_are_checked_too(dummy):
    for message, (data, dtype) in {
        "uint8 cannot hold 300": ([(300, (0, 0))], RECORD),
        "uint8 cannot hold 1.5": ([(1.5, (0, 0))], RECORD),
        "cannot hold values of": (np.zeros(1, [("key", "u1"), ("at", "f4", (2,))]), RECORD),
        "float64 cannot hold 9223372036854775809": ([2**63 + 1, -1], None),
        "float64 cannot hold 9007199254740993": ([2**53 + 1, 0.5], None),
    }.items():
        with refused(message):
            dummy.array(data, dtype)


def test_bytes_are_never_taken_for_wider_numbers(dummy):
    x = dummy.zeros(4)
    x.write(np.float32([1, 2, 3, 4]).tobytes())
    with refused("4 bytes into.*which has 16"):
        x.write(b"abcd")
    with refused("frombuffer"):
        dummy.array(b"abcd", np.float32)
    assert x.numpy().tolist() == [1, 2, 3, 4]


def test_axes_may_be_joined_or_split_but_not_exchanged(dummy):
    values = np.arange(24, dtype=np.float32)
    x = dummy.zeros((2, 3, 4))
    ways = (x.write, lambda a: dummy.update(x, a), lambda a: dummy.copy(dummy.array(a), x))
    for way in ways:
        x.fill(0)
        for shape in ((3, 2, 4), (4, 6), (4, 3, 2)):
            with refused("transpose or reshape"):
                way(values.reshape(shape))
        assert not x.numpy().any()
        for shape in ((24,), (6, 4), (1, 2, 12), (2, 3, 2, 2)):
            way(values.reshape(shape))
            np.testing.assert_array_equal(x.numpy().ravel(), values)


def test_a_copy_does_not_reinterpret_unless_asked_to(dummy):
    whole, real = dummy.array(np.int32([[1, 2], [3, 4]])), dummy.zeros((2, 2))
    for source, target in [
        (whole, real),
        (whole[:, 0], real[:, 1]),
        (whole, real.view(np.uint32)),
        (real.view(np.complex64), real),
        (real.view(">f4"), dummy.zeros((2, 2))),
        (dummy.zeros(2, np.float16), dummy.zeros(2, "bfloat16")),
        (dummy.zeros(2, np.uint8), dummy.zeros(2, np.int8)),
        (dummy.zeros(2, "M8[s]"), dummy.zeros(2, "M8[ms]")),
    ]:
        with refused(f"does not convert .*{target.dtype.name[:5]}.*view"):
            dummy.copy(source, target)
    with refused("does not convert int32 to float32"):
        whole.send_to(real)
    assert not real.numpy().any()
    dummy.copy(whole[:, 0].view(np.float32), real[:, 1])
    assert real.numpy().view(np.int32).tolist() == [[0, 1], [0, 3]]
    dummy.copy(dummy.array(np.float32([5, 6, 7, 8]).tobytes()), real)
    assert real.numpy().tolist() == [[5, 6], [7, 8]]


def test_a_copy_between_any_views_gives_numpys_result_or_raises(dummy):
    values = np.arange(32, dtype=np.int32).reshape(2, 4, 4)
    views = [
        lambda a: a[0, :2, :2],
        lambda a: a[0, 1:3, 1:3],
        lambda a: a[0, :2, :2].T,
        lambda a: a[1, ::2, ::2],
        lambda a: a[:, 3, 2:],
        lambda a: a.reshape(8, 2, 2)[6],
        lambda a: a.reshape(8, 2, 2)[7].T,
        lambda a: a.reshape(-1)[26:30].reshape(2, 2),
    ]
    copied = 0
    for take, put in itertools.product(views, repeat=2):
        x, expected = dummy.array(values), values.copy()
        try:
            dummy.copy(take(x), put(x)).wait()
        except acceld.InvalidArgument:
            pass
        else:
            put(expected)[...] = take(values)
            copied += 1
        np.testing.assert_array_equal(x.numpy(), expected)
    assert copied > len(views)


def test_a_read_fills_only_an_array_that_can_show_it(dummy):
    values = np.float32([[1, 2, 3], [4, 5, 6]])
    x = dummy.array(values)
    for out in (np.zeros((2, 6), "f4")[::-1, ::2], np.zeros((2, 3), "f4", order="F")):
        assert x.numpy(out) is out
        np.testing.assert_array_equal(out, values)
    for out in (
        np.zeros((3, 2), "f4"),
        np.zeros((2, 3), "i4"),
        np.zeros((2, 3), ">f4"),
        np.lib.stride_tricks.as_strided(np.zeros(4, "f4"), (2, 3), (4, 4)),
        np.ma.masked_all((2, 3), "f4"),
        values.tolist(),
    ):
        with refused("`out`|mask"):
            x.numpy(out)


def test_a_big_endian_view_reads_and_writes_as_numpys_does(dummy):
    values = np.uint32([1, 2])
    swapped = dummy.array(values).view(">u4")
    np.testing.assert_array_equal(swapped.numpy(), values.view(">u4"), strict=True)
    swapped.write([3, 4])
    swapped[1:].fill(5)
    assert swapped.numpy().tolist() == [3, 5]


@pytest.mark.parametrize("local", [False, True])
def test_assignments_to_a_mapping_keep_values(open_device, local):
    device = open_device("dummy", local=local)
    x, records = (device.zeros(3, dtype, memory="host_visible") for dtype in ("i4", RECORD))
    mapping = x.map()
    with mapping as values, records.map() as fields:
        for target, index, value in [
            (values, 0, 1.5),
            (values, ..., np.array([1, 2, 2**40])),
            (values[1:], [0, 1], [math.nan, 1]),
            (values, ..., np.ma.masked),
            (fields, "id", 300),
            (fields, 0, (-1, (0, 0))),
        ]:
            with refused("cannot"):
                target[index] = value
        with refused("cannot hold"):
            values.fill(0.5)
        with refused("float64"):
            mapping.array = np.ones(3) / 2
        assert not values.any()
        mapping.array = np.arange(3)
        mapping.array += 1
        values[values > 2] = 7.0
        fields["at"][1] = (0.5, 2)
        fields[2] = (3, (4, 5))
        (snapshot := values.copy())[1:][0] = 4.5
        assert snapshot.tolist() == [1, 4, 7]
        assert (type(values * 2), type(values.max())) == (np.ndarray, np.int32)
    assert x.numpy().tolist() == [1, 2, 7]
    expected = np.array([(0, (0, 0)), (0, (0.5, 2)), (3, (4, 5))], RECORD)
    np.testing.assert_array_equal(records.numpy(), expected)


def test_a_write_from_the_arrays_own_mapping_has_the_values_from_before(open_device):
    values = np.arange(4 << 20, dtype=np.uint32)
    x = open_device("dummy", local=True).array(values, memory="host_visible")
    x[1 << 20 :].write(x.map().array[: 3 << 20])
    assert np.array_equal(x[1 << 20 :].numpy(), values[: 3 << 20])
