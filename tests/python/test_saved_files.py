"""A save replaces its file whole or not at all, and leaves nothing else behind."""

import contextlib
import errno
import itertools
import os
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from acceld._util import _files


@pytest.fixture(params=["unnamed", "named"])
def folder(request, tmp_path, monkeypatch):
    """Not every system has files without a name."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE")
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def write_new(file):
    file.write(b"new")


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_a_save_goes_through_links_and_keeps_the_mode(dummy, folder):
    (folder / "work").touch()
    (folder / "work").chmod(0o640)
    (folder / "latest").symlink_to("work")
    (folder / "chain").symlink_to("dangling")
    (folder / "dangling").symlink_to("x" * 255)
    for link, target in (("latest", "work"), ("chain", "x" * 255)):
        dummy.session.save(folder / link, {link: dummy.array(np.int32([7]))})
        assert (folder / link).is_symlink()
        assert dummy.session.restore(folder / target)[link].numpy() == 7
    assert len(os.listdir(folder)) == 5
    (folder / "ordinary").touch()
    assert stat.S_IMODE((folder / "work").stat().st_mode) == 0o640
    assert (folder / "chain").stat().st_mode == (folder / "ordinary").stat().st_mode


def test_a_private_file_stays_private_throughout_and_keeps_its_owner(folder):
    if os.geteuid():
        pytest.skip("it needs root")
    (path := folder / "f").touch(0o600)
    os.chown(path, 2001, 2002)
    modes = []
    _files.replace(path, lambda file: modes.append(os.fstat(file.fileno()).st_mode & 0o777))
    assert (modes, path.stat().st_uid, path.stat().st_gid) == ([0o600], 2001, 2002)


def test_a_write_that_finds_no_space_leaves_the_old_file(folder):
    (path := folder / "f").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2, limits[1]))
    try:
        with pytest.raises(OSError, match=str(path)) as failure:
            _files.replace(path, write_new)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG
    assert contents(folder) == {"f": b"old"}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ctrl_c_at_any_instruction_leaves_the_old_file_or_the_new(folder):
    def trace(frame, event, _):
        nonlocal left
        frame.f_trace_opcodes = True
        left -= event == "opcode"
        if left < 0:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename == _files.__file__ else None

    seen = set()
    # Python 3.12 traces instructions only if some frame has asked for that before.
    sys._getframe().f_trace_opcodes = True
    for instructions in itertools.count():
        (folder / "f").write_bytes(b"old")
        left = instructions
        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(trace)
            _files.replace(folder / "f", write_new)
        sys.settrace(None)
        assert os.listdir(folder) == ["f"]
        if left >= 0:
            break
        seen.add((folder / "f").read_bytes())
    assert seen == {b"old", b"new"}


def test_a_process_that_is_killed_leaves_nothing(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("the file system has no files without a name")
    (tmp_path / "f").write_bytes(b"old")
    program = """import pathlib, signal, acceld._util._files
acceld._util._files.replace(pathlib.Path("f"), lambda _: signal.raise_signal(signal.SIGKILL))"""
    child = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False)
    assert (child.returncode, contents(tmp_path)) == (-signal.SIGKILL, {"f": b"old"})


def test_what_is_not_a_file_is_never_replaced(folder):
    os.mkfifo(folder / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path.read_bytes, folder / "pipe")
        _files.replace(folder / "pipe", write_new)
    assert (received.result(), (folder / "pipe").is_fifo()) == (b"new", True)
    (folder / "loop").symlink_to("loop")
    for path in (folder, folder / "loop", folder / "missing/f"):
        with pytest.raises(OSError, match=f"{path}'"):
            _files.replace(path, write_new)
    assert sorted(os.listdir(folder)) == ["loop", "pipe"]
