"""The files that accelctl writes. base/output_file_test.cc has the details of replacing one."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import acceld
import numpy as np
import pytest
from helpers import eventually, running

RUN = ("run", "k.c", "--block=1")


@pytest.fixture
def daemon(start, tmp_path, monkeypatch):
    """The test's own files are in the working folder, and nothing else is."""
    started = start("--backends=cpu", "--cache_size=0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACCELD_ADDRESS", started.address)
    Path("k.c").write_text("ACCELD_KERNEL void k(const acceld_group* g, float* x) { x[0] = 7; }")
    return started


def mode(path):
    return os.stat(path).st_mode & 0o777


def test_outputs_go_through_links_and_keep_their_modes(daemon):
    np.save("x.npy", np.zeros(1, "f4"))
    os.chmod("x.npy", 0o640)
    os.symlink("x.npy", "link.npy")
    os.symlink("y.npy", "dangling.npy")
    daemon.ctl(*RUN, "inout:link.npy")
    daemon.ctl(*RUN, "out:dangling.npy:f32:1")
    assert np.load("x.npy").tolist() == np.load("y.npy").tolist() == [7]
    assert mode("x.npy") == 0o640
    assert os.path.islink("link.npy")
    assert os.path.islink("dangling.npy")


def test_standard_output_can_be_a_pipe_or_a_file(daemon):
    command, seven = ["accelctl", *RUN, "out:/dev/stdout:f32:1"], np.float32(7).tobytes()
    assert subprocess.check_output(command) == seven
    Path("log").write_bytes(b"before")
    with open("log", "ab") as log:
        subprocess.check_call(command, stdout=log)
    assert Path("log").read_bytes() == b"before" + seven


def test_no_output_is_replaced_unless_all_can_be_written(daemon):
    Path("k.c").write_text("ACCELD_KERNEL void k(const acceld_group* g, float* x, float* y) {}")
    Path("x.bin").write_text("precious")
    assert "/dev/full" in daemon.ctl(*RUN, "out:x.bin:f32:1", "out:/dev/full:f32:1", check=False)
    assert Path("x.bin").read_text() == "precious"


def has_begun_to_write(pid, folder):
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            status = descriptor.stat()
            if descriptor.readlink().parent == folder and not status.st_nlink and status.st_size:
                return True
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_an_interrupted_inout_leaves_the_file_behind_a_link_and_no_other(daemon, tmp_path, number):
    Path("k.c").write_text(
        "ACCELD_KERNEL void k(const acceld_group* g, float* x, void* y) { *x = 7; }"
    )
    np.save("x.npy", np.ones(1000, "f4"))
    os.symlink("x.npy", "link.npy")
    # Nobody reads it, so the command stops between writing the array and putting it in place.
    os.mkfifo("pipe")
    names = sorted(os.listdir())
    with running("accelctl", *RUN, "inout:link.npy", "out:pipe:u8:1") as command:
        eventually(lambda: has_begun_to_write(command.pid, tmp_path))
        command.send_signal(number)
        assert command.wait(60) == -number
    assert np.load("x.npy").tolist() == [1] * 1000
    assert sorted(os.listdir()) == names


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_a_trace_replaces_the_old_one_only_when_it_is_whole(daemon, number):
    Path("old.json").write_text('{"old": true}')
    os.chmod("old.json", 0o600)
    os.symlink("old.json", "trace.json")
    names = sorted(os.listdir())
    with (
        acceld.connect() as session,
        running("accelctl", "trace", session.id, stderr=subprocess.PIPE, text=True) as trace,
    ):
        assert any("watching" in line for line in trace.stderr)
        session.device().zeros(4).fill(1).wait()
        trace.send_signal(number)
        trace.wait(60)
    written = json.loads(Path("old.json").read_text())
    assert ("traceEvents" if number == signal.SIGINT else "old") in written
    assert (mode("old.json"), sorted(os.listdir())) == (0o600, names)


def test_a_file_that_a_token_is_sent_to_is_private(tmp_path):
    subprocess.run("umask 022; accelctl token > t", shell=True, cwd=tmp_path, check=True)
    assert (tmp_path / "t").read_text().startswith("acceld_")
    assert mode(tmp_path / "t") == 0o600
