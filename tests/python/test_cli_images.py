"""PNG files as the arguments of `accelctl run`."""

from pathlib import Path

import numpy as np
import pytest
from image_fixtures import noise
from numpy.testing import assert_array_equal
from PIL import Image

COPY = """#version 450
layout(local_size_x = 8, local_size_y = 4) in;
layout(binding = 0) uniform sampler2D picture;
layout(binding = 1, FORMAT) uniform writeonly image2D result;
void main() {
  ivec2 at = ivec2(gl_GlobalInvocationID.xy);
  imageStore(result, at, textureLod(picture, (at + 0.5) / imageSize(result), 0));
}"""
RUN = ("run", "copy.comp", "-D", "FORMAT=rgba8")


@pytest.fixture
def daemon(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("copy.comp").write_text(COPY)
    return start("--backends=vulkan")


def test_every_kind_of_png_gives_the_colours_that_a_viewer_shows(daemon):
    original = Image.fromarray(noise((13, 21, 4)))
    for mode in ("RGBA", "RGB", "LA", "L", "P", "1"):
        original.convert(mode).save("IN.PNG")
        daemon.ctl(*RUN, "in:IN.PNG", "sampler:", "out:out.png")
        with Image.open("IN.PNG") as given, Image.open("out.png") as result:
            assert_array_equal(result, given.convert("RGBA"), mode)


def test_16_bits_are_kept(daemon):
    pixels = noise((5, 9), np.uint16)
    Image.fromarray(pixels).save("in.png")
    daemon.ctl("run", "copy.comp", "-DFORMAT=r16", "in@r16:in.png", "sampler:", "out:out.png")
    Path("read.comp").write_text("""#version 450
        layout(binding = 0, r16ui) uniform readonly uimage2D picture;
        layout(binding = 1) buffer Y { uint y[]; };
        void main() {
          uvec2 at = gl_WorkGroupID.xy;
          y[at.y * 9 + at.x] = imageLoad(picture, ivec2(at)).x;
        }""")
    daemon.ctl("run", "read.comp", "--grid=9x5", "in:out.png", "out:y.npy:u32:45")
    assert_array_equal(np.load("y.npy"), pixels.ravel())


def test_an_output_may_have_its_own_size(daemon):
    pixels = noise((3, 5, 4))
    Image.fromarray(pixels).save("in.png")
    daemon.ctl(*RUN, "in:in.png", "sampler:nearest,repeat", "out:out.png:rgba8:20x6")
    with Image.open("out.png") as result:
        assert_array_equal(result, pixels.repeat(2, 0).repeat(4, 1))


def test_a_bad_picture_is_named_and_replaces_nothing(daemon):
    Image.fromarray(noise((30, 50, 4))).save("in.png")
    Image.fromarray(noise((30, 50, 3))).save("photo.png", "JPEG")
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:3000])
    Path("out.png").write_text("old")
    for arguments, words in (
        (["in:cut.png", "sampler:"], ["cut.png", "ends too early"]),
        (["in:photo.png", "sampler:"], ["photo.png", "Not a PNG"]),
        (["in@r8:in.png", "sampler:"], ["in.png", "it has colours"]),
        (["in:in.png"], ["in.png", "needs a sampler"]),
        (["in:in.png", "sampler:cubic"], ["cubic", "linear"]),
    ):
        message = daemon.ctl(*RUN, *arguments, "out:out.png", check=False)
        assert all(each in message for each in words), message
    assert Path("out.png").read_text() == "old"
