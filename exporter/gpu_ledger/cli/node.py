"""gpu-ledger node"""

import os
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

from gpu_ledger.cli.export import export
from gpu_ledger.cli.settings import Settings
from gpu_ledger.roles import NodeRole
from gpu_ledger.sources.kubelet import Kubelet
from gpu_ledger.sources.kubernetes.client import Client
from gpu_ledger.sources.kubernetes.source import NodePodsWatch
from gpu_ledger.sources.nvml.source import Nvml
from gpu_ledger.sources.state_file import StateFile


def run(settings: Settings) -> int:
    return export(settings, start)


def start(settings: Settings, stack: ExitStack) -> NodeRole:
    name = settings.node_name or socket.gethostname().lower()  # as the kubelet does
    timeout = settings.source_timeout
    pods = NodePodsWatch(Client(settings.kubeconfig, settings.context), settings.resources, name)
    kubelet = Kubelet(_path(settings.kubelet_socket.removeprefix("unix://")), settings.resources, timeout)
    nvml = Nvml(settings.nvml_library, _path(settings.proc_root), _path(settings.sys_root), timeout)
    for source in (pods, kubelet, nvml):
        stack.callback(source.close)
    pods.start(timeout)

    default_state = f"{os.environ.get('XDG_STATE_HOME') or '~/.local/state'}/gpu-ledger/{name}.json"
    state = StateFile(_path(settings.state_file or default_state), read_only=settings.once)
    return stack.enter_context(closing(NodeRole(name, pods, kubelet, nvml, settings.durations, time, state)))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for a user without a home)
