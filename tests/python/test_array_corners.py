"""Uncommon arguments that NumPy's documentation and the array API's test suite use."""

import acceld
import numpy as np
import pytest

VALUES = np.arange(10.0).reshape(2, 5)


@pytest.mark.parametrize("on_device", [False, True])
def test_an_empty_axis_of_a_mask_matches_any(vulkan, on_device):
    x = vulkan.array(VALUES)
    for shape in [(0,), (0, 0), (2, 0), (0, 5)]:
        mask = np.zeros(shape, bool)
        given = vulkan.array(mask) if on_device else mask
        np.testing.assert_array_equal(x[given].numpy(), VALUES[mask], strict=True)
        x[given] = -1
    np.testing.assert_array_equal(x.numpy(), VALUES)
    with pytest.raises(IndexError, match="does not match"):
        x[np.zeros((3, 0), bool)]


def test_results_have_numpys_values_and_types(vulkan):
    x = vulkan.array(VALUES)
    for function in [
        lambda a: np.conj(a > 3),
        lambda a: [np.size(a), np.size(a, 0), np.size(a, axis=-1)],
        lambda a: np.pad(a, {-1: (1, 2)}),
        lambda a: np.pad(a, {0: 1}, "edge"),
        lambda a: round(a[1, 0] / 2),
        lambda a: round(a[1, 0] / 3, 2),
    ]:
        np.testing.assert_array_equal(np.asarray(function(x)), function(VALUES), strict=True)
    with pytest.raises(acceld.InvalidType, match=r"use x\.round"):
        round(x)


def test_a_split_gives_views(vulkan):
    x, expected = vulkan.array(VALUES), VALUES.copy()
    for split in [
        lambda a: np.split(a, [1, -1], axis=-1),
        lambda a: np.array_split(a, 3, 1),
        lambda a: np.hsplit(a, 5),
        lambda a: np.vsplit(a, 2),
    ]:
        for part, wanted in zip(split(x), split(expected), strict=True):
            np.testing.assert_array_equal(part.numpy(), wanted, strict=True)
        split(x)[1][...] += 1
        split(expected)[1][...] += 1
    np.testing.assert_array_equal(x.numpy(), expected)
    with pytest.raises(ValueError, match="equal division"):
        np.split(x, 2, axis=1)


def test_a_lone_integer_beyond_int64_is_a_uint64(vulkan):
    greatest = 2**64 - 1
    assert acceld.asarray(greatest, device=vulkan).dtype == np.uint64
    x = vulkan.array(np.uint64([greatest - 1, greatest]))
    assert acceld.isin(x, greatest).tolist() == [False, True]
    assert not acceld.isin(greatest, x[:1])


def test_an_argument_that_a_device_lacks_is_named_with_the_remedy(dummy):
    x = dummy.array(VALUES)
    with pytest.raises(acceld.InvalidType, match=r"NumPy's unique .*'axis'.*pass x\.numpy"):
        np.unique(x, axis=0)
    with pytest.raises(acceld.InvalidType, match=r"NumPy's max .*'where'.*pass x\.numpy"):
        np.max(x, where=True)
