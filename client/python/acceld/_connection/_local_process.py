"""Names this process to the daemon, as base/os/local_process.h does."""

from __future__ import annotations

import os
from pathlib import Path


def metadata() -> tuple[tuple[str, str], ...]:
    """For CreateSession. A daemon on this host then ends the session when this process ends."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        return ()
    return (("acceld-process", f"{boot_id}/{namespace}/{os.getpid()}"),)
