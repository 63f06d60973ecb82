"""The cards behind the stand-in NVML library."""

import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from gpu_ledger.demo.objects import stable_uuid
from tests.rig.host import MIB, NVIDIA_ID, THREE_D, Host, write

HANG, CRASH = -1, -2
_NOT_SUPPORTED, _NO_PERMISSION = 3, 4
_SAMPLE_TYPES = {"gpu": 1, "memory": 2, "encode": 3, "decode": 4, "jpeg": 8, "flow": 9}
_XORG = (1201, 1874)
_NOT_UNDER_MIG = ("UtilizationRates", "Samples", "ProcessUtilization", "EncoderSessions")
_NOT_UNDER_MIG += tuple(f"{engine}Utilization" for engine in ("Encoder", "Decoder", "Jpg", "Ofa"))


def compile_library(folder, source="nvml.c", name="libnvidia-ml.so.1"):
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", folder / name, Path(__file__).with_name(source)], check=True)
    return folder / name


@dataclass
class Gpu:
    """A card, or a MIG instance."""

    uuid: str
    minor: int = 0
    address: str = ""
    name: str = "NVIDIA RTX A5000"
    total: int = 24564  # MiB, as are the next two
    reserved: int = 300
    overhead: int = 2  # used, and no process's
    watts: float = 22
    burst_watts: int = 100  # more, while every multiprocessor works
    limit: int = 230
    display: bool = False
    clocks: tuple = (405, 8001)  # of the memory, now and at most
    desktop: tuple = tuple(("Graphics", pid, 4, 0) for pid in _XORG)
    percent: dict = field(default_factory=dict)  # by engine. Only GPM shows a part of a percent.
    bursts: list = field(default_factory=list)  # (engine, microseconds, percent)
    tenants: list = field(default_factory=list)  # (kind, pid, MiB, percent)
    rows: dict | None = None  # by pid: SM, memory, encoder and decoder percents, where the driver gets them wrong
    sessions: dict = field(default_factory=dict)  # by pid: the frames a second that it encodes
    error: int = 0
    errors: dict = field(default_factory=dict)  # by function
    gpm: bool = False
    instances: list | None = None
    slices: int = 0
    instance: int = 0


class Driver:
    """RTX A5000s, each with two small Xorg processes, as on a workstation."""

    def __init__(self, folder, count, host=None):
        self.file, self.host = folder / "nvml.txt", host or Host(folder)
        self.gpus = [
            Gpu(f"GPU-{stable_uuid(f'{folder}/{index}')}", count - 1 - index, f"0000:{0x41 + index:02x}:00.0")
            for index in range(count)
        ]
        self._faults = {}
        self._layouts = 0
        self._lock = threading.Lock()
        for pid in _XORG:
            self.host.process(name="Xorg", pid=pid)
        for gpu in self.gpus:
            self.host.pci(gpu.address, NVIDIA_ID, "0x2231", THREE_D, "nvidia")
        self.write()

    def run(self, gpu, pod_uid, mib, percent, kind="Compute", name="python"):
        """Add a process of that pod, or of the host for None."""
        pid = self.host.process(pod_uid, name)
        self.load(gpu, [*gpu.tenants, (kind, pid, mib, percent)])
        return pid

    def stop(self, gpu, pid):
        self.load(gpu, [tenant for tenant in gpu.tenants if tenant[1] != pid])

    def load(self, gpu, tenants=()):
        gpu.tenants, gpu.percent = tenants, {"gpu": min(sum(tenant[3] for tenant in tenants), 100)}
        self.write()

    def partition(self, gpu, *slices):
        """Into MIG instances of these sizes, out of 7. Each time, they get new UUIDs."""
        self._layouts += 1
        gpu.instances = [
            Gpu(
                f"MIG-{stable_uuid(f'{gpu.uuid}/{self._layouts}/{number}')}",
                total=10240 * size,
                overhead=30 * size,
                desktop=(),
                slices=size,
                instance=number + 1,
            )
            for number, size in enumerate(slices)
        ]
        self.write()
        return gpu.instances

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
            for index, gpu in enumerate(self.gpus):
                lines += (f"{index} {line}" for line in _describe(gpu))
                for number, part in enumerate(gpu.instances or ()):
                    lines += (f"{100 * (index + 1) + number} {line}" for line in _describe_instance(part, gpu))
            write(self.file, "\n".join(lines))


def _describe(gpu):
    yield from (f"uuid = {gpu.uuid}", f"name = {gpu.name}", f"minor = {gpu.minor}")
    yield from (f"milliwatts = {gpu.watts * 1000:.0f}", f"limit = {gpu.limit * 1000}", f"display = {gpu.display:d}")
    yield f"burst milliwatts = {gpu.burst_watts * 1000}"
    yield from (f"clock = {gpu.clocks[0]}", f"top clock = {gpu.clocks[1]}", f"bus = {int(gpu.address[5:7], 16)}")
    yield from (f"total = {gpu.total * MIB}", f"reserved = {gpu.reserved * MIB}", _used(gpu, [gpu]))
    yield from (f"fail {name} = {code}" for name, code in gpu.errors.items())
    if gpu.error:
        yield f"fail = {gpu.error}"
    if gpu.gpm:
        yield "gpm = 1"
        for part in gpu.instances or [gpu]:
            yield from (f"gpm {part.instance} {engine} = {percent}" for engine, percent in part.percent.items())
    if gpu.instances is not None:
        yield "mig = 1"
        yield from (f"fail nvmlDeviceGet{name} = {_NOT_SUPPORTED}" for name in _NOT_UNDER_MIG)
        yield f"fail nvmlDeviceGetComputeRunningProcesses_v3 = {_NO_PERMISSION}"
        return
    for engine, percent in gpu.percent.items():
        yield from (f"{engine} = {int(percent)}", f"sample {_SAMPLE_TYPES[engine]} = 0 {int(percent)}")
    for engine, at, percent in gpu.bursts:
        yield f"sample {_SAMPLE_TYPES[engine]} = {at} {percent}"
    yield from _processes(gpu)
    truthful = {pid: (int(percent), 0, 0, 0) for _, pid, _, percent in gpu.tenants if percent}
    for pid, row in (truthful if gpu.rows is None else gpu.rows).items():
        yield f"work = 0 {pid} {' '.join(map(str, row))}"
    yield from (f"session = {pid} {frames}" for pid, frames in gpu.sessions.items())


def _describe_instance(part, gpu):
    """The compute instances of one GPU instance each show all of its memory."""
    yield from (f"uuid = {part.uuid}", f"slices = {part.slices}", f"instance = {part.instance}")
    yield f"total = {part.total * MIB}"
    yield _used(part, [other for other in gpu.instances if other.instance == part.instance])
    yield from _processes(part)


def _used(gpu, sharing):
    sizes = {pid: mib or 0 for part in sharing for _, pid, mib, _ in (*part.desktop, *part.tenants)}
    return f"used = {(gpu.overhead + sum(sizes.values())) * MIB}"


def _processes(gpu):
    for kind, pid, mib, _ in (*gpu.desktop, *gpu.tenants):
        yield f"process {kind} = {pid} {2**64 - 1 if mib is None else mib * MIB}"
