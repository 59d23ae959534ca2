"""The GPT-2 example: a small model against NumPy, and distilgpt2 against Transformers."""

import itertools
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import run

EXAMPLE = Path(__file__).parents[2] / "examples/gpt2"


def small_weights():
    random = np.random.default_rng(5)
    shapes = {
        "wte.weight": (301, 128),
        "wpe.weight": (32, 128),
        "ln_f.weight": 128,
        "ln_f.bias": 128,
    }
    parts = {
        "ln_1": (128,),
        "ln_2": (128,),
        "attn.c_attn": (128, 384),
        "attn.c_proj": (128, 128),
        "mlp.c_fc": (128, 512),
        "mlp.c_proj": (512, 128),
    }
    for layer, (name, shape) in itertools.product(range(2), parts.items()):
        shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1]}
    return {name: 0.3 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def next_by_numpy(weights, tokens):
    """From the whole text at once, with no cache."""

    def affine(x, name, product=np.matmul):
        return product(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]

    def normalised(x, name):
        return affine(
            (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-5)[:, None], name, np.multiply
        )

    count = len(tokens)
    x = weights["wte.weight"][tokens].astype(float) + weights["wpe.weight"][:count]
    for h in ("h.0", "h.1"):
        q, k, v = (
            affine(normalised(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
            .reshape(count, 3, 2, 64)
            .transpose(1, 2, 0, 3)
        )
        shares = np.tril(np.exp(q @ k.mT / 8))
        x = x + affine(np.hstack(shares / shares.sum(2)[..., None] @ v), f"{h}.attn.c_proj")
        wide = affine(normalised(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + affine(
            wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))),
            f"{h}.mlp.c_proj",
        )
    return int(np.argmax(weights["wte.weight"] @ normalised(x, "ln_f")[-1]))


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda", "pjrt"])
def test_a_small_model_gives_numpys_tokens(open_device, backend):
    device, weights, tokens = open_device(backend), small_weights(), [7, 300, 150]
    device.info.limits.max_storage_binding_bytes = 100_000  # So that it splits its table.
    model = runpy.run_path(EXAMPLE / "model.py")["Gpt2"](device, weights, 20)
    for token in model.generate(tuple(tokens)):
        assert token == next_by_numpy(weights, tokens)
        tokens.append(token)
    assert (len(tokens), len(set(tokens)) > 5) == (21, True)


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_distilgpt2_writes_what_the_reference_does(start, backend):
    transformers = pytest.importorskip("transformers")
    name, prompt = "distilbert/distilgpt2", "In a small village by the sea, the fishermen"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip("the model cannot be downloaded")
    reference = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = reference.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=30, do_sample=False
    )[0]
    environment = os.environ | {"ACCELD_ADDRESS": start(f"--backends={backend}").address}
    written = run(sys.executable, EXAMPLE / "generate.py", prompt, env=environment)
    assert written == tokenizer.decode(tokens, clean_up_tokenization_spaces=False) + "\n"
