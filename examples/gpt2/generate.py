"""Continues a text with distilgpt2, on a device of a running daemon.

It needs `pip install huggingface_hub safetensors tokenizers`.
"""

import argparse
import itertools
from pathlib import Path

import acceld
from huggingface_hub import snapshot_download
from model import Gpt2
from safetensors.numpy import load_file
from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to share one GPU is")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name, or a folder")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add")
    flags = parser.parse_args()

    folder = Path(flags.model)
    if not folder.is_dir():
        folder = Path(
            snapshot_download(flags.model, allow_patterns=["model.safetensors", "tokenizer.json"])
        )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    weights = {
        name.removeprefix("transformer."): each
        for name, each in load_file(folder / "model.safetensors").items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))  # The causal mask.
    }
    tokens = tokenizer.encode(flags.prompt).ids
    context, most = len(tokens) + flags.tokens, len(weights["wpe.weight"])
    if not tokens or context > most:
        parser.error(f"it needs a prompt, and at most {most} tokens in all")
    with acceld.connect() as session:
        model = Gpt2(session.device(flags.device), weights, context)
        tokens += itertools.islice(model.generate(tuple(tokens)), flags.tokens)
    print(tokenizer.decode(tokens, skip_special_tokens=False))


if __name__ == "__main__":
    main()
