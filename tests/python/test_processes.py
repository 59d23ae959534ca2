"""Nothing outlives the daemon, and nothing depends on a temporary folder's staying."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import acceld
import numpy as np
import pytest
from helpers import descendants, eventually, running

OWN = ("--listen=127.0.0.1:0", "--metrics_listen=none", "--cache_size=0")
WARM_WORKERS = 'acceld_spare_workers{backend="cpu",device="cpu:0"}'
FORKING = """#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
ACCELD_KERNEL void k(const acceld_group* g) {
  if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) != 0) return;
  for (int fd = 0; fd < 100; ++fd) close(fd);
  for (;;) syscall(SYS_pause);
}"""
SETTERS = {
    "cpu": ("c", "ACCELD_KERNEL void k(const acceld_group* g, int* x) { *x = VALUE; }"),
    "opencl": ("opencl", "kernel void k(global int* x) { *x = VALUE; }"),
    "level_zero": ("opencl", "kernel void k(global int* x) { *x = VALUE; }"),
}


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    """The daemon's $TMPDIR."""
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def start_time(pid):
    """None once it has ended. A later process with the same id has another."""
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else fields[18]


def end_and_expect_no_survivor(process, number):
    started = {pid: time for pid in descendants(process.pid) if (time := start_time(pid))}
    assert started

    def survivors():
        return [pid for pid, time in started.items() if start_time(pid) == time]

    process.send_signal(number)
    try:
        process.wait(60)
        eventually(lambda: not survivors())
    finally:
        for pid in survivors():
            os.kill(pid, signal.SIGKILL)


def scratch_folders(device):
    pid = device.session.info().devices[0].worker_pid
    variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return list(
        map(
            Path,
            dict(each.split("=", 1) for each in variables if each)["ACCELD_SCRATCH"].split("\n"),
        )
    )


@pytest.mark.parametrize("sandbox", ["on", "off"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_workers_warm_workers_compilers_and_kernels_children_end_with_the_daemon(
    start, tmp_path, number, sandbox
):
    os.mkfifo(tmp_path / "never.h")
    flags = ("--backends=cpu", f"--sandbox={sandbox}", f"--sandbox_paths={tmp_path}/never.h")
    (tmp_path / "stuck.c").write_text(f'#include "{tmp_path}/never.h"')
    with running("acceld", *OWN, *flags, stdout=subprocess.PIPE, text=True) as daemon:
        address = daemon.stdout.readline().split()[2].removeprefix("listen=")
        with (
            acceld.connect(address) as session,
            running("accelctl", f"--address={address}", "run", tmp_path / "stuck.c"),
        ):
            session.device().compile(FORKING, "c").kernel()(grid=1, block=1).wait()
            folders = scratch_folders(session.device())
            eventually(lambda: "cc1" in descendants(daemon.pid).values())
            end_and_expect_no_survivor(daemon, number)
    # The next daemon removes what a killed one had to leave.
    start("--backends=dummy", "--spare_workers=0")
    eventually(lambda: not any(folder.exists() for folder in folders))


def test_a_probe_that_hangs_ends_with_the_daemon(tmp_path):
    (tmp_path / "worker").write_text("#!/bin/sh\nsleep 600 & wait\n")
    (tmp_path / "worker").chmod(0o755)
    with running("acceld", *OWN, f"--worker={tmp_path}/worker") as daemon:
        eventually(lambda: "sleep" in descendants(daemon.pid).values())
        end_and_expect_no_survivor(daemon, signal.SIGKILL)


@pytest.mark.parametrize("starting", [False, True], ids=["ready", "starting"])
def test_a_private_daemon_ends_with_its_client(tmp_path, starting):
    (tmp_path / "worker").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "worker").chmod(0o755)
    flags = [f"--daemon_flags=--worker={tmp_path}/worker"] if starting else []
    with running(
        "accelbench", "--device=dummy", "--cases=idle_daemon", "--time=1h", *flags
    ) as client:
        name, count = ("sleep", 1) if starting else ("acceld-worker", 8)
        eventually(lambda: list(descendants(client.pid).values()).count(name) >= count)
        end_and_expect_no_survivor(client, signal.SIGKILL)


def compile_setter(device, value):
    language, source = SETTERS[device.backend]
    headers = {"value.h": f"#define VALUE {value}\n"}
    return device.compile(f'#include "value.h"\n{source}', language, headers=headers).kernel("k")


def result_of(device, kernel):
    x = device.zeros(1, np.int32)
    kernel(x, grid=1, block=1)
    return x.numpy()[0]


@pytest.mark.parametrize(
    ("backend", "sandbox"), [*((each, "on") for each in SETTERS), ("cpu", "off")]
)
def test_a_session_goes_on_compiling_after_its_scratch_folder_is_removed(
    open_device, temporary, backend, sandbox
):
    device = open_device(backend, f"--sandbox={sandbox}")
    if SETTERS[backend][0] not in device.formats:
        pytest.skip(f"{backend} has no compiler here")
    earlier = compile_setter(device, 1)
    shutil.rmtree(temporary, ignore_errors=True)
    assert result_of(device, earlier) == 1
    assert result_of(device, compile_setter(device, 2)) == 2


def test_a_worker_moves_on_until_its_last_folder_and_leaves_a_strangers_alone(start):
    daemon = start("--backends=cpu", "--spare_workers=0")
    with acceld.connect(daemon.address) as session:
        device = session.device()
        first, *others = scratch_folders(device)
        shutil.rmtree(first)
        first.mkdir()
        for folder in others[:-1]:
            shutil.rmtree(folder)
        assert result_of(device, compile_setter(device, 3)) == 3
    eventually(lambda: not others[-1].exists())
    assert first.exists()


def test_warm_and_new_workers_and_the_cache_work_after_their_folders_are_removed(
    start, temporary, tmp_path
):
    daemon = start("--backends=cpu")
    for value in range(3):
        eventually(lambda: daemon.metrics()[WARM_WORKERS] > 0)
        shutil.rmtree(temporary, ignore_errors=True)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        with acceld.connect(daemon.address) as warm, acceld.connect(daemon.address) as new:
            for device in (warm.device(), new.device()):
                assert result_of(device, compile_setter(device, value)) == value
        assert len(list((tmp_path / "cache").rglob("*.entry"))) == 1
        daemon.await_metric('acceld_workers{backend="cpu",device="cpu:0"}', 0)
