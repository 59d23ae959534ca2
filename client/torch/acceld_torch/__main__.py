"""python -m acceld_torch: runs a script that was written for "cuda"."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

import torch

from acceld_torch import _cuda_names


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m acceld_torch",
        description='Runs a PyTorch script, in which "cuda" then means the daemon\'s device.',
    )
    parser.add_argument(
        "--build", action="store_true", help="only build the libraries for this PyTorch"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module by name")
    parser.add_argument("script", nargs="?")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.build:
        # Importing the package has done it.
        print(f"acceld_torch is built for PyTorch {torch.__version__}")
        return
    if options.script is None:
        parser.error("name a script")
    if not (options.is_module or os.path.exists(options.script)):
        parser.error(f"there is no {options.script}")
    try:
        _cuda_names.install()
    except RuntimeError as error:
        parser.exit(1, f"acceld_torch: {error}\n")
    sys.argv = [options.script, *options.arguments]
    if options.is_module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(options.script))
        runpy.run_path(options.script, run_name="__main__")


if __name__ == "__main__":
    main()
