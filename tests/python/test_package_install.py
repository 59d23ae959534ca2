"""Installing the Python package outside the checkout. It takes a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
USE = "import acceld; print(acceld.__file__, acceld.connect().device().array([1, 2]).numpy())"


def test_a_wheel_and_a_git_url_each_install_into_a_clean_environment(start, tmp_path):
    daemon = start("--backends=cpu")
    environment = os.environ | {"PYTHONPATH": "", "ACCELD_ADDRESS": daemon.address}

    def run(*command, folder=tmp_path):
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        if "No matching distribution found for hatchling" in result.stderr:
            pytest.skip("no package index can be reached")
        assert result.returncode == 0, result.stderr
        return result.stdout

    repository = tmp_path / "repository"
    for part in ("proto", "client/python"):
        shutil.copytree(ROOT / part, repository / part)
    shutil.copy(ROOT / ".gitignore", repository)
    identity = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=no",
    ]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *arguments, folder=repository)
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
