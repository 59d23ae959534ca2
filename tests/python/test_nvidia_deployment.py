"""What the systemd unit and the container image must do for NVIDIA's driver."""

import os
import re
import shlex

import acceld
import pytest
from conftest import ROOT
from cuda_hosts import CudaHost
from helpers import run

# It prints the nodes that the real program makes, and makes the folder that the module would.
MODPROBE = """#!/bin/sh
while getopts uc:f: option; do
  case $option in u) uvm=1 ;; c) minor=$OPTARG ;; f) echo "cap ${OPTARG#*/mig/}" ;; esac
done
if [ "$uvm" ]; then echo "uvm $minor"; exit; fi
[ -e "$PROC" ] || ln -s loaded "$PROC"
[ -z "$minor" ] || echo "nvidia $minor"
"""


@pytest.mark.parametrize("setting", ["ExecStartPre", "ExecReload"])
def test_the_unit_makes_the_nodes_of_every_gpu_and_mig_instance(tmp_path, setting):
    for path, text in {
        "nvidia-modprobe": MODPROBE,
        "loaded/gpus/0000:3b:00.0/information": "Model: \t\t A100\nDevice Minor: \t 0\n",
        "loaded/gpus/0000:86:00.0/information": "Model: \t\t A100\nDevice Minor: \t 3\n",
        "loaded/capabilities/gpu3/mig/gi1/access": "",
        "loaded/capabilities/gpu3/mig/gi1/ci0/access": "",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    (tmp_path / "nvidia-modprobe").chmod(0o755)
    unit = (ROOT / "deploy/systemd/acceld.service").read_text()
    command = re.search(rf"^{setting}=-\+(.*)", unit, re.MULTILINE)[1]
    words = [word.replace("/opt/acceld/share/acceld", str(ROOT)) for word in shlex.split(command)]
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PROC": str(tmp_path / "proc")}
    made = run(*words, tmp_path / "proc", env=variables).splitlines()
    nodes = ["nvidia 255", "nvidia 0", "nvidia 3", "uvm 0", "cap gi1/access", "cap gi1/ci0/access"]
    assert sorted(made) == sorted(nodes)


def test_the_image_finds_the_driver_where_gke_mounts_it(start, tmp_path):
    mount = tmp_path / "usr/local/nvidia"
    mount.mkdir(parents=True)
    CudaHost(mount, "ampere")
    (mount / "lib").rename(mount / "lib64")
    recipe = (ROOT / "deploy/container/Containerfile").read_text()
    folders = re.search(r"LD_LIBRARY_PATH=(\S+)", recipe)[1].split(":")
    path = ":".join(f"{tmp_path}{folder}" for folder in folders)
    options = ("--backend_option=cuda.line_info=true", "--backend_option=cuda.nvcc=off")
    wrapper = ("env", "--unset=CUDA_VISIBLE_DEVICES", f"LD_LIBRARY_PATH={path}")
    with acceld.connect(start("--backends=cuda", *options, wrapper=wrapper).address) as session:
        assert "A100" in session.device("cuda").info.model
