"""Installing the Python packages outside the checkout. It takes a package index."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
USE = "import acceld; print(acceld.__file__, acceld.connect().device().array([1, 2]).numpy())"
USE_TORCH = "import torch, acceld_torch as a; print(a.__file__, torch.ones(2, device='acceld') + 1)"


@pytest.fixture
def run(tmp_path):
    def run_command(*command, folder=tmp_path, **variables):
        environment = os.environ | {"PYTHONPATH": ""} | variables
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        if re.search("No matching distribution found for (hatchling|setuptools)", result.stderr):
            pytest.skip("no package index can be reached")
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_command


@pytest.fixture
def repository(run, tmp_path):
    folder = tmp_path / "repository"
    for part in ("proto", "client/python", "client/torch"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / ".gitignore", folder)
    settings = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=no",
    ]
    for arguments in (["init"], ["add", "."], [*settings, "commit", "-m", "Copy"]):
        run("git", *arguments, folder=folder)
    return folder


def test_a_wheel_and_a_git_url_each_install_into_a_clean_environment(
    start, run, repository, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACCELD_ADDRESS", start("--backends=cpu").address)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository / "client/python")
    (wheel,) = tmp_path.glob("acceld-*-py3-none-any.whl")

    run(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    for source in (wheel, f"git+file://{repository}#subdirectory=client/python"):
        run(python, "-m", "pip", "install", "--no-compile", source)
        assert run(python, "-c", USE).endswith("site-packages/acceld/__init__.py [1 2]\n")
        example = ROOT / "examples/evaluate/softmax"
        evaluate = (python.with_name("acceld-evaluate"), example / "problem.py", "--runs=1")
        assert run(*evaluate, example / "honest.c").split()[1] == "ok"
        run(python, "-m", "pip", "uninstall", "--yes", "acceld")


def test_the_pytorch_device_installs_beside_a_pytorch_that_is_there(
    start, run, repository, tmp_path
):
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    pip, url = (python, "-m", "pip"), f"git+file://{repository}#subdirectory=client"
    run(*pip, "install", "--no-compile", "--no-deps", f"{url}/python")
    printed = "site-packages/acceld_torch/__init__.py tensor([2., 2.], device='acceld:0')\n"

    # An archive of sources, which finds the libraries that have been built for the other tests.
    package = repository / "client/torch"
    run(*pip, "wheel", "--no-deps", package, ACCELD_TORCH_SOURCE_ONLY="1")
    (wheel,) = tmp_path.glob("acceld_torch-*-py3-none-any.whl")
    run(*pip, "install", "--no-index", wheel)
    address = start("--backends=cpu").address
    assert run(python, "-c", USE_TORCH, ACCELD_ADDRESS=address).endswith(printed)
    run(*pip, "uninstall", "--yes", "acceld-torch")

    # This builds them, for the client and for a daemon that has not seen Python run.
    run(*pip, "install", "--no-index", "--no-build-isolation", f"{url}/torch")
    daemon = start("--backends=cpu", f"--torch={tmp_path}/venv", f"--state_dir={tmp_path}/second")
    alone = {"ACCELD_ADDRESS": daemon.address, "ACCELD_TORCH_BUILD_DIR": "", "CXX": "false"}
    assert run(python, "-c", USE_TORCH, **alone).endswith(printed)
