"""Reads and writes the containers of sharpen.py with PyAV, since acceld handles only packets."""

import heapq
import struct
import tempfile
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, cast

import acceld
import av
from av.container import InputContainer, OutputContainer


def read_packets(video: av.VideoStream, hidden: set[int]) -> Iterator[acceld.Packet]:
    """Adds to `hidden` the timestamps of frames that an edit has cut, but that others need."""
    for packet in video.container.demux(video):  # type: ignore[attr-defined]
        if packet.is_discard:
            hidden.add(packet.pts)
        if packet.size:
            yield acceld.Packet(bytes(packet), packet.pts, packet.is_keyframe)


def write_packets(
    target_path: str, codec: str, packets: Iterable[acceld.Packet], source_path: str
) -> int:
    """Takes the sound, rotation and aspect ratio from the source. Returns the number of frames."""
    with (
        av.open(source_path) as source,
        av.open(target_path, "w") as target,
        tempfile.TemporaryFile() as scratch,
    ):
        original = source.streams.video[0]
        _check(target, codec, original)
        # A container's header needs what FFmpeg learns only by reading the packets back.
        with av.open(scratch, "w", "nut") as frames:
            count = _write_frames(frames, codec, packets, original)
        scratch.seek(0)
        with av.open(scratch, "r") as frames:
            video = target.add_stream_from_template(frames.streams.video[0], opaque=True)
            video.codec_context.sample_aspect_ratio = original.sample_aspect_ratio or 1
            if matrix := original.codec_context.coded_side_data.get("display_matrix"):
                video.set_display_matrix(struct.unpack("9i", matrix))
            sounds = {each.index: _add_sound(target, each) for each in source.streams.audio}
            parts = _copy(frames.demux(), video), _carry_sounds(source, sounds)
            for packet in heapq.merge(*parts, key=_time_of):
                target.mux(packet)
    return count


def _check(target: OutputContainer, codec: str, original: av.VideoStream) -> None:
    kind = target.format.name
    if codec not in target.supported_codecs:
        raise ValueError(f"a file of the kind {kind} cannot hold {codec}")
    if (original.sample_aspect_ratio or 1) != 1 and kind not in ("mp4", "mov"):
        raise ValueError("the pixels are not square, which PyAV can note only in an .mp4 or .mov")


def _write_frames(
    file: OutputContainer, codec: str, packets: Iterable[acceld.Packet], original: av.VideoStream
) -> int:
    rate, count = original.guessed_rate, 0
    stream = file.add_mux_stream(codec, rate, width=original.width, height=original.height)
    for each in packets:
        packet = av.Packet(each.data)
        packet.stream, packet.time_base = stream, original.time_base
        packet.pts = packet.dts = each.timestamp
        packet.is_keyframe = each.key
        file.mux(packet)
        count += 1
    return count


def _add_sound(target: OutputContainer, sound: av.AudioStream) -> av.AudioStream:
    context = sound.codec_context
    if context.codec.canonical_name in target.supported_codecs:
        return target.add_stream_from_template(sound, opaque=True)
    stream = target.add_stream(target.default_audio_codec, 48000, layout=f"{context.channels}c")
    return cast(av.AudioStream, stream)


def _carry_sounds(
    source: InputContainer, sounds: dict[int, av.AudioStream]
) -> Iterator[av.Packet[Any]]:
    """Copies a track, or encodes it again if the target cannot hold its codec."""
    for packet in source.demux(audio=list(range(len(sounds)))) if sounds else ():
        stream = sounds[cast(av.AudioStream, packet.stream).index]
        if not stream.codec_context.is_encoder:
            yield from _copy([packet], stream)
            continue
        for frame in packet.decode():
            yield from stream.encode(frame)
        if not packet.size:
            yield from stream.encode(None)


def _copy(packets: Iterable[av.Packet[Any]], stream: av.stream.Stream) -> Iterator[av.Packet[Any]]:
    for packet in packets:
        if packet.size:
            packet.stream = stream
            yield packet


def _time_of(packet: av.Packet[Any]) -> Fraction:
    return (packet.dts or 0) * packet.time_base
