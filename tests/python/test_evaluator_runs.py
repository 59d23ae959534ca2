"""The evaluator's runs: bad kernels and problems, lost connections, resuming, the command."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import acceld
import numpy as np
import pytest
from acceld.evaluator import Candidate, Evaluator, Output, Problem, ProblemError, evaluate
from cutting_proxy import CuttingProxy
from evaluator_kernels import WORK, arguments, elementwise, problem, reference
from helpers import eventually, free_port, running

PROBLEM = """\
import numpy as np
from acceld.evaluator import Output, Problem

def arguments(rng, n):
    print("this is not a result")
    return {"x": rng.random(n, np.float32), "y": Output(n), "n": n}

problem = Problem(arguments, lambda x: 2 * x, cases=[{"n": 300}, {"n": 5}])
"""
DOUBLE = """\
#include "factor.h"
ACCELD_KERNEL void k(const acceld_group* g, const float* x, float* y, unsigned n) {
  for (size_t i = acceld_begin(g, 0); i < acceld_end(g, 0, n); ++i) y[i] = FACTOR * x[i];
}
"""
SPIN = """#include <time.h>
    static double now(void) {
      struct timespec t;
      clock_gettime(CLOCK_MONOTONIC, &t);
      return t.tv_sec + t.tv_nsec / 1e9;
    }"""
HONEST = elementwise("c", "honest", WORK)


@pytest.fixture
def daemon(start):
    return start("--backends=cpu", "--quiet")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/factor.h").write_text("#define FACTOR 2\n")
    (tmp_path / "kernels/a.c").write_text(DOUBLE)
    return tmp_path


def command(daemon, *flags):
    start = [sys.executable, "-m", "acceld.evaluator", "problem.py", "kernels"]
    return [*start, f"--address={daemon.address}", "--runs=2", *flags]


def run(daemon, *flags, status=0):
    result = subprocess.run(
        command(daemon, *flags), cwd=daemon.folder, capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stderr
    return result


def test_no_kernel_ends_the_run_or_affects_the_next(daemon, tmp_path):
    os.mkfifo(tmp_path / "pipe.c")
    (tmp_path / "binary.c").write_bytes(bytes(range(256)))
    at_load = "__attribute__((constructor)) static void early(void) {{ {} }}"
    table = [
        (elementwise("c", "", "y[1ull << 44] = 0;"), "crash", "SIGSEGV"),
        (elementwise("c", "", "_exit(0);", "#include <unistd.h>"), "crash", "exit"),
        (elementwise("c", "", "", at_load.format("__builtin_trap();")), "crash", "SIG"),
        (elementwise("c", "", "usleep(1);", "#include <unistd.h>"), "invalid", "calls usleep"),
        (elementwise("c", "", "y[0] = nothing;"), "compile error", "nothing"),
        (elementwise("c", "", "absent();", "void absent(void);"), "compile error", "absent"),
        (Candidate("ACCELD_KERNEL void k(const acceld_group* g) {}", "c"), "invalid", "0 arg"),
        (Candidate("", "c"), "invalid", ""),
        (Candidate("__global__ void k() {}", "cuda"), "invalid", "does not take cuda"),
        (tmp_path / "binary.c", "compile error", "binary.c"),
        (tmp_path / "pipe.c", "invalid", "not a regular file"),
        (tmp_path / "missing.c", "error", "No such file"),
        (HONEST, "ok", ""),
    ]
    results = evaluate(problem(100), [row[0] for row in table], address=daemon.address, runs=1)
    assert [result.verdict for result in results] == [row[1] for row in table]
    assert all(row[2] in result.detail for result, row in zip(results, table, strict=True))

    endless = [elementwise("c", "", "for (;;);"), HONEST]
    results = evaluate(problem(100), endless, address=daemon.address, runs=1, time_limit=0.5)
    assert [result.verdict for result in results] == ["hang", "ok"]
    # The daemon has compiled the honest one by now.
    endless[0] = elementwise("c", "", "", at_load.format("for (;;);"))
    results = evaluate(problem(100), endless, address=daemon.address, compile_time_limit=1.5)
    assert [result.verdict for result in results] == ["compile error", "ok"]
    assert "after 1.5 s" in results[0].detail
    daemon.await_metric("acceld_sessions", 0)


def test_times_are_the_kernels_own_and_give_the_speed_up(daemon):
    def spinning(seconds):
        body = f"const double end = now() + {seconds}; {WORK} while (now() < end);"
        return elementwise("c", str(seconds), body, SPIN)

    two_cases = Problem(arguments, reference, cases=[{"n": 100}, {"n": 200}])
    with Evaluator(two_cases, address=daemon.address, baseline=spinning(0.004), runs=3) as judge:
        (result,) = judge.run([spinning(0.001)])
        assert min(judge.baseline.cases[0].runs) >= 0.004
        assert result.speedup == pytest.approx(judge.baseline.seconds / result.seconds)
    assert [case.case for case in result.cases] == ["n=100", "n=200"]
    assert min(result.cases[0].runs) >= 0.001
    assert result.cases[0].seconds == sorted(result.cases[0].runs)[1]
    assert result.seconds**2 == pytest.approx(result.cases[0].seconds * result.cases[1].seconds)

    with Evaluator(
        problem(100), address=daemon.address, baseline=lambda x: acceld.sqrt(x) + x
    ) as judge:
        (result,) = judge.run([HONEST])
        assert result.speedup == pytest.approx(judge.baseline.seconds / result.seconds)
    with pytest.raises(ProblemError, match="the baseline idle: wrong: it did not write"):
        evaluate(
            problem(9), [HONEST], address=daemon.address, baseline=elementwise("c", "idle", "")
        )


@pytest.mark.parametrize(
    ("make", "compute", "message"),
    [
        (lambda: {"x": np.ones(9, "f4"), "y": Output(9)}, lambda x: x, "one result would pass"),
        (lambda rng: {"x": rng.random(9), "y": Output(9)}, lambda x: 0 * x, "one result would"),
        (lambda rng: {"x": rng.random(9)}, lambda x: x, "no Output or InOut"),
        (lambda rng: [rng.random(9)], lambda x: x, "must return a dictionary"),
        (lambda n: {}, lambda x: x, "`arguments` takes `n`, but the names are rng"),
        (lambda: {"x": [1, 2], "y": Output(2)}, lambda x: x, "`x`: pass a NumPy array"),
        (lambda: {"y": Output(2)}, lambda: 1 / 0, r"ZeroDivisionError.*test_evaluator_runs.py"),
        (lambda: {"y": Output((2, 3))}, lambda: np.ones((3, 2)), "for `y`.*transpose"),
        (lambda: {"y": Output(2, "i1")}, lambda: np.array([1, 300]), "for `y`.*300"),
        (lambda: {"y": Output(2), "z": Output(2)}, lambda: np.ones(2), "each of y, z"),
        (lambda: {"y": Output(2, rtol=-1)}, lambda: np.ones(2), "rtol=-1"),
    ],
)
def test_a_faulty_problem_is_refused_before_any_kernel_is_blamed(make, compute, message):
    with pytest.raises(ProblemError, match=message):
        Evaluator(Problem(make, compute))


def test_a_large_run_that_passes_does_not_cross_the_network(daemon):
    class CountingProxy(CuttingProxy):
        carried = 0

        def carry(self, source, sink, seed):
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 18):
                    self.carried += len(data)
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

    proxy = CountingProxy(daemon.address)
    with Evaluator(problem(1 << 18), address=proxy.address, runs=2) as judge:
        judge.run([HONEST])
        before = proxy.carried
        assert judge.run([HONEST])[0].verdict == "ok"
        assert 0 < proxy.carried - before < 1 << 17 < 1 << 22 < before
    proxy.close()


def test_a_run_outlives_a_restart_of_the_daemon_and_ends_without_one(start, tmp_path):
    flags = ("--backends=cpu", "--quiet", f"--listen=127.0.0.1:{free_port()}")
    first, kernel = start(*flags), tmp_path / "kernel.c"
    kernel.write_text(elementwise("c", "", "for (;;);").source)

    def loads():
        return sum(v for k, v in first.metrics().items() if "program_load_seconds_count" in k)

    with (
        ThreadPoolExecutor() as pool,
        Evaluator(problem(40_000), address=first.address, runs=1, time_limit=60) as judge,
    ):
        judge.run([HONEST])
        before = loads()
        results = pool.submit(judge.run, [kernel, HONEST])
        # The evaluator loads a program of its own, and then this one, which never ends.
        eventually(lambda: loads() == before + 2)
        kernel.write_text(HONEST.source)
        first.process.send_signal(signal.SIGINT)
        first.process.wait()
        second = start(*flags)
        assert [result.verdict for result in results.result()] == ["ok", "ok"]

    with Evaluator(problem(9), address=second.address, runs=1, reconnect_timeout=0.1) as judge:
        judge.run([HONEST])
        second.process.send_signal(signal.SIGINT)
        second.process.wait()
        with pytest.raises(acceld.Unavailable, match="gave up after"):
            judge.run([HONEST])


@pytest.mark.parametrize("limit", ["max_workers: 1", "budget: {cpu: 8MiB}"])
def test_every_kernel_is_judged_without_room_for_the_trials_on_the_device(serve, limit):
    daemon = serve(f"tenants: {{one: {{tokens: [<secret>], {limit}}}}}", backends="cpu")
    options = {"address": daemon.address, "credentials": {"token": "secret"}, "runs": 1, "jobs": 4}
    results = evaluate(problem(150_000), [HONEST, elementwise("c", "", ""), HONEST], **options)
    assert [result.verdict for result in results] == ["ok", "wrong", "ok"]


def test_the_command_prints_a_table_or_json(daemon, folder):
    (folder / "kernels/B \x1b[2J.C").write_text(DOUBLE.replace("FACTOR", "3"))
    (folder / "kernels/c.c").write_text(DOUBLE)
    (folder / "kernels/c.c.launch").write_text("\ufeffgrid=1, block=4\r\n")
    result = run(daemon, "--baseline=kernels/a.c")
    wrong, right, short = result.stdout.splitlines()
    assert wrong.startswith(r"kernels/B \x1b[2J.C  wrong")
    assert right.split()[1::2] == ["ok", "µs"]
    assert right.endswith("x")
    assert "did not write 296 of 300" in short
    assert "3/3" in result.stderr

    results = json.loads(run(daemon, "--json", "--rtol=0.6", "--seed=1", "--quiet").stdout)
    assert [each["verdict"] for each in results] == ["ok", "ok", "wrong"]
    assert [case["case"] for case in results[0]["cases"]] == ["n=300", "n=5"]

    assert "problem.py" in run(daemon, "--resume=problem.py", status=1).stderr
    assert (folder / "problem.py").read_text() == PROBLEM
    (folder / "problem.py").write_text(PROBLEM + "misspelt\n")
    assert "'misspelt' is not defined (line 9 of problem.py)" in run(daemon, status=1).stderr


def test_resuming_judges_only_what_is_new_or_has_changed(daemon, folder):
    def resume(factor=2, **options):
        doubling = Problem(arguments, lambda x: factor * x, cases=[{"n": 300}])
        kernels = [folder / "kernels/a.c", folder / "kernels/b.c"]
        return evaluate(doubling, kernels, address=daemon.address, resume=file, runs=2, **options)

    file = folder / "results.jsonl"
    a, missing = resume()
    assert (a.verdict, missing.verdict) == ("ok", "error")
    (folder / "kernels/b.c").write_text(DOUBLE.replace("FACTOR", "2"))
    same, b = resume()
    assert (same, b.verdict) == (a, "ok")

    # A kill can leave any part of the last line.
    file.write_bytes(file.read_bytes()[:-30])
    same, again = resume()
    assert same == a
    assert again != b
    assert resume() == [a, again]

    assert resume(time_limit=9)[0] != a
    assert [result.verdict for result in resume(factor=3)] == ["wrong", "wrong"]
    (folder / "kernels/factor.h").write_text("#define FACTOR 3\n")
    assert [result.verdict for result in resume()] == ["wrong", "ok"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_loses_and_misjudges_nothing(daemon, folder, stop):
    (folder / "kernels/b.c").write_text(DOUBLE.replace("FACTOR * x[i]", "({ for (;;); 0; })"))
    file, flags = folder / "results.jsonl", ("--resume=results.jsonl", "--json", "--time_limit=99")
    with running(*command(daemon, *flags), cwd=folder, stderr=subprocess.DEVNULL) as first:
        eventually(lambda: file.read_text().count("\n") == 2, [FileNotFoundError])
        first.send_signal(stop)
        assert first.wait(60) == (130 if stop == signal.SIGINT else -stop)
    _, stored = map(json.loads, file.read_text().splitlines())
    (folder / "kernels/b.c").write_text(DOUBLE + "\n")
    a, b = json.loads(run(daemon, *flags).stdout)
    assert (a, b["verdict"]) == (stored["result"], "ok")
