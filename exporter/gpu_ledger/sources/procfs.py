"""Which pod a process belongs to, from its cgroup."""

import re
from pathlib import Path

from gpu_ledger.model import HOST

# The systemd cgroup driver writes a UID's dashes as underscores. A static pod's UID has neither.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-f])")


def owner_of(proc_root: Path, pid: int) -> str | None:
    try:
        return parse_cgroups((proc_root / str(pid) / "cgroup").read_text(errors="replace"))
    except OSError:
        return None  # it has exited, or is in another PID namespace


def parse_cgroups(text: str) -> str | None:
    # The last one, because under kind or vcluster the node is itself inside a pod.
    if uids := _POD.findall(text):
        return str(uids[-1]).replace("_", "-")
    paths = {line.split(":", 2)[-1] for line in text.splitlines()}
    # "/" is the agent's own container: without the host's PID namespace, a host PID can collide with one of ours.
    return HOST if paths - {"/", ""} and "kubepods" not in text else None
