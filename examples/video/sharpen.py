"""Sharpens a video in a browser. Only compressed packets cross the network.

usage: sharpen.py INPUT OUTPUT [CODEC]

It needs PyAV (`pip install "av>=19.1"`) for the containers, and a daemon with
`--backends=webcodecs` or an attached browser. The output keeps the input's sound.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import acceld
import av
from containers import read_packets, write_packets

# FFmpeg's numbers for a matrix and a range.
BT709, FULL_RANGE = 1, 2


def sharpen(device: acceld.Device, source: av.VideoStream, codec: str) -> Iterator[acceld.Packet]:
    stream = source.codec_context
    shape = stream.height, stream.width
    decoder = device.decoder(
        stream.codec.canonical_name,
        shape,
        extradata=stream.extradata,
        matrix="bt709" if stream.colorspace == BT709 else None,
        full_range=stream.color_range == FULL_RANGE,
    )
    encoder = device.encoder(codec, shape, frame_rate=float(source.guessed_rate or 30))
    kernel = device.compile(Path(__file__).with_name("sharpen.wgsl")).kernel()
    picture, result = device.empty_image(shape), device.empty_image(shape)
    hidden: set[int] = set()
    for timestamp, frame in decoder.frames(read_packets(source, hidden), out=picture):
        if timestamp not in hidden:
            kernel(frame, result, grid=(-(-shape[1] // 16), -(-shape[0] // 8)))
            yield from encoder.encode(result, timestamp)
    yield from encoder.flush()


def main(source_path: str, target_path: str, codec: str = "vp9") -> None:
    if Path(source_path).resolve() == Path(target_path).resolve():
        sys.exit("the output would overwrite the input")
    with acceld.connect() as session, av.open(source_path) as source:
        packets = sharpen(session.device("webcodecs"), source.streams.video[0], codec)
        count = write_packets(target_path, codec, packets, source_path)
    print(f"wrote {count} frames to {target_path}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
