"""An exporter as a process that is measured, and figures next to their targets."""

import gzip
import os
import re
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from scripts import ROOT
from tests.rig.programs import Programs, free_port

MIB = 2**20
PYTHON = sys.executable, "-m", "gpu_ledger"
_TUNING = dict(re.findall(r"^ENV (MALLOC_\w+)=(\w+)$", (ROOT / "Containerfile").read_text(), re.MULTILINE))
_PROMETHEUS_ACCEPTS = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    most: float | None = None  # its target

    @property
    def missed(self) -> bool:
        return self.most is not None and not self.value <= self.most

    def __str__(self) -> str:
        verdict = "" if self.most is None else f"{'MISSED' if self.missed else 'met'}: {self.most:g}"
        return f"  {self.what:<66}{self.value:>10.4g} {self.unit:<8}{verdict}".rstrip()


def median_seconds(task: Callable[[], object], runs: int = 7) -> float:
    def once() -> float:
        began = time.perf_counter()
        task()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(runs))


class Cost(NamedTuple):
    status: int
    cpu_seconds: float
    peak_mib: float


# Linux counts a parent's memory in its child's peak, so a small process starts the command.
_STARTER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(abs(status), used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def command_cost(*arguments: str, address_space_kib: int | None = None) -> Cost:
    """Of one run of gpu-ledger. It may fail only under a limit."""
    limit = ("sh", "-c", f'ulimit -v {address_space_kib} && exec "$@"', "sh") if address_space_kib else ()
    line = [sys.executable, "-c", _STARTER, *limit, *PYTHON, *arguments]
    result = subprocess.run(line, check=True, capture_output=True, text=True)
    status, seconds, peak = result.stdout.split()
    if int(status) and not limit:
        sys.exit(f"gpu-ledger {arguments[0]} failed:\n{result.stderr}")
    return Cost(int(status), float(seconds), float(peak))


@contextmanager
def workplace() -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder, Programs(Path(folder)) as programs:
        yield programs


def memory(pid: int, field: str = "VmRSS") -> float:
    """In MiB. VmHWM is the peak."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    """From each one's own CPU clock, as clock_getcpuclockid names it, which is finer than ticks."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


class Measured:
    def __init__(
        self, programs: Any, *command: object, env: dict[str, str] | None = None, tls: Path | None = None
    ) -> None:
        """Returns once it is ready. `tls` is a folder with the listener's certificate and key."""
        listen, began = f"127.0.0.1:{free_port()}", time.perf_counter()
        self.url, self._trust = f"http://{listen}", None
        if tls:
            self.url, self._trust = f"https://{listen}", ssl.create_default_context(cafile=tls / "tls.crt")
            command += f"--tls-cert-file={tls}/tls.crt", f"--tls-key-file={tls}/tls.key"
        self.started = programs.start(
            "measured", *command, f"--listen={listen}", env={**(env or os.environ), **_TUNING}
        )
        self.process = psutil.Process(self.started.pid)
        while not self._ready():
            if self.started.poll() is not None or time.perf_counter() - began > 900:
                sys.exit(f"It never became ready:\n{programs.log('measured').read_text()}")
            time.sleep(0.05)
        self.first_sync = time.perf_counter() - began

    def _ready(self) -> bool:
        try:
            return bool(self.get("/readyz"))
        except OSError:
            return False

    def get(self, path: str = "/metrics") -> bytes:
        """One scrape, with Prometheus's headers."""
        headers = {"Accept": _PROMETHEUS_ACCEPTS, "Accept-Encoding": "gzip"}
        request = urllib.request.Request(self.url + path, None, headers)
        with urllib.request.urlopen(request, timeout=120, context=self._trust) as response:
            body: bytes = response.read()
            return gzip.decompress(body) if response.headers["Content-Encoding"] else body

    def cores(self, seconds: float, others: Sequence[psutil.Process] = ()) -> float:
        """With a scrape every 15 seconds."""
        processes = [self.process, *others, *(c for p in (self.process, *others) for c in p.children())]
        before, began = cpu_seconds(processes), time.monotonic()
        while time.monotonic() - began < seconds:
            self.get()
            time.sleep(15)
        return (cpu_seconds(processes) - before) / (time.monotonic() - began)

    def stop(self) -> None:
        self.started.kill()
        self.started.wait()
