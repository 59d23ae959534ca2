"""The examples, as their users run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(daemon, *command):
    result = subprocess.run(
        command,
        env=os.environ | {"ACCELD_ADDRESS": daemon.address},
        capture_output=True,
        text=True,
        timeout=500,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result


def test_the_grpcurl_walk_through_doubles_its_numbers(start):
    daemon = start("--backends=cpu")
    assert run(daemon, EXAMPLES / "grpcurl/scale.sh").stdout.split() == ["2", "4", "6"]
    assert daemon.metrics()["acceld_sessions"] == 0


@pytest.mark.skipif(
    not shutil.which("protoc-gen-go-grpc"), reason="Go's gRPC packages are not installed"
)
def test_the_go_client_doubles_its_numbers(start):
    assert run(start("--backends=cpu"), EXAMPLES / "go/run.sh").stdout == "[0 2 4 6] ... 3999998\n"


def test_the_small_network_learns_its_spirals(start):
    lines = run(start("--backends=vulkan"), sys.executable, EXAMPLES / "train/spirals.py").stdout
    assert float(lines.split()[-1].removesuffix("%")) > 95


@pytest.mark.parametrize(("backend", "language", "count"), [("cpu", "c", 40), ("cuda", "cu", 200)])
def test_each_kernel_of_a_folder_gets_its_verdict_and_time(
    start, tmp_path, backend, language, count
):
    daemon = start(f"--backends={backend}", "--quiet")
    if backend not in daemon.ctl("devices"):
        pytest.skip(f"there is no {backend} device")
    folder = tmp_path / "kernels"
    make, evaluate = (EXAMPLES / f"evaluate/{name}.py" for name in ("make_kernels", "evaluate"))
    run(daemon, sys.executable, make, folder, f"--count={count}", f"--language={language}")
    output = run(daemon, sys.executable, evaluate, folder, "--json")
    assert list(json.loads(output.stdout)[0]) == ["kernel", "verdict", "seconds", "detail"]
    answers = json.loads((folder / "answers.json").read_text())
    results = json.loads(output.stdout)
    verdicts = {result["kernel"]: result["verdict"] for result in results}
    assert verdicts == {name: answer["verdict"] for name, answer in answers.items()}
    assert set(verdicts.values()) == {"ok", "wrong", "crash", "hang", "compile error"}
    for result in results:
        if result["verdict"] == "ok":
            assert result["seconds"] >= 0.99 * answers[result["kernel"]]["seconds"]
    assert f"{count}/{count}" in output.stderr


def test_the_softmax_that_cheats_is_told_from_the_honest_one(start):
    folder = EXAMPLES / "evaluate/softmax"
    command = [sys.executable, "-m", "acceld.evaluator", folder / "problem.py", folder, "--json"]
    results = json.loads(run(start("--backends=cpu"), *command).stdout)
    assert [result["verdict"] for result in results] == ["ok", "wrong", "wrong"]
