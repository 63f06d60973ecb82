"""What each role reads from the API server."""

import time
from functools import partial
from typing import Any

from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.model import Cluster, Health, Pod
from gpu_ledger.sources.health import Monitor
from gpu_ledger.sources.kubernetes.client import Client
from gpu_ledger.sources.kubernetes.decode import decode_node, decode_pod
from gpu_ledger.sources.kubernetes.watch import Snapshot, Watch


class _Watches:
    def __init__(self, *watches: Watch[Any]) -> None:
        self._watches = watches
        self._monitor = Monitor("kubernetes")
        for watch in watches:
            watch.start()

    @property
    def health(self) -> Health:
        return self._monitor.health

    def wait(self, timeout: float | None) -> None:
        """Until each first list has succeeded or failed."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for watch in self._watches:
            watch.tried.wait(None if deadline is None else deadline - time.monotonic())

    def close(self) -> None:
        for watch in self._watches:
            watch.stop()

    def _note(self, *snapshots: Snapshot[Any]) -> None:
        if problem := next((snapshot.problem for snapshot in snapshots if snapshot.problem), ""):
            self._monitor.failed(problem)
        else:
            self._monitor.succeeded(min(snapshot.heard or 0 for snapshot in snapshots))


class ClusterWatch(_Watches):
    def __init__(self, client: Client, resources: GpuResources) -> None:
        self._nodes = Watch(client, "/api/v1/nodes", decode_node)
        self._pods = Watch(client, "/api/v1/pods", partial(decode_pod, resources=resources))
        super().__init__(self._nodes, self._pods)

    def read(self) -> Cluster | None:
        nodes, pods = self._nodes.snapshot(), self._pods.snapshot()
        self._note(nodes, pods)
        if not (nodes.current and pods.current):
            return None
        return Cluster(nodes.records, pods.records, complete=not (nodes.problem or pods.problem))


class NodePodsWatch(_Watches):
    def __init__(self, client: Client, resources: GpuResources, node: str) -> None:
        decode = partial(decode_pod, resources=resources)
        self._pods = Watch(client, "/api/v1/pods", decode, {"fieldSelector": f"spec.nodeName={node}"})
        super().__init__(self._pods)

    def read(self) -> tuple[tuple[Pod, ...], bool]:
        """The node's pods, and whether they are current."""
        pods = self._pods.snapshot()
        self._note(pods)
        return pods.records, pods.current
