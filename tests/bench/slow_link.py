"""usage: slow_link.py HOST:PORT SECONDS

A TCP proxy on loopback that adds that much to each round trip. It prints its address, and ends when
its standard input does.
"""

import contextlib
import queue
import socket
import subprocess
import sys
import threading
import time


def carry(source, sink, delay):
    chunks = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for due, data in iter(chunks.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            chunks.put((time.monotonic() + delay, data))
    chunks.put(None)


def serve(listener, target, delay):
    while True:
        near, far = listener.accept()[0], socket.create_connection(target)
        for ends in ((near, far), (far, near)):
            threading.Thread(target=carry, args=(*ends, delay), daemon=True).start()


@contextlib.contextmanager
def slow_link(address, seconds):
    """The address of such a proxy, in a process of its own."""
    command = [sys.executable, __file__, address, str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
        yield proxy.stdout.readline().decode().strip()


def main():
    host, port = sys.argv[1].rsplit(":", 1)
    listener = socket.create_server(("127.0.0.1", 0))
    arguments = (listener, (host.strip("[]"), int(port)), float(sys.argv[2]) / 2)
    threading.Thread(target=serve, args=arguments, daemon=True).start()
    print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
