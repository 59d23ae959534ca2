"""Images as memory. tests/conformance has what each backend's kernels see of them."""

import itertools

import acceld
import numpy as np
import pytest
from image_fixtures import BACKENDS, noise, on, open_backend
from numpy.testing import assert_array_equal

MIB = 1 << 20
SOFTWARE = BACKENDS[:5]


@pytest.fixture(params=BACKENDS)
def device(request):
    return open_backend(request)


def test_every_format_starts_as_zero_and_goes_to_and_from_numpy(device):
    assert {"rgba8", "rgba16f", "r32f", "rgba32ui"} <= set(device.image_formats)
    for format in device.image_formats:
        for seed in range(2):  # The second may get the memory of the first.
            image = device.empty_image((5, 13), format)
            assert not image.numpy().any(), format
            pixels = noise(image.shape, image.dtype, seed)
            image.write(pixels)
            assert_array_equal(image, pixels, strict=True)
            image.free()


def test_the_format_follows_from_the_array(vulkan):
    for shape, dtype, format in (
        ((3, 2, 4), np.uint8, "rgba8"),
        ((3, 2), np.float32, "r32f"),
        ((3, 2, 2), np.float16, "rg16f"),
        ((3, 2), np.uint32, "r32ui"),
    ):
        pixels = noise(shape, dtype)[::-1]
        image = vulkan.image(pixels)
        assert (image.format, image.shape) == (format, shape)
        assert_array_equal(image, pixels, strict=True)
        assert_array_equal(vulkan.image(vulkan.array(pixels) + 0), pixels, strict=True)


@pytest.mark.parametrize("kind", ["3d", "array", "cube"])
def test_levels_and_regions_behave_as_numpy_slices_do(device, kind):
    image = device.empty_image((6, 20, 20), "rg16ui", kind=kind, levels=3)
    levels = [image.level(index) for index in range(3)]
    assert levels[2].shape == (1 if kind == "3d" else 6, 5, 5, 2)
    expected = [np.zeros(level.shape, np.uint16) for level in levels]
    random = np.random.default_rng(1)
    for step in range(30):
        index = random.integers(3)
        level, values = levels[index], expected[index]
        ends = [np.sort(random.choice(length + 1, 2, replace=False)) for length in values.shape[:3]]
        box = tuple(slice(*pair) for pair in ends)[: 1 + step % 3]
        new = noise(values[box].shape, np.uint16, step)
        if step % 5 == 0:
            level[box] = values[box] = (step, 7)
        else:
            level[box] = device.array(new) if step % 2 else new
            values[box] = new
        assert_array_equal(level[box], values[box])
    for level, values in zip(levels, expected, strict=True):
        assert_array_equal(level, values)
        assert_array_equal(level[-1, 2], values[-1, 2])


def test_a_large_image_moves_in_pieces_that_are_not_whole_rows(device, transport):
    pixels = noise((1201, 1003, 4), np.float32)
    assert_array_equal(device.image(pixels), pixels)


def test_a_region_may_be_copied_over_itself(device):
    pixels = noise((16, 16, 4))
    image = device.image(pixels)
    image[2:12, 3:13] = image[:10, :10]
    pixels[2:12, 3:13] = pixels[:10, :10].copy()
    assert_array_equal(image, pixels)


def test_regions_cross_backends(start):
    daemon = start(f"--backends={','.join(SOFTWARE)},cpu")
    with acceld.connect(daemon.address) as session:
        listed = {each.name for each in session.devices()}
        # The others need Chromium or Debian unstable.
        names = [name for name in SOFTWARE if f"{name}:0" in listed or name in SOFTWARE[:3]]
        devices = [session.device(name) for name in names]
        pixels = noise((40, 30, 4))
        for here, there in itertools.pairwise([*devices, devices[0]]):
            target = there.empty_image((20, 20))
            here.copy(here.image(pixels)[5:15, 7:19], target[1:11, 8:])
            expected = np.zeros((20, 20, 4), np.uint8)
            expected[1:11, 8:] = pixels[5:15, 7:19]
            assert_array_equal(target, expected)
            array = session.device("cpu").empty((3, 4, 4), np.uint8)
            there.copy(target[2:5, 9:13], array)
            assert_array_equal(array.numpy(), expected[2:5, 9:13])


def test_a_graph_copies_and_clears_and_takes_other_images(device):
    first, second = (device.image(noise((8, 8, 4), seed=seed)) for seed in range(2))
    target = device.empty_image((8, 8))
    with device.record() as graph:
        target.fill(9)
        target[4:, 1:] = first[:4, :7]
    for source, patches in ((first, []), (second, [(first, second)]), (first, [])):
        graph.replay(arrays=patches)
        expected = np.full((8, 8, 4), 9)
        expected[4:, 1:] = source.numpy()[:4, :7]
        assert_array_equal(target, expected)
    with pytest.raises(acceld.InvalidArgument, match="they must be alike"):
        graph.replay(arrays=[(first, device.empty_image((8, 8), "r32f"))])


def test_an_image_is_charged_until_it_is_freed(start):
    with acceld.connect(start("--backends=vulkan").address) as session:
        overhead = session.device().info.worker_overhead_bytes
    daemon = start("--backends=vulkan", f"--budget=session={overhead + (24 << 20)}")
    with acceld.connect(daemon.address) as session:
        vulkan = session.device()
        image = vulkan.empty_image((2048, 2048))
        with pytest.raises(acceld.OutOfMemory, match="session"):
            vulkan.empty_image((2048, 2048))
        image.free()
        assert not vulkan.empty_image((2048, 2048)).numpy().any()


@on(["vulkan"])
def test_mistakes_name_the_image_the_value_and_the_limit(device):
    image = device.empty_image((4, 8), levels=2)
    largest = device.info.limits.max_image_2d
    for mistake, words in (
        (lambda: device.empty_image((1, largest + 1)), f"width is {largest + 1}.* to {largest}"),
        (lambda: device.empty_image((0, 1)), "height is 0"),
        (lambda: device.empty_image((4, 8), levels=5), "levels is 5.* to 4"),
        (lambda: device.empty_image((4, 8), "rgb8"), "rgb8.*rgba8"),
        (lambda: device.empty_image((6, 4, 8), kind="cube"), "square"),
        (lambda: device.empty_image((4, 8), kind="3d"), r"\(depth, height, width\)"),
        (lambda: device.empty_image((4, 8), "rgba8_srgb", usage="storage"), "storage"),
        (lambda: device.image(noise((4, 8, 3))), "add a fourth"),
        (lambda: device.image(noise((4, 8, 4), np.float32), "rgba8"), "scale the values"),
        (lambda: image.write(noise((8, 4, 4))), r"\(8, 4, 4\) into .* \(4, 8, 4\)"),
        (lambda: image.fill(256), "256"),
        (lambda: image.level(2), "no level 2; it has 2"),
        (lambda: image[::2], "no run of texels"),
        (lambda: device.copy(image, image.level(1)), r"\(4, 8, 4\).*\(2, 4, 4\)"),
        (lambda: device.sampler("cubic"), "cubic.*linear"),
    ):
        with pytest.raises((acceld.InvalidArgument, acceld.Unsupported), match=words):
            mistake()
    assert not image.numpy().any()


def test_no_request_about_an_image_costs_the_device(device):
    random = np.random.default_rng(5)
    call, queue = device._session_impl.call, device._timeline.id
    pixels = noise((4, 6, 4))
    witness = device.image(pixels)
    images = [
        device.empty_image((5, 9), "r8", levels=3),
        device.empty_image((6, 4, 4), "rgba16f", kind="cube", levels=2),
        device.empty_image((3, 5, 2), "rgba16f", kind="3d", levels=2),
    ]
    array = device.zeros(1000, np.uint8)
    ids = [*(each._buffer.id for each in images), array._placed(device, True).buffer.id]

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def number():
        return pick(0, 0, 1, 1, 1, 2, 2, 3, 4, 7, 1 << 31, (1 << 32) - 1)

    def numbers():
        return [number() for _ in range(pick(0, 0, 1, 2, 3, 4))]

    def region():
        return {"image": pick(*ids), "level": number(), "origin": numbers(), "size": numbers()}

    def span():
        return {"buffer": pick(*ids), "offset": number(), "size": pick(None, number(), 40)}

    def side():
        return pick({"region": region()}, {"region": region()}, {"range": span()}, {})

    outcomes = []
    for _ in range(600):
        operation = pick(
            {"image_copy": {"source": side(), "target": side()}},
            {"image_copy": {"source": side(), "target": {"range": {"buffer": ids[-1]}}}},
            {"clear_image": {"region": region(), "texel": bytes(pick(0, 1, 8, 17))}},
            {"copy": {"source": span(), "target": pick(*ids), "target_offset": number()}},
            {"fill": {"range": span()}},
            {"update": {"buffer": pick(*ids), "offset": number(), "data": bytes(pick(0, 3, 9))}},
        )
        try:
            call("Wait", {"points": [call("Submit", {"queue": queue, **operation})]})
            outcomes.append(True)
        except acceld.InvalidArgument:
            outcomes.append(False)
    assert 100 < sum(outcomes) < 500
    assert_array_equal(witness, pixels)


def test_a_device_without_images_says_so(cpu):
    assert cpu.image_formats == {}
    with pytest.raises(acceld.Unsupported, match="images"):
        cpu.empty_image((4, 4))
