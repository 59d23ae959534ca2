"""Views with gaps, and copies between them, against NumPy."""

import random

import acceld
import numpy as np
import pytest


def random_index(chance, shape, lengths):
    """Slices of those lengths. Only the outer axes have steps, so that one copy can do it."""
    steps = [chance.randint(1, 2) for _ in shape[:-1]] + [1]
    starts = [chance.randint(0, n - 2 * length) for n, length in zip(shape, lengths, strict=True)]
    return tuple(
        slice(start, start + length * step - step + 1, step)
        for start, length, step in zip(starts, lengths, steps, strict=True)
    )


@pytest.mark.parametrize(
    "backend",
    [
        "cpu",
        "vulkan",
        "cuda",
        "opencl",
        "opengl",
        "wgpu",
        "d3d12",
        "d3d11",
        "level_zero",
        "rocm",
        "webgpu",
        "metal",
    ],
)
def test_boxes_are_copied_and_nothing_around_them(open_device, backend):
    device = open_device(backend)
    chance = random.Random(1)
    for round_number in range(60):
        lengths = [chance.randint(1, 7) for _ in range(chance.choice([2, 3]))]
        dtype = chance.choice([np.uint8, np.int16, np.float64])
        shapes = [[2 * n + chance.randint(0, 5) for n in lengths] for _ in range(2)]
        source, target = (
            np.random.default_rng(i).integers(0, 99, shapes[i]).astype(dtype) for i in (0, 1)
        )
        taken, put = (random_index(chance, shape, lengths) for shape in shapes)
        x, y = (
            device.array(source),
            device.array(target, memory=chance.choice(["device_local", "host_cached"])),
        )
        if round_number % 3:
            device.copy(x[taken], y[put])
        else:
            with device.record() as graph:
                device.copy(x[taken], y[put])
            graph.replay(arrays=[(y, y := device.array(target))] if round_number % 2 else [])
        target[put] = source[taken]
        np.testing.assert_array_equal(y.numpy(), target)

    tall = np.arange(15_000, dtype=np.int32).reshape(5000, 3)
    column = device.empty(5000, np.int32)
    device.copy(device.array(tall)[:, 1], column)
    np.testing.assert_array_equal(column.numpy(), tall[:, 1])
    device.copy(column[3:3, ...], column[:0, ...]).wait()


def test_rows_further_apart_than_the_drivers_pitch_are_copied(cuda):
    wide = cuda.zeros((2, (1 << 31) + 16), np.uint8)
    values = np.arange(8, dtype=np.uint8).reshape(2, 4)
    cuda.copy(cuda.array(values), wide[:, -4:])
    np.testing.assert_array_equal([wide[row][-4:].numpy() for row in (0, 1)], values)


def test_views_have_numpys_shapes_and_strides(dummy):
    values = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    x = dummy.array(values)
    for index in [np.s_[1, ...], np.s_[..., 2], np.s_[::3, -1], np.s_[1:, ..., 1:5:2]]:
        assert (x[index].shape, x[index].strides) == (values[index].shape, values[index].strides)
        np.testing.assert_array_equal(x[index], values[index])
    np.testing.assert_array_equal(x.mT.numpy(), values.mT)
    np.testing.assert_array_equal(x[:, :0, 1:].T.numpy(), values[:, :0, 1:].T)
    x[1, 2, 3:].fill(0).wait()
    dummy.fill(x[1, :, 3], -1)
    values[1, 2, 3:], values[1, :, 3] = 0, -1
    np.testing.assert_array_equal(x[::-1, :, 2:], values[::-1, :, 2:])
    with pytest.raises(IndexError):
        x[0, 5]


def test_copies_that_take_several_operations_are_right_but_not_timed(dummy):
    values = np.arange(512, dtype=np.float32).reshape(8, 8, 8)
    x, y = dummy.array(values), dummy.zeros((4, 5, 9))
    with pytest.raises(acceld.InvalidArgument, match="cannot copy"):
        dummy.copy(x[:4, :4, :3], y)
    with pytest.raises(acceld.InvalidArgument, match="cannot be timed"):
        dummy.copy(x[0, :, :2], x[0, :, 2:4], timed=True)
    dummy.copy(x[:4, 1:5, :4], y[:, :4, :8:2])
    np.testing.assert_array_equal(y[:, :4, :8:2], values[:4, 1:5, :4])
