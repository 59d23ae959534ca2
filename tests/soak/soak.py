"""Kills workers and clients at random under load, and checks what is left of a private daemon.

./dev exec python tests/soak/soak.py
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PATIENCE = 120
# For the heap's fragments, between the middle of the soak and its end.
MAX_GROWTH = 64 << 20


class Daemon:
    def __init__(self, folder):
        self.process = subprocess.Popen(
            [
                *["acceld", "--quiet", "--lifeline_fd=0", "--metrics_listen=none"],
                *["--backends=cpu,vulkan,dummy", "--spare_workers=0", f"--cache_dir={folder}"],
                f"--listen=127.0.0.1:0,unix:{folder}/s",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        listen = self.process.stdout.readline().split()[2]
        self.addresses = listen.removeprefix("listen=").split(",")
        self.proc = Path(f"/proc/{self.process.pid}")

    def list(self, what):
        command = ["accelctl", "--address", self.addresses[0], what, "--json"]
        return json.loads(subprocess.check_output(command, timeout=PATIENCE)).get(what, [])

    def workers(self):
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self.process.pid:
                    yield int(stat.parent.name)

    def descriptors(self):
        return len(os.listdir(self.proc / "fd"))

    def private_bytes(self):
        fields = dict(line.split(":") for line in (self.proc / "status").read_text().splitlines())
        return int(fields["RssAnon"].split()[0]) * 1024

    def await_rest(self, descriptors):
        """Until the sessions of killed clients have run out, and nothing is left of any."""
        deadline = time.monotonic() + PATIENCE
        while True:
            left = {
                "sessions": self.list("sessions"),
                "charges": [each for each in self.list("budgets") if int(each["used_bytes"])],
                "workers": list(self.workers()),
                "descriptors": max(self.descriptors() - descriptors, 0),
            }
            if not any(left.values()):
                return
            assert time.monotonic() < deadline, left
            time.sleep(0.5)


def storm(daemon, options, seconds, dice, log):
    """Returns how many clients it killed."""

    def start():
        script, address = Path(__file__).with_name("client.py"), dice.choice(daemon.addresses)
        seed = str(dice.getrandbits(32))
        return subprocess.Popen([sys.executable, script, address, seed], stdout=log)

    clients, killed = [start() for _ in range(options.clients)], 0
    try:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(dice.uniform(0, 1))
            assert all(client.poll() is None for client in clients), "a client failed"
            if dice.random() < 0.2:
                victim = clients.pop(dice.randrange(len(clients)))
                victim.kill()
                victim.wait()
                clients.append(start())
                killed += 1
            elif workers := list(daemon.workers()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(dice.choice(workers), signal.SIGKILL)
        for client in clients:
            client.terminate()
        # One that has only just started has no handler yet.
        assert all(client.wait(PATIENCE) in (0, -signal.SIGTERM) for client in clients)
    finally:
        for client in clients:
            client.kill()
    return killed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    dice = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "a+") as log:
        daemon = Daemon(folder)
        # gRPC keeps a few pollers once it has needed them, and accelctl's connection may linger.
        descriptors = daemon.descriptors() + 16
        killed, memory = 0, []
        for _ in range(2):
            killed += storm(daemon, options, options.seconds / 2, dice, log)
            daemon.await_rest(descriptors)
            memory.append(daemon.private_bytes())
            print(f"at rest: {daemon.descriptors()} descriptors, {memory[-1] >> 20} MiB")
        daemon.process.communicate(timeout=PATIENCE)
        log.seek(0)
        marks = log.read()
        right, lost = marks.count("."), marks.count("!")
    print(f"{right} right results, {lost} lost devices, {killed} clients killed")
    assert right > 0
    assert memory[1] - memory[0] < MAX_GROWTH
    assert daemon.process.returncode == 0


if __name__ == "__main__":
    main()
