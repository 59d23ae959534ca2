"""Agents for a test's daemon: a browser, acceld-metal on its double, and a bare socket."""

import base64
import contextlib
import fcntl
import json
import os
import signal
import socket
import ssl
import struct
import subprocess
import urllib.parse
from pathlib import Path

from helpers import eventually, need

BUILT = Path(__file__).resolve().parents[2] / "bazel-bin"
ATTACH = "--attach_listen=127.0.0.1:0"
BROWSER = "chromium-headless-shell"
SOFTWARE_GPU = [
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    "--use-vulkan=swiftshader",
    "--use-angle=swiftshader",
]


def link_for(daemon, *flags):
    return daemon.ctl(*flags, "attach").strip()


@contextlib.contextmanager
def process_group(command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def metal_agent(link, *flags, attaches=True):
    """Returns once it has attached."""
    command = [BUILT / "backends/metal/agent/acceld-metal", *flags, link]
    variables = os.environ | {"LD_LIBRARY_PATH": str(BUILT / "tests/drivers/metal")}
    errors = None if attaches else subprocess.PIPE
    with process_group(
        command, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True
    ) as agent:
        assert agent.stdout.readline().startswith("Lending this GPU as metal:") == attaches
        yield agent


class Tab:
    """A user's browser, which the test works through Chromium's DevTools protocol."""

    def __init__(self, process, requests, replies):
        self.process, self._requests, self._replies = process, requests, replies
        self._session, self._count, self._unread = None, 0, b""
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)[
            "sessionId"
        ]

    def call(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params}
        if self._session:
            request["sessionId"] = self._session
        self._requests.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                more = self._replies.read(1 << 16)
                assert more, "the browser has ended"
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            if (reply := json.loads(text)).get("id") == self._count:
                return reply.get("result", {})

    def evaluate(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply.get("result", {}).get("value")

    def text(self):
        return self.evaluate("document.body?.innerText") or ""

    def open(self, link, expected="Lending"):
        self.call("Page.navigate", url=link)
        eventually(lambda: expected in self.text())

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def browser(folder, *flags):
    need(BROWSER)
    (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
    # It takes its pipes as the descriptors 3 and 4.
    high = [fcntl.fcntl(each, fcntl.F_DUPFD, 5) for each in (theirs_in, theirs_out)]
    command = ["bash", "-c", f'exec "$@" 3<&{high[0]} 4>&{high[1]}', "-", BROWSER, *flags]
    command += ["--no-sandbox", "--no-proxy-server", "--remote-debugging-pipe"]
    command += [f"--user-data-dir={folder}/profile"]
    with (
        process_group(command, pass_fds=high, stderr=subprocess.DEVNULL) as process,
        open(ours_out, "wb", buffering=0) as requests,
        open(ours_in, "rb", buffering=0) as replies,
    ):
        for each in (theirs_in, theirs_out, *high):
            os.close(each)
        yield Tab(process, requests, replies)


DESCRIPTION = {
    "model": "A test's own",
    "limits": {
        "maxBufferBytes": 1 << 28,
        "maxStorageBindingBytes": 1 << 27,
        "maxUniformBindingBytes": 1 << 16,
        "maxGrid": {"x": 65535, "y": 65535, "z": 65535},
        "maxBlock": {"x": 256, "y": 256, "z": 64},
        "maxBlockThreads": 256,
        "maxSharedBytes": 16384,
        "storageOffsetAlignment": 256,
        "uniformOffsetAlignment": 256,
    },
}


class BareAgent:
    """A WebSocket to the daemon, written from docs/agent-protocol.md."""

    def __init__(self, link, secret=None, protocol="acceld-agent-1", ca=None, **headers):
        url = urllib.parse.urlsplit(link)
        self.socket = socket.create_connection((url.hostname, url.port), timeout=60)
        if ca:
            context = ssl.create_default_context(cafile=ca)
            self.socket = context.wrap_socket(self.socket, server_hostname=url.hostname)
        fields = {
            "Host": url.netloc,
            "Origin": f"{url.scheme}://{url.netloc}",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": 13,
            "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),
            "Sec-WebSocket-Protocol": f"{protocol}, {secret or 'token-' + url.fragment}",
        }
        lines = [f"{name}: {value}" for name, value in (fields | headers).items() if value]
        self.socket.sendall("\r\n".join(["GET /agent HTTP/1.1", *lines, "", ""]).encode())
        self._file = self.socket.makefile("rb")
        self.status = int(self._file.readline().split()[1])
        while self._file.readline().strip():
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def send(self, message):
        opcode, data = (1, message.encode()) if isinstance(message, str) else (2, message)
        self.socket.sendall(struct.pack(">BBQI", 0x80 | opcode, 0xFF, len(data), 0) + data)

    def receive(self):
        """None at the end."""
        head = self._file.read(2)
        if len(head) < 2 or head[0] & 0xF == 8:
            return None
        size = (
            head[1]
            if head[1] < 126
            else int.from_bytes(self._file.read(2 if head[1] == 126 else 8))
        )
        data = self._file.read(size)
        return data.decode() if head[0] & 0xF == 1 else data

    def attach(self, backends="webgpu", **claims):
        """Returns the daemon's answer."""
        self.send(f"attach {backends} {json.dumps(DESCRIPTION | claims)}")
        return self.receive()

    def next_key(self):
        while (message := self.receive()) == "ping":
            self.send("pong")
        return message.removeprefix("open ")
