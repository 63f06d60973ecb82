"""Starting programs on loopback, waiting for them, and making sure that they stop."""

import contextlib
import itertools
import socket
import subprocess
import time

from scripts.fetch_tools import find

PATIENCE = 180  # seconds, which is enough on a busy machine too
_BLOCK = 500


def _own_ports():
    """A block below the ports that the kernel hands out. Holding its first port keeps other test processes out."""
    for first in range(20_000, 32_000, _BLOCK):
        with socket.socket() as held:
            try:
                held.bind(("127.0.0.1", first))
            except OSError:
                continue
            yield from itertools.cycle(range(first + 1, first + _BLOCK))


_ports = _own_ports()


def free_port():
    for port in itertools.islice(_ports, _BLOCK):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def eventually(check, timeout=PATIENCE, pause=0.1):
    """The first true result of `check`. The time-out only ends a failing test; it measures nothing."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except (OSError, AssertionError, LookupError) as error:
            last = error
        time.sleep(pause)
    raise AssertionError(f"still not true after {timeout}s; the last result was {last!r}")


class Programs:
    def __init__(self, folder):
        self.folder = folder
        self._running = []

    def start(self, name, program, *arguments, env=None):
        with self.log(name).open("a") as log:
            command = [find(program) or program, *map(str, arguments)]
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, env=env)
        self._running.append(process)
        return process

    def log(self, name):
        return self.folder / f"{name}.log"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._running):
            process.kill()
            process.wait()
