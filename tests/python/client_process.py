"""Python programs that use the package in a process of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

# It gives a program the session `s`, its `device`, and `x`, which holds four ones.
CONNECTED = """
import acceld, numpy as np
s = acceld.connect(lease=600)
device = s.device()
x = device.array(np.ones(4, np.float32))
"""


@contextlib.contextmanager
def started(address, *parts, cwd=None, **environment):
    """Its output includes its standard error. Its whole process group is killed afterwards."""
    # Python warns of every fork in a process that has threads.
    command = [sys.executable, "-u", "-W", "ignore:This process:DeprecationWarning", "-c"]
    with subprocess.Popen(
        [*command, "\n".join(map(textwrap.dedent, parts))],
        env=os.environ | {"ACCELD_ADDRESS": address} | environment,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output_of(address, *parts, **options):
    """The lines that it prints. It must succeed."""
    with started(address, *parts, **options) as process:
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 0, output
        return output.splitlines()
