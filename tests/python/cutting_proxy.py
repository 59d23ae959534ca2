"""A TCP proxy on loopback that cuts connections at random points."""

import contextlib
import itertools
import random
import socket
import threading
import time


class CuttingProxy:
    def __init__(self, target):
        host, port = target.rsplit(":", 1)
        self.target = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        # Each connection is cut after a random number of bytes, up to this. 0 cuts none.
        self.cut_within = 0
        self.cuts = 0
        # Raising this has the connections so far drop all that they carry, as a dead route does.
        self.generation = 0
        # Clearing one holds back the bytes of that direction.
        self.requests_pass, self.replies_pass = threading.Event(), threading.Event()
        self.requests_pass.set()
        self.replies_pass.set()
        threading.Thread(target=self.accept_all, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept_all(self):
        for seed in itertools.count(step=2):
            try:
                near = self.listener.accept()[0]
            except OSError:
                return
            threading.Thread(target=self.serve, args=(near, seed), daemon=True).start()

    def serve(self, near, seed):
        with near, contextlib.suppress(OSError), socket.create_connection(self.target) as far:
            back = threading.Thread(target=self.carry, args=(far, near, seed + 1), daemon=True)
            back.start()
            self.carry(near, far, seed)
            back.join()

    def carry(self, source, sink, seed):
        dice = random.Random(seed)
        fate, carried, generation = dice.random(), 0, self.generation
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                (self.replies_pass if seed % 2 else self.requests_pass).wait()
                if generation != self.generation:
                    continue
                within = self.cut_within
                if within and (carried := carried + len(data)) > fate * within:
                    self.cuts += 1
                    # The sender learns of it first. Some of its last bytes still arrive, and late.
                    source.shutdown(socket.SHUT_RDWR)
                    time.sleep(dice.choice([0, dice.uniform(0, 0.005)]))
                    sink.sendall(data[: dice.choice([None, dice.randrange(len(data))])])
                    break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
