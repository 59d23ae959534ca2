"""Times webgpu and webcodecs, beside the same work as a script in the same tab.

usage: ./dev exec python tests/bench/browser.py [ROUNDS [WORD]]

With a word, it runs only the cases that have it in their name.
"""

import base64
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import acceld
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/python"))
import videos  # noqa: E402
from agents import ATTACH, SOFTWARE_GPU, browser, process_group  # noqa: E402
from helpers import run  # noqa: E402

COUNT = """@group(0) @binding(0) var<storage, read_write> x: u32;
    @compute @workgroup_size(1) fn main() { x += 1; }"""
SHARPEN = (ROOT / "examples/video/sharpen.wgsl").read_text()
LAUNCHES, WAITS, BYTES, FRAMES, SHAPE, BITRATE = 20_480, 500, 64 << 20, 30, (720, 1280), 6_000_000
CODECS = {"h264": "avc1.640034", "vp9": "vp09.00.51.08"}


def timed(work):
    def seconds():
        work()
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return seconds


def pipelined_from_cpp():
    """On a daemon and a Chromium of its own."""
    report = json.loads(run("accelbench", "--device=webgpu", "--cases=pipelined_launch", "--json"))
    return report["cases"][0]["acceld"] / 1e6 * LAUNCHES


def cases(device, plain):
    """Each has a name, a function from seconds to text, its time through acceld, and plain ways."""
    kernel, x = device.compile(COUNT, "wgsl").kernel(), device.zeros(1, np.uint32)

    def pipelined():
        for _ in range(LAUNCHES):
            kernel(x, grid=1)
        device.synchronize()

    def waited():
        for _ in range(WAITS):
            kernel(x, grid=1).wait()

    batches = [
        functools.partial(plain, "launches", COUNT, LAUNCHES, together, False)
        for together in (64, 256, 2048)
    ]
    for language, ours in (("C++", pipelined_from_cpp), ("Python", timed(pipelined))):
        name = f"Pipelined launch from {language}"
        yield name, lambda t: f"{t / LAUNCHES * 1e6:.1f} us", ours, *batches
    each_waited = functools.partial(plain, "launches", COUNT, WAITS, 1, True)
    yield "Launch and wait", lambda t: f"{t / WAITS * 1e6:.0f} us", timed(waited), each_waited

    host, array = np.ones(BYTES, np.uint8), device.empty(BYTES, np.uint8)
    for name, work in (
        ("Upload", lambda: array.write(host)),
        ("Download", lambda: array.numpy(host)),
    ):
        moved = functools.partial(plain, "transfer", BYTES, name == "Upload")
        yield name, lambda t: f"{BYTES / t / 1e6:.0f} MB/s", timed(work), moved

    sharpen = device.compile(SHARPEN, "wgsl").kernel()
    picture, result = device.empty_image(SHAPE), device.empty_image(SHAPE)
    packets = videos.encode("h264", videos.pictures(FRAMES, SHAPE), bitrate=BITRATE)
    texts = [base64.b64encode(each.data).decode() for each in packets]

    def transcode(codec):
        encoder, made = device.encoder(codec, SHAPE, bitrate=BITRATE), []
        for timestamp, frame in device.decoder("h264", SHAPE).frames(packets, out=picture):
            sharpen(frame, result, grid=(SHAPE[1] // 16, SHAPE[0] // 8))
            made += encoder.encode(result, timestamp)
        assert len(made + encoder.flush()) == FRAMES

    for codec, full in CODECS.items():
        config = {
            "codec": full,
            "width": SHAPE[1],
            "height": SHAPE[0],
            "bitrate": BITRATE,
            "framerate": 30,
        }
        yield (
            f"H.264 to {codec}, 720p",
            lambda t: f"{FRAMES / t:.1f} frames/s",
            timed(functools.partial(transcode, codec)),
            functools.partial(plain, "transcode", SHARPEN, texts, config),
        )


def main(rounds=9, word=""):
    flags = "--backends=dummy", "--listen=127.0.0.1:0", "--metrics_listen=none", "--quiet", ATTACH
    bundler = Path(os.environ["ACCELD_HEADERS"], "bin/esbuild")
    with (
        tempfile.TemporaryDirectory() as folder,
        process_group(
            ["acceld", *flags, f"--state_dir={folder}"], stdout=subprocess.PIPE, text=True
        ) as daemon,
        browser(folder, *SOFTWARE_GPU) as tab,
    ):
        address = daemon.stdout.readline().split()[2].removeprefix("listen=")
        tab.open(run("accelctl", "--address", address, "attach").strip())
        tab.evaluate(run(bundler, "--bundle", ROOT / "tests/bench/browser/plain.ts"))

        def plain(function, *arguments):
            return tab.evaluate(f"{function}(...{json.dumps(arguments)})")

        print("| | Through acceld | A plain page | Time, as a ratio |\n|---|---|---|---|")
        with acceld.connect(address) as session:
            for name, text, *ways in cases(session.device("webcodecs"), plain):
                if word not in name:
                    continue
                times = [[way() for way in ways] for _ in range(int(rounds))]
                through, *others = map(statistics.median, zip(*times, strict=True))
                plainly = min(others)
                print(
                    f"| {name} | {text(through)} | {text(plainly)} | {through / plainly:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
