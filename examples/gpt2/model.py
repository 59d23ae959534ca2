"""GPT-2 as lazy arrays: one tensor program for each token, on any device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import acceld
import numpy as np
from numpy.typing import NDArray

HEAD_WIDTH = 64


class Gpt2:
    """`weights` have Hugging Face's names. It attends to at most `context` tokens."""

    def __init__(
        self, device: acceld.Device, weights: Mapping[str, NDArray[Any]], context: int
    ) -> None:
        self._device = device
        self._context = context
        self._weights = {
            name: device.array(each) for name, each in weights.items() if name != "wte.weight"
        }
        self._layers = sum(name.endswith("ln_1.weight") for name in weights)
        words = weights["wte.weight"]
        self._heads = words.shape[1] // HEAD_WIDTH
        # Some devices bind less at once than the 147 MiB of this table.
        most = device.info.limits.max_storage_binding_bytes or words.nbytes
        self._words = [
            device.array(part) for part in np.array_split(words, -(-words.nbytes // most))
        ]
        self._step = acceld.jit(self._next_token)

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest token after the prompt, then after that, and so on."""
        if not 0 < len(prompt) <= self._context:
            raise ValueError(f"the prompt has {len(prompt)} tokens; it needs 1 to {self._context}")
        shape = (self._heads, self._context, HEAD_WIDTH)
        cache = [self._device.zeros(shape, wait=False) for _ in range(2 * self._layers)]
        token, position = self._device.zeros((), np.int64), self._device.zeros((), np.int32)
        for index in range(self._context):
            if index < len(prompt):
                self._device.update(token, prompt[index])
            self._step(token, position, *cache)
            if index + 1 >= len(prompt):
                yield int(token)

    def _linear(self, x: Any, name: str) -> Any:
        return x @ self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]

    def _normalise(self, x: Any, name: str) -> Any:
        centred = x - x.mean()
        scaled = centred * acceld.rsqrt((centred * centred).mean() + 1e-5)
        return scaled * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]

    def _embed(self, token: Any) -> Any:
        row, first = self._words[0].take(token, 0, mode="clip"), len(self._words[0])
        for part in self._words[1:]:
            row = acceld.where(token < first, row, part.take(token - first, 0, mode="clip"))
            first += len(part)
        return row

    def _next_token(self, token: Any, position: Any, *cache: Any) -> None:
        """It updates all its arguments in place, so every step runs on the same memory."""
        places = acceld.arange(self._context, dtype=np.int32)
        x = self._embed(token) + self._weights["wpe.weight"].take(position, 0, mode="clip")
        for layer in range(self._layers):
            name = f"h.{layer}"
            mixed = self._linear(self._normalise(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
            query, key, value = mixed.reshape(3, self._heads, HEAD_WIDTH)
            keys, values = cache[2 * layer : 2 * layer + 2]
            keys[:, position] = key
            values[:, position] = value
            scores = query[:, None] @ keys.mT * HEAD_WIDTH**-0.5
            scores = acceld.where(places <= position, scores, -np.inf)
            shares = acceld.exp(scores - scores.max(axis=-1, keepdims=True))
            attended = (shares / shares.sum(axis=-1, keepdims=True)) @ values
            x = x + self._linear(attended.reshape(-1), f"{name}.attn.c_proj")
            wide = self._linear(self._normalise(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
            wide = 0.5 * wide * (1 + acceld.tanh(0.7978845608 * (wide + 0.044715 * wide**3)))
            x = x + self._linear(wide, f"{name}.mlp.c_proj")
        x = self._normalise(x, "ln_f")
        logits = acceld.concatenate(part @ x for part in self._words)
        token[...] = logits.argmax()
        position += 1
