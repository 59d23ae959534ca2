"""Decoders and encoders in the daemon's own Chromium, against FFmpeg's."""

import dataclasses
import os
import sys
from fractions import Fraction
from pathlib import Path

import acceld
import av
import numpy as np
import pytest
from helpers import run
from videos import ENCODERS, decode, encode, error_of, frames_of, pictures

SHAPE = 96, 128
LUMA = [0.299, 0.587, 0.114]
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/video/sharpen.py"


@pytest.fixture
def device(open_device):
    return open_device("webcodecs")


def with_alpha(pixels):
    return np.dstack([pixels, pixels[..., 0]])


def outcomes(decoder, packets):
    """Each frame's pixels or error, by its timestamp."""
    results = {}
    for timestamp, image in decoder.frames(packets):
        try:
            results[timestamp] = image.numpy()
        except acceld.InvalidArgument as error:
            results[timestamp] = str(error)
    return results


def test_every_codec_decodes_as_ffmpeg_does_in_the_order_of_display(device):
    for codec in ENCODERS:
        packets = encode(codec, pictures(30), gop=12)
        in_order = sorted(packets, key=lambda packet: packet.timestamp) == packets
        assert in_order == (codec != "h264")
        decoded = outcomes(device.decoder(codec, SHAPE), packets)
        assert list(decoded) == list(range(30))
        for pixels, expected in zip(decoded.values(), decode(codec, packets), strict=True):
            assert np.abs(pixels[..., :3] - expected.astype(int)).max() <= 3, codec
            assert (pixels[..., 3] == 255).all()


def test_colours_follow_the_label_of_the_stream_or_else_what_the_client_says(device):
    (original,) = pictures(1)
    cases = [
        ({"matrix": "ITU601", "labelled": True}, {}),
        ({"matrix": "ITU709", "labelled": True}, {}),
        ({"matrix": "ITU709", "labelled": True, "full_range": True}, {}),
        ({"matrix": "ITU709", "full_range": True}, {"matrix": "bt709", "full_range": True}),
    ]
    # VP8 has no label.
    for codec in ("h264", "vp9", "av1"):
        for made, told in cases:
            decoder = device.decoder(codec, SHAPE, **told)
            pixels = outcomes(decoder, encode(codec, [original] * 2, **made))[0]
            assert np.abs((pixels[..., :3] - original.astype(int)).mean(axis=2)).mean() < 3
            # Another matrix would be off by three times as much.
            assert error_of(pixels, original) < 5, (codec, made)


def test_chroma_may_have_more_samples(device):
    originals = list(pictures(2, (90, 122)))
    for format in ("yuv422p", "yuv444p"):
        packets = encode("h264", originals, format=format)
        decoded = outcomes(device.decoder("h264", (90, 122)), packets)
        assert error_of(list(decoded.values()), decode("h264", packets)) < 2, format


def test_ffmpeg_decodes_what_every_encoder_makes(device):
    # Neither length is a multiple of the converter's blocks.
    for codec, shape in zip(ENCODERS, [(90, 122), (91, 123), (91, 123), (90, 122)], strict=True):
        originals = list(pictures(26, shape))
        encoder, image = device.encoder(codec, shape, bitrate=2e6), device.empty_image(shape)
        packets = []
        for number, pixels in enumerate(originals):
            image.write(with_alpha(pixels))
            packets += encoder.encode(image, 100 + number, key=number == 7)
        assert packets, "it keeps no more than its frames in flight"
        packets += encoder.flush()
        assert [each.timestamp for each in packets] == list(range(100, 126))
        assert [number for number, each in enumerate(packets) if each.key] == [0, 7]
        assert error_of(decode(codec, packets), originals) < 5, codec
        again = outcomes(device.decoder(codec, shape), packets)
        assert error_of(list(again.values()), originals) < 5, codec


def test_a_corrupt_packet_is_named_and_costs_only_the_frames_that_need_it(device):
    kept = device.array([1, 2, 3])
    for codec in ENCODERS:
        packets = encode(codec, pictures(24), gop=12)
        decoder = device.decoder(codec, SHAPE)
        sound = outcomes(decoder, packets)
        first, key = 24 + 1, next(i for i, each in enumerate(packets) if each.key and i > 0)
        # An H.264 slice that refers to no parameters, and for the others a header that is wrong.
        noise = b"\0\0\0\1\x41\x80\0\0\0\x80" if codec == "h264" else b"\x32\xff\xff\xff\xff"
        packets[6] = dataclasses.replace(packets[6], data=noise)
        results = outcomes(decoder, packets)
        for number, packet in enumerate(packets):
            result = results[packet.timestamp]
            if 6 <= number < key:
                cause = "is corrupt" if number == 6 else "before it is corrupt"
                assert f"frame {first + 6} {cause}" in result, (codec, number)
            else:
                np.testing.assert_array_equal(result, sound[packet.timestamp], f"{codec} {number}")
    assert kept.numpy().tolist() == [1, 2, 3]


def test_a_failed_frame_is_reported_once_and_the_encoder_goes_on(device):
    packets = encode("vp8", pictures(8), gop=4)
    packets[3] = dataclasses.replace(packets[3], data=b"\x32\xff\xff\xff\xff")
    encoder, result = device.encoder("vp8", SHAPE), []
    for timestamp, image in device.decoder("vp8", SHAPE).frames(packets):
        result += encoder.encode(image, timestamp)
    with pytest.raises(acceld.InvalidArgument, match="frame 3 is corrupt"):
        encoder.flush()
    result += encoder.flush()
    assert [each.timestamp for each in result] == [0, 1, 2, 4, 5, 6, 7]
    assert len(decode("vp8", result)) == 7


def test_misuse_is_named_and_gives_no_wrong_frame(device):
    packets = encode("h264", pictures(8))
    decoder = device.decoder("h264", SHAPE)
    assert "no key frame" in outcomes(decoder, packets[1:2])[packets[1].timestamp]
    numbered = [dataclasses.replace(each, timestamp=i) for i, each in enumerate(packets)]
    assert "order of their timestamps" in str(outcomes(decoder, numbered)[2])
    assert "has 128x96 pixels, not 64x64" in outcomes(device.decoder("h264", (64, 64)), packets)[0]
    ((_, small),) = decoder.frames(packets[:1], out=device.empty_image((8, 8)))
    with pytest.raises(acceld.InvalidArgument, match="rgba8 images of 128x96"):
        small.numpy()
    for error, cause, make in [
        (acceld.Unsupported, "the codecs are h264", lambda: device.decoder("hevc", SHAPE)),
        (acceld.Unsupported, "even lengths", lambda: device.encoder("h264", (33, 33))),
        (acceld.InvalidArgument, "each side must have", lambda: device.encoder("vp8", (0, 8))),
        (
            acceld.InvalidArgument,
            "limit is 64",
            lambda: device.encoder("vp8", SHAPE, max_frames=65),
        ),
        (acceld.InvalidArgument, "frame rate", lambda: device.encoder("vp8", SHAPE, frame_rate=-1)),
        (acceld.InvalidArgument, "an image, not", lambda: device.encoder("vp8", SHAPE).encode(1)),
    ]:
        with pytest.raises(error, match=cause):
            make()
    assert error_of(outcomes(decoder, packets)[7], list(pictures(8))[7]) < 5


def test_frames_in_flight_are_charged_and_a_codec_does_not_outlast_parking(start):
    daemon = start("--backends=webcodecs,cpu", "--budget=session=500MiB")
    with acceld.connect(daemon.address) as session:
        with pytest.raises(acceld.Unsupported, match="video"):
            session.device("cpu").decoder("vp8", SHAPE)
        device = session.device("webcodecs")
        large = device.encoder("vp8", (1024, 2048))
        with pytest.raises(acceld.OutOfMemory):
            device.encoder("vp8", (1024, 2048))
        large.free()
        decoder, kept = device.decoder("vp8", (1024, 2048)), device.array([1, 2, 3])
        daemon.restart()
        assert kept.numpy().tolist() == [1, 2, 3]
        ((_, image),) = decoder.frames([acceld.Packet(b"", 0, True)])
        with pytest.raises(acceld.UnknownObject, match="it was a video codec"):
            image.numpy()


@pytest.fixture
def example(start, tmp_path):
    variables = os.environ | {"ACCELD_ADDRESS": start("--backends=webcodecs").address}
    return lambda *arguments: run(sys.executable, EXAMPLE, *arguments, cwd=tmp_path, env=variables)


def test_the_example_matches_a_reference_filter(example, tmp_path):
    with av.open(tmp_path / "in.mp4", "w") as file:
        stream = file.add_stream("libx264", 30, options={"crf": "12"}, width=128, height=96)
        for frame in [*frames_of(pictures(40)), None]:
            file.mux(stream.encode(frame))

    def read(name):
        with av.open(tmp_path / name) as file:
            frames = list(file.decode(video=0))
        return [each.time for each in frames], [each.to_ndarray(format="rgb24") for each in frames]

    times, source = read("in.mp4")
    padded = np.pad(np.array(source, float), ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    around = padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
    expected = np.clip(3 * padded[:, 1:-1, 1:-1] - around / 2, 0, 255).round().astype(np.uint8)
    for name, codec in (("out.webm", "vp9"), ("out.mp4", "h264")):
        example("in.mp4", name, codec)
        shown, result = read(name)
        np.testing.assert_allclose(shown, times, atol=1e-3)
        reference = decode(codec, encode(codec, expected))
        assert error_of(result, expected) < 1.2 * error_of(reference, expected)
        # That error is too large to tell it from the source, but the change in brightness does.
        made, wanted = (
            np.subtract(each, source, dtype=float) @ LUMA for each in (result, expected)
        )
        assert np.sum(made * wanted) / np.sum(wanted**2) == pytest.approx(1, abs=0.35)


def write_clip(path, aspect):
    """As a phone records it, upright and with a tone. An edit cuts 3 of its 18 frames."""
    with av.open(path, "w") as file:
        video = file.add_stream("libx264", 30, width=128, height=96)
        video.set_display_rotation(-90)
        video.codec_context.sample_aspect_ratio = aspect
        audio = file.add_stream("aac", 44100, layout="mono")
        for frame in frames_of(pictures(18)):
            frame.pts -= 3
            file.mux(video.encode(frame))
        tone = np.sin(2 * np.pi * 440 * np.arange(22050) / 44100, dtype=np.float32)[None] / 2
        sound = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        sound.sample_rate, sound.pts = 44100, 0
        file.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])


def test_the_example_keeps_the_sound_rotation_aspect_and_cuts(example, tmp_path):
    for name, aspect in (("out.webm", Fraction(1)), ("out.mp4", Fraction(4, 3))):
        write_clip(tmp_path / "in.mp4", aspect)
        assert "wrote 15 frames" in example("in.mp4", name)
        with av.open(tmp_path / name) as file:
            assert file.streams.video[0].sample_aspect_ratio == aspect
            frames = list(file.decode())
        shown = [each for each in frames if isinstance(each, av.VideoFrame)]
        assert [each.rotation for each in shown] == [-90] * 15
        assert error_of(shown[0].to_ndarray(format="rgb24"), list(pictures(4))[3]) < 12
        heard = [each for each in frames if isinstance(each, av.AudioFrame)]
        samples = np.concatenate([each.to_ndarray()[0] for each in heard])
        seconds = len(samples) / heard[0].sample_rate
        assert seconds == pytest.approx(0.5, abs=0.05)
        assert np.abs(np.fft.rfft(samples)).argmax() / seconds == pytest.approx(440, abs=4)
    for arguments, cause in [
        (("in.mp4", "new.webm"), "not square"),
        (("in.mp4", "new.webm", "h264"), "cannot hold h264"),
        (("in.mp4", "./in.mp4"), "overwrite the input"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            example(*arguments)
    assert not (tmp_path / "new.webm").exists()
