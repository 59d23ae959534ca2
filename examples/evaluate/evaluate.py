"""Checks and times a folder of kernels, any of which may be wrong, crash, hang or not compile.

Each `.cu` or `.c` file has one kernel, which takes (const float* x, float* y, unsigned n) and is
run with a thread for each element. It must turn the folder's input.npy into its expected.npy.
make_kernels.py writes such a folder. For any other signature, see docs/evaluating.md.
"""

import argparse
import json
import sys
from pathlib import Path

import acceld
import numpy as np
from acceld.evaluator import Candidate, RecordedProblem, evaluate, find_kernels

FIELDS = ("kernel", "verdict", "seconds", "detail")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", help="by default cuda for .cu files, and cpu for .c files")
    parser.add_argument("--jobs", type=int, default=4, help="kernels in progress at once")
    parser.add_argument("--time_limit", type=float, default=2, help="seconds for one launch")
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    paths = find_kernels(flags.folder)
    for ending, device in ((".cu", "cuda"), (".c", "cpu")):
        if sources := [path for path in paths if path.suffix.lower() == ending]:
            flags.device = flags.device or device
            break
    else:
        parser.error(f"{flags.folder} has no .cu or .c files")

    x, y = (np.load(flags.folder / name) for name in ("input.npy", "expected.npy"))
    results = evaluate(
        RecordedProblem(x, y, rtol=1e-4, atol=1e-8),
        [Candidate(source, name=source.name) for source in sources],
        device=flags.device,
        jobs=flags.jobs,
        time_limit=flags.time_limit,
        progress=True,
    )

    if flags.json:
        rows = [{field: getattr(result, field) for field in FIELDS} for result in results]
        print(json.dumps(rows, indent=1))
        return
    for result in results:
        time = "" if result.seconds is None else f"{result.seconds * 1e6:.1f} µs"
        detail = " ".join(result.detail.split())[:100]
        print(f"{result.kernel}  {result.verdict:<13} {time:>10}  {detail}".rstrip())


if __name__ == "__main__":
    try:
        main()
    except (acceld.Error, OSError) as error:
        sys.exit(f"\nevaluate.py: {error}")
