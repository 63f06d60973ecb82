"""A stand-in for a node's /sys and /proc, laid out as the kernel's drivers do."""

import os
import shutil
from dataclasses import dataclass, field

MIB = 2**20
NVIDIA_ID, AMD_ID, INTEL_ID = "0x10de", "0x1002", "0x8086"
VGA, THREE_D, ACCELERATOR = "0x030000", "0x030200", "0x120000"
_ENGINES = {
    "i915": {"render": 1, "copy": 1, "video": 2, "video-enhance": 1},
    "xe": {"rcs": 1, "bcs": 1, "vcs": 2, "vecs": 2, "ccs": 4},
    "amdgpu": {"gfx": 1, "compute": 1, "dma": 1, "dec": 1, "enc": 1},
}
_XE_HZ = 19_200_000


def write(path, content):
    """At once, since an agent may be reading."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
    draft.replace(path)


def refuse(path):
    """The file is there, and reading it gives EINVAL."""
    path.unlink(missing_ok=True)
    path.symlink_to("/proc/self/ns/mnt")


def block(path):
    """Opening the file never returns."""
    path.unlink(missing_ok=True)
    os.mkfifo(path)


@dataclass
class Drm:
    address: str
    driver: str
    folder: object
    card: str
    render: str
    kfd_id: int = 0
    name: str = ""  # the device plugin's

    def set(self, **files):
        for name, value in files.items():
            write(self.folder / name.replace("__", "/"), value)


@dataclass
class Client:
    """An open DRM node."""

    gpu: Drm
    pid: int
    id: int
    path: object
    mib: int = 0
    loads: dict = field(default_factory=dict)  # by engine: the busy share of one
    busy: dict = field(default_factory=dict)  # seconds
    counted: bool = True  # False, as on an old kernel


class Host:
    def __init__(self, folder):
        self.sys, self.proc = folder / "sys", folder / "proc"
        self.clients, self.seconds = [], 1000.0
        self._pids, self._minor, self._client_ids = iter(range(5001, 10**6)), 0, iter(range(1, 10**6))
        self.pci("0000:00:00.0", INTEL_ID, "0x4621", "0x060000")
        self.process(name="kthreadd", pid=2, cgroup="/")

    def pci(self, address, vendor, device, kind, driver="", **files):
        folder = self.sys / "bus/pci/devices" / address
        usual = {
            "vendor": vendor,
            "device": device,
            "class": kind,
            "config": bytes(64),
            "power/runtime_status": "active",
        }
        for name, value in (usual | files).items():
            write(folder / name, value)
        self.bind(address, driver)
        return folder

    def bind(self, address, driver):
        link = self.sys / "bus/pci/devices" / address / "driver"
        link.unlink(missing_ok=True)
        if driver:
            link.symlink_to(f"../../../bus/pci/drivers/{driver}")

    def drop_off_the_bus(self, address, *, removed=False):
        folder = self.sys / "bus/pci/devices" / address
        shutil.rmtree(folder) if removed else write(folder / "config", b"\xff" * 64)

    def _drm(self, address, driver, folder, name):
        card, render = f"card{self._minor}", f"renderD{128 + self._minor}"
        self._minor += 1
        for node in (card, render):
            (folder / "drm" / node).mkdir(parents=True)
        return Drm(address, driver, folder, card, render, name=name)

    def intel(self, address, device="0x56a0", driver="i915"):
        return self._drm(address, driver, self.pci(address, INTEL_ID, device, VGA, driver), "")

    def amd(self, address, device="0x744c", *, integrated=False, partitions=0):
        """The card or, for an Instinct, a list of its partitions."""
        folder = self.pci(address, AMD_ID, device, ACCELERATOR if partitions else VGA, "amdgpu")
        gpu = self._drm(address, "amdgpu", folder, address)
        total = 512 if integrated else 24560
        gpu.set(
            gpu_busy_percent=0, mem_info_vram_used=(20 if integrated else 285) * MIB, mem_info_vram_total=total * MIB
        )
        gpu.set(hwmon__hwmon3__power1_average=21_000_000)
        if not integrated:
            gpu.set(mem_busy_percent=0)
        if not partitions:
            self._kfd_node(gpu, 0)
            return gpu
        gpu.set(product_name="AMD Instinct MI300X")
        parts = [gpu]
        for _ in range(7):  # one for each partition that there could be
            name = f"amdgpu_xcp_{self._minor - 1}"
            parts.append(self._drm(address, "amdgpu", self.sys / "devices/platform" / name, name))
        self.partition(parts, partitions)
        return parts

    def partition(self, parts, count):
        parts[0].set(current_compute_partition={1: "SPX", 2: "DPX", 4: "QPX", 8: "CPX"}[count])
        for number, part in enumerate(parts):
            shutil.rmtree(self.topology / part.card[4:], ignore_errors=True)
            if number < count:
                self._kfd_node(part, number)

    @property
    def topology(self):
        return self.sys / "class/kfd/kfd/topology/nodes"

    def _kfd_node(self, gpu, number):
        gpu.kfd_id = 40000 + int(gpu.card[4:])
        location = int(gpu.address[5:7], 16) << 8 | number
        write(self.topology / gpu.card[4:] / "gpu_id", gpu.kfd_id)
        properties = (
            f"simd_count 152\nsimd_per_cu 4\nlocation_id {location}\ndomain 0\ndrm_render_minor {gpu.render[7:]}"
        )
        write(self.topology / gpu.card[4:] / "properties", properties)

    def process(self, pod_uid=None, name="python", pid=None, cgroup="/system.slice/some.service"):
        pid = pid or next(self._pids)
        draft = self.proc / f".{pid}"
        write(draft / "cgroup", f"0::{f'/kubepods/besteffort/pod{pod_uid}/' + 'c0ffee00' * 8 if pod_uid else cgroup}")
        write(draft / "comm", name[:15])
        for folder in ("fd", "fdinfo", "root/dev/dri"):
            (draft / folder).mkdir(parents=True)
        (draft / "fd/0").symlink_to("/dev/null")
        draft.rename(self.proc / str(pid))
        return pid

    def exit(self, pid):
        self.clients = [client for client in self.clients if client.pid != pid]
        for folder in (self.proc, self.sys / "class/kfd/kfd/proc"):
            shutil.rmtree(folder / str(pid), ignore_errors=True)

    def open(self, pid, gpu, mib=0, *, like=None, counted=True, **loads):
        """`like` is the client that the descriptor is a copy of."""
        fd = str(len(list((self.proc / str(pid) / "fd").iterdir())) + 2)
        client = Client(
            gpu, pid, next(self._client_ids), self.proc / str(pid) / "fdinfo" / fd, mib, loads, counted=counted
        )
        if like:
            client.id, client.mib, client.loads = like.id, like.mib, like.loads
        self.clients.append(client)
        write(client.path, _fdinfo(client, self.seconds))
        (self.proc / str(pid) / "fd" / fd).symlink_to(f"/dev/dri/{gpu.render}")
        return client

    def compute(self, pid, gpu, mib, occupied=0):
        """As ROCm does: through KFD, with a render node open that shows none of the work."""
        if not any(client.pid == pid and client.gpu is gpu for client in self.clients):
            self.open(pid, gpu)
        folder = self.sys / "class/kfd/kfd/proc" / str(pid)
        write(folder / f"vram_{gpu.kfd_id}", mib * MIB)
        write(folder / f"queues/{gpu.kfd_id}/gpuid", gpu.kfd_id)
        write(folder / f"stats_{gpu.kfd_id}/cu_occupancy", occupied)

    def advance(self, seconds):
        self.seconds += seconds
        for client in self.clients:
            for engine, load in client.loads.items():
                client.busy[engine] = client.busy.get(engine, 0) + load * seconds
            if not client.path.is_fifo():
                write(client.path, _fdinfo(client, self.seconds))


def _fdinfo(client, seconds):
    lines, driver = ["pos:\t0", "flags:\t02100002", "mnt_id:\t26", "ino:\t685"], client.gpu.driver
    if not client.counted:
        return "\n".join(lines)
    lines += [f"drm-driver:\t{driver}", f"drm-client-id:\t{client.id}", f"drm-pdev:\t{client.gpu.address}"]
    size = f"{client.mib} MiB" if client.mib else "0"
    if driver == "amdgpu":
        lines += [f"drm-memory-vram:\t{client.mib * 1024} KiB", "drm-memory-gtt: \t0 KiB", "drm-memory-cpu: \t0 KiB"]
    else:
        lines += [f"drm-total-local0:\t{size}", "drm-shared-local0:\t0", f"drm-resident-local0:\t{size}"]
    for engine, capacity in _ENGINES[driver].items():
        busy = client.busy.get(engine, 0)
        if driver == "xe":
            lines += [
                f"drm-cycles-{engine}:\t{busy * _XE_HZ:.0f}",
                f"drm-total-cycles-{engine}:\t{seconds * _XE_HZ:.0f}",
            ]
        elif busy or driver == "i915":
            lines.append(f"drm-engine-{engine}:\t{busy * 1e9:.0f} ns")
        if capacity > 1:
            lines.append(f"drm-engine-capacity-{engine}:\t{capacity}")
    return "\n".join(lines)
