"""Replacing a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_DESCRIPTORS = "/proc/self/fd"


def replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Makes what `write` writes the contents of `path`, or of the file that it links to.

    The file keeps its mode and, where we may give it away, its owner. A pipe or a device cannot be
    replaced, and is written to. This takes a function because Ctrl-C can come between a context
    manager's entry and its block, and then skips its cleanup.
    """
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):
        with path.open("wb") as stream:
            write(stream)
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".acceld-{secrets.token_hex(8)}.partial")
    try:
        _write_new(partial, old, write)
        partial.replace(target)
    except BaseException as fault:
        with contextlib.suppress(OSError):
            partial.unlink()
        if isinstance(fault, OSError) and fault.errno is not None:
            raise OSError(fault.errno, fault.strerror, str(path)) from None
        raise
    _flush_folder(target.parent)


def _write_new(path: Path, old: os.stat_result | None, write: Callable[[BinaryIO], object]) -> None:
    # Nobody may open it who could not open the old one.
    mode = 0o666 if old is None else 0o600
    unnamed = _open_unnamed(path.parent, mode)
    with unnamed or open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        write(file)
        file.flush()
        if old is not None and os.name == "posix":
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        os.fsync(file.fileno())
        if unnamed:
            # An absolute path ignores `src_dir_fd`, but only with one does Python follow the link.
            os.link(f"{_DESCRIPTORS}/{file.fileno()}", path, src_dir_fd=file.fileno())


def _open_unnamed(folder: Path, mode: int) -> BinaryIO | None:
    """A file that vanishes even if the process is killed, where the system has such."""
    if not (hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS)):
        return None
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    except OSError:
        return None


def _flush_folder(folder: Path) -> None:
    """So that the new file survives a power cut. Not every file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
