"""Builds the package's two libraries against the PyTorch that is installed.

libtorch's C++ interface changes with each release, so they are built again whenever PyTorch has
changed. This module needs neither PyTorch nor the rest of the package to be imported, because an
installer runs it too.
"""

from __future__ import annotations

import concurrent.futures
import fcntl
import hashlib
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

_SOURCES = Path(__file__).parent / "csrc"
_OLDEST = (2, 10)
_IS_MAC = sys.platform == "darwin"
_SUFFIX = ".dylib" if _IS_MAC else ".so"
_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS", "-fvisibility=hidden"]


class BuildError(ImportError):
    pass


@dataclass(frozen=True)
class Torch:
    """An installation of PyTorch."""

    folder: Path
    version: str
    has_cuda: bool

    @staticmethod
    def at(folder: Path) -> Torch:
        facts = runpy.run_path(str(folder / "version.py"))
        version = facts["__version__"]
        if tuple(map(int, version.split(".")[:2])) < _OLDEST:
            oldest = ".".join(map(str, _OLDEST))
            raise BuildError(f"acceld_torch needs PyTorch {oldest} or later, and found {version}")
        return Torch(folder, version, facts.get("cuda") is not None)

    @property
    def libtorch(self) -> Path:
        return (self.folder / "lib" / f"libtorch_cpu{_SUFFIX}").resolve()

    @property
    def includes(self) -> list[Path]:
        # conda keeps the headers with its libraries.
        roots = dict.fromkeys([self.folder / "include", self.libtorch.parents[1] / "include"])
        return [*roots, *(root / "torch/csrc/api/include" for root in roots)]

    @property
    def libraries(self) -> list[Path]:
        # conda's finds the libraries that it needs only if it is loaded from its real folder.
        return list(dict.fromkeys([self.libtorch.parent, self.folder / "lib"]))

    def cuda_includes(self) -> list[Path]:
        """Nothing without CUDA's headers, of which NVIDIA's wheels lack some that Triton's has."""
        packages = self.folder.parent
        candidates = [
            *sorted(packages.glob("nvidia/*/include")),
            packages / "triton/backends/nvidia/include",
            *self.libtorch.parents[1].glob("targets/*/include"),
            Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include",
        ]
        found = [folder for folder in candidates if folder.is_dir()]
        is_whole = any((folder / "crt/host_config.h").exists() for folder in found)
        return found if self.has_cuda and is_whole else []


def _name(torch: Torch) -> str:
    """It differs for any other sources, Python or PyTorch."""
    digest = hashlib.sha256(f"{torch.libtorch} {torch.libtorch.stat().st_size}".encode())
    digest.update(f"{sys.implementation.cache_tag} {_FLAGS}".encode())
    for path in sorted(_SOURCES.rglob("*.*")):
        digest.update(path.read_bytes())
    return f"torch-{torch.version}-{digest.hexdigest()[:12]}"


def _compile(torch: Torch, part: str, flags: list[str], target: Path) -> None:
    """A part's sources are one file to the compiler, so that it reads PyTorch's headers once."""
    sources = sorted((_SOURCES / part).glob("*.cc"))
    text = "".join(
        f'#include "{part}/{path.name}"\n'
        for path in sources
        if path.name != "cuda.cc" or "-DACCELD_TORCH_CUDA" in flags
    )
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, *_FLAGS, "-fPIC", "-shared", f"-I{_SOURCES}", "-o", str(target)]
    command += [f"-isystem{folder}" for folder in torch.includes]
    for folder in torch.libraries:
        command += [f"-L{folder}", f"-Wl,-rpath,{folder}"]
    command += ["-x", "c++", "-", *flags, "-ltorch_cpu", "-lc10"]
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, text=True, errors="replace", check=False
        )
    except FileNotFoundError:
        raise BuildError(
            f"acceld_torch needs a C++20 compiler, and there is no {compiler[0]}; "
            "install g++ or clang, or name one in $CXX"
        ) from None
    if done.returncode:
        raise BuildError(
            f"acceld_torch's {part} does not build against PyTorch {torch.version}:\n"
            f"{done.stderr[:20_000]}"
        )


def _build_client(torch: Torch, folder: Path) -> None:
    flags = [f"-isystem{sysconfig.get_path('include')}", "-ltorch_python"]
    flags += ["-undefined", "dynamic_lookup"] if _IS_MAC else []
    _compile(torch, "client", flags, folder / "_native.so")


def _build_worker(torch: Torch, folder: Path) -> None:
    flags = []
    if includes := torch.cuda_includes():
        flags = ["-DACCELD_TORCH_CUDA", *(f"-isystem{each}" for each in includes)]
        flags += ["-Wl,--no-as-needed", "-ltorch_cuda", "-lc10_cuda"]
    _compile(torch, "worker", flags, folder / "worker.so")


def _describe_worker(torch: Torch, name: str) -> str:
    """The daemon reads this as a TorchInstallation."""
    readable = [*torch.libraries, *torch.folder.parent.glob("nvidia")]
    description = {
        "library": f"{name}/worker.so",
        "version": torch.version,
        "device_types": ["cpu", "cuda"] if torch.cuda_includes() else ["cpu"],
        "readable_paths": [str(path) for path in readable],
        "libtorch": str(torch.libtorch),
        "libtorch_bytes": torch.libtorch.stat().st_size,
    }
    return json.dumps(description, indent=2)


def build(torch: Torch, parent: Path) -> Path:
    """Returns the folder of the libraries in `parent`, and removes those of any other build."""
    name = _name(torch)
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (parent / name).is_dir():
            return parent / name
        print(
            f"acceld_torch: building for PyTorch {torch.version}, which takes a minute or two",
            file=sys.stderr,
        )
        for old in parent.glob("torch-*"):
            shutil.rmtree(old)
        folder = Path(tempfile.mkdtemp(prefix="torch-", dir=parent))
        # The daemon runs only on Linux.
        parts = [_build_client] if _IS_MAC else [_build_client, _build_worker]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            for done in [pool.submit(part, torch, folder) for part in parts]:
                done.result()
        folder.chmod(0o755)
        (parent / "worker.json").write_text(_describe_worker(torch, name), encoding="utf-8")
        return folder.rename(parent / name)


def find_or_build(torch: Torch) -> Path:
    """In $ACCELD_TORCH_BUILD_DIR, in the package, or else in the user's cache."""
    package = Path(__file__).parent
    parent = Path(os.environ.get("ACCELD_TORCH_BUILD_DIR") or package / "_built")
    if (folder := parent / _name(torch)).is_dir():
        return folder
    if parent.parent == package and not os.access(package, os.W_OK):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        parent = cache / "acceld-torch" / folder.name
    return build(torch, parent)
