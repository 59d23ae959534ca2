"""Times PyTorch on acceld beside native PyTorch, each side in a process of its own.

It needs a daemon on this host, whose TCP address is in $ACCELD_ADDRESS.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time

import torch
from slow_link import slow_link
from torch import nn
from torch.nn import functional

SLOW_LINK_SECONDS = 0.01
WIDTH, HEADS, LAYERS, VOCABULARY, PROMPT, POSITIONS = 768, 12, 6, 50_257, 32, 256


def median_ms(step, warm_up, runs):
    """Each step ends by reading a value back."""
    times = []
    for _ in range(warm_up + runs):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[warm_up:])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.combine = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x, keys, values):
        parts = self.project(x).split(WIDTH, -1)
        query, key, value = (each.view(1, 1, HEADS, -1).transpose(1, 2) for each in parts)
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        attended = functional.scaled_dot_product_attention(query, keys, values)
        x = x + self.combine(attended.transpose(1, 2).reshape(1, 1, WIDTH))
        x = x + self.narrow(functional.gelu(self.widen(self.norm(x)), approximate="tanh"))
        return x, keys, values


class Decoder(nn.Module):
    """It has distilgpt2's shapes, and a cache that grows with each token."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        nn.init.normal_(self.words.weight, std=0.02)

    def forward(self, token, cache):
        x = self.words(token) + self.positions.weight[cache[0][0].shape[2]]
        grown = []
        for layer, pair in zip(self.layers, cache, strict=True):
            x, *pair = layer(x, *pair)
            grown.append(pair)
        return functional.linear(self.norm(x), self.words.weight).argmax(), grown


def decode(device, compiled=False):
    with torch.device(device):
        model = Decoder()
        shape = (1, HEADS, PROMPT, WIDTH // HEADS)
        cache = [[torch.randn(shape), torch.randn(shape)] for _ in range(LAYERS)]
    run = torch.compile(model, backend="acceld") if compiled else model
    tokens = [1]

    @torch.no_grad()
    def step():
        best, cache[:] = run(torch.tensor([tokens[-1:]], device=device), cache)
        tokens.append(best.item())

    return median_ms(step, 20, 200), tokens


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.main = nn.Sequential(
            *normalized(inputs, outputs, 3, stride), nn.ReLU(True), *normalized(outputs, outputs, 3)
        )
        self.skip = nn.Sequential(*(normalized(inputs, outputs, 1, stride) if stride > 1 else ()))

    def forward(self, x):
        return functional.relu(self.main(x) + self.skip(x))


def normalized(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def train(device, uploads=False):
    """ResNet-18, with a batch of 64 pictures of 224 x 224."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    with torch.device(device):
        stem = [*normalized(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
        model = nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)
        pictures, labels = torch.randn(64, 3, 224, 224), torch.randint(1000, (64,))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    pictures = pictures.cpu() if uploads else pictures

    def step():
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(pictures.to(device)), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    return median_ms(step, 4, 30), losses[:2]


def tiny(device):
    start, sums = torch.zeros(16, device=device), []

    def step():
        x = start
        for _ in range(10_000):
            x = x + 1
        sums.append(x[0].item())

    return median_ms(step, 1, 7), sums


CASES = {
    "train": train,
    "train_uploading": lambda device: train(device, uploads=True),
    "decode": decode,
    "decode_compiled": lambda device: decode(device, compiled=device == "acceld"),
    "tiny_operations": tiny,
}


def run_side(device, cases, **variables):
    command = [sys.executable, __file__, "--side", device, "--cases", ",".join(cases)]
    output = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout)


def report(side, results, native):
    for case, (ms, values) in results.items():
        reference, expected = native[case]
        # A seed gives the same numbers on both, but sums on a GPU have no fixed order.
        torch.testing.assert_close(values, expected, rtol=1e-3, atol=0)
        print(f"{side:12}{case:18}{ms:9.3f} ms {ms / reference:6.2f} x native", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--native", default="cuda", help="PyTorch's own name for the device")
    parser.add_argument("--local", help="the daemon's Unix socket, for one more side")
    parser.add_argument("--peer_libcuda", help="another libcuda, whose server is running")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = options.cases.split(",")
    if options.side:
        if options.side == "acceld":
            importlib.import_module("acceld_torch")
        seeded = (case for case in cases if torch.manual_seed(0))
        print(json.dumps({case: CASES[case](options.side) for case in seeded}))
        return
    native = run_side(options.native, cases)
    report("native", native, native)
    report("TCP", run_side("acceld", cases), native)
    if options.local:
        report("same host", run_side("acceld", cases, ACCELD_ADDRESS=options.local), native)
    if "train" in cases:
        with slow_link(os.environ["ACCELD_ADDRESS"], SLOW_LINK_SECONDS) as address:
            slow = run_side("acceld", ["train"], ACCELD_ADDRESS=address)
        report("10 ms link", slow, native)
        trips = (slow["train"][0] - native["train"][0]) / (1e3 * SLOW_LINK_SECONDS)
        print(f"{'':30}native plus {trips:.2f} round trips")
    if options.peer_libcuda:
        theirs = [case for case in cases if case != "decode_compiled"]
        report("peer", run_side("cuda", theirs, LD_PRELOAD=options.peer_libcuda), native)


if __name__ == "__main__":
    main()
