"""The guest's disk, from Debian's and conda-forge's packages. Each stage is kept in .tools/ until its inputs change."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys

from scripts.fetch_tools import TOOLS, UnavailableError, debian_mirror, from_conda
from tests.node import image
from tests.node.guest import ADDRESS, Guest

CACHE = TOOLS / "node-disk"
_HOST_PACKAGES = {  # by program
    "qemu-system-x86_64": "qemu-system-x86",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
    "ssh": "openssh-client",
    "busybox": "busybox",
}
_KUBELET = "kubernetes-node=1.34"
_GUEST = (
    "trixie",
    (
        "systemd-sysv,udev,dbus,kmod,iproute2,iptables,procps,openssh-server,apparmor,"
        "containerd,runc,containernetworking-plugins"
    ),
)
# An older release than the guest's, so that the two have different C libraries, as an image and its node do.
_BASE = "bookworm", "python3,python3-venv,ca-certificates", "--chrooted-customize-hook=cp /usr/bin/sleep /pause"
_SLIM = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]
_FILES = {
    "etc/hostname": "localhost\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
    # Pods join this bridge, and so need neither kube-proxy nor NAT.
    "etc/systemd/network/1.netdev": "[NetDev]\nName=pods\nKind=bridge\n",
    "etc/systemd/network/2.network": "[Match]\nName=eth0\n[Network]\nBridge=pods\n",
    "etc/systemd/network/3.network": f"[Match]\nName=pods\n[Network]\nAddress={ADDRESS}/24\n",
    "etc/containerd/config.toml": f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image.SHELL}"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = {{runtime_type = "io.containerd.runc.v2", options = {{SystemdCgroup = true}}}}
""",
    "etc/systemd/system/kubelet.service": f"""[Service]
ExecStart=/usr/local/bin/kubelet --config=/etc/kubelet/config --kubeconfig=/etc/kubelet/kubeconfig --node-ip={ADDRESS}
""",
}


def prepare(programs):
    """The folder with the kernel and the key for ssh, and a disk whose containerd has the images."""
    CACHE.mkdir(parents=True, exist_ok=True)
    _install_programs()
    system = _cached("system", [_GUEST, _KUBELET, _FILES], _build_system)
    base = _cached("base", _BASE, lambda folder: _bootstrap(folder / "base.tar", *_BASE))
    sources = [path.read_bytes() for path in image.inputs()]
    disk = _cached(
        "disk", [system.name, base.name, sources], lambda folder: _add_images(programs, system, base, folder)
    )
    return system, disk / "disk"


def _install_programs():
    if platform.machine() != "x86_64" or not shutil.which("apt-get") or not debian_mirror() or os.geteuid():
        raise UnavailableError("it needs Debian on x86-64, and root to build the guest's file system")
    if missing := [package for program, package in _HOST_PACKAGES.items() if not shutil.which(program)]:
        print(f"Installing {', '.join(missing)} with apt-get ...", file=sys.stderr)
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(["apt-get", "install", "-qq", "--no-install-recommends", *missing], check=True)


def _cached(name, inputs, build):
    folder = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    if not folder.exists():
        print(f"Building the guest's {name} in {CACHE} ...", file=sys.stderr)
        for outdated in CACHE.glob(f"{name}-*"):
            subprocess.run(["rm", "-rf", "--one-file-system", outdated], check=True)
        draft = folder.with_suffix(".draft")
        draft.mkdir()
        build(draft)
        draft.rename(folder)
    return folder


def _bootstrap(target, suite, packages, *flags):
    command = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={packages}", *_SLIM, *flags]
    subprocess.run([*command, suite, target, debian_mirror()], check=True)


def _build_system(folder):
    root = folder / "root"
    # Unpacked and not installed: from an NVMe disk this kernel needs no initrd.
    kernel = (
        "cd /tmp && apt-get download $(apt-cache depends linux-image-cloud-amd64 | grep -om1 'linux-image-[0-9].*')"
        " && dpkg-deb --fsys-tarfile *.deb | tar -x --keep-directory-symlink -C / && depmod $(ls /usr/lib/modules)"
        " && rm *.deb && systemctl enable systemd-networkd"
    )
    _bootstrap(root, *_GUEST, f"--chrooted-customize-hook={kernel}")
    shutil.move(next(root.glob("boot/vmlinuz-*")), folder / "vmlinuz")
    from_conda(folder / "conda", _KUBELET)
    shutil.copy(folder / "conda/bin/kubelet", root / "usr/local/bin")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / "key"], check=True)
    for name, text in (_FILES | {"root/.ssh/authorized_keys": (folder / "key.pub").read_text()}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "6G"], check=True)
    subprocess.run(["rm", "-rf", "--one-file-system", root, folder / "conda"], check=True)


def _add_images(programs, system, base, folder):
    """Importing is slow under emulation, so it has a boot of its own, whose disk is kept."""
    image.build(base / "base.tar", archive := folder / "images.tar")
    subprocess.run(["cp", "--sparse=always", system / "disk", folder / "disk"], check=True)
    guest = Guest(programs, system, folder / "disk", "-drive", f"file={archive},format=raw,if=virtio,readonly=on")
    guest.run("systemctl start containerd && ctr --namespace=k8s.io images import /dev/vda", timeout=1800)
    guest.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl poweroff")
    assert guest.process.wait(300) == 0
    archive.unlink()
