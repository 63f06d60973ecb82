"""Fetch the real programs that the tests run against into .tools/, with no privileges.

What cannot be had is reported in a line, and the tests that need it are skipped.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from scripts import ROOT

TOOLS = ROOT / ".tools"
CONDA, DEBIAN = TOOLS / "conda", TOOLS / "debian"
CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "openssl")
MONITORING = ("prometheus", "promtool", "alertmanager")
_CONDA_PACKAGES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "openssl")


class UnavailableError(Exception):
    pass


def find(program: str) -> str | None:
    return shutil.which(program, path=os.pathsep.join([f"{CONDA}/bin", f"{DEBIAN}/usr/bin", *os.get_exec_path()]))


def _run(*command: str | Path, cwd: Path = TOOLS) -> None:
    result = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        last_line = (result.stderr.strip() or result.stdout.strip() or "no message").splitlines()[-1]
        raise UnavailableError(f"{Path(command[0]).name} failed: {last_line}")


def _fetch_control_plane() -> None:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise UnavailableError("install micromamba, mamba or conda")
    _run(conda, "create", "--yes", "--prefix", CONDA, "--override-channels", "-c", "conda-forge", *_CONDA_PACKAGES)


def _fetch_monitoring() -> None:
    if shutil.which("apt-get") is None:
        raise UnavailableError("there is no apt-get; put prometheus, promtool and alertmanager on PATH")
    work = TOOLS / "apt"
    for folder in ("lists/partial", "cache"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    apt = ("apt-get", "-o", f"Dir::State::lists={work}/lists", "-o", f"Dir::Cache={work}/cache")
    _run(*apt, "update")
    for package in ("prometheus", "prometheus-alertmanager", "promtool"):
        if package == "promtool" and (DEBIAN / "usr/bin/promtool").exists():
            break  # it has its own package only since Debian 13
        _run(*apt, "download", package, cwd=work)
        _run("dpkg-deb", "--extract", next(work.glob(f"{package}_*.deb")), DEBIAN)
    shutil.rmtree(work)

    # Debian's Alertmanager reads its templates from a fixed path under /usr, and has no flag for another. Our copy
    # gets a relative path of the same length, and the tests link ".usr" into the folder that they run it in.
    program = (DEBIAN / "usr/bin/prometheus-alertmanager").read_bytes()
    copy = DEBIAN / "usr/bin/alertmanager"
    copy.write_bytes(program.replace(b"/usr/share/prometheus/alertmanager", b".usr/share/prometheus/alertmanager"))
    copy.chmod(0o755)


def _ensure(what: str, programs: tuple[str, ...], fetch: Callable[[], None]) -> None:
    if all(map(find, programs)):
        return
    print(f"Fetching {what} into .tools/ ...", file=sys.stderr)
    TOOLS.mkdir(exist_ok=True)
    try:
        fetch()
    except UnavailableError as error:
        print(f"Cannot fetch {what}: {error}", file=sys.stderr)


if __name__ == "__main__":
    _ensure("the Kubernetes control plane", CONTROL_PLANE, _fetch_control_plane)
    _ensure("Prometheus and Alertmanager", MONITORING, _fetch_monitoring)
