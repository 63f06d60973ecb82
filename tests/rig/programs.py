"""Starting programs on loopback, waiting for them, and making sure that they stop."""

import socket
import subprocess
import time

from scripts.fetch_tools import find

_given_out = set()


def free_port():
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _given_out:
            _given_out.add(port)
            return port


def eventually(check, timeout=60):
    """The first true result of `check`. The time-out only ends a failing test; it measures nothing."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except (OSError, AssertionError, LookupError) as error:
            last = error
        time.sleep(0.1)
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
