"""Trains a small network to tell three spirals apart, on a device of a running daemon."""

import argparse

import acceld
import numpy as np
from acceld import Array

CLASSES, WIDTH, BATCH = 3, 32, 128


def spirals(random: acceld.random.Generator, count: int) -> tuple[Array, Array]:
    """Points, and the spiral that each lies on."""
    labels = random.integers(CLASSES, size=count, dtype=np.int32)
    radius = random.uniform(0.1, 1, count, dtype=np.float32)
    noise = random.normal(0, 0.15, count, dtype=np.float32)
    angle = labels.astype(np.float32) * (2 * np.pi / CLASSES) + 4 * radius + noise
    return acceld.stack([radius * acceld.cos(angle), radius * acceld.sin(angle)], axis=1), labels


class Network:
    """One hidden layer, trained by gradient descent with momentum."""

    def __init__(self, random: acceld.random.Generator) -> None:
        shapes = [(2, WIDTH), (WIDTH,), (WIDTH, CLASSES), (CLASSES,)]
        self.parameters = [random.normal(0, 0.5, shape, dtype=np.float32) for shape in shapes]
        self.velocities = [acceld.zeros_like(each) for each in self.parameters]

    def forward(self, points: Array) -> tuple[Array, Array]:
        """The hidden layer, and a score for each class."""
        w1, b1, w2, b2 = self.parameters
        hidden = acceld.maximum(points @ w1 + b1, 0)
        return hidden, hidden @ w2 + b2

    @acceld.jit
    def step(self, points: Array, labels: Array, rate: float) -> Array:
        """Updates the parameters in place, and returns the loss. It is traced only once."""
        hidden, scores = self.forward(points)
        scores -= scores.max(axis=1, keepdims=True)
        log_shares = scores - acceld.log(acceld.exp(scores).sum(axis=1, keepdims=True))
        is_right = labels[:, None] == acceld.arange(CLASSES, dtype=np.int32)
        outer = (acceld.exp(log_shares) - is_right) / len(points)
        inner = (outer @ self.parameters[2].T) * (hidden > 0)
        gradients = [points.T @ inner, inner.sum(axis=0), hidden.T @ outer, outer.sum(axis=0)]
        for parameter, velocity, gradient in zip(
            self.parameters, self.velocities, gradients, strict=True
        ):
            velocity[...] = 0.9 * velocity + gradient
            parameter -= rate * velocity
        return -(log_shares * is_right).sum(axis=1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=400)
    flags = parser.parse_args()

    with acceld.connect() as session:
        random = acceld.random.default_rng(1, device=session.device(flags.device))
        network = Network(random)
        points, labels = spirals(random, 16 * BATCH)
        for step in range(flags.steps):
            batch = slice(step % 16 * BATCH, (step % 16 + 1) * BATCH)
            loss = network.step(points[batch], labels[batch], rate=0.3 * (1 - step / flags.steps))
            if step % 100 == 0:
                print(f"step {step}: loss {loss:.3f}")
        points, labels = spirals(random, 1000)
        right = network.forward(points)[1].argmax(axis=1) == labels
        print(f"accuracy on new points: {right.mean(dtype=np.float32):.1%}")


if __name__ == "__main__":
    main()
