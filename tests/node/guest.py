"""A QEMU guest under software emulation. It can reach one address, which leads to the API server on loopback."""

import subprocess

from tests.rig.programs import eventually, free_port

NETWORK = "198.51.100"  # also the API server's range for Services, whose first address is its own
ADDRESS, API_ADDRESS = f"{NETWORK}.15", f"{NETWORK}.1"
PODS = range(32, 96)
LOOPBACK = "127.0.43"  # a pod's metrics port is forwarded from here, under the same last number
LIFETIME = 45 * 60
_KERNEL_FLAGS = "root=/dev/nvme0n1 rw console=ttyS0 net.ifnames=0 mitigations=off nokaslr nowatchdog panic=-1"


class Guest:
    def __init__(self, programs, system, disk, *flags, api_port=None):
        """`system` is the folder with the kernel and the key for ssh. `flags` are QEMU's."""
        self._key, self._ssh_port, self.kubelet_port = system / "key", free_port(), free_port()
        network = ["user,id=net,restrict=on,ipv6=off", f"net={NETWORK}.0/24"]
        network.append(f"hostfwd=tcp:127.0.0.1:{self._ssh_port}-{ADDRESS}:22")
        if api_port:
            network.append(f"guestfwd=tcp:{API_ADDRESS}:443-cmd:busybox nc 127.0.0.1 {api_port}")
            network.append(f"hostfwd=tcp:127.0.0.1:{self.kubelet_port}-{ADDRESS}:{self.kubelet_port}")
            network += (f"hostfwd=tcp:{LOOPBACK}.{number}:9842-{NETWORK}.{number}:9842" for number in PODS)
        self.process = programs.start(
            "guest",
            # It dies with this process or, at the latest, when its time is up.
            *("setpriv", "--pdeathsig=TERM", "timeout", "--signal=KILL", LIFETIME, "setpriv", "--pdeathsig=KILL"),
            "qemu-system-x86_64",
            *("-accel", "tcg,thread=multi", "-machine", "q35", "-cpu", "Westmere", "-smp", "2", "-m", "3072"),
            *("-nodefaults", "-display", "none", "-serial", "file:console.log", "-no-reboot"),
            *("-kernel", system / "vmlinuz", "-append", _KERNEL_FLAGS),
            *("-drive", f"file={disk},format=raw,if=none,id=root,cache=unsafe", "-device", "nvme,drive=root,serial=1"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
            *flags,
        )
        eventually(lambda: self.process.poll() is not None or self.run("echo up"), 300)
        assert self.process.poll() is None, programs.log("guest").read_text()

    def run(self, script, given=b"", timeout=120):
        options = "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes", "ConnectTimeout=30"
        command = ["ssh", "-F/dev/null", f"-i{self._key}", f"-p{self._ssh_port}", *(f"-o{text}" for text in options)]
        result = subprocess.run([*command, "root@127.0.0.1", script], input=given, capture_output=True, timeout=timeout)
        assert result.returncode == 0, f"{script}: {result.stderr.decode()}"
        return result.stdout.decode().strip()

    def write(self, path, content):
        """At once, since something may be reading."""
        self.run(f"install -D -m 644 /dev/stdin {path}.new && mv {path}.new {path}", content)

    def copy(self, folder, target):
        archive = subprocess.check_output(["tar", "-c", "-C", folder, "."])
        self.run(f"mkdir -p {target} && tar -x --no-same-owner --no-overwrite-dir -C {target}", archive)
