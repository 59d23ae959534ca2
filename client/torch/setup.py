"""Builds the libraries at install, if the environment that is being installed into has PyTorch.

Otherwise, as under an installer that hides that environment, the first import builds them.
"""

import importlib.util
import os
import runpy
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


def find_torch() -> Path | None:
    """pip takes the environment's packages off the path, but builds with its interpreter."""
    spec = importlib.util.find_spec("torch")
    folder = Path(sysconfig.get_path("platlib")) / "torch"
    if spec is not None and spec.origin is not None:
        folder = Path(spec.origin).parent
    return folder if (folder / "version.py").exists() else None


class BuildWithLibraries(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        folder = find_torch()
        if folder is None or self.editable_mode or os.environ.get("ACCELD_TORCH_SOURCE_ONLY"):
            return
        package = Path(self.build_lib).resolve() / "acceld_torch"
        sys.dont_write_bytecode = True
        builder = runpy.run_path(str(package / "_build.py"))
        builder["build"](builder["Torch"].at(folder), package / "_built")


setup(cmdclass={"build_py": BuildWithLibraries})
