"""Sharpens a video in a browser. Only compressed packets cross the network.

usage: sharpen.py INPUT OUTPUT [CODEC]

It needs PyAV (`pip install "av>=19.1"`) for the containers, and a daemon with
`--backends=webcodecs` or an attached browser. The output has only the frames: no sound, and no
rotation or aspect ratio that the input's container may have.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import acceld
import av

# FFmpeg's numbers for a matrix and a range.
BT709, FULL_RANGE = 1, 2


def sharpen(
    device: acceld.Device, source: av.VideoStream, codec: str, rate: float
) -> Iterator[acceld.Packet]:
    stream = source.codec_context
    shape = stream.height, stream.width
    decoder = device.decoder(
        stream.codec.canonical_name,
        shape,
        extradata=stream.extradata,
        matrix="bt709" if stream.colorspace == BT709 else None,
        full_range=stream.color_range == FULL_RANGE,
    )
    encoder = device.encoder(codec, shape, frame_rate=rate)
    kernel = device.compile(Path(__file__).with_name("sharpen.wgsl")).kernel()
    picture, result = device.empty_image(shape), device.empty_image(shape)
    packets = (
        acceld.Packet(bytes(packet), packet.pts, packet.is_keyframe)
        for packet in source.container.demux(source)  # type: ignore[attr-defined]
        if packet.size
    )
    for timestamp, frame in decoder.frames(packets, out=picture):
        kernel(frame, result, grid=(-(-shape[1] // 16), -(-shape[0] // 8)))
        yield from encoder.encode(result, timestamp)
    yield from encoder.flush()


def main(source_path: str, target_path: str, codec: str = "vp9") -> None:
    with (
        acceld.connect() as session,
        av.open(source_path) as source_file,
        av.open(target_path, "w") as target_file,
    ):
        source = source_file.streams.video[0]
        stream, rate = source.codec_context, source.guessed_rate or 30
        target = target_file.add_mux_stream(codec, rate, width=stream.width, height=stream.height)
        count = 0
        for result in sharpen(session.device("webcodecs"), source, codec, float(rate)):
            packet = av.Packet(result.data)
            packet.stream, packet.time_base = target, source.time_base
            packet.pts = packet.dts = result.timestamp
            packet.is_keyframe = result.key
            target_file.mux(packet)
            count += 1
    print(f"wrote {count} frames to {target_path}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
