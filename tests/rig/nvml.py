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
_SAMPLE_TYPES = {"gpu": 1, "encode": 3, "decode": 4}
_XORG = (1201, 1874)
_NOT_UNDER_MIG = ("UtilizationRates", "EncoderUtilization", "DecoderUtilization", "Samples", "ProcessUtilization")


def compile_library(folder, source="nvml.c", name="libnvidia-ml.so.1"):
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", folder / name, Path(__file__).with_name(source)], check=True)
    return folder / name


@dataclass
class Gpu:
    """A card, or a MIG instance."""

    uuid: str
    minor: int = 0
    address: str = ""
    percent: dict = field(default_factory=dict)  # by engine
    bursts: list = field(default_factory=list)  # (engine, microseconds, percent)
    tenants: list = field(default_factory=list)  # (kind, pid, MiB, percent)
    error: int = 0
    gpm: bool = False
    instances: list | None = None
    slices: int = 0
    instance: int = 0


class Driver:
    """RTX A5000s, each with the two small Xorg processes of incident 1."""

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
            Gpu(f"MIG-{stable_uuid(f'{gpu.uuid}/{self._layouts}/{number}')}", slices=size, instance=number + 1)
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
                    lines += (f"{100 * (index + 1) + number} {line}" for line in _describe_instance(part))
            write(self.file, "\n".join(lines))


def _describe(gpu):
    yield from (f"uuid = {gpu.uuid}", "name = NVIDIA RTX A5000", f"minor = {gpu.minor}", "milliwatts = 22000")
    yield from (f"total = {24564 * MIB}", f"reserved = {300 * MIB}", f"bus = {int(gpu.address[5:7], 16)}")
    yield f"used = {(10 + sum(mib or 0 for _, _, mib, _ in gpu.tenants)) * MIB}"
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
        yield from (f"{engine} = {percent}", f"sample {_SAMPLE_TYPES[engine]} = 0 {percent}")
    for engine, at, percent in gpu.bursts:
        yield f"sample {_SAMPLE_TYPES[engine]} = {at} {percent}"
    yield from _processes((*(("Graphics", pid, 4, 0) for pid in _XORG), *gpu.tenants))


def _describe_instance(part):
    yield from (f"uuid = {part.uuid}", f"slices = {part.slices}", f"instance = {part.instance}")
    yield f"total = {part.slices * 10240 * MIB}"
    yield f"used = {(30 * part.slices + sum(mib or 0 for _, _, mib, _ in part.tenants)) * MIB}"
    yield from _processes(part.tenants)


def _processes(tenants):
    for kind, pid, mib, percent in tenants:
        yield f"process {kind} = {pid} {2**64 - 1 if mib is None else mib * MIB}"
        if percent:
            yield f"work = 0 {pid} {percent}"
