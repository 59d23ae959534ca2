"""Videos that FFmpeg makes and reads, through PyAV."""

import os
from fractions import Fraction

import acceld
import av
import numpy as np

os.environ.setdefault("SVT_LOG", "1")
ENCODERS = {"h264": "libx264", "vp8": "libvpx", "vp9": "libvpx-vp9", "av1": "libsvtav1"}
DECODERS = {"av1": "libdav1d"}
MATRICES = {"ITU709": 1, "ITU601": 6}


def pictures(count, shape=(96, 128)):
    """Smooth colours that move, with a finer pattern in their brightness."""
    y, x = np.indices(shape)
    for t in range(count):
        waves = [np.sin((x + 3 * t) / 19), np.cos((y - 2 * t) / 13), np.sin((x + y) / 23 + t / 3)]
        fine = 14 * np.sin((x + t) / 1.3) * np.cos(y / 1.7)
        yield (128 + 80 * np.dstack(waves) + fine[..., None]).round().astype(np.uint8)


def frames_of(pixels, matrix="ITU601", full_range=False, format="yuv420p"):
    for number, each in enumerate(pixels):
        planes = av.VideoFrame.from_ndarray(each, "rgb24").reformat(
            format=format,
            dst_colorspace=matrix,
            dst_color_range="JPEG" if full_range else "MPEG",
        )
        # Without the label, which only the encoder is to set.
        frame = av.VideoFrame.from_ndarray(planes.to_ndarray(), format)
        frame.pts = number
        yield frame


def encode(
    codec,
    pixels,
    matrix="ITU601",
    labelled=False,
    full_range=False,
    gop=100,
    bitrate=1_200_000,
    format="yuv420p",
):
    """Its packets. H.264 has frames out of order."""
    pixels = list(pixels)
    context = av.CodecContext.create(ENCODERS[codec], "w")
    context.height, context.width = pixels[0].shape[:2]
    context.pix_fmt, context.time_base, context.gop_size = format, Fraction(1, 30), gop
    context.bit_rate = bitrate
    if codec == "h264":
        context.options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    if labelled:
        context.colorspace = context.color_primaries = context.color_trc = MATRICES[matrix]
        context.color_range = 2 if full_range else 1
    frames = [*frames_of(pixels, matrix, full_range, format), None]
    packets = [packet for frame in frames for packet in context.encode(frame)]
    return [acceld.Packet(bytes(each), each.pts, each.is_keyframe) for each in packets]


def decode(codec, packets):
    context = av.CodecContext.create(DECODERS.get(codec, codec), "r")
    given = [*(av.Packet(each.data) for each in packets), None]
    return [frame.to_ndarray(format="rgb24") for each in given for frame in context.decode(each)]


def error_of(actual, expected):
    """The root mean square, out of 255."""
    return float(np.sqrt(np.mean((np.asarray(actual)[..., :3] - np.asarray(expected, float)) ** 2)))
