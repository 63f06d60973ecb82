"""The cards behind the stand-in NVML library, and the /proc of their processes."""

import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from gpu_ledger.demo.objects import stable_uuid

MIB = 2**20
HANG, CRASH = -1, -2
_SAMPLE_TYPES = {"gpu": 1, "encode": 3, "decode": 4}
_XORG = (1201, 1874)


def compile_library(folder):
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", library, source], check=True)
    return library


@dataclass
class Gpu:
    uuid: str
    minor: int
    percent: dict = field(default_factory=dict)  # by engine
    bursts: list = field(default_factory=list)  # (engine, microseconds, percent)
    tenants: list = field(default_factory=list)  # (kind, pid, MiB, percent)
    error: int = 0


class Driver:
    """RTX A5000s, each with the two small Xorg processes of incident 1."""

    def __init__(self, folder, count):
        self.file, self.proc = folder / "nvml.txt", folder / "proc"
        self.gpus = [Gpu(f"GPU-{stable_uuid(f'{folder}/{index}')}", count - 1 - index) for index in range(count)]
        self._faults = {}
        self._next_pid = 5000
        self._lock = threading.Lock()
        for pid in _XORG:
            self._process(pid, "/system.slice/display-manager.service")
        self.write()

    def run(self, gpu, pod_uid, mib, percent, kind="Compute"):
        """Make a process of that pod the card's only tenant."""
        self._next_pid += 1
        self._process(self._next_pid, f"/kubepods/besteffort/pod{pod_uid}/{'c0ffee00' * 8}")
        gpu.tenants, gpu.percent = [(kind, self._next_pid, mib, percent)], {"gpu": percent}
        self.write()

    def clear(self, gpu):
        gpu.tenants, gpu.percent = [], {}
        self.write()

    def burst(self, gpu, engine, percent, seconds_from_now=0):
        """Work that is over already, and shows only in the driver's buffer."""
        gpu.bursts.append((engine, int((time.time() + seconds_from_now) * 1e6), percent))
        self.write()

    def fail(self, **codes):
        """Make these functions, and no others, return these codes."""
        self._faults = codes
        self.write()

    def write(self):
        with self._lock:
            lines = [f"count = {len(self.gpus)}", *(f"fail {name} = {code}" for name, code in self._faults.items())]
            lines += (f"{index} {line}" for index, gpu in enumerate(self.gpus) for line in _describe(gpu))
            draft = self.file.with_suffix(".new")
            draft.write_text("\n".join(lines) + "\n")
            draft.replace(self.file)

    def _process(self, pid, cgroup):
        (self.proc / str(pid)).mkdir(parents=True)
        (self.proc / str(pid) / "cgroup").write_text(f"0::{cgroup}\n")


def _describe(gpu):
    yield from (f"uuid = {gpu.uuid}", "name = NVIDIA RTX A5000", f"minor = {gpu.minor}", "milliwatts = 22000")
    yield from (f"total = {24564 * MIB}", f"reserved = {300 * MIB}")
    yield f"used = {(10 + sum(mib or 0 for _, _, mib, _ in gpu.tenants)) * MIB}"
    if gpu.error:
        yield f"fail = {gpu.error}"
    for engine, percent in gpu.percent.items():
        yield from (f"{engine} = {percent}", f"sample {_SAMPLE_TYPES[engine]} = 0 {percent}")
    for engine, at, percent in gpu.bursts:
        yield f"sample {_SAMPLE_TYPES[engine]} = {at} {percent}"
    for kind, pid, mib, percent in (*(("Graphics", pid, 4, 0) for pid in _XORG), *gpu.tenants):
        yield f"process {kind} = {pid} {2**64 - 1 if mib is None else mib * MIB}"
        if percent:
            yield f"work = 0 {pid} {percent}"
