"""Writes a folder of kernels for evaluate.py, and answers.json with what it should find.

A tenth crash, hang or do not compile, and a twentieth are wrong. Each of the others waits on the
device's own clock, so that its time is known.
"""

import argparse
import json
import random
from pathlib import Path
from string import Template

import numpy as np

LANGUAGES = {
    "cu": Template("""\
#include <assert.h>
#include <stdint.h>

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void square(const float* x, float* y, unsigned n) {
  const uint64_t start = nanoseconds();
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) { $statement }
  while (i == 0 && nanoseconds() - start < $nanoseconds) {}
}
"""),
    "c": Template("""\
#include <assert.h>
#include <time.h>

static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

ACCELD_KERNEL void square(const acceld_group* g, const float* x, float* y, unsigned n) {
  const uint64_t start = nanoseconds();
  for (size_t i = acceld_begin(g, 0); i < acceld_end(g, 0, n); ++i) { $statement }
  while (g->id[0] == 0 && nanoseconds() - start < $nanoseconds) {}
}
"""),
}

RIGHT = ("ok", "y[i] = x[i] * x[i] + 1;")
WRONG = [("wrong", "y[i] = x[i] * x[i] - 1;"), ("wrong", "if (i % 100) y[i] = x[i] * x[i] + 1;")]
BROKEN = [
    ("crash", "y[i + (1ull << 44)] = x[i];"),
    ("hang", "while (i == 7 && ((const volatile float*)x)[i] < 1e30f) {}"),
    ("compile error", "y[i] = sqare(x[i]);"),
    ("crash", "assert(i != 7); y[i] = x[i];"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--language", choices=LANGUAGES, default="cu")
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    for stale in flags.folder.glob("kernel_[0-9][0-9][0-9][0-9].c*"):
        stale.unlink()
    x = np.random.default_rng(1).standard_normal(100_000, np.float32)
    np.save(flags.folder / "input.npy", x)
    np.save(flags.folder / "expected.npy", x * x + 1)

    kinds = [BROKEN[i % len(BROKEN)] for i in range(flags.count // 10)]
    kinds += [WRONG[i % len(WRONG)] for i in range(flags.count // 20)]
    kinds += [RIGHT] * (flags.count - len(kinds))
    chance = random.Random(1)
    chance.shuffle(kinds)
    answers = {}
    for number, (verdict, statement) in enumerate(kinds):
        name = f"kernel_{number:04}.{flags.language}"
        nanoseconds = chance.randrange(300_000, 3_000_000)
        text = LANGUAGES[flags.language].substitute(statement=statement, nanoseconds=nanoseconds)
        (flags.folder / name).write_text(text)
        answers[name] = {
            "verdict": verdict,
            "seconds": nanoseconds / 1e9 if verdict == "ok" else None,
        }
    (flags.folder / "answers.json").write_text(json.dumps(answers, indent=1))


if __name__ == "__main__":
    main()
