"""Hosts with AMD GPUs, TPUs or Neuron devices, as the drivers in tests/drivers pose as them."""

import json
import os
import shlex
import subprocess

import pytest
from conftest import ROOT

DRIVERS = (ROOT / "bazel-bin/tests/drivers").resolve()


def driver_file(name):
    if not (path := DRIVERS / "lib" / name).exists():
        pytest.skip(f"{name} was not built")
    return path.resolve()


class AmdHost:
    """The file that tests/drivers/hip_host.h describes. Without `runtimes` it has no hiprtc."""

    def __init__(self, folder):
        driver_file("libamdhip64.so.6")
        folder.mkdir()
        self.path = folder / "host"
        self.flags = ("--spare_workers=0", f"--sandbox_paths={folder}")

    def write(self, *lines):
        self.path.with_suffix(".new").write_text("".join(f"{line}\n" for line in lines))
        self.path.with_suffix(".new").replace(self.path)

    def wrapper(self, *variables, runtimes=False):
        others = f":{os.getenv('ACCELD_RUNTIME_PATH', '')}" if runtimes else ""
        path = f"ACCELD_RUNTIME_PATH={DRIVERS}{others}"
        return ("env", path, f"HIP_TEST_HOST={self.path}", *variables)


def in_namespaces(script, *more):
    """A command's prefix, which first runs `script` as root of new user and mount namespaces."""
    prefix = ("unshare", "--map-root-user", "--mount", *more)
    if subprocess.run([*prefix, "true"], check=False).returncode != 0:
        pytest.skip("user namespaces are not allowed")
    return (*prefix, "sh", "-ec", f'{script}\nexec "$@"', "sh")


def with_files(folder, files):
    """A command's prefix, with which /dev, /sys/bus or /sys/class has only those of `files`."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    top, steps = shlex.quote(str(folder)), []
    if (folder / "dev").exists():
        for node in ("null", "zero", "urandom"):
            (folder / "dev" / node).touch()
            steps.append(f"mount --bind /dev/{node} {top}/dev/{node}")
    for part in ("dev", "sys/bus", "sys/class"):
        if (folder / part).exists():
            steps.append(f"mount --rbind {top}/{part} /{part}")
    return in_namespaces("\n".join(steps))


def backend_of(daemon, name):
    backends = json.loads(daemon.ctl("backends", "--json"))["backends"]
    return next(each for each in backends if each["kind"] == f"BACKEND_KIND_{name.upper()}")
